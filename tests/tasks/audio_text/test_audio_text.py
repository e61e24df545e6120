import io
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import torch
import webdataset

from subtools.errors import DataError
from subtools.tasks.audio_text.captions import captions_of, sentence
from subtools.tasks.audio_text.examples import Views, filled
from subtools.tasks.audio_text.retrieval import retrieval
from tests.support import arrays, lines, noise, refusal, run_tool, table, tone, write_audio, write_lines
from tests.tasks.stages import experiment, make_egs, options, task_of, train

TASK = "audio_text"


def write_shards(folder, counts, *, sizes=True, record=None):
    """Stereo at 48 kHz, by the webdataset library."""
    Path(folder).mkdir(parents=True)
    sound = io.BytesIO()
    soundfile.write(sound, np.column_stack([tone(0.4, 48000), 0 * tone(0.4, 48000)]), 48000, format="FLAC")
    for number, count in enumerate(counts):
        with webdataset.TarWriter(f"{folder}/{number}.tar") as writer:
            for at in range(count):
                text = json.dumps({"text": [f"{folder} {number} {at}", "a tone"], "tag": ["tone"]}).encode()
                given = record if record and (number, at) == (0, 1) else text
                writer.write({"__key__": f"mnt/{number}_{at}", "flac": sound.getvalue(), "json": given})
    if sizes:
        Path(folder, "sizes.json").write_text(json.dumps({f"{at}.tar": count for at, count in enumerate(counts)}))


def listed(part):
    return {
        "/".join(line.split("\t")[0].split("/")[-3:]): int(line.split("\t")[1]) for line in lines(f"data/{part}/shards")
    }


def prepare(corpus, *changes, **more):
    return run_tool("prepare-audio-text", *options(TASK, *changes), "--corpus", corpus, "data", **more).err


def test_retrieval_agrees_with_sorting_each_query():
    rng = np.random.default_rng(0)
    audio = rng.normal(size=(60, 4))
    text = audio.repeat(5, 0) + rng.normal(size=(300, 4))
    audio, text = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (audio, text))
    found, scores = retrieval(audio, np.split(text, 60)), text @ audio.T
    ranks = np.array([list(np.argsort(-row)).index(at // 5) + 1 for at, row in enumerate(scores)])
    hits = [np.flatnonzero(np.argsort(-column) // 5 == at) + 1 for at, column in enumerate(scores.T)]
    assert found["text_to_audio_R@5"] == pytest.approx(100 * np.mean(ranks <= 5))
    assert found["text_to_audio_mAP@10"] == pytest.approx(100 * np.mean([1 / r if r <= 10 else 0 for r in ranks]))
    assert found["audio_to_text_R@1"] == pytest.approx(100 * np.mean([row[0] == 1 for row in hits]))
    precisions = [sum(j / rank for j, rank in enumerate(row, 1) if rank <= 10) / 5 for row in hits]
    assert found["audio_to_text_mAP@10"] == pytest.approx(100 * np.mean(precisions))
    assert retrieval(np.ones((20, 1)), [np.ones((1, 1))] * 20)["text_to_audio_R@1"] == 5  # chance, for equal scores


def test_caption_and_fill_modes():
    record = {"text": "plain", "text_augment_all": ["plain", "more"], "text_augment_t5": ["t5"]}
    assert [captions_of(record, mode) for mode in ("none", "all", "augment_only")] == [
        ["plain"],
        ["plain", "more"],
        ["t5"],
    ]
    assert captions_of({"text": ["plain"], "text_augment_t5": None}, "augment_only") == ["plain"]
    with pytest.raises(DataError, match="neither a string"):
        captions_of({"text": [3]})
    assert "text.mode" in refusal("show-config", *options(TASK, "text.mode=some"))
    assert [sentence("{}!", labels) for labels in (["a_b"], ["a", "b", "c"])] == ["a b!", "a, b and c!"]
    modes = {"pad": [1, 2, 0, 0, 0], "repeat": [1, 2, 1, 2, 1], "repeatpad": [1, 2, 1, 2, 0]}
    assert {mode: filled(np.array([1, 2]), 5, mode).tolist() for mode in modes} == modes


def test_fusion_sees_the_whole_and_its_three_thirds():
    rising = (noise(7) * np.geomspace(0.001, 1, 7 * 16000)).astype(np.int16)
    views = Views(experiment(TASK))
    waveform, mels, longer = views(rising, np.random.default_rng(0))
    assert longer
    assert waveform.shape == (16000,)
    assert mels.shape == (4, 51, 64)
    assert mels[1].mean() < mels[2].mean() < mels[3].mean()
    assert mels[0, -3:].mean() - mels[0, :3].mean() > 50
    _, mels, longer = views(rising[:9000], None)
    assert not longer
    assert (mels == mels[0]).all()
    cutting = Views(experiment(TASK, "audio.truncation=rand_trunc"))
    starts = {cutting(np.arange(20000, dtype=np.int16), np.random.default_rng(seed))[0][0] for seed in range(5)}
    assert len(starts) == 5
    assert cutting(rising, None)[1].shape == (1, 51, 64)


def test_shards_are_found_by_dataset_and_split_and_counted():
    write_shards("w/a/train", [3, 3, 1])
    write_shards("w/a/valid", [2])
    write_shards("w/a/test", [2])
    write_shards("w/b/balanced_train", [2, 2, 2, 1], sizes=False)
    write_shards("w/b/eval", [3], sizes=False)
    write_lines("w/b/balanced_train/__len__", [7])
    prepare("w")
    assert list(listed("train").values()) == [3, 3, 1, 2, 2, 2, 1]
    assert listed("dev") == {"a/valid/0.tar": 2}
    assert len(lines("data/test/wav.scp")) == 5
    prepare("w", "corpus.train_whole=b", "corpus.proportion=0.01")
    assert len(listed("train")) == 1
    assert len(lines("data/test/wav.scp")) == 2
    prepare("w", "corpus.exclude_eval=a")
    assert len(lines("data/test/wav.scp")) == 3
    assert not Path("data/dev/shards").exists()
    write_lines("w/b/balanced_train/__len__", [9])
    assert "each is counted" in prepare("w", "corpus.datasets=b")
    assert sum(listed("train").values()) == 7
    prepare("w/a/train/{0..1}.tar", "corpus.test=w/a/test")
    assert list(listed("train")) == ["a/train/0.tar", "a/train/1.tar"]
    assert "no dataset c" in prepare("w", "corpus.datasets=c", fails=True)
    Path("w/a/train/1.tar").unlink()
    assert "a/train/1.tar does not exist" in prepare("w", fails=True)


def test_remote_shards_train_and_bad_records_are_named():
    write_shards("far/a b/train", [6, 6], record=b'{"text": [')
    write_shards("far/a b/test", [3], record=b"{}")
    for split in ("train", "test"):
        write_lines(f"near/a b/{split}/sizes.json", lines(f"far/a b/{split}/sizes.json"))
    changes = "corpus.fetch=cat far/{}", "max_bad=0.4"
    assert "mnt/0_1: it has no caption" in make_egs(TASK, *changes, corpus="near")
    assert "mnt/0_1: its JSON is malformed" in train(TASK, *changes)
    batch = next(task_of(TASK, *changes).train_loader.batches())
    assert batch.tensors["original_rate"].tolist() == [48000] * 2
    assert batch.texts["file"][0].endswith(".flac")
    assert batch.texts["caption"][0] in batch.texts["captions"][0]
    assert len(batch.texts["captions"][0]) == 2
    assert batch.tensors["waveform"].max() / 32767 == pytest.approx(0.25, abs=0.01)  # the mean of both channels


def test_packed_shards_are_read_by_the_webdataset_library():
    run_tool("prepare-audio-text", *options(TASK), "data")
    run_tool("pack-audio-text", "--set", "egs.shard_size=10", "--nj", 1, "data/train", "packed")
    assert json.loads(Path("packed/sizes.json").read_text()) == {"0.tar": 10, "1.tar": 6}
    samples = list(webdataset.WebDataset("packed/{0..1}.tar", shardshuffle=False))
    records = {key: json.loads(text) for key, text in table("data/train/utt2json").items()}
    assert {sample["__key__"]: json.loads(sample["json"]) for sample in samples} == records
    assert soundfile.info(io.BytesIO(samples[0]["flac"])).samplerate == 48000


@pytest.mark.parametrize(
    ("separator", "encoding"), [("\t", "utf-8"), (",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_caption_tables_as_people_save_them(separator, encoding):
    rows = [
        ["File name", "Caption 1", "caption_2"],
        *([f"s/{n}.wav", '"a caf\u00e9, loud"', f"n{n}"] for n in range(9)),
    ]
    Path("t.csv").write_bytes(
        "\r\n".join(separator.join(row) for row in [*rows, ["s/0.wav", "again"]]).encode(encoding)
    )
    prepare("t.csv", "corpus.dev_share=0")
    records = table("data/train/utt2json") | table("data/test/utt2json")
    assert len(records) == 9
    assert json.loads(records["0"])["text"] == ["a caf\u00e9, loud", "n0", "again"]


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        (["clip\ttitle", "a.wav\tx"], "corpus.audio_column"),
        (["filepath\ttitle", "a.wav\tx", "b.wav\t"], "t.csv:3: the row has no caption"),
        (["filepath,title", "a.wav,x", "b.wav,rain, far off"], "t.csv:3: more cells"),
        (["filepath,title", 'a.wav,"open', "b.wav,y"], "close its quote"),
    ],
)
def test_a_malformed_table_is_named(rows, fault):
    assert fault in prepare(write_lines("t.csv", rows), fails=True)


def test_an_hdf5_index_is_drawn_class_by_class():
    targets = np.eye(3, dtype=bool)[[0] * 26 + [1, 2] * 2]
    targets[3], targets[4] = False, (True, True, False)
    Path("h/waveforms").mkdir(parents=True)
    with h5py.File("h/waveforms/pack.h5", "w") as file:
        file["waveform"] = np.stack([noise(0.5, 32000, seed) for seed in range(30)])
    Path("h/indexes").mkdir()
    with h5py.File("h/indexes/pack.h5", "w") as file:
        file["audio_name"], file["hdf5_path"] = [f"Y{n}.wav".encode() for n in range(30)], [b"/gone/pack.h5"] * 30
        file["index_in_hdf5"], file["target"] = np.arange(30), targets
    assert "corpus.class_map" in prepare("h/indexes/pack.h5", fails=True)
    changes = (
        f"corpus.class_map={write_lines('map.json', [json.dumps({'dog': 0, 'rain': 1, 'bell': 2})])}",
        "egs.type=table",
    )
    assert "1 clip with no label" in make_egs(TASK, *changes, "corpus.dev_share=0", corpus="h/indexes/pack.h5")
    assert json.loads(table("data/train/utt2json")["Y4"])["text"][0] == "The sound of dog and rain."
    batches = list(task_of(TASK, *changes).train_loader.batches())
    tags, longer, mels = (torch.cat([batch.tensors[name] for batch in batches]) for name in ("tags", "longer", "mels"))
    assert tags.sum(0).min() >= 8
    assert 0 < longer.sum() < len(longer)
    assert not mels[~longer, 1:].any()
    assert (mels[longer, 1] == mels[longer, 0]).all()
    assert soundfile.info(next(iter(table("data/test/wav.scp").values()))).samplerate == 32000


def test_esc10_is_split_by_fold(shared):
    prepare(shared / "data/esc10", "corpus.dev_fold=4")
    folds = {part: Counter(key[0] for key in table(f"data/{part}/wav.scp")) for part in ("train", "dev", "test")}
    assert {part: "".join(sorted(count)) for part, count in folds.items()} == {"train": "123", "dev": "4", "test": "5"}
    assert sum(count.total() for count in folds.values()) == 398


def test_search_ranks_by_the_stored_embeddings():
    make_egs(TASK)
    train(TASK)
    run_tool("embed-audio-text", "--nj", 1, "model", "data/test", "out")
    (key, record), audio = next(iter(table("data/test/utt2json").items())), arrays("out/audio.scp")
    found = json.loads(run_tool("search-sounds", "--json", "model", "out", json.loads(record)["text"][2]).out)
    scores = {name: float(vector @ arrays("out/text.scp")[key][2]) for name, vector in audio.items()}
    assert {row["clip"]: row["score"] for row in found} == pytest.approx(scores, abs=1e-5)
    assert found[0]["score"] == max(row["score"] for row in found)
    assert Path(found[0]["file"]).is_file()
    folder = json.loads(
        run_tool("search-sounds", "--json", "model", "data/audio/test", json.loads(record)["text"][2]).out
    )
    assert {row["clip"]: row["score"] for row in folder} == pytest.approx(scores, abs=1e-5)
    labelled = run_tool("label-sounds", "--classes", "data/test/classes.json", "model", "data/audio/test").out
    names = list(json.loads(Path("data/test/classes.json").read_text()))
    expected = [names[row.argmax()] for row in arrays("out/classes.scp").values()]
    assert [line.split("\t")[1] for line in labelled.splitlines()] == expected
    assert "two or more classes" in refusal("label-sounds", "model", "data/audio/test", "dog", "dog ")
    assert "other weights" in refusal("search-sounds", "--epoch", 1, "model", "out", "beeps")
    figures = json.loads(run_tool("score-audio-text", "--json", "out").out)["results"]["out"]
    assert (figures["captions"], figures["classes"]) == (30, 6)
    write_lines("mine/wav.scp", [f"a {write_audio('a.m4a', tone(3))}"])
    run_tool("embed-audio-text", "--nj", 1, "model", "mine", "out")
    assert "no captions" in refusal("score-audio-text", "out")


RANKS = """
import sys, torch, torch.nn.functional as F
from pathlib import Path
from subtools.egs.loader import Batch
from subtools.system.ranks import find_place
from subtools.training.distributed.rendezvous import joined
from subtools.training.settings import OptimizerSettings
from subtools.training.task import Task
from subtools.training.updates import Updater

place, cpu = find_place(Path("x")), torch.device("cpu")
with joined(place, cpu) as group:
    torch.manual_seed(0)
    x, task = torch.randn(5, 3), type("Pairs", (Task,), {"loss": None})()
    task.model, task.group = torch.nn.ModuleList([torch.nn.Linear(3, 8), torch.nn.Linear(1, 1, bias=False)]), group

    def loss(batch):
        a, b = group.join_rows(task.model[0](batch.tensors["x"])).chunk(2, 1)
        return F.cross_entropy(task.model[1].weight * a @ b.T, torch.arange(5)), {}

    task.loss, own = loss, x[place.rank :: place.size]
    Updater(task, OptimizerSettings(), "fp32", cpu).step([Batch(["k"] * len(own), {"x": own}, 5 - len(own))], 1.0)
    if not place.rank:
        torch.save(task.model.state_dict(), sys.argv[1])
"""


def test_negatives_of_other_ranks_give_the_gradient_of_one_process():
    Path("ranks.py").write_text(RANKS)
    subprocess.run([sys.executable, "ranks.py", "one"], check=True, timeout=120)
    subprocess.run(
        ["torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "ranks.py", "two"],
        check=True,
        timeout=120,
    )
    torch.testing.assert_close(torch.load("two"), torch.load("one"))
