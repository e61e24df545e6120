"""Where chunks lie and which utterances validate, computed on arrays of lengths and labels."""

import logging
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.system.memory import require_memory

log = logging.getLogger(__name__)

_CHUNK_BYTES = 64  # that a chunk takes while the table is made


class Chunks(NamedTuple):
    """Where chunks lie: each one's utterance number and start, sorted by utterance and then by start."""

    utterance: Array
    start: Array


def _ranks(groups: Array) -> Array:
    """For sorted `groups`, each item's position within its group."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _random_ranks(groups: Array, rng: np.random.Generator) -> Array:
    """Each item's position in a random order of its group."""
    shuffled = rng.permutation(len(groups))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    result = np.empty(len(groups), np.int64)
    result[order] = _ranks(groups[order])
    return result


def choose_validation(labels: Array, split: str, count: int, rng: np.random.Generator) -> Array:
    """A mask of the validation utterances. Every speaker keeps at least one utterance for training."""
    sizes = np.bincount(labels)
    rank = _random_ranks(labels, rng)
    if split == "per-spk":
        valid = (rank < count) & (sizes[labels] > count)
        if count and not valid.any():
            log.warning("no speaker has more than egs.valid_utts=%d utterances, so none validates", count)
        return valid
    spare = rank < sizes[labels] - 1
    most = min(int(spare.sum()), len(labels) // 2)
    if count > most:
        # A setting meant for a large corpus must not take most of a small one.
        asked, count = count, min(most, len(labels) // 10)
        log.warning("egs.valid_utts=%d is too many for %d utterances; %d validate", asked, len(labels), count)
    valid = np.zeros(len(labels), bool)
    if split == "total-spk":
        quota = np.full(len(sizes), count // len(sizes))
        able = np.flatnonzero(sizes - 1 > quota)
        quota[rng.choice(able, min(count % len(sizes), len(able)), replace=False)] += 1
        valid = spare & (rank < quota[labels])
    valid[rng.choice(np.flatnonzero(spare & ~valid), count - int(valid.sum()), replace=False)] = True
    return valid


def sequential(utterances: Array, lengths: Array, size: int, overlap: int) -> Chunks:
    """A grid over each of `utterances`, and a last chunk at its end if the grid leaves some uncovered."""
    step, room = size - overlap, lengths[utterances] - size
    utterance = np.repeat(utterances, -(-room // step) + 1)
    return Chunks(utterance, np.minimum(_ranks(utterance) * step, lengths[utterance] - size))


def speaker_balance(
    pool: Chunks, labels: Array, lengths: Array, size: int, chunk_num: int, scale: float, rng: np.random.Generator
) -> Chunks:
    """The same number of chunks for each speaker: a sample of those in `pool`, topped up with random ones."""
    owner = labels[pool.utterance]
    have = np.bincount(owner)
    each = {-1: len(owner) // len(have) * scale, 0: int(have.max())}.get(chunk_num, chunk_num)
    setting = f"egs.scale={scale:g}" if chunk_num == -1 else f"egs.chunk_num={chunk_num}"
    require_memory(_CHUNK_BYTES * each * len(have), f"the chunks of {len(have):,} speakers", f"lower {setting}")
    if (wanted := int(each)) < 1:
        raise SubtoolsError(f"egs.scale={scale:g} leaves no chunk for a speaker; raise it, or set egs.chunk_num")
    kept = _random_ranks(owner, rng) < wanted
    utterances = np.unique(pool.utterance)
    utterances = utterances[np.argsort(labels[utterances], kind="stable")]
    sizes = np.bincount(labels[utterances])
    needy = np.repeat(np.arange(len(have)), np.maximum(wanted - have, 0))
    drawn = utterances[(np.cumsum(sizes) - sizes)[needy] + rng.integers(sizes[needy])]
    utterance = np.concatenate([pool.utterance[kept], drawn])
    start = np.concatenate([pool.start[kept], rng.integers(lengths[drawn] - size + 1)])
    order = np.lexsort((start, utterance))
    return Chunks(utterance[order], start[order])


def at_random(utterances: Array, lengths: Array, size: int, each: int, rng: np.random.Generator) -> Chunks:
    """`each` uniformly placed chunks of every utterance."""
    remedy = f"lower egs.valid_chunk_num_every_utt={each}"
    require_memory(_CHUNK_BYTES * each * len(utterances), "the validation chunks", remedy)
    starts = rng.integers(lengths[utterances, None] - size + 1, size=(len(utterances), each))
    return Chunks(np.repeat(utterances, each), np.sort(starts, axis=1).ravel())
