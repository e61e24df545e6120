"""Stage 5: AVA's measure, and pictures of the scores."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.corpora.leakage import require_rivals
from subtools.errors import SubtoolsError, counted, first_few
from subtools.files.atomic import atomic_write
from subtools.files.guard import protect
from subtools.kaldi.archives import read_entries
from subtools.models.origin import read_origin
from subtools.tasks.active_speaker.annotations import AUDIBLE, INAUDIBLE, PREDICTIONS, TRUTH, Track, read_tracks
from subtools.tasks.active_speaker.experiment import ScoreSettings

log = logging.getLogger(__name__)

HEADS = ("mAP", "audio_head_mAP", "video_head_mAP", "audio_alone_mAP", "video_alone_mAP")  # the columns of scores.scp
_MOST_DRAWN = 12  # tracks in a picture
_SHADES = ((AUDIBLE, "#9fd8a8", "speaking audibly"), (INAUDIBLE, "#dddddd", "not audible"))


def average_precision(scores: Array, positive: Array) -> float:
    """AVA's average precision, in percent: each precision is raised to the best after it. Ties keep their order."""
    hits = positive[np.argsort(-scores, kind="stable")]
    precisions = np.maximum.accumulate((hits.cumsum() / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return 100 * float(precisions[hits].mean()) if hits.any() else float("nan")


def score_file(truth: Path, predictions: Path, settings: ScoreSettings) -> dict[str, float]:
    return measures(joined(truth, predictions, allow_missing=settings.allow_missing))


def score_folder(folder: Path, settings: ScoreSettings) -> dict[str, float]:
    """Score every head in a folder of detect-speakers, and draw pictures there."""
    truth = Path(read_origin(folder)["data"], TRUTH)
    tracks = joined(truth, folder / PREDICTIONS, allow_missing=settings.allow_missing)
    figures = measures(tracks, dict(read_entries(f"scp:{folder / 'scores.scp'}")))
    draw(tracks, folder / "pictures", settings.pictures)
    return figures


def joined(annotations: Path, predictions: Path, *, allow_missing: bool) -> dict[str, Track]:
    """Tracks with the true labels and the predicted scores. Rows must pair off by entity, time and box."""
    truth, found = read_tracks([annotations]), read_tracks([predictions], scored=True)
    if extra := [key for key in found if key not in truth]:
        number = counted(len(extra), "track")
        raise SubtoolsError(f"the predictions have {number} that the truth lacks: {first_few(extra)}")
    if missing := [key for key in truth if key not in found]:
        message = f"the predictions lack {counted(len(missing), 'track')}: {first_few(missing)}"
        if not allow_missing:
            raise SubtoolsError(f"{message}. See the lists of skipped tracks, or set score.allow_missing=true")
        log.warning("%s. They are left out, so the result is not official", message)
    for key, track in found.items():
        if len(track.times) != len(truth[key].times) or np.abs(track.times - truth[key].times).max() > 1e-6:
            raise SubtoolsError(f"{key} has other times in the predictions than in the truth")
        if np.abs(track.boxes - truth[key].boxes).max() > 1e-9:
            raise SubtoolsError(f"{key} has other boxes in the predictions than in the truth")
        if (track.labels != AUDIBLE).any():
            raise SubtoolsError(f"the label of every prediction must be SPEAKING_AUDIBLE, and {key} has another")
    return {key: replace(track, labels=truth[key].labels) for key, track in found.items()}


def measures(tracks: Mapping[str, Track], heads: Mapping[str, Array] | None = None) -> dict[str, float]:
    """The mAP of the tracks' scores, and that of each further column of `heads`, beside chance."""
    positive = np.concatenate([track.labels == AUDIBLE for track in tracks.values()])
    if not positive.any():
        raise SubtoolsError("the truth has no row of SPEAKING_AUDIBLE, so there is nothing to find")
    reason = "every row is SPEAKING_AUDIBLE, as in AVA's test, whose real labels are withheld. Score val instead"
    require_rivals(int((~positive).sum()), "the truth", reason)
    scores = np.concatenate([np.asarray(track.scores) for track in tracks.values()])
    figures = {"mAP": average_precision(scores, positive)}
    if heads:
        columns = np.concatenate([heads[key] for key in tracks]).T
        for name, column in zip(HEADS[1:], columns[1:], strict=False):  # the original network has three
            figures[name] = average_precision(column, positive)
    return figures | {"chance": 100 * float(positive.mean()), "tracks": len(tracks), "rows": len(positive)}


def draw(tracks: Mapping[str, Track], folder: Path, count: int) -> None:
    """Draw folder/<video>.png for the first `count` videos: the scores of their earliest tracks, over the truth."""
    from matplotlib.figure import Figure

    for video in sorted({track.video for track in tracks.values()})[:count]:
        keys = sorted((key for key in tracks if tracks[key].video == video), key=lambda key: tracks[key].times[0])
        keys = keys[:_MOST_DRAWN]
        figure = Figure(figsize=(10, 0.8 + 0.65 * len(keys)), layout="constrained")
        rows = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
        for axes, key in zip(rows, keys, strict=True):
            track = tracks[key]
            for label, colour, name in _SHADES:
                axes.fill_between(track.times, track.labels == label, step="mid", color=colour, lw=0, label=name)
            axes.plot(track.times, track.scores, color="#1f4e8c", label="score")
            axes.set(ylim=(-0.05, 1.05), yticks=[0, 1])
            axes.set_ylabel(key.removeprefix(video).lstrip("_") or key, rotation=0, ha="right", va="center")
        rows[-1].set_xlabel(f"seconds of {video}")
        figure.legend(*rows[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
        protect(folder / f"{video}.png")
        with atomic_write(folder / f"{video}.png", binary=True) as stream:
            figure.savefig(stream, format="png", dpi=100)
