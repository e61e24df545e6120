"""The part of the report that says where the errors are."""

import io
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.errors import SubtoolsError
from subtools.kaldi.trials import Pairs
from subtools.metrics import breakdown
from subtools.reports.clips import Clips
from subtools.reports.page import Html, stacked, table
from subtools.tasks.speaker.evaluation.trial_sets import TrialSet

log = logging.getLogger(__name__)

_WORST = 8
_RATE = 16000
_NO_CONDITIONS = ("utt2spk", "spk2utt", "utt2dur", "utt2num_frames", "utt2uniq", "utt2speech")


def threshold_table(saved: Sequence[Mapping[str, Any]]) -> Html:
    """From the `thresholds` of a result."""
    rows = [
        [entry["name"], f"{entry['threshold']:.3f}", _percent(entry["misses"]), _percent(entry["false_accepts"])]
        for entry in saved
    ]
    return table([["name", "threshold", "misses %", "false accepts %"], *rows], "At the saved thresholds")


def group_tables(test: TrialSet, trials: Pairs, scores: Array, threshold: float) -> list[Html]:
    """A table for each way to divide the trials that gives more than one group."""
    tables = []
    for caption, groups in _divisions(test, trials, scores, threshold):
        rows = [
            [name, f"{targets:,}", f"{nontargets:,}", *map(_percent, rates)]
            for name, targets, nontargets, *rates in breakdown.group_errors(trials, scores, threshold, groups)
        ]
        if len(rows) > 1:
            heading = ["", "targets", "non-targets", "EER %", "misses %", "false accepts %"]
            tables.append(table([heading, *rows], caption))
    return tables


def _divisions(
    test: TrialSet, trials: Pairs, scores: Array, threshold: float
) -> Iterator[tuple[str, breakdown.Groups]]:
    data = test.data
    seconds = test.test.table("utt2speech") or data.table("utt2dur")
    yield "By the speech of the shorter side", breakdown.by_duration(trials, seconds)
    for name in data.files():
        kind = data.kind(name) if name.startswith(("utt2", "spk2")) else None
        if kind not in ("utterance", "speaker") or name in _NO_CONDITIONS:
            continue
        try:
            values = data.table(name)
        except SubtoolsError as error:  # the scores do not depend on it
            log.warning("the report goes without a table: %s", error)
            continue
        if kind == "speaker":
            values = {key: values[speaker] for key, speaker in test.utt2spk.items() if speaker in values}
        yield f"By {name[4:]}", breakdown.by_table(trials, values, are_names=name == "utt2session")
    yield "By speaker, the worst first", breakdown.worst_speakers(trials, scores, threshold, test.utt2spk)


def worst_tables(test: TrialSet, trials: Pairs, scores: Array, clips: Clips, audio_seconds: float) -> list[Html]:
    """The worst targets and non-targets, with the file's name and a player for the first `audio_seconds` of each."""
    audio = ClipTable(test.data) if test.data.has("wav.scp") else None

    def cell(key: str) -> Html:
        if not audio or key not in test.data.utt2spk:
            return stacked(key)
        clip = audio[key]
        name = "a command's output" if clip.location.endswith("|") else Path(clip.location).name
        span = f", from {clip.start:g} s" if clip.is_segment else ""
        return stacked(key, name + span, _player(clip, clips, audio_seconds))

    tables = []
    for caption, targets in (("Lowest-scoring targets", True), ("Highest-scoring non-targets", False)):
        rows = [
            [cell(trials.ids[trials.enroll[row]]), cell(trials.ids[trials.test[row]]), f"{scores[row]:.3f}"]
            for row in breakdown.worst_trials(trials, scores, test.utt2spk, _WORST, targets=targets)
        ]
        tables.append(table([["enroll", "test", "score"], *rows], caption))
    return tables


def _player(clip: Clip, clips: Clips, seconds: float) -> str:
    if not seconds:
        return ""
    try:
        with AudioReader(_RATE) as reader:
            samples = reader.read(clip._replace(end=clip.start + min(reader.seconds(clip), seconds), is_segment=False))
    except SubtoolsError:  # x-vectors outlive their audio
        return "(cannot be read now)"
    mp3 = io.BytesIO()
    soundfile.write(mp3, np.clip(samples / 32768, -1, 1), _RATE, format="MP3")
    return clips.player(mp3.getvalue())


def _percent(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.2f}"
