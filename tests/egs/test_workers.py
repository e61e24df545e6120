"""Loader workers stay alive, never hold up an exit, and change no batch. Unreadable rows get stand-ins."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import torch

from subtools.egs.loader import Loader
from subtools.egs.settings import BatchSettings
from subtools.egs.shards import Sample, ShardList, write_shard
from subtools.egs.streaming import ShardSource
from subtools.errors import DataError, SubtoolsError
from subtools.system.ranks import Place
from subtools.training.multitask import ChainedLoader, MixedLoader, loaders_in
from tests.support import ROOT, write_lines


class Rows:
    """Both a table and a decoder of shards. Each batch tells which process has loaded it."""

    is_costly = True

    def __init__(self, bad=(), stuck=()):
        self.bad, self.stuck = bad, stuck

    def __len__(self):
        return 40

    def batch(self, rows, epoch):
        for row in rows:
            if row in self.bad:
                raise DataError(f"{row} is bad")
            if row in self.stuck:
                time.sleep(3600)
        return list(map(str, rows)), self.collate(rows + 100 * epoch)

    def example(self, sample, rng, neighbours):
        return int(sample.files["n"]) + rng.random()

    def collate(self, examples):
        return {"values": np.array(examples), "pid": np.array([os.getpid()])}


def loader(source, workers=0, place=None, **settings):
    settings = BatchSettings(**{"batch_size": 4, "num_workers": workers} | settings)
    return Loader(source, settings, 7, torch.device("cpu"), training=True, place=place)


@pytest.mark.parametrize("method", ["fork", pytest.param("forkserver", marks=pytest.mark.slow)])
def test_workers_last_through_all_passes_and_change_no_batch(tmp_path, monkeypatch, method):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda *_, **__: method)
    write_shard(tmp_path / "a.tar", [Sample(str(n), {"n": b"%d" % n}) for n in range(100)])
    shards = ShardList(write_lines("all.shards", ["a.tar\t100"]))

    def passes(workers):
        parts = {"table": loader(Rows(), workers), "shards": loader(ShardSource(shards, Rows(), 64), workers)}
        mixed, chained = MixedLoader(parts, passes={"table": 1.5, "shards": 0.7}), ChainedLoader(parts)
        with closing(parts["table"].batches(5)) as abandoned:
            found = [next(abandoned)]
        for epoch in range(3):
            for step, batch in enumerate(mixed.batches(epoch, 2 * epoch)):
                found += [batch, *chained.batches()] if step == 9 else [batch]  # a validation in mid-epoch
        for part in loaders_in(mixed):
            part.close()
        return [batch.tensors["values"].tolist() for batch in found], {int(batch.tensors["pid"]) for batch in found}

    count = 2 if method == "fork" else 1
    values, pids = passes(count)
    assert values == passes(0)[0]
    assert len(pids - {os.getpid()}) == 2 * count
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_a_killed_worker_is_one_line_and_the_next_pass_has_new_ones():
    rows = loader(Rows(), 2, max_prefetch=2)
    batches = rows.batches()
    os.kill(int(next(batches).tensors["pid"]), signal.SIGKILL)
    with pytest.raises(SubtoolsError, match=r"^a loader worker was killed by signal 9; the same command resumes.*$"):
        list(batches)
    assert len(list(rows.batches())) == 10


def test_an_error_ends_the_workers_even_if_one_is_stuck():
    before = set(multiprocessing.active_children())
    with pytest.raises(DataError, match="0 is bad"):
        list(loader(Rows(bad=[0], stuck=[4]), 2, shuffle=False).batches())
    assert set(multiprocessing.active_children()) <= before


@pytest.mark.slow
def test_a_program_that_never_closes_its_loader_exits():
    code = "from tests.egs.test_workers import *; batches = loader(Rows(), 2).batches(); next(batches); 1 / 0"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert done.returncode == 1
    assert done.stderr.count("Traceback") == 1
    assert "ZeroDivisionError" in done.stderr


def test_stand_ins_are_the_same_for_any_workers_ranks_and_start():
    def epoch(bad, start=0, **options):
        rows = loader(Rows(bad), **options)
        rows.stand_ins = True
        return [(batch.keys, list(batch.replaced)) for batch in rows.batches(1, start)]

    bad = (3, 17, 18)
    sound, mended = epoch(()), epoch(bad)
    assert sorted(fault for _, faults in mended for fault in faults) == sorted(
        (f"row-{row + 1}", f"{row} is bad") for row in bad
    )
    for (planned, _), (keys, _) in zip(sound, mended, strict=True):
        assert [old == new for old, new in zip(planned, keys, strict=True)] == [int(old) not in bad for old in planned]
        assert not set(map(int, keys)) & set(bad)
    assert epoch(bad, 3, workers=2) == mended[3:]
    assert [keys for keys, _ in epoch(bad, place=Place(1, 2), batch_size=2)] == [keys[1::2] for keys, _ in mended]
    with pytest.raises(DataError, match=r"is bad\. No other example"):
        epoch(range(40))


def test_a_signal_to_the_group_spares_workers_that_are_still_starting():
    code = """
import os, signal
from subtools.egs.workers import Workers
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda *_: None)
workers = Workers(abs, 1, str, may_fork=False)
for number in (signal.SIGINT, signal.SIGTERM):
    os.killpg(0, number)
print(workers.submit(0, -7)())
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=200, start_new_session=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "7\n", "")


def test_workers_leave_the_trainers_garbage_alone():
    class Garbage:
        def __del__(self):
            Path(f"collected-by-{os.getpid()}").touch()

    class Collecting(Rows):
        def batch(self, rows, epoch):
            gc.collect()
            return super().batch(rows, epoch)

    gc.disable()
    try:
        cycle = [Garbage()]
        cycle.append(cycle)
        del cycle
        list(loader(Collecting(), 1).batches())
    finally:
        gc.enable()
    gc.collect()
    assert [path.name for path in Path().glob("collected-*")] == [f"collected-by-{os.getpid()}"]
