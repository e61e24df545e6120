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
_LEAST_CLEAR = (1.0, 2.0)  # seconds of clear speech that make a speaker: in a short recording, and in a long one
_LONG = 600.0  # seconds of clear speech
_CLARITY = 0.6  # of the recording's share of clear speech, which a minor speaker must reach too
_MAJOR = 0.2  # of all speech, from which a speaker is not minor
_STRAY = 0.01  # of all speech; a cluster with less is a speaker only if it is foreign to all larger ones
_UNCLEAR = 0.15  # the share of clear speech below which a cluster is no speaker at all
_FOREIGN = 0.3  # the likeness below which a cluster has nothing to do with a speaker
_SETTLED = 10.0  # seconds of clear speech from which more hardly makes a speaker surer
_BENEFIT = 0.1  # of the doubt: added to the limits when the user says that there are more speakers
_LEAST_SPLIT = 2.0  # seconds of clear speech on each side of such a split
_SPLITS = 8  # the most parts into which a speaker is cut, to look for another


class Clustering(NamedTuple):
    labels: Array  # each piece's speaker, numbered from 0 by first appearance, or NOBODY
    warnings: list[str]


def cluster(pieces: Pieces, options: ClusterOptions, plda: Plda | None = None) -> Clustering:
    """Find the speakers of a recording. Only VBx uses `plda`, which must take the pieces' embeddings."""
    if pieces.clear.sum() <= min(_LEAST_CLEAR[0], _UNCLEAR * pieces.weights.sum()):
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
    rows = np.flatnonzero(_is_telling(pieces))
    long = pieces.take(rows)
    groups = _merged(long, _groups(long, options, plda), options.threshold)
    clusters, clear = long.clusters(groups), np.bincount(groups, long.clear)
    enough, is_unclear = np.interp(clear.sum(), (0, _LONG), _LEAST_CLEAR), clear < _UNCLEAR * clusters.seconds
    shares = clusters.seconds / clusters.seconds.sum()
    is_speaker = (clear >= enough) & ~is_unclear & ((shares >= _MAJOR) | (clear >= _CLARITY * shares * clear.sum()))
    is_larger = is_speaker & (shares > shares[:, None])
    is_near = ((clusters.likeness(clusters) > _FOREIGN) & is_larger).any(1)
    is_speaker &= ~is_near | (shares >= _STRAY)
    is_speaker[clear.argmax()] = True
    speakers = clusters.take(is_speaker)
    labels = _nearest(pieces, speakers)
    if options.method == "vbx":  # its labels also draw on the order of time
        labels[rows] = np.where(is_speaker[groups], is_speaker.cumsum()[groups] - 1, labels[rows])
    is_noise = ~is_speaker & is_unclear & (clusters.likeness(speakers).max(1) < _FOREIGN)
    labels[rows[is_noise[groups]]] = NOBODY
    if is_speaker.sum() == 1 and pieces.clear[pieces.is_overlap].sum() >= enough:
        labels[pieces.is_overlap] = 1  # someone who is never heard alone
    labels[labels != NOBODY] = by_appearance(labels[labels != NOBODY])
    return labels


def _is_telling(pieces: Pieces) -> Array:
    """Which pieces are long enough to tell speakers apart."""
    lengths = pieces.spans[:, 1] - pieces.spans[:, 0]
    return lengths >= min(_SHORTEST, np.median(lengths))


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
        return np.where(likeness >= pieces.limits(some, clusters, threshold), likeness, -np.inf)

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
    """Add a speaker, and tell whether a further voice was really heard.

    The best place is a speaker who nearly came out as two. Next comes an overlap, where those who say little are
    mostly heard. The last resort is the one piece that is least like its speaker.
    """
    gain, rows = max(_splits(pieces, labels, threshold), key=lambda split: split[0], default=(0.0, labels[:0]))
    if gain <= 0:
        typical = np.vecdot(pieces.vectors, unit_length(pieces.clusters(labels).means)[labels])
        is_movable = np.bincount(labels)[labels] > 1
        if (is_movable & pieces.is_overlap).any():
            is_movable &= pieces.is_overlap
        rows = np.where(is_movable, typical, np.inf).argmin(0, keepdims=True)
    labels = labels.copy()
    labels[rows] = labels.max() + 1
    return labels, gain > 0


def _splits(pieces: Pieces, labels: Array, threshold: float) -> Iterator[tuple[float, Array]]:
    """Parts of speakers that might be someone else: the gain in setting each apart, and its rows."""
    is_telling = _is_telling(pieces)
    for speaker in np.unique(labels[is_telling]):
        rows = np.flatnonzero(is_telling & (labels == speaker))
        own = pieces.take(rows)
        tree = Dendrogram(own.vectors, own.weights)
        for count in range(2, min(_SPLITS, len(own)) + 1):
            for part in tree.labels(count) == np.arange(count)[:, None]:
                sides, clear = own.clusters(part.astype(int)), np.bincount(part, own.clear).min()
                margin = (pieces.limits(sides, sides, threshold) - sides.likeness(sides))[0, 1] + _BENEFIT
                if clear >= min(_LEAST_SPLIT, pieces.clear.sum() / 5):
                    yield margin * clear, rows[part]
