"""Stage 5: the error rate, and how far alignments lie from known times."""

import logging
from pathlib import Path

import numpy as np

from subtools.errors import SubtoolsError, counted, excerpt, first_few
from subtools.files.text import fields
from subtools.kaldi.tables import read_rows, read_table
from subtools.models.origin import read_origin
from subtools.tasks.asr.edits import count_edits, total

log = logging.getLogger(__name__)

_SILENCE = ("sil", "sp", "<eps>")


def score_folder(folder: Path) -> dict[str, float]:
    """All the figures that can be measured on a folder of decode-asr."""
    data = Path(read_origin(folder)["data"])
    if not (folder / "ref").is_file():
        raise SubtoolsError(f"{data} had no transcripts, so {folder} cannot be scored; give --reference")
    figures = error_rates(folder / "ref", folder / "hyp")
    if (folder / "ref.words").is_file():
        figures["word_error_rate"] = error_rates(folder / "ref.words", folder / "hyp.words")["error_rate"]
    if (data / "phones.ctm").is_file():
        figures |= alignment_errors(data / "phones.ctm", folder / "alignment.ctm")
    return figures


def error_rates(reference: Path, hypothesis: Path) -> dict[str, float]:
    """Total edits over total reference tokens. An utterance with no hypothesis counts as deleted."""
    said, heard = (read_table(path, allow_empty=True) for path in (reference, hypothesis))
    if not said.keys() & heard.keys():
        raise SubtoolsError(f"{hypothesis} has none of the utterances of {reference}")
    if missing := [key for key in said if key not in heard]:
        number = counted(len(missing), "utterance")
        log.warning("%s with no hypothesis count as deleted: %s", number, first_few(missing))
    if extra := [key for key in heard if key not in said]:
        log.warning("%s with no reference are not scored: %s", counted(len(extra), "utterance"), first_few(extra))
    edits = total(count_edits(_tokens(text), _tokens(heard.get(key, ""))) for key, text in said.items())
    if not edits.reference:
        raise SubtoolsError(f"{reference} has no tokens")
    return {"error_rate": edits.rate, **edits._asdict(), "utterances": len(said)}


def _tokens(text: str) -> list[str]:
    return fields(text) if text else []


def alignment_errors(truth: Path, found: Path) -> dict[str, float]:
    """Compare the times in two CTM files, over the utterances that have the same phones in both."""
    true, ours = _read_ctm(truth), _read_ctm(found)
    keys = [key for key in true if [name for name, _, _ in true[key]] == [name for name, _, _ in ours.get(key, ())]]
    if not keys:
        log.warning("no utterance has the same phones in %s and %s, so alignments are not scored", truth, found)
        return {}
    true_spans = np.array([(start, end) for key in keys for _, start, end in true[key]])
    our_spans = np.array([(start, end) for key in keys for _, start, end in ours[key]])
    errors, middles = np.abs(true_spans - our_spans), our_spans.mean(1)
    starts, ends = true_spans.T
    return {
        "median_boundary_error_ms": 1000 * float(np.median(errors)),
        "boundaries_within_50_ms": 100 * float((errors <= 0.05 + 1e-9).mean()),
        "middles_inside_true_phone": 100 * float(((starts <= middles) & (middles <= ends)).mean()),
        "aligned_phones": len(true_spans),
    }


def _read_ctm(path: Path) -> dict[str, list[tuple[str, float, float]]]:
    """The (phone, start, end) of each utterance, without silence."""
    table: dict[str, list[tuple[str, float, float]]] = {}
    for number, key, rest in read_rows(path):
        if key.startswith(";;"):  # a comment
            continue
        try:
            _, start, length, name, *_ = fields(rest)
            row = name, float(start), float(start) + float(length)
        except ValueError:
            raise SubtoolsError(f"{path}:{number}: expected `channel start length phone`: {excerpt(rest)}") from None
        if name not in _SILENCE:
            table.setdefault(key, []).append(row)
    return table
