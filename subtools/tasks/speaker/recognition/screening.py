"""Embedding recordings for a decision, and noticing those that allow none: too little speech, or two voices."""

from collections.abc import Sequence
from typing import NamedTuple

from subtools.audio.reader import AudioReader, Clip
from subtools.backend.vectors import Vectors
from subtools.errors import DataError
from subtools.features.frontend import NoSpeechError
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.embedding import MIN_SPEECH, speech_seconds
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition.channels import choose_channel
from subtools.tasks.speaker.recognition.second_voice import second_voice

_CHOOSE = "choose one with --channel, or channel= in Python"
_SEPARATE = "`subtools diarize` separates them. If it is one person, give --detect-second-voice false"


class Screened(NamedTuple):
    """What was found of one recording."""

    name: str  # for messages
    row: int | None  # among the embeddings; None if it has none
    channel: int | None  # that was embedded
    speech: float | None  # seconds; None if it could not be read
    reason: str | None  # why it allows no decision


def screen(
    model: LoadedModel, items: Sequence[Audio | Clip], sample_rate: int | None, channel: int | None
) -> tuple[Vectors, list[Screened]]:
    """The embeddings of the items that have one, and a `Screened` for every item, whatever is wrong with it."""
    names = [recordings.name_of(item, at) for at, item in enumerate(items)]
    channels: dict[int, int | None] = {}
    reasons: dict[int, str] = {}

    def examine(at: int, reader: AudioReader, clip: Clip) -> Clip:
        if model.detect_speech and clip.channel is None and reader.recording(clip.location).channels > 1:
            chosen, is_call = choose_channel(model, reader, clip)
            clip = clip._replace(channel=chosen)
            if is_call:
                reasons[at] = f"{names[at]} has different voices on its channels; {_CHOOSE}"
        if model.detect_second_voice and at not in reasons and (where := second_voice(model, reader, clip)):
            reasons[at] = f"{names[at]} has a second voice {where}; {_SEPARATE}"
        channels[at] = clip.channel
        return clip

    faults: dict[int, DataError] = {}
    found = model.embed(items, sample_rate, channel, faults, examine)
    embedded, results = enumerate(speech_seconds(found)), []
    for at, name in enumerate(names):
        if at in faults and not isinstance(faults[at], NoSpeechError):
            results.append(Screened(name, None, None, None, str(faults[at])))
            continue
        row, speech = (None, 0.0) if at in faults else next(embedded)
        if row is None or (model.detect_speech and speech < MIN_SPEECH):
            reasons.setdefault(at, f"{name} has {speech:.1f} s of speech, less than the {MIN_SPEECH} s that are needed")
        results.append(Screened(name, row, channels.get(at), speech, reasons.get(at)))
    return found, results


def require_readable(results: Sequence[Screened]) -> None:
    for result in results:
        if result.speech is None:
            raise DataError(result.reason)
