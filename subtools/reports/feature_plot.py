"""A picture of one feature matrix and its VAD."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from subtools.arrays import Array
from subtools.features.frontend import Frontend
from subtools.files.atomic import atomic_write
from subtools.files.text import printable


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
