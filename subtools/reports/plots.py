"""DET curves and score distributions."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from subtools.arrays import Array
from subtools.files.text import printable
from subtools.metrics.roc import Roc

_TICKS = (0.01, 0.1, 0.5, 1, 2, 5, 10, 20, 40, 60, 80)  # percent


def _deviate(rates: Array) -> Array:
    return np.array([NormalDist().inv_cdf(rate) for rate in np.clip(rates, 1e-7, 1 - 1e-7)])


def det_points(roc: Roc) -> tuple[Array, Array, float]:
    """False accepts and misses as normal deviates, thinned evenly on that scale, and the EER's deviate."""
    grid = np.array([NormalDist().cdf(z) for z in np.linspace(-4.5, 4.5, 600)])
    places = np.concatenate([np.searchsorted(roc.miss, grid), np.searchsorted(-roc.false_accept, -grid)])
    kept = np.unique(np.concatenate([places - 1, places]).clip(0, len(roc.miss) - 1))
    return _deviate(roc.false_accept[kept]), _deviate(roc.miss[kept]), float(_deviate(np.array([roc.eer() / 100]))[0])


def _legend_below(figure: Figure, entries: Mapping[str, Artist]) -> None:
    """Outside the axes, where no line crosses it. The names are the user's, so a $ starts no formula."""
    names = [printable(name) if len(name) <= 70 else "..." + printable(name[-67:]) for name in entries]
    columns = max(min(70 // (max(map(len, names)) + 5), 4), 1)
    legend = figure.legend(entries.values(), names, loc="outside lower center", ncols=columns, fontsize="small")
    for text in legend.get_texts():
        text.set_parse_math(False)


def det_figure(curves: Mapping[str, tuple[Array, Array, float]]) -> Figure:
    figure = Figure(figsize=(6, 5.2), layout="constrained")
    axes = figure.add_subplot()
    lines = []
    for false_accept, miss, eer in curves.values():
        lines += axes.plot(false_accept, miss, linewidth=1.3)
        axes.plot(eer, eer, "o", color=lines[-1].get_color(), markersize=4)
    eers = [eer for _, _, eer in curves.values()]
    ticks = [tick for tick in _TICKS if (tick >= 0.1 or min(eers) < -2) and (tick <= 60 or max(eers) > -1)]
    places, labels = _deviate(np.array(ticks) / 100), [f"{tick:g}" for tick in ticks]
    ends = places[0], places[-1]
    axes.plot(ends, ends, color="grey", linewidth=0.6, linestyle=":")
    axes.set(xticks=places, xticklabels=labels, yticks=places, yticklabels=labels, xlim=ends, ylim=ends)
    axes.set(xlabel="false accepts (%)", ylabel="misses (%)", title="DET curves; dots mark the EER")
    axes.grid(alpha=0.3)
    _legend_below(figure, dict(zip(curves, lines, strict=True)))
    return figure


def distribution_figure(roc: Roc, title: str, axis: str, thresholds: Mapping[str, float]) -> Figure:
    figure = Figure(figsize=(6, 5.2), layout="constrained")
    axes = figure.add_subplot()
    ends = np.percentile(roc.nontargets, [0.1, 99.99]), np.percentile(roc.targets, [0.1, 99.9])
    bins = np.histogram_bin_edges(np.concatenate(ends), 70)
    for scores, name, colour in ((roc.nontargets, "non-targets", "#c0504d"), (roc.targets, "targets", "#2a7f62")):
        density = np.histogram(scores, bins)[0] / len(scores) / np.diff(bins)
        axes.stairs(density, bins, fill=True, alpha=0.55, color=colour, label=f"{name} ({len(scores):,})")
    for (name, value), style in zip(thresholds.items(), ("--", ":", "-."), strict=False):
        axes.axvline(value, color="black", linestyle=style, linewidth=1, label=name)
    axes.set(xlabel=axis, ylabel="density", title=title)
    artists, names = axes.get_legend_handles_labels()
    _legend_below(figure, dict(zip(names, artists, strict=True)))
    return figure
