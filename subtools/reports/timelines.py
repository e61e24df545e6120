"""Time lines of who spoke when, and the page that sets a system's beside the reference's."""

import logging
from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import IO, Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from subtools.diarization.alignment import Alignment, Convention
from subtools.diarization.rttm import Recordings
from subtools.diarization.turns import Turn, by_speaker
from subtools.errors import counted
from subtools.files.text import printable
from subtools.reports.diarization_tables import score_table
from subtools.reports.page import Page, picture, table
from subtools.reports.paths import without_folders

log = logging.getLogger(__name__)

MOST_PICTURED = 40  # recordings
_COLOURS = [to_hex(colormaps["tab20"](at)) for at in (*range(0, 20, 2), *range(1, 20, 2))]  # the ten strong ones first


def time_lines(panels: Recordings, alike: Mapping[str, str] | None = None) -> Figure:
    """A panel for each title, with a row for each speaker.

    A name has one colour throughout. With `alike`, the panels are a reference and a system: they share their axis, and
    a system's speaker has the colour of the reference's that it maps to.
    """
    heights = [min(len({turn.speaker for turn in turns}), 30) + 2 for turns in panels.values()]
    figure = Figure(figsize=(11, 0.3 + 0.28 * sum(heights)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, sharex=alike is not None, height_ratios=heights)[:, 0]
    coloured = list(panels.values())[: None if alike is None else 1]
    names = dict.fromkeys(name for turns in coloured for name in by_speaker(turns))
    palette = dict(zip(names, cycle(_COLOURS)))
    for axes, (title, turns) in zip(column, panels.items(), strict=True):
        if alike is not None and axes is not column[0]:
            palette = {name: palette.get(alike.get(name, ""), "black") for name in by_speaker(turns)}
        _draw(axes, title, turns, {name: palette[name] for name in by_speaker(turns)})
    column[-1].set_xlabel("seconds")
    return figure


def save_time_lines(stream: IO[bytes], kind: str, recordings: Recordings) -> None:
    """One picture of the first recordings, in the format `kind`, such as png."""
    if len(recordings) > MOST_PICTURED:
        log.warning("the picture shows only the first %d of %d recordings", MOST_PICTURED, len(recordings))
    time_lines(dict(islice(recordings.items(), MOST_PICTURED))).savefig(stream, format=kind, dpi=120)


def _draw(axes: Axes, title: str, turns: Sequence[Turn], colours: Mapping[str, str]) -> None:
    for row, (speaker, spans) in enumerate(by_speaker(turns).items()):
        axes.broken_barh([(start, end - start) for start, end in spans], (row - 0.4, 0.8), facecolor=colours[speaker])
    axes.set_yticks(range(len(colours)), [without_folders(printable(name)) for name in colours], parse_math=False)
    axes.set_title(without_folders(printable(title)), loc="left", fontsize="medium", parse_math=False)
    axes.set_ylim(max(len(colours), 1) - 0.4, -0.6)
    axes.set_xlim(left=0, auto=True)


def write_report(
    path: Path,
    record: Mapping[str, Any],
    alignments: Mapping[str, Alignment],
    reference: Recordings,
    system: Recordings,
) -> None:
    """The table of a `score_record`, and the time lines of the recordings with the most errors."""
    page, figures = Page("Who spoke when"), record["recordings"]
    page.paragraph(f"Convention: {Convention(record['collar'], record['skip_overlap'])}.")
    page.row(table(score_table(record)))
    errors = {
        name: own["miss_seconds"] + own["false_alarm_seconds"] + own["confusion_seconds"]
        for name, own in figures.items()
    }
    worst = sorted(errors, key=errors.__getitem__, reverse=True)[:MOST_PICTURED]
    page.paragraph(
        f"Below are {counted(len(worst), 'recording')}, from the most seconds of error down. A system's speaker has "
        "the colour of the reference's that it is mapped to, or else is black."
    )
    for name in worst:
        page.heading(name)
        panels = {"reference": reference.get(name, ()), "system": system.get(name, ())}
        page.row(picture(time_lines(panels, alignments[name].mapping()), f"the time lines of {name}"))
    page.save(path)
