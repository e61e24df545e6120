"""Pictures of log/train.csv and of the LR finder."""

import csv
from array import array
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from subtools.arrays import Array
from subtools.files.atomic import atomic_write

_TITLES = {"loss": "loss", "acc": "accuracy (%)", "dev_eer": "EER on development trials (%)"}
_POINTS = 300


def read_columns(path: Path) -> dict[str, Array]:
    """A CSV log as arrays, with NaN for blank cells."""
    with open(path, newline="") as stream:
        rows = csv.reader(stream)
        columns = {name: array("d") for name in next(rows)}
        for row in rows:
            if len(row) == len(columns):  # a killed run may leave half a row
                for values, cell in zip(columns.values(), row, strict=True):
                    values.append(float(cell or "nan"))
    return {name: np.asarray(values) for name, values in columns.items()}


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """The known points, averaged down to a few hundred."""
    x, y = x[np.isfinite(y)], y[np.isfinite(y)]
    if len(x) <= _POINTS:
        return x, y
    firsts = np.linspace(0, len(x), _POINTS, endpoint=False).astype(int)
    sizes = np.diff(firsts, append=len(x))
    return np.add.reduceat(x, firsts) / sizes, np.add.reduceat(y, firsts) / sizes


def training_figure(log: Path, ramps: Mapping[str, tuple[float, float]] | None = None) -> Figure:
    """Plot each measure of train.csv over the epochs, with `Task.ramps` shaded on the loss."""
    columns = read_columns(log)
    epochs = columns["position"] / columns["iter"].max(initial=1)
    paired = [name.removeprefix("train_") for name in columns if name.startswith("train_")]
    plain = ("epoch", "iter", "position", "lr", "seconds", "data_wait")
    panels = {
        _TITLES.get(name, name): {part: columns[f"{part}_{name}"] for part in ("train", "valid")} for name in paired
    }
    others = [name for name in columns if name not in plain and not name.startswith(("train_", "valid_"))]
    panels |= {_TITLES.get(name, name): {"": columns[name]} for name in others}
    panels["learning rate"] = {"": columns["lr"]}
    panels["time spent waiting for data (%)"] = {"": 100 * columns["data_wait"] / np.maximum(columns["seconds"], 1e-9)}
    height = -(-len(panels) // 3)
    figure = Figure(figsize=(12, 3.2 * height), layout="constrained")
    for number, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(height, 3, number)
        for label, values in lines.items():
            x, y = _thinned(epochs, values)
            if len(x):
                axes.plot(x, y, label=label, marker="." if len(x) <= 60 else "")
        axes.set(title=title, xlabel="epoch")
        axes.set_ylim(bottom=min(0, axes.dataLim.y0))
        axes.grid(alpha=0.3)
        if title == "loss":
            last = epochs.max(initial=0)
            for name, (start, end) in (ramps or {}).items():
                if start < last:
                    axes.axvspan(start, min(end, last), color="grey", alpha=0.18, linewidth=0, label=name)
            figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def finder_figure(columns: dict[str, Array], suggested: float) -> Figure:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot()
    for part in ("train", "valid"):
        if np.isfinite(columns[f"{part}_loss"]).any():
            axes.semilogx(10 ** columns["log_lr"], columns[f"{part}_loss"], label=part)
    axes.axvline(suggested, color="grey", linestyle="--", label=f"suggested: {suggested:.2g}")
    axes.set(xlabel="learning rate", ylabel="loss (moving average)", ylim=(0, 1.1 * columns["train_loss"].max()))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_write(path, binary=True) as stream:
        figure.savefig(stream, format="png", dpi=100)
