"""Stage 4: posteriors, hypotheses and, where there is a transcript, forced alignments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, ClipTable
from subtools.egs.padding import padded
from subtools.errors import DataError
from subtools.features.frontend import Frontend
from subtools.inference.workers import ModelUse, ModelWorker, apply_model
from subtools.jobs.utterance_jobs import JobOptions
from subtools.jobs.worker import Outputs
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.tables import read_table, write_rows, write_table
from subtools.tasks.asr.ctc import REACH, align, best_path, joined, widened
from subtools.tasks.asr.egs import fitted, has_features, read_frames
from subtools.tasks.asr.experiment import Experiment
from subtools.tasks.asr.spelling import Speller
from subtools.tasks.asr.symbols import SPECIAL, UNKNOWN, Symbols

_FILLER = "-"  # starts each value in a job's tables, because a value there cannot be empty


class _Utterance(NamedTuple):
    frames: Array
    tokens: list[int]


class DecodeWorker(ModelWorker):
    """One job of `decode`. Besides posteriors, it writes symbol ids to the tables `heard` and `times`."""

    name = "decode-asr"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        from subtools.tasks.asr.model import Recognizer

        super().__init__(data, params)
        config = self.use.model / "config"
        self._symbols, self._spell = Symbols.load(config), Speller.load(config)
        self._frontend, self._text = Frontend.load(config), self.whole.table("text")
        settings = self.use.experiment(Experiment).model
        self._model = self.use.loaded(Recognizer(self._frontend.dim, len(self._symbols), settings))
        self._stored, self._reader = data.table("feats.scp"), AudioReader(self._frontend.rate)
        self._clips = None if self._stored else ClipTable(data, self._frontend.channel)
        self.notes = self._reader.notes

    def read(self, key: str) -> _Utterance:
        if self._clips:
            frames = self._frontend.apply(self._reader.read(self._clips[key]))
        else:
            frames = read_frames(self._stored[key], self._frontend.dim)
        if not np.isfinite(frames).all():
            raise DataError("its features have NaN or infinite values")
        names = self._spell(self._text.get(key, ""))
        return _Utterance(frames, self._symbols.targets(self._symbols.encode(names)) if names else [])

    def apply(self, inputs: dict[str, _Utterance]) -> list[Outputs]:
        # A hypothesis must owe nothing to the transcript, so these frames are not stretched to its length.
        results = self._posteriors([fitted(utterance.frames) for utterance in inputs.values()])
        outputs: list[Outputs] = []
        for utterance, posteriors in zip(inputs.values(), results, strict=True):
            heard = " ".join([_FILLER, *map(str, best_path(posteriors, self._symbols.blank))])
            outputs.append({"posteriors.scp": np.exp(posteriors), "heard": heard})
            if utterance.tokens:
                outputs[-1]["times"] = self._times(utterance, posteriors)
        return outputs

    def _posteriors(self, mels: Sequence[Array]) -> list[Array]:
        """Log posteriors [frames / 2, symbols] for each utterance."""
        from subtools.nnet.devices import tensors_for

        batch = self._model(*tensors_for(self._model, padded(mels), np.array([*map(len, mels)])))
        return [rows[: len(frames) // 2] for rows, frames in zip(batch.cpu().numpy(), mels, strict=True)]

    def _times(self, utterance: _Utterance, posteriors: Array) -> str:
        """The forced alignment, as `start,end,symbol` in seconds for each token but the spaces and the ends."""
        frames, tokens = utterance
        needed = len(tokens) + int((np.diff(tokens) == 0).sum())  # a repeated token needs a blank between
        stretch = 1.0
        if len(posteriors) < needed:
            (posteriors,) = self._posteriors([fitted(frames, needed)])
            stretch = len(frames) / (2 * len(posteriors))
        step = 2 * stretch * self._frontend.frame_seconds  # seconds for each row of posteriors
        symbols = self._symbols
        spans = align(posteriors, tokens, symbols.blank)
        # A pause goes to the space between two words, unless that is the blank.
        spans = widened(spans, REACH / step) if symbols.space_is_blank else joined(spans)
        times = ((spans - 0.5).clip(0, len(posteriors) - 0.5) * step).round(3).tolist()
        pauses, timed = (symbols.edge, symbols.ids[" "]), zip(times, tokens, strict=True)
        rows = (f"{start},{end},{token}" for (start, end), token in timed if token not in pauses)
        return " ".join([_FILLER, *rows])


def decode(use: ModelUse, data: DataDir, out: Path, jobs: JobOptions) -> int:
    """Decode stored spectrograms if they are of the model's kind, and else the audio. Returns the utterances done."""
    use.experiment(Experiment)  # refuses a model of another task
    config = use.model / "config"
    symbols, speller = Symbols.load(config), Speller.load(config)
    stored = has_features(data, Frontend.load(config))
    if not stored:
        data.require("wav.scp", "without the model's own spectrograms, this needs the audio")
    names = ("hyp", "ref", "hyp.words", "ref.words", "alignment.ctm")
    with apply_model(DecodeWorker, use, data, out, jobs, from_audio=not stored, results=names) as result:
        heard, times = _pop_table(result.tables / "heard"), _pop_table(result.tables / "times")
        known = set(data.utterances)
        references = {key: speller(text) for key, text in data.table("text").items() if key in known}
        hypotheses = {key: [symbols.names[int(index)] for index in ids] for key, ids in heard.items()}
        _write_transcripts(out / "hyp", hypotheses, symbols, speller.units)
        if references:
            _write_transcripts(out / "ref", references, symbols, speller.units, keep_unknown=speller.units == "english")
        write_rows(out / "alignment.ctm", ((key, _ctm_row(span, symbols)) for key in times for span in times[key]))
    return len(result.done)


def _write_transcripts(
    path: Path, rows: dict[str, list[str]], symbols: Symbols, units: str, *, keep_unknown: bool = False
) -> None:
    """Write the spoken symbols. Characters are also joined into words, in <path>.words.

    With `keep_unknown`, a word that could not be pronounced stays as <unk>, and so counts as an error.
    """
    dropped = symbols.silent - {SPECIAL[UNKNOWN]} if keep_unknown else symbols.silent
    write_table(path, {key: " ".join(name for name in row if name not in dropped) for key, row in rows.items()})
    if units == "characters" and not symbols.space_is_blank:
        unwritten = SPECIAL[: UNKNOWN + 1]  # all but the space
        texts = {key: "".join(name for name in row if name not in unwritten) for key, row in rows.items()}
        write_table(path.with_suffix(".words"), {key: " ".join(text.split()) for key, text in texts.items()})


def _ctm_row(span: str, symbols: Symbols) -> str:
    start, end, symbol = span.split(",")
    return f"1 {float(start):.3f} {float(end) - float(start):.3f} {symbols.names[int(symbol)]}"


def _pop_table(path: Path) -> dict[str, list[str]]:
    """Read a table of the jobs without its fillers, and delete it, so that it does not end up among the results."""
    table = read_table(path) if path.exists() else {}
    path.unlink(missing_ok=True)
    return {key: value.split()[1:] for key, value in table.items()}
