import base64
import json
import pickle
import re
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torch
import transformers
import yaml

from subtools.tasks import run_of
from subtools.tasks.vision_language.model import INPUTS
from subtools.tasks.vision_language.regions import overlaps
from tests.support import arrays, lines, log_rows, refusal, run_tool, table, write_lines
from tests.tasks.stages import experiment, make_egs, options, task_of, train

TASK = "vision_language"


def write_store(path, boxes, images=range(1, 7), **others):
    with lmdb.open(path) as store, store.begin(write=True) as transaction:
        for image in images:
            features = np.full((len(boxes), 3), image, np.float32) + np.arange(len(boxes), dtype=np.float32)[:, None]
            record = {
                "image_id": image,
                "image_h": 100,
                "image_w": 200,
                "num_boxes": len(boxes),
                "boxes": np.array(boxes),
            }
            record["features"] = base64.b64encode(features) if image == 2 else features
            transaction.put(str(image).encode(), others.get(f"n{image}") or pickle.dumps(record, 2 + image % 4))
        transaction.put(b"keys", pickle.dumps([str(image).encode() for image in images]))


def corpus(**stores):
    """RefCOCO+ and Flickr30k in miniature, in the published task file's words."""
    write_store("d.lmdb", [[0, 0, 19, 19], [100, 50, 199, 99], [100, 50, 149, 99], [50, 0, 60, 9]], **stores)
    write_store("t.lmdb", [[100, 50, 199, 99]])
    splits = ["train"] * 4 + ["val", "testA"]
    said = [{"sent_id": 0, "raw": "The RIGHT one", "tokens": ["the", "right", "one"]}]
    refs = [{"ann_id": 1, "image_id": n, "split": split, "sentences": said} for n, split in enumerate(splits, 1)]
    write_lines("refcoco+/instances.json", [json.dumps({"annotations": [{"id": 1, "bbox": [100, 50, 99, 49]}]})])
    Path("refcoco+/refs(unc).p").write_bytes(pickle.dumps(refs, 0))
    for split, images in (("train", range(1, 5)), ("val", (5, 6))):
        write_lines(
            f"{split}.jsonl",
            [json.dumps({"img_path": f"x/{n}.jpg", "sentences": [f"a {n}", f"b {n}"]}) for n in images],
        )
    both = {"process": "normal", "dataroot": ".", "features_h5path1": "d.lmdb", "batch_size": 2, "num_epoch": 20}
    tasks = {
        "TASK1": {"name": "VQA", "type": "VL-classifier"},
        "TASK8": both | {"name": "RetrievalFlickr30k", "type": "VL-logit", "features_h5path2": "", "lr": 2e-5},
        "TASK10": both
        | {"name": "refcoco+", "type": "V-logit", "features_h5path2": "t.lmdb", "lr": 4e-5, "max_region_num": 4},
    }
    tasks["TASK8"] |= {
        f"{key}_annotations_jsonpath": f"{name}.jsonl"
        for key, name in (("train", "train"), ("val", "val"), ("trans", "val"))
    }
    tasks["TASK10"]["start_iteration"] = 0
    tasks |= {"TASK7": {}, "TASK9": {}}  # which the tiny experiment changes
    return write_lines("vilbert_tasks.yml", [yaml.safe_dump(tasks)])


def results(*folders):
    return json.loads(run_tool("score-regions", "--json", *folders).out)["results"]


def test_overlap_counts_pixels():
    boxes, pixels = (
        np.sort(np.random.default_rng(0).integers(12, size=(30, 2, 2)), 1).reshape(30, 4),
        np.zeros((30, 12, 12), bool),
    )
    for image, (left, top, right, bottom) in zip(pixels, boxes, strict=True):
        image[top : bottom + 1, left : right + 1] = True
    np.testing.assert_allclose(
        overlaps(boxes, boxes[0]), (pixels & pixels[0]).sum((1, 2)) / (pixels | pixels[0]).sum((1, 2))
    )


def test_samples_of_the_real_formats():
    Path("cache").mkdir()
    np.save("cache/coco_test_ids.npy", [1])
    pools = {"train_image_list": [1, 2, 3, 4], "train_hard_pool": np.array([[0, 3], [1, 2], [2, 1], [3, 0]], float)}
    Path("hard_negative.pkl").write_bytes(pickle.dumps(pools))
    said = make_egs(TASK, corpus=corpus())
    assert "TASK1 (VQA), " in said
    assert "TASK10: left out 1 sentence" in said
    assert [list(table(path)) for path in sorted(Path("data/regions").glob("*/feats.scp"))] == [[*"123456"], [*"1234"]]
    assert arrays("data/TASK10/train/feats.scp")["2-001"][0].tolist() == [0, 0, 200, 100, 3.5, 3.5, 3.5]
    tasks = task_of(TASK, "loader.shuffle=false").tasks
    trained, valid = (
        next(loader.batches()).tensors for loader in (tasks["task10"].train_loader, tasks["task10"].valid_loader)
    )
    assert trained["target"][0].tolist() == [0, 0, 1, 1]
    assert valid["target"][0].tolist() == [0, 0, 1, 0.5]
    np.testing.assert_allclose(
        valid["locations"][0, :2], [[0, 0, 1, 1, 1], [0, 0, 0.095, 0.19, 0.095 * 0.19]], atol=1e-6
    )
    batch = next(tasks["task8"].train_loader.batches())
    images, tokens = batch.tensors["features"][0, :, 1, 0], batch.tensors["tokens"][0]
    vocabulary = json.loads(Path("egs/config/tokenizer.json").read_text())["model"]["vocab"]
    assert batch.texts["image_id"][0] == "1"
    assert (images == 1).tolist() == [True, True, False, True]
    assert tokens[[0, 2, 3], 2].tolist() == [vocabulary[word] for word in "114"]
    assert tokens[1, 2] != vocabulary["1"]


def test_tasks_train_together_and_are_evaluated_on_any_split():
    write_lines("c/captions_all_json.json", [json.dumps({"5": "a 5", "6": ["a 6"], "1": "b"})])
    make_egs(TASK, "corpus.captions_dir=c", corpus=corpus())
    assert table("data/TASK8/train/spk2nearest")["4"] == "3 2 1"
    train(TASK, "scheduler={name: constant, warmup_epochs: 0}")
    rows = log_rows("model")[:6]
    assert [float(row["lr"]) for row in rows] == [4e-5 if row["train_task10_loss"] else 2e-5 for row in rows]
    assert [bool(row["train_task8_acc"]) for row in rows] == [True, False, True, True, False, True]
    assert rows[-1]["valid_task8_acc"]
    assert rows[-1]["valid_task10_acc"]
    for split in ("val", "train", "testA", "trans", "captions"):
        run_tool("predict-regions", "--nj", 1, "--split", split, "model", "data", split)
    found = results("val", "train", "testA", "trans", "captions")
    assert {name: figures.get("images") for name, figures in found.items() if "TASK8" in name} == {
        "TASK8 val": 2,
        "TASK8 train": 4,
        "TASK8 trans": 2,
        "TASK8 captions": 3,
    }
    scores = arrays("train/TASK8/scores.scp")
    ranks = [1 + list(np.argsort(-row)).index(int(key[0]) - 1) for key, row in scores.items()]
    assert found["TASK8 train"]["mean_rank"] == np.mean(ranks)
    assert "R@5" not in found["TASK8 train"]
    write_lines("trans/TASK8/gallery", ["5"])
    assert "no model could fail it" in refusal("score-regions", "trans")
    for box, accuracy in (("100 50 199 99", 100), ("100 50 149 99", 0)):  # an overlap of exactly a half is a miss
        write_lines("testA/TASK10/boxes", [f"6-001 {box}"])
        assert results("testA")["TASK10 testA"]["accuracy"] == accuracy
    assert "has the split testB" in refusal("predict-regions", "--split", "testB", "model", "data", "out")
    assert "cannot be cut into 3" in train(TASK, "train.accumulation=3", model="other", fails=True)
    shapes = run_tool("inspect-regions", "--task", 10, "--fp16", "egs", "masks.png").out
    assert "[1, 201, 3]" in shapes
    assert "[1, 20]" in shapes
    assert Path("masks.png").is_file()


def test_only_the_images_that_a_job_needs_are_converted():
    prepare = "prepare-regions", "--nj", 1, "--corpus", corpus(), "data"
    Path("train.jsonl").rename("away")
    run_tool(*prepare, "--set=corpus.test_only=val")
    (store,) = Path("data/regions").glob("*/feats.scp")
    assert list(first := table(store)) == ["5", "6"]
    assert not Path("data/TASK10/train").exists()
    assert "has the split testC" in refusal(*prepare, "--set=corpus.test_only=testC")
    write_lines("train.jsonl", [*lines("away"), lines("val.jsonl")[0]])
    run_tool(*prepare)
    assert first.items() < table(store).items()
    assert arrays(store)["5"][1, 4] == 5
    assert "share 1 image (5)" in refusal("filter-regions", "--set=corpus.clean_sets=false", "data")
    assert "TASK8: left out 2 sentences" in run_tool("filter-regions", "data").err


class Command:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.mark.parametrize(
    ("stores", "fault"),
    [
        ({"images": (1, 2, 4, 5, 6)}, "the image 3: .*d.lmdb has no record of it"),
        ({"n3": pickle.dumps(Command())}, "the record 3 of .*names _?io.open"),
        ({"n3": pickle.dumps({"num_boxes": 2})}, "3: its record lacks"),
    ],
)
def test_a_missing_or_bad_record_is_named(stores, fault):
    assert re.search(fault, refusal("prepare-regions", "--nj", 1, "--corpus", corpus(**stores), "data"))
    assert "skipped" in run_tool("prepare-regions", "--nj", 1, "--set=max_bad=0.3", "--corpus", ".", "data").err
    assert "3-001" not in table("data/TASK8/train/text")
    assert not Path("ran").exists()


def test_mistakes_in_the_task_file_and_annotations_are_named():
    def fault(*changes):
        return refusal("prepare-regions", "--nj", 1, "--corpus", "vilbert_tasks.yml", *changes, "data")

    corpus()
    assert "has no TASK11" in fault("--set=corpus.tasks=8-11")
    assert "no task named VQA" in fault("--set=corpus.tasks=1")
    assert "did you mean batch_size?" in fault("--set=corpus.changes.TASK8.batchsize=1")
    assert "gone.lmdb does not exist" in fault("--set=corpus.changes.TASK8.features_h5path1=gone.lmdb")
    Path("d.lmdb/data.mdb").write_bytes(Path("d.lmdb/data.mdb").read_bytes()[:8192])
    assert "cut short" in fault()
    write_lines("val.jsonl", [lines("val.jsonl")[0], '{"sentences": ["no image"]}'])
    assert "val.jsonl:2" in fault()


def test_the_text_stream_starts_as_bert_and_ignores_padding():
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "the", "cat", "left", "of"]
    transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)}).save_pretrained("bert")
    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 4, "intermediate_size": 8}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), initializer_range=0.5, **sizes)).eval()
    bert.save_pretrained("bert")
    make_egs(TASK, "text.pretrained=bert")
    task = task_of(TASK)
    run_of(experiment(TASK, "text.pretrained=bert"), Path("egs")).transfer(task, Path("listing"))
    model, x = task.model.eval(), next(task.tasks["task9"].valid_loader.batches()).tensors
    assert not x["token_mask"].all()
    ours = model.text.norm(model.text.embedded(x["tokens"], x["segment_ids"]))
    for layer in model.text.layers:
        ours = layer(ours, x["token_mask"])
    torch.testing.assert_close(ours, bert(x["tokens"], x["token_mask"]).last_hidden_state, atol=1e-4, rtol=0)
    # Further regions and tokens, copied from the first ones and masked.
    padded = {name: torch.cat([x[name], x[name][:, :3] * ("mask" not in name)], 1) for name in INPUTS}
    (pair, regions), (padded_pair, padded_regions) = model(x, 9), model(padded, 9)
    torch.testing.assert_close((padded_pair, padded_regions[:, :-3]), (pair, regions))
    assert padded_regions[:, -3:].isneginf().all()
    assert "cannot load no/such/folder" in refusal(
        "make-region-egs", *options(TASK, "text.pretrained=no/such/folder"), "data", "e"
    )
