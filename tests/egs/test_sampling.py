from collections import Counter

import numpy as np
import pytest
import torch

from subtools.egs.loader import Loader
from subtools.egs.sampling import Balanced, Bucketed, TableSource
from subtools.egs.settings import BatchSettings
from subtools.training.multitask import MixedLoader


class Numbers:
    is_costly = False

    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def batch(self, rows, epoch):
        return rows.tolist(), {}


def loader(count, size, order=None, **more):
    settings = BatchSettings(batch_size=size, **more)
    return Loader(TableSource(Numbers(count), order), settings, 0, torch.device("cpu"), training=True)


@pytest.mark.parametrize(
    ("count", "drop_last", "sizes"), [(9, True, [4, 4]), (9, False, [4, 5]), (10, False, [4, 4, 2]), (3, True, [3])]
)
def test_no_batch_of_one(count, drop_last, sizes):
    assert [len(batch.keys) for batch in loader(count, 4, drop_last=drop_last).batches()] == sizes


def test_each_epoch_has_its_own_order_and_can_start_anywhere():
    numbers = loader(40, 4)
    first, second, rest = ([batch.keys for batch in numbers.batches(*at)] for at in ((0,), (1,), (1, 6)))
    assert first != second
    assert rest == second[6:]
    assert sorted(int(key) for keys in second for key in keys) == list(range(40))


def test_buckets_hold_every_example_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(10, 1000, 1003)
    bucketed = loader(1003, 10, Bucketed(lengths, 20), drop_last=False)
    first, second = ([batch.keys for batch in bucketed.batches(epoch)] for epoch in (0, 1))
    assert sorted(row for rows in first for row in rows) == list(range(1003))
    assert first != second
    assert sum(lengths[rows].max() * len(rows) for rows in first) < 1.1 * lengths.sum()
    longest = [lengths[rows].max() for rows in first[:20]]
    assert longest != sorted(longest)


def test_balanced_classes_are_drawn_equally_and_without_repeats_while_they_last():
    drawn = Counter(
        row
        for batch in loader(60, 6, Balanced([np.arange(58), np.array([58]), np.array([59])], 60)).batches()
        for row in batch.keys
    )
    assert (drawn.pop(58), drawn.pop(59)) == (20, 20)
    assert set(drawn.values()) == {1}


@pytest.mark.parametrize("run", [1, 2])
def test_mixed_tasks_keep_their_batches_and_resume_anywhere(run):
    mixed = MixedLoader({"a": loader(24, 3), "b": loader(40, 5)}, run, {"b": 0.5})
    epochs = [[(batch.part, batch.keys) for batch in mixed.batches(epoch)] for epoch in range(2)]
    assert Counter((part, len(keys)) for part, keys in epochs[0]) == {("a", 3): 8, ("b", 5): 4}
    assert sorted(key for epoch in epochs for part, keys in epoch if part == "b" for key in keys) == list(range(40))
    assert "".join(part for part, _ in epochs[0]) == "".join(part * run for part in "aba" * (4 // run))
    assert [(batch.part, batch.keys) for batch in mixed.batches(1, 6)] == epochs[1][6:]
