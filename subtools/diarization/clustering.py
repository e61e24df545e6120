"""From a recording's pieces to their speakers, within the bounds that the user has set.

A method first groups the pieces, into too many groups. Groups of one voice are merged, and those with enough clear
speech are the speakers. A given count then joins or splits these, so a count that was found anyway changes nothing.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.backend.plda import Plda
from subtools.backend.transforms import unit_length
from subtools.diarization import spectral, vbx
from subtools.diarization.ahc import Dendrogram
from subtools.diarization.options import ClusterOptions
from subtools.diarization.pieces import Clusters, Pieces
from subtools.errors import counted

NOBODY = -1  # the label of a piece that is no speech
_SHORTEST = 0.4  # seconds; shorter pieces resemble each other whoever speaks, so they only join speakers at the end
_MOST_GROUPS = 1000  # that are merged pair by pair
_MOST_SPECTRAL = 20  # speakers, unless the bounds say more
_LEAST_CLEAR = 0.7  # seconds of clear speech that make a speaker
_LEAST_CLEAR_SHARE = 0.2  # of a speaker's own seconds
_GROWTH = 0.002
_FOREIGN = 0.3  # the likeness to every speaker below which unclear sound is no speech
_BENEFIT = 0.1  # of the doubt: added to the limits when the user says that there are more speakers
_SETTLED = 10.0  # seconds of clear speech from which more hardly makes a speaker surer
_SPLITS = 8  # the most parts into which a speaker is cut, to look for another


class Clustering(NamedTuple):
    labels: Array  # each piece's speaker, numbered from 0 by first appearance, or NOBODY
    warnings: list[str]


def cluster(pieces: Pieces, options: ClusterOptions, plda: Plda | None = None) -> Clustering:
    """Find the speakers of a recording. Only VBx uses `plda`, which must take the pieces' embeddings."""
    if not pieces.clear.any():
        return Clustering(np.full(len(pieces), NOBODY), [])
    labels, warnings = _speakers(pieces, options, plda), []
    spoken = labels != NOBODY
    speech, speakers = pieces.take(spoken), labels[spoken]
    found = speakers.max() + 1
    if options.max_speakers and not options.num_speakers and found > options.max_speakers:
        warnings.append(f"it seems to have {found} speakers, and the limit is {options.max_speakers}")
    elif not options.most and options.method == "spectral" and found >= _MOST_SPECTRAL:
        warnings.append(f"it has reached spectral clustering's limit of {_MOST_SPECTRAL} speakers; see --max-speakers")
    while speakers.max() + 1 > (options.most or found):
        speakers = _one_fewer(speech, speakers)
    doubtful = 0
    while speakers.max() + 1 < min(options.least, len(speech)):
        speakers, is_plausible = _one_more(speech, speakers, options.threshold)
        doubtful += not is_plausible
    if len(speech) < options.least:
        warnings.append(f"its speech makes only {counted(len(speech), 'piece')}, too few for {options.least} speakers")
    elif doubtful:
        heard = counted(options.least - doubtful, "voice")
        warnings.append(f"it seems to have {heard}; to make {options.least}, the least typical speech was set apart")
    labels[spoken] = by_appearance(speakers)
    return Clustering(labels, warnings)


def by_appearance(labels: Array) -> Array:
    """The same clusters, numbered in the order of their first members."""
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse]


def _speakers(pieces: Pieces, options: ClusterOptions, plda: Plda | None) -> Array:
    """Each piece's speaker or NOBODY, whatever the count."""
    lengths = pieces.spans[:, 1] - pieces.spans[:, 0]
    rows = np.flatnonzero(lengths >= min(_SHORTEST, np.median(lengths)))
    long = pieces.take(rows)
    groups = _merged(long, _groups(long, options, plda), options.threshold)
    clusters, clear = long.clusters(groups), np.bincount(groups, long.clear)
    is_clear = clear >= _LEAST_CLEAR_SHARE * clusters.seconds
    is_speaker = is_clear & (clear >= _LEAST_CLEAR + _GROWTH * clear.sum())
    is_speaker[clear.argmax()] = True
    speakers = clusters.take(is_speaker)
    labels = _nearest(pieces, speakers)
    if options.method == "vbx":  # its labels also draw on the order of time
        labels[rows] = np.where(is_speaker[groups], is_speaker.cumsum()[groups] - 1, labels[rows])
    is_noise = ~is_speaker & ~is_clear & (clusters.likeness(speakers).max(1) < _FOREIGN)
    labels[rows[is_noise[groups]]] = NOBODY
    labels[labels != NOBODY] = by_appearance(labels[labels != NOBODY])
    return labels


def _groups(pieces: Pieces, options: ClusterOptions, plda: Plda | None) -> Array:
    if options.method == "spectral":
        return spectral.groups(pieces, max(_MOST_SPECTRAL, options.most or 0))
    if options.method == "vbx":
        return vbx.groups(pieces, options, plda)
    return Dendrogram(pieces.vectors, pieces.weights).labels(_MOST_GROUPS)


def _merged(pieces: Pieces, groups: Array, threshold: float) -> Array:
    """Merge the most alike pair of groups, for as long as some pair reaches its limit."""
    clusters = means, seconds = pieces.clusters(groups)
    owners = np.arange(len(seconds))

    def scores_of(some: Clusters) -> Array:
        likeness = some.likeness(clusters)
        return np.where(likeness >= some.limits(clusters, threshold), likeness, -np.inf)

    scores = scores_of(clusters)
    np.fill_diagonal(scores, -np.inf)
    while scores.max() > -np.inf:
        kept, absorbed = pair = list(divmod(int(scores.argmax()), len(scores)))
        means[kept] = np.average(means[pair], 0, seconds[pair])
        seconds[kept] += seconds[absorbed]
        owners[owners == absorbed] = kept
        is_left = owners == np.arange(len(owners))
        scores[kept] = scores[:, kept] = np.where(is_left, scores_of(clusters.take([kept]))[0], -np.inf)
        scores[absorbed] = scores[:, absorbed] = scores[kept, kept] = -np.inf
    return by_appearance(owners[groups])


def _nearest(pieces: Pieces, clusters: Clusters) -> Array:
    return (pieces.vectors @ unit_length(clusters.means).T).argmax(1)


def _one_fewer(pieces: Pieces, labels: Array) -> Array:
    """Share out the speaker whose loss costs least: one who says little, or is much like another."""
    clusters = pieces.clusters(labels)
    likeness = clusters.likeness(clusters)
    np.fill_diagonal(likeness, -1)
    clear = np.bincount(labels, pieces.clear)
    lost = (clear / (clear + _SETTLED) * (1 - likeness.max(1)).clip(min=0.01) ** 2).argmin()
    others = np.delete(np.arange(len(likeness)), lost)
    return by_appearance(np.where(labels == lost, others[_nearest(pieces, clusters.take(others))], labels))


def _one_more(pieces: Pieces, labels: Array, threshold: float) -> tuple[Array, bool]:
    """Set apart the part of a speaker that is most likely someone else, or else the one that does the least harm.

    Also tells whether it was the former.
    """
    gains = []
    for rows, part in _parts(pieces, labels):
        rest, apart = (pieces.take(rows).clusters(part.astype(int)).take([side]) for side in (0, 1))
        margin = (apart.limits(rest, threshold) + _BENEFIT - apart.likeness(rest)).item()
        seconds = pieces.clear if margin > 0 else pieces.weights
        gains.append((margin * min(seconds[rows[part]].sum(), seconds[rows[~part]].sum()), rows[part]))
    gain, rows = max(gains, key=lambda pair: pair[0])
    labels = labels.copy()
    labels[rows] = labels.max() + 1
    return labels, gain > 0


def _parts(pieces: Pieces, labels: Array) -> Iterator[tuple[Array, Array]]:
    """The rows of a speaker's pieces and a mask of some of them, for each split that is worth a try."""
    for speaker in range(labels.max() + 1):
        rows = np.flatnonzero(labels == speaker)
        tree = Dendrogram(pieces.vectors[rows], pieces.weights[rows])
        for count in range(2, min(_SPLITS, len(rows)) + 1):
            parts = tree.labels(count)
            yield from ((rows, parts == part) for part in range(count))
