"""Enrolling one speaker of a diarized recording, from the turns in which nobody else talks."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.audio.recording import FULL_SCALE
from subtools.diarization.turn_formats import recording_id
from subtools.diarization.turn_lists import read_turns
from subtools.diarization.turns import Turn, by_speaker, union, without
from subtools.errors import SubtoolsError, first_few, suggestion
from subtools.kaldi.streams import file_location
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition.enrollment import enroll_usable
from subtools.tasks.speaker.recognition.gallery import OpenStore

_MARGIN = 0.25  # seconds kept clear of another speaker, as a boundary may be that far off
_MOST_TURNS = 6
_SHORTEST, _LONGEST = 2.0, 15.0  # seconds; a shorter turn is used only where there is no longer one
_OVERRUN = 1.0  # seconds by which a turn may pass the recording's end


def turns_of_file(turn_list: Path, audio: Path) -> list[Turn]:
    """The turns of one audio file: those under its name, or those of the list's only recording."""
    listed = read_turns(turn_list)
    if recording_id(audio) in listed:
        return listed[recording_id(audio)]
    if len(listed) == 1 and turn_list.suffix.lower() == ".txt":  # Audacity's labels name no recording
        return next(iter(listed.values()))
    raise SubtoolsError(f"{turn_list} has no turns of {recording_id(audio)}; it has {first_few(listed) or 'none'}")


def clean_turns(turns: Sequence[Turn], label: str) -> Array:
    """[turns, 2]: the longest stretches in which only the speaker of `label` talks, in the order of time."""
    speakers = by_speaker(turns)
    own = speakers.pop(label, None)
    if own is None:
        raise SubtoolsError(f"no speaker has the label {label}; {suggestion(label, speakers)}")
    others = union((start - _MARGIN, end + _MARGIN) for spans in speakers.values() for start, end in spans)
    cells = without(own, others)
    if not len(cells):
        raise SubtoolsError(f"{label} never speaks alone, so there is no clean speech to enrol")
    lengths = cells[:, 1] - cells[:, 0]
    longest = np.argsort(-lengths, kind="stable")[:_MOST_TURNS]
    if lengths.max() >= _SHORTEST:
        longest = longest[lengths[longest] >= _SHORTEST]
    cells[:, 1] = cells[:, 0] + np.minimum(lengths, _LONGEST)
    return cells[np.sort(longest)].round(3)


def enroll_label(
    store: OpenStore,
    speaker: str,
    audio: Audio,
    sample_rate: int | None,
    turns: Sequence[Turn],
    label: str,
    channel: int | None,
    replace: bool,
) -> None:
    """Add the clean turns of `label` as recordings of `speaker`. Those of a file keep its path and their times."""
    spans, rate = clean_turns(turns, label).tolist(), store.model.sample_rate
    with AudioReader(rate) as reader:
        whole = recordings.open_clip(reader, audio, sample_rate, recordings.name_of(audio, 0))
        seconds, last = reader.seconds(whole), max(turn.end for turn in turns)
        if last > seconds + _OVERRUN:
            raise SubtoolsError(f"the turns go on to {last:.1f} s, and the recording ends at {seconds:.1f} s")
        clips = [Clip(whole.location, start, min(end, seconds), channel, is_segment=True) for start, end in spans]
        if file := recordings.file_of(audio):
            items: Sequence[Audio | Clip] = [clip._replace(location=file_location(file)) for clip in clips]
        else:
            used = range(reader.recording(whole.location).channels) if channel is None else [channel]
            parts = [[reader.read(clip._replace(channel=number)) for number in used] for clip in clips]
            items = [np.column_stack(channels) / FULL_SCALE for channels in parts]
    enroll_usable(store, speaker, items, rate, replace)
