"""A picture of one feature matrix and its VAD."""

from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.files.atomic import atomic_write
from subtools.files.text import printable
from subtools.kaldi.archives import Specifier, read_entries, read_entry
from subtools.kaldi.datadir import FRONTEND, DataDir
from subtools.kaldi.tables import read_table


def plot_utterance(source: str, key: str, picture: Path, vad: str | None = None) -> None:
    """Draw one matrix of a data directory or an rspecifier. `vad` is an rspecifier of VAD decisions."""
    frontend = None
    if Path(source).is_dir():
        data = DataDir(Path(source))
        data.require("feats.scp", f"run `subtools make-features {source}`")
        source = f"scp:{data.path}/feats.scp"
        if not vad and data.has("vad.scp"):
            vad = f"scp:{data.path}/vad.scp"
        frontend = Frontend.load(data.path) if data.has(FRONTEND) else None
    features = _find(source, key)
    if features.ndim != 2 or not features.size:
        raise SubtoolsError(f"{key} has the shape {features.shape}; only a matrix can be drawn")
    draw_features(picture, key, features, _find(vad, key).ravel() if vad else None, frontend)


def _find(source: str, key: str) -> Array:
    scp = Specifier.parse(source).scp
    if scp and Path(scp).is_file():
        found = [read_entry(location) for name, location in read_table(Path(scp)).items() if name == key]
    else:
        found = list(islice((array for name, array in read_entries(source) if name == key), 1))
    if not found:
        raise SubtoolsError(f"{source} has no {key}; `subtools show-archive` lists its keys")
    return found[0]


def draw_features(path: Path, key: str, features: Array, voiced: Array | None, frontend: Frontend | None) -> None:
    """Time is in seconds where the frame shift is on record and no frames were dropped, and else in frames."""
    timed = frontend is not None and frontend.takes_audio and not frontend.voiced_only
    length = len(features) * (frontend.frame_seconds if frontend and timed else 1)
    figure = Figure(figsize=(11, 4), layout="constrained")
    heights = [6] if voiced is None else [6, 1]
    axes = figure.subplots(len(heights), 1, sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    shown = features[:: max(1, len(features) // 4000)]
    finite = shown[np.isfinite(shown)]
    low, high = np.percentile(finite, [1, 99.5]) if finite.size else (0, 1)
    extent = (0, length, -0.5, features.shape[1] - 0.5)
    image = axes[0].imshow(shown.T, origin="lower", aspect="auto", extent=extent, cmap="magma", vmin=low, vmax=high)
    figure.colorbar(image, ax=axes[0], pad=0.01, label="value")
    described = f", {frontend.describe()}" if frontend else ""
    axes[0].set_title(f"{printable(key)}: {len(features):,} frames{described}", parse_math=False)
    axes[0].set_ylabel("column")
    if voiced is not None:
        axes[1].stairs(voiced, np.linspace(0, length, len(voiced) + 1), fill=True, color="#2a7f62")
        axes[1].set(ylim=(0, 1), yticks=[], ylabel=f"voiced\n{voiced.mean():.0%}")
    axes[-1].set_xlabel("time (s)" if timed else "frame")
    with atomic_write(path, binary=True) as stream:
        figure.savefig(stream, format=path.suffix[1:] or "png", dpi=100)
