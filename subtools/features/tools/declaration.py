"""Recording how another toolkit, such as Kaldi, made a data directory's features."""

from collections import Counter
from pathlib import Path

import numpy as np

from subtools.errors import SubtoolsError
from subtools.features.cmn import CmnOptions
from subtools.features.detectors.energy import VadOptions
from subtools.features.extractors import EXTRACTORS
from subtools.features.extractors.kaldi import has_mfcc_options
from subtools.features.frontend import Frontend
from subtools.features.sources import NetworkInput, StoredFeatures
from subtools.kaldi.datadir import FRONTEND, DataDir
from subtools.kaldi.options import find_conf, load_options

_TRIED = 5  # utterances
_MOST_ERROR = 0.1  # of the features' deviation; Kaldi's dither and compression leave less


def declare(data: DataDir, frontend: Frontend) -> float | None:
    """Write frontend.json. Returns how far the audio's features lie from the stored ones, if there is audio."""
    data.require("feats.scp", "there is nothing to declare")
    if data.has(FRONTEND) and (known := Frontend.load(data.path)).takes_audio and known != frontend:
        raise SubtoolsError(f"{data.path} has a record already: {known.describe()}. To replace it, remove {FRONTEND}")
    keys, stored, errors = list(data.table("feats.scp")), StoredFeatures(data, None, Counter()), []
    compute = NetworkInput(data, frontend, None, Counter()) if data.has("wav.scp") else None
    for key in keys[:: max(len(keys) // _TRIED, 1)][:_TRIED]:
        theirs = stored.features(key)
        if theirs.shape[1] != frontend.dim:
            raise SubtoolsError(f"{key} has {theirs.shape[1]} columns, and these options give {frontend.dim}")
        if compute is None:
            continue
        if len(ours := compute(key)) == len(theirs):
            errors.append(float(np.median(np.abs(ours - theirs) / (theirs.std(0) + 1e-6))))
        elif not (frontend.voiced_only and abs(len(ours) / len(theirs) - 1) < 0.05):  # dither sways the VAD a little
            raise SubtoolsError(
                f"{key} has {len(theirs)} frames, and these options give {len(ours)}; check --snip-edges in the "
                "option file, and --normalized and --vad-config"
            )
    error = float(np.median(errors)) if errors else None
    if error and error > _MOST_ERROR:
        raise SubtoolsError(
            f"with these options, the audio gives other features than feats.scp has, by {error:.0%} of their "
            "deviation; give the option file that made them, and --normalized true if they have had CMN"
        )
    frontend.save(data.path)
    return error


def named_frontend(config: Path, kind: str | None, vad_config: str | None) -> Frontend:
    """The front end of Kaldi's speaker recipes, from their option files."""
    if kind is None:
        named = [name for name in ("fbank", "mfcc") if name in config.name.lower()]
        if has_mfcc_options(config, ()):
            kind = "mfcc"
        elif len(named) == 1:
            kind = named[0]
        else:
            raise SubtoolsError(f"{config} could be for fbank or for MFCC features; say which with --type")
    vad = load_options(VadOptions, find_conf(vad_config)) if vad_config else None
    return Frontend(load_options(EXTRACTORS[kind], config), CmnOptions(), vad, voiced_only=bool(vad))
