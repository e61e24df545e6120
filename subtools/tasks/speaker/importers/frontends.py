"""The front ends that publishers train with."""

import math
from pathlib import Path

from subtools.features.cmn import CmnOptions
from subtools.features.extractors import EXTRACTORS
from subtools.features.frontend import Frontend
from subtools.kaldi.options import load_options


def centred(kind: str, **options: object) -> Frontend:
    """An extractor's features, less the utterance's mean. An option that is None keeps its default."""
    return Frontend(load_options(EXTRACTORS[kind], overrides=options), CmnOptions(cmn_window=0))


def wespeaker(bins: int, rate: int | None = None, **options: object) -> Frontend:
    return centred("fbank", num_mel_bins=bins, sample_frequency=rate, **{"window_type": "hamming"} | options)


def three_d_speaker(bins: int, rate: int | None = None) -> Frontend:
    """3D-Speaker scales samples to [-1, 1], which puts the floor on the power 32768² times as high as Kaldi's."""
    return centred("fbank", num_mel_bins=bins, sample_frequency=rate, log_floor=math.log(128))


def named_like_3d_speakers(weights: Path) -> bool:
    """WeSpeaker passes on models of 3D-Speaker, such as campplus_cn_common_200k, whose files do not say so."""
    return any("_cn_" in name and "200k" in name for name in (weights.name, weights.absolute().parent.name))
