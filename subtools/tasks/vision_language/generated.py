"""Generated scenes in the real formats. An object's feature says what it is, and only its box says where."""

import json
import pickle
import shutil
from itertools import permutations, product
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from subtools.arrays import Array
from subtools.files.atomic import atomic_write, write_text
from subtools.files.guard import move_aside
from subtools.tasks.vision_language.experiment import SyntheticSettings

_THINGS = ("cat", "dog", "cup", "book", "lamp", "chair", "ball", "plant")
_RELATIONS = (("left of", "right of"), ("above", "below"))  # along x, and along y
_SIZE, _WIDTH = np.array([640, 480]), 32
_TASKS = """\
TASK7:
  name: RetrievalCOCO
  type: VL-logit
  loss: CrossEntropyLoss
  dataroot: .
  features_h5path1: detections.lmdb
  train_annotations_jsonpath: captions_train.jsonline
  val_annotations_jsonpath: captions_val.jsonline
  batch_size: 32
  eval_batch_size: 128
  num_epoch: 2
TASK9:
  name: refcoco
  type: V-logit
  loss: BCEWithLogitLoss
  dataroot: .
  features_h5path1: detections.lmdb
  features_h5path2: true_boxes.lmdb
  max_seq_length: 20
  batch_size: 64
  num_epoch: 1
"""


class _Scenes:
    """Makes images one by one, and collects their records for the stores of detections and of true boxes."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self._looks = self.rng.standard_normal((len(_THINGS) + 1, _WIDTH))  # the last is that of the background
        self.detections: list[dict[str, Any]] = []
        self.true_boxes: list[dict[str, Any]] = []

    def add(self, things: list[int], axis: int, others: list[int]) -> tuple[int, Array]:
        """Add an image with `things` in a line along `axis`, and `others` anywhere. Returns its id and the things'
        boxes.
        """
        rng, count, kinds = self.rng, len(things), [*things, *others, -1]
        centres = rng.uniform(0.1, 0.9, (len(kinds), 2))
        centres[:count, 1 - axis] = rng.uniform(0.2, 0.8) + rng.uniform(-0.05, 0.05, count)
        centres[:count, axis] = 0.1 + np.sort(rng.uniform(0, 0.8 - 0.25 * (count - 1), count)) + 0.25 * np.arange(count)
        halves = rng.uniform(0.06, 0.09, centres.shape)
        boxes = np.hstack([(centres - halves) * _SIZE, (centres + halves) * _SIZE])
        # A detector's boxes are a few pixels off, and it also finds a piece of background.
        for records, shake, rows in ((self.detections, 3, len(kinds)), (self.true_boxes, 0, len(kinds) - 1)):
            order = rng.permutation(rows)
            features = self._looks[kinds] + 0.3 * rng.standard_normal((len(kinds), _WIDTH))
            arrays = {"boxes": boxes + rng.uniform(-shake, shake, boxes.shape), "features": features}
            facts = {"image_id": len(records), "image_w": 640, "image_h": 480, "num_boxes": rows}
            records.append(facts | {name: array[order].astype(np.float32) for name, array in arrays.items()})
        return len(self.detections) - 1, boxes[:count]


def generate(folder: Path, settings: SyntheticSettings, seed: int) -> Path:
    """Write scenes for a task of retrieval and one of grounding. Returns the path of their task file."""
    task_file = folder / "tasks.yml"
    if folder.exists() and not (task_file.is_file() and task_file.read_bytes() == _TASKS.encode()):
        move_aside([folder], "the generated scenes take its name")
    scenes, refs, instances = _Scenes(seed), list[object](), []
    arrangements = list(product(permutations(range(len(_THINGS)), 2), range(2)))
    for split, count in (("train", settings.train_images), ("val", settings.val_images)):
        lines = []
        for choice in np.resize(scenes.rng.permutation(len(arrangements)), count):
            # Another image has the same two things the other way round, and the same words in another order.
            (first, second), axis = arrangements[choice]
            a, b, (before, after) = _THINGS[first], _THINGS[second], _RELATIONS[axis]
            sentences = [f"a {a} {before} a {b}", f"a {b} {after} a {a}"]
            image, _ = scenes.add([first, second], axis, [])
            lines.append(json.dumps({"id": image, "sentences": sentences}) + "\n")
            # Twins lie on both sides of a third thing, so only the relation tells them apart.
            other = int(scenes.rng.choice([kind for kind in range(len(_THINGS)) if kind not in (first, second)]))
            image, boxes = scenes.add([first, second, first], axis, [other])
            for relation, (left, top, right, bottom) in zip((before, after), boxes[::2].tolist(), strict=True):
                number, text = len(refs), f"the {a} {relation} the {b}"
                instances.append({"id": number, "image_id": image, "bbox": [left, top, right - left, bottom - top]})
                said = {"sent_ids": [number], "sentences": [{"sent_id": number, "raw": text, "tokens": text.split()}]}
                ids = {"ref_id": number, "ann_id": number, "image_id": image, "category_id": first}
                refs.append(ids | {"split": split} | said)
        write_text(folder / f"captions_{split}.jsonline", "".join(lines))
    write_text(folder / "refcoco" / "instances.json", json.dumps({"annotations": instances}))
    with atomic_write(folder / "refcoco" / "refs(unc).p", binary=True) as stream:
        pickle.dump(refs, stream)
    with atomic_write(folder / "cache" / "coco_test_ids.npy", binary=True) as stream:
        np.save(stream, np.arange(2 * settings.train_images, len(scenes.detections)))
    _write_store(folder / "detections.lmdb", scenes.detections)
    _write_store(folder / "true_boxes.lmdb", scenes.true_boxes)
    write_text(task_file, _TASKS)
    return task_file


def _write_store(path: Path, records: list[dict[str, Any]]) -> None:
    shutil.rmtree(path, ignore_errors=True)
    keys = [str(record["image_id"]).encode() for record in records]
    with lmdb.open(str(path), map_size=2**20 + 8192 * len(records)) as store, store.begin(write=True) as transaction:
        for key, value in zip([*keys, b"keys"], [*records, keys], strict=True):
            transaction.put(key, pickle.dumps(value))
