"""`check-labels`: wrong labels, copies of recordings, and speakers who are one person; and a directory without them."""

import logging
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.backend.label_checks import Limits, Voices, nearest_earlier
from subtools.backend.vectors import Vectors
from subtools.errors import DataError, counted
from subtools.kaldi.datadir import DataDir, new_data_dir, write_speakers
from subtools.kaldi.dataops import copy_tables
from subtools.kaldi.tables import write_table
from subtools.reports.text_table import aligned

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MAYBE_COPY, _SAME_VECTOR = 0.85, 0.9999  # cosines of two vectors
_SAME_SOUND = 0.9  # the correlation of two waveforms
_RATE, _SECONDS = 8000, 30  # of what is correlated
_CLEAN = 40  # decibels; codecs and noise gates raise the SNR further, and make nothing better
_LOSSY = (".mp3", ".m4a", ".aac", ".ogg", ".opus", ".webm", ".wma", ".amr")


def find_faults(data: DataDir, vectors: Vectors, limits: Limits) -> dict[str, Any]:
    """The record of findings.json. In each list, the clearest come first."""
    keys, utt2spk = vectors.keys, data.utt2spk
    copies = _copies(data, vectors)
    # A copy would vouch for its original. One under another label stays, so that the wrong label is found.
    rows = [row for row, key in enumerate(keys) if row not in copies or utt2spk[keys[copies[row][0]]] != utt2spk[key]]
    speakers, labels = np.unique([utt2spk[keys[row]] for row in rows], return_inverse=True)
    misfits, pairs = Voices(vectors.matrix[rows], labels).check(limits)
    one_person = {frozenset(pair[:2]) for pair in pairs}
    return {
        "format_version": FORMAT_VERSION,
        "utterances": len(keys),
        "unchecked": int((np.bincount(labels) == 1).sum()),
        "mislabelled": [
            {
                "utterance": keys[rows[misfit.row]],
                "speaker": utt2spk[keys[rows[misfit.row]]],
                "likeness": misfit.likeness,
                "seems_to_be": None if misfit.speaker is None else str(speakers[misfit.speaker]),
            }
            for misfit in misfits
            if frozenset((labels[misfit.row], misfit.speaker)) not in one_person
        ],
        "duplicates": [
            {"utterance": keys[row], "copy_of": keys[original], "correlation": correlation}
            for row, (original, correlation) in sorted(copies.items(), key=lambda item: -item[1][1])
        ],
        "same_speakers": [
            {"speaker": str(speakers[first]), "other": str(speakers[second]), "likeness": likeness}
            for first, second, likeness in pairs
        ],
    }


def _copies(data: DataDir, vectors: Vectors) -> dict[int, tuple[int, float]]:
    """For each row that repeats a better one: that row, and their correlation. Close vectors only make suspects."""
    earlier, cosines = nearest_earlier(vectors.matrix)
    clips, found = ClipTable(data) if data.has("wav.scp") else None, {}
    with AudioReader(_RATE) as reader:
        for row in np.flatnonzero(cosines >= (_MAYBE_COPY if clips else _SAME_VECTOR)).tolist():
            correlation = float(cosines[row])
            if clips:
                try:
                    sounds = [_beginning(reader, clips[vectors.keys[at]]) for at in (row, earlier[row])]
                except DataError as error:
                    log.warning("%s was not checked for being a copy: %s", vectors.keys[row], error)
                    continue
                correlation = best_correlation(*sounds)
            if correlation >= _SAME_SOUND:
                found[row] = int(earlier[row]), min(correlation, 1.0)
    return _from_the_best(found, _merits(vectors, clips)) if found else {}


def _from_the_best(links: dict[int, tuple[int, float]], merits: Array) -> dict[int, tuple[int, float]]:
    """Turn links to earlier rows into links to the best row of each set of copies."""
    firsts: dict[int, int] = {}
    sets: dict[int, list[int]] = {}
    for row, (earlier, _) in links.items():
        first = firsts[row] = firsts.get(earlier, earlier)
        sets.setdefault(first, [first]).append(row)
    copies: dict[int, tuple[int, float]] = {}
    for rows in sets.values():
        best = rows[int(merits[rows].argmax())]
        copies |= {row: (best, links[row if row in links else best][1]) for row in rows if row != best}
    return copies


def _merits(vectors: Vectors, clips: ClipTable | None) -> Array:
    """How good each recording is. Half the speech or bandwidth costs as much as 7 dB of noise."""
    if clips is None or (conditions := vectors.measured()) is None:
        return np.zeros(len(vectors))
    speech, bandwidth, snr = np.nan_to_num(conditions).T
    is_lossy = np.array([clips[key].location.lower().endswith(_LOSSY) for key in vectors.keys])
    return np.log((speech + 0.1) * (bandwidth + 1)) + np.minimum(snr, _CLEAN) / 10 - 0.3 * is_lossy


def _beginning(reader: AudioReader, clip: Clip) -> Array:
    return reader.read(clip._replace(end=clip.start + min(reader.seconds(clip), _SECONDS), is_segment=False))


def best_correlation(first: Array, second: Array) -> float:
    """At the best shift, the correlation of the shorter signal with what lies under it of the longer."""
    from scipy import signal  # slow to import

    short, long = (samples.astype(np.float64) for samples in sorted((first, second), key=len))
    products = np.abs(signal.correlate(long, short, method="fft"))
    end = int(products.argmax()) + 1
    under = long[max(end - len(short), 0) : end]
    return float(products.max() / max(np.linalg.norm(short) * np.linalg.norm(under), 1e-9))


def write_cleaned(data: DataDir, findings: dict[str, Any], out: Path) -> None:
    """Make `out`, without wrong labels, second voices and copies, and with one name for each person."""
    wrong = {entry["utterance"] for entry in (*findings["mislabelled"], *findings.get("second_voices", ()))}
    dropped = wrong | {entry["utterance"] for entry in findings["duplicates"] if entry["copy_of"] not in wrong}
    names = {speaker: speaker for speaker in data.utt2spk.values()} | _joined_names(findings["same_speakers"])
    utt2spk = {key: names[speaker] for key, speaker in data.utt2spk.items() if key not in dropped}
    void = []
    if findings["same_speakers"]:
        void = [name for name in data.files() if data.kind(name) == "trials" or name in ("cmvn.scp", "enroll.map")]
    if void:
        log.warning("speakers were joined, so %s goes without %s", out, ", ".join(void))
    with new_data_dir(out, data.path) as target:
        copy_tables(data, {target: utt2spk}, leave_out=void)
        write_speakers(target, utt2spk)
        kept = set(utt2spk.values())
        for table in (name for name in data.files() if name.startswith("spk2") and name != "spk2utt"):
            values = data.table(table).items()
            write_table(target / table, {names[key]: value for key, value in values if names.get(key) in kept})


def _joined_names(pairs: list[dict[str, Any]]) -> dict[str, str]:
    """One name for each group in which every two speakers are one person. Nobody is joined through a chain."""
    alike = {frozenset((pair["speaker"], pair["other"])) for pair in pairs}
    groups = {speaker: {speaker} for pair in alike for speaker in pair}
    for pair in pairs:
        first, second = groups[pair["speaker"]], groups[pair["other"]]
        if all(frozenset(two) in alike for two in product(first, second)):
            groups |= dict.fromkeys(first | second, first | second)
    return {speaker: min(group) for speaker, group in groups.items()}


def findings_text(findings: dict[str, Any], data: DataDir) -> str:
    """The findings as tables, with the audio to listen to."""
    clips = ClipTable(data) if data.has("wav.scp") else None

    def audio(key: str) -> str:
        if clips is None:
            return ""
        return clips[key].location + (f", from {clips[key].start:g} s" if clips[key].is_segment else "")

    tables = {
        "Probably mislabelled": [["utterance", "speaker", "likeness", "seems to be", "audio"]],
        "Duplicates": [["utterance", "copy of", "correlation", "audio"]],
        "Probably one person": [["speaker", "other", "likeness"]],
        "A second voice": [["utterance", "where", "audio"]],
    }
    for entry in findings["second_voices"]:
        tables["A second voice"].append([entry["utterance"], entry["where"], audio(entry["utterance"])])
    for entry in findings["mislabelled"]:
        cells = entry["speaker"], f"{entry['likeness']:.2f}", entry["seems_to_be"] or "-"
        tables["Probably mislabelled"].append([entry["utterance"], *cells, audio(entry["utterance"])])
    for entry in findings["duplicates"]:
        cells = entry["utterance"], entry["copy_of"], f"{entry['correlation']:.3f}"
        tables["Duplicates"].append([*cells, audio(entry["utterance"])])
    for entry in findings["same_speakers"]:
        tables["Probably one person"].append([entry["speaker"], entry["other"], f"{entry['likeness']:.2f}"])
    lines = []
    for title, rows in tables.items():
        lines += [f"{title}: {len(rows) - 1:,}", *(f"  {line}" for line in aligned(rows) if len(rows) > 1), ""]
    lines.append(f"Checked {counted(findings['utterances'], 'utterance')}.")
    if findings["unchecked"]:
        lines.append(f"With only one, {counted(findings['unchecked'], 'speaker')} cannot show a wrong label.")
    return "\n".join(lines)
