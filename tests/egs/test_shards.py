import io
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import webdataset

from subtools.egs.loader import Loader
from subtools.egs.settings import LoaderSettings
from subtools.egs.shards import ShardList, read_shard
from subtools.egs.streaming import ShardSource
from subtools.egs.table import EgsDir
from subtools.errors import DataError, SubtoolsError
from subtools.system.ranks import Place
from subtools.tasks.speaker.experiment import load_experiment
from subtools.tasks.speaker.training.task import SpeakerTask
from tests.support import audio_dir, lines, noise, refusal, run_tool, sets, table, write_audio, write_lines

SIZES = [23, 0, 40, 7, 31]


class Numbers:
    def example(self, sample, rng, neighbours):
        if not sample.files["n.txt"].isdigit():
            raise DataError("not a number")
        return int(sample.files["n.txt"]), rng.random()

    def collate(self, examples):
        return {"values": np.array(examples)}


@pytest.fixture
def shards():
    """Written by WebDataset itself."""
    Path("train").mkdir()
    numbers = iter(range(sum(SIZES)))
    for at, size in enumerate(SIZES):
        with webdataset.TarWriter(f"train/{at}.tar") as writer:
            for _, number in zip(range(size), numbers, strict=False):
                writer.write({"__key__": f"a.b/{number}", "n.txt": str(number), "pad": b"x" * 600})
    Path("train/sizes.json").write_text(json.dumps({f"{at}.tar": size for at, size in enumerate(SIZES)}))
    return write_lines("train.shards", ["train/{0..4}.tar"])


def batches(shards, epoch=0, start=0, place=None, training=True, **settings):
    settings = LoaderSettings(**{"batch_size": 3, "num_workers": 0, "drop_last": False} | settings)
    source = ShardSource(ShardList(shards), Numbers(), 48)
    return list(Loader(source, settings, 5, torch.device("cpu"), training=training, place=place).batches(epoch, start))


def values(found):
    return [batch.tensors["values"].tolist() for batch in found]


@pytest.mark.parametrize("ranks", [1, 2, 7])
def test_ranks_share_every_sample_once_in_equal_steps(shards, ranks):
    for training in (True, False):
        parts = [batches(shards, place=Place(rank, ranks), training=training) for rank in range(ranks)]
        assert sorted(int(n) for part in parts for batch in values(part) for n, _ in batch) == list(range(sum(SIZES)))
        if training:
            assert len({len(part) for part in parts}) == 1
            assert min(len(batch.keys) for part in parts for batch in part) > 1


def test_order_and_randomness_depend_on_the_epoch_alone(shards):
    first = values(batches(shards))
    assert first == values(batches(shards, num_workers=3)) != values(batches(shards, 1))
    for start in (1, 17, len(first) - 1):
        assert values(batches(shards, start=start)) == first[start:]
    assert sum(sorted(batch) != batch for batch in first) > len(first) / 2
    assert len({random for batch in first for _, random in batch}) == sum(SIZES)


def test_commands_lists_and_missing_counts(shards):
    expected = values(batches(shards))
    assert (
        values(
            batches(write_lines("train.shards", ["pipe:gzip -c train/{0,1}.tar", "# a note", "cat train/{2..4}.tar |"]))
        )
        == expected
    )
    Path("train/sizes.json").unlink()
    assert values(batches(write_lines("train.shards", ["train/{0..4}.tar"]))) == expected
    for pattern, message in (("train/{0..5}.tar", "5.tar has no count"), ("train/{0..4.tar", "braces")):
        with pytest.raises(SubtoolsError, match=message):
            ShardList(write_lines("train.shards", [pattern]))


@pytest.mark.parametrize("damage", ["gone", "cut", "header", "junk"])
def test_a_damaged_shard_is_counted_and_steps_stay_equal(shards, damage):
    whole, file = batches(shards), Path("train/2.tar")
    data = file.read_bytes()
    middle = data.index(b"a.b/43.n.txt")
    file.write_bytes(
        {"cut": data[: middle + 513], "header": data[:middle] + b"?" * 512 + data[middle + 512 :]}.get(damage, b"junk")
    )
    if damage == "gone":
        file.unlink()
    found = batches(shards)
    assert [len(batch.keys) for batch in found] == [len(batch.keys) for batch in whole]
    lost = set(range(sum(SIZES))) - {int(n) for batch in values(found) for n, _ in batch}
    assert Counter(name for batch in found for name, _ in batch.replaced) == {str(file.absolute()): len(lost)}
    assert len(lost) in ((40,) if damage in ("gone", "junk") else (20, 21))


def test_webdataset_reads_our_shards_which_do_not_depend_on_the_jobs():
    audio = {
        key: noise(seconds, seed=n) for n, (key, seconds) in enumerate({"a.1": 1, "b/2": 1.2, "c": 1, "dé": 11}.items())
    }
    data = audio_dir("data", {key: write_audio(f"{n}.wav", x) for n, (key, x) in enumerate(audio.items())})
    run_tool("compute-durations", "--nj", 1, data)
    for nj in (1, 2):
        run_tool(
            "make-egs",
            "--type=shards",
            "--chunk-size=50",
            "--valid-utts=0",
            "--shard-size=2",
            f"--nj={nj}",
            data,
            f"egs{nj}",
        )
    sizes = json.loads(Path("egs1/train/sizes.json").read_text())
    assert len(sizes) > 1
    assert all(Path("egs1/train", n).read_bytes() == Path("egs2/train", n).read_bytes() for n in sizes)
    samples = list(webdataset.WebDataset(f"egs1/{lines('egs1/train.shards')[0]}", shardshuffle=False))
    assert Counter(Path(sample["__url__"]).name for sample in samples) == sizes
    assert Counter(json.loads(sample["json"])["speaker"] for sample in samples) == {"a.1": 1, "b/2": 1, "c": 1, "dé": 3}
    for sample in samples:
        facts, (heard, rate) = json.loads(sample["json"]), soundfile.read(io.BytesIO(sample["flac"]), dtype="int16")
        np.testing.assert_array_equal(heard, audio[facts["utterance"]][round(facts["start"] * rate) :][: len(heard)])
    Path("0.wav").unlink()
    assert "0.wav" in refusal("make-egs", "--type=shards", "--chunk-size=50", "--valid-utts=0", data, "egs1")
    assert len(EgsDir(Path("egs1")).train) == 6
    assert all(Path("egs1/train", name).read_bytes() == Path("egs2/train", name).read_bytes() for name in sizes)
    shutil.copytree("egs1/train", "theirs/train")
    assert "holds other files" in refusal("make-egs", "--type=shards", "--chunk-size=50", data, "theirs")


def test_training_on_shards_without_the_corpus_and_with_damage(tiny):
    options = ["--config", tiny / "tiny.yaml", *sets("egs.type=shards", "egs.shard_size=2", "loader.batch_size=7")]
    options += sets("augment.speeds=[0.9,1]", "augment.babble_prob=0.5", "scheduler.name=constant")
    run_tool("make-egs", *options, "--nj", 1, tiny / "train", "made")
    shutil.move("made", "egs")
    run_tool("train", *options, "egs", "model")
    tables, shards = (
        next(SpeakerTask(EgsDir(path), load_experiment(tiny / "tiny.yaml"), torch.device("cpu")).valid_loader.batches())
        for path in (tiny / "wav_egs", Path("egs"))
    )
    torch.testing.assert_close(shards.tensors, tables.tensors)  # validation has the same chunks either way
    lost = len(list(read_shard("egs/train/000003.tar")))
    Path("egs/train/000003.tar").write_bytes(b"")
    said = run_tool("train", *options, *sets("train.epochs=3"), "egs", "model").err
    assert f"{lost} of 28 examples" in said
    assert "1 damaged shard" in said
    assert list(table("model/log/train.skipped")) == [str(Path("egs/train/000003.tar").absolute())]
    strict = sets("train.epochs=4", "max_bad=0.05", "train.checkpoint_steps=1")
    for _ in range(2):  # resuming does not get round it
        assert "more than max_bad=0.05" in refusal("train", *options, *strict, "egs", "model")
    Path("egs/valid/000000.tar").unlink()
    assert (
        "log/valid.skipped" in run_tool("train", *options, *sets("train.epochs=4", "max_bad=0.5"), "egs", "model").err
    )
