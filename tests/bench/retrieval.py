"""Image retrieval on a gallery of the generated size, and on ten times that, with features of the real shape."""

import json
import pickle
import time
from pathlib import Path

import lmdb
import numpy as np

from subtools.settings import recorded
from tests.bench.measuring import measure
from tests.support import ROOT

GALLERIES, STORED = (112, 1120), 1500


def write_corpus(folder):
    rng = np.random.default_rng(0)
    corners = np.sort(rng.uniform(0, 400, (100, 2, 2)), 1).reshape(100, 4)
    with lmdb.open(str(folder / "store.lmdb"), map_size=2**31) as store:
        for image in range(STORED):
            record = {"image_h": 400, "image_w": 400, "num_boxes": 100, "boxes": corners}
            record["features"] = rng.random((100, 2048), np.float32)
            with store.begin(write=True) as transaction:
                transaction.put(str(image).encode(), pickle.dumps(record))
        with store.begin(write=True) as transaction:
            transaction.put(b"keys", pickle.dumps([str(image).encode() for image in range(STORED)]))
    for name, images in {"train": range(STORED - 4, STORED), **{count: range(count) for count in GALLERIES}}.items():
        rows = (json.dumps({"id": image, "sentences": [f"a cat left of dog {image}"]}) for image in images)
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
        task = {"name": "RetrievalCOCO", "features_h5path1": "store.lmdb", "train_annotations_jsonpath": "train.jsonl"}
        task |= {"batch_size": 32} | ({} if name == "train" else {"val_annotations_jsonpath": f"{name}.jsonl"})
        (folder / f"{name}.yml").write_text(json.dumps({"TASK7": task}))


def caption_seconds(model, root, rounds):
    """The processor time of one caption in the worker, and if each batch of pairs is built and run whole."""
    import torch

    from subtools.inference.workers import ModelUse
    from subtools.jobs.utterance_jobs import JobOptions
    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.vision_language.predicting import PredictWorker
    from subtools.tasks.vision_language.task_file import read_tasks

    torch.set_num_threads(1)
    data, entry = DataDir(root / "TASK7/val"), read_tasks(root / "tasks.yaml")["TASK7"]
    params, _ = ModelUse(model, batch_size=32, use_gpu=False).in_jobs(data, JobOptions())
    worker = PredictWorker(data, params | {"job": 1, "entry": recorded(entry)})
    images = [worker._examples.regions(key) for key in data.utterances]

    def ours(key):
        return worker.apply({key: None})[0]["scores.scp"]

    def plain(key):
        batches = (images[first : first + 32] for first in range(0, len(images), 32))
        pairs = (worker._tensors(worker._examples.inputs([key] * len(batch), batch)) for batch in batches)
        return torch.cat([worker._model(inputs, 7)[0] for inputs in pairs]).numpy()

    def seconds(function):
        started = time.process_time()
        function(data.utterances[1])
        return time.process_time() - started

    np.testing.assert_allclose(ours(data.utterances[0]), plain(data.utterances[0]), atol=1e-4)
    kept = sum(batch.nbytes for batch, _ in worker._gallery)
    return *np.median([[seconds(ours), seconds(plain)] for _ in range(rounds)], 0), kept / sum(x.nbytes for x in images)


def run(folder, options):
    (folder := Path(folder, "retrieval")).mkdir()
    write_corpus(folder)
    config = f"--config {ROOT}/egs/vision_language/conf/experiment.yaml --set train.epochs=1"
    steps = ["prepare-regions --corpus train.yml data", "filter-regions data", "make-region-egs data egs"]
    measure(" && ".join(f"subtools {step} {config}" for step in [*steps, "train egs model"]), folder, one_core=True)
    whole = (folder / "store.lmdb/data.mdb").stat().st_size
    rows = [
        "| Gallery | Copied, of the store | Preparing | A caption | Times as fast | Kept, of the features |",
        "|-" * 6 + "|",
    ]
    for count in GALLERIES:
        line = f"subtools prepare-regions --corpus {count}.yml --set corpus.test_only=val --nj 1 test{count}"
        preparing, _ = measure(line, folder, one_core=True)
        copied = sum(path.stat().st_size for path in (folder / f"test{count}").rglob("*.ark"))
        ours, plain, kept = caption_seconds(folder / "model", folder / f"test{count}", options.rounds)
        figures = f"{copied / whole:.1%} | {preparing:.1f} s | {ours:.2f} s | {plain / ours:.1f} | {kept:.1%}"
        rows.append(f"| {count:,} images | {figures} |")
    return rows
