"""What a data directory holds, in figures."""

import math
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from subtools.audio.reader import AudioReader, ClipTable
from subtools.errors import DataError
from subtools.features.frontend import Frontend
from subtools.kaldi.datadir import FRONTEND, DataDir
from subtools.kaldi.streams import check_commands

SAMPLE = 200  # utterances whose audio is opened


def summarize(data: DataDir) -> dict[str, Any]:
    """The figures that `summarize-data` prints.

    Rates, and durations that no table gives, come from evenly spaced utterances, and `sampled` says how many.
    """
    keys = data.utterances
    summary: dict[str, Any] = {"utterances": len(keys), "tables": data.files()}
    if data.has("utt2spk"):
        counts = Counter(data.utt2spk.values())
        summary |= {"speakers": len(counts), "utterances_per_speaker": _spread(list(counts.values()))}
    if data.has("spk2gender"):
        summary["genders"] = dict(sorted(Counter(data.table("spk2gender").values()).items()))
    frontend = Frontend.load(data.path) if data.has(FRONTEND) else Frontend()
    if data.has("feats.scp"):
        summary["features"] = frontend.describe()
    if frames := data.numbers("utt2num_frames"):
        summary["feature_hours"] = sum(frames.values()) * frontend.frame_seconds / 3600
    seconds, estimated = list(data.numbers("utt2dur").values()), False
    if data.has("wav.scp"):
        sample = keys[:: math.ceil(len(keys) / SAMPLE)] if keys else []
        check_commands(data.table("wav.scp").values())
        clips, formats, measured = ClipTable(data), [], []
        with AudioReader() as reader:
            for key in sample:
                with suppress(DataError):
                    measured.append(reader.seconds(clips[key]))
                    recording = reader.recording(clips[key].location)
                    formats.append(f"{recording.rate} Hz, {recording.channels} ch")
        summary |= {"sampled": len(sample), "unreadable": len(sample) - len(formats), "formats": dict(Counter(formats))}
        if not seconds:
            seconds, estimated = measured, len(sample) < len(keys)
    if seconds:
        hours = (np.mean(seconds) * len(keys) if estimated else sum(seconds)) / 3600
        summary |= {"hours": float(hours), "hours_estimated": estimated, "seconds": _spread(seconds)}
    return summary


def _spread(values: list[float] | list[int]) -> dict[str, float]:
    return dict(zip(("min", "median", "max"), np.percentile(values, [0, 50, 100]).tolist(), strict=True))
