"""Choosing diarization's two thresholds on development recordings."""

from collections import defaultdict
from dataclasses import asdict, replace

from subtools.audio.reader import AudioReader
from subtools.diarization.alignment import Alignment, Convention, Errors
from subtools.diarization.options import DiarizeOptions
from subtools.diarization.reference import Reference
from subtools.diarization.scoring import check_names
from subtools.diarization.turns import Turn
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.diarizing.batch import Source
from subtools.tasks.speaker.diarizing.diarizer import Diarizer
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.model.loaded import LoadedModel

_SPEECH = (0.2, 0.6)  # tried besides the options' own
_THRESHOLDS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def try_thresholds(
    model: LoadedModel,
    source: Source,
    reference: Reference,
    options: DiarizeOptions,
    convention: Convention,
) -> dict[tuple[float, float], float]:
    """The DER for each (speech_threshold, threshold), the best first. Of equals, the nearest to `options` is first."""
    check_names(reference, dict.fromkeys(source.clips, ()))
    scored = reference.turns.keys() & (reference.listed or source.clips)
    keys = [key for key in source.clips if key in scored]
    diarizer, errors = Diarizer(model, options), defaultdict(list)
    levels = sorted({options.speech_threshold, *_SPEECH})
    for key in keys:
        with AudioReader() as reader:
            clip = source.clips[key]
            stream = Stream(reader, clip._replace(channel=options.channel) if clip.channel is None else clip)
            for speech, heard in zip(levels, diarizer.hear_each(stream, levels), strict=True):
                for threshold in {options.threshold, *_THRESHOLDS}:
                    voices = diarizer.voices(heard, replace(options, threshold=threshold))[0]
                    turns = [Turn(a, b, str(at)) for at, voice in enumerate(voices) for a, b in voice.spans.tolist()]
                    alignment = Alignment(reference.recordings[key], turns, convention)
                    errors[speech, threshold].append(alignment.errors())
    rates = {pair: Errors.pooled(parts).figures()["der"] for pair, parts in errors.items()}
    if not rates or None in rates.values():
        raise SubtoolsError("none of the recordings has speech in the reference, so there is nothing to tune on")

    def rank(pair: tuple[float, float]) -> tuple[float, float]:
        return round(rates[pair], 2), abs(pair[0] - options.speech_threshold) + abs(pair[1] - options.threshold)

    return {pair: rates[pair] for pair in sorted(rates, key=rank)}


def conf_text(options: DiarizeOptions) -> str:
    """The two thresholds, and any other options that are not the defaults, as a file for `diarize --config`."""
    usual = asdict(DiarizeOptions()) | {"speech_threshold": None, "threshold": None}
    chosen = {name: value for name, value in asdict(options).items() if value != usual[name]}
    return "".join(f"--{name.replace('_', '-')}={value}\n" for name, value in chosen.items())
