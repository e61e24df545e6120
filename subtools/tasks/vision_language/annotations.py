"""RefCOCO's pickles and retrieval's JSON, as sentences about images."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from subtools.corpora.corpus import safe_id
from subtools.corpora.pickles import unpickle
from subtools.errors import SubtoolsError
from subtools.files.text import LEGACY, read_lines, read_text
from subtools.tasks.vision_language.task_file import TaskEntry

CAPTIONS = "captions_all_json.json"


class Sentence(NamedTuple):
    """A caption of an image, or a phrase for one box in it."""

    image: str
    text: str
    box: tuple[float, ...] = ()  # corners of what it describes


@contextmanager
def _naming(place: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise SubtoolsError(f"{place}: expected {wanted} ({type(error).__name__}: {error})") from error


def _sentences(image: object, texts: Any, box: tuple[float, ...] = ()) -> list[Sentence]:
    texts = [texts] if isinstance(texts, str) else texts
    return [Sentence(safe_id(str(image)), " ".join(text.split()), box) for text in texts]


def read_splits(entry: TaskEntry, captions_dir: str | None, only: Collection[str] = ()) -> dict[str, list[Sentence]]:
    """A task's sentences by split: train, val, and any others under their own names. `only` chooses among them."""

    def is_wanted(split: str) -> bool:
        return not only or split in only

    if not entry.is_retrieval:
        found = _read_refs(entry)
        if absent := [split for split in (entry.train_split, entry.val_split) if split not in found]:
            raise SubtoolsError(f"{entry.name} has no split {absent[0]}; it has {', '.join(found)}")
        found |= {"train": found[entry.train_split], "val": found[entry.val_split]}
        return {split: sentences for split, sentences in found.items() if is_wanted(split)}
    paths = {split: getattr(entry, f"{split}_annotations_jsonpath") for split in ("train", "val", "trans")}
    splits = {split: _read_lines(Path(path)) for split, path in paths.items() if path and is_wanted(split)}
    if captions_dir and is_wanted("captions"):
        splits["captions"] = _read_captions(Path(captions_dir, CAPTIONS))
    return splits


def _read_refs(entry: TaskEntry) -> dict[str, list[Sentence]]:
    folder = Path(entry.dataroot, entry.name)
    refs, instances = folder / f"refs({'umd' if entry.name == 'refcocog' else 'unc'}).p", folder / "instances.json"
    with _naming(str(instances), "COCO's `annotations`, each with `id` and `bbox`"):
        boxes = {item["id"]: item["bbox"] for item in json.loads(instances.read_bytes())["annotations"]}
    splits: dict[str, list[Sentence]] = {}
    with _naming(str(refs), "a list of records"):
        records = list(unpickle(refs.read_bytes(), refs))
    for number, ref in enumerate(records):
        with _naming(f"{refs}, record {number}", f"image_id, split, sentences, and an ann_id of {instances.name}"):
            x, y, width, height = map(float, boxes[ref["ann_id"]])
            texts = [item.get("raw") or " ".join(item["tokens"]) for item in ref["sentences"]]
            box = x, y, x + width, y + height
            splits.setdefault(safe_id(ref["split"]), []).extend(_sentences(ref["image_id"], texts, box))
    return splits


def _read_lines(path: Path) -> list[Sentence]:
    sentences = []
    for number, line in read_lines(path, encoding=LEGACY):
        with _naming(f"{path}:{number}", "JSON with `sentences`, and `id` or `img_path`"):
            record = json.loads(line)
            image = int(Path(record["img_path"]).stem) if "img_path" in record else record["id"]
            sentences += _sentences(image, record["sentences"])
    return sentences


def _read_captions(path: Path) -> list[Sentence]:
    with _naming(str(path), "a JSON object with the caption or captions of each image id"):
        return [one for image, texts in json.loads(read_text(path)).items() for one in _sentences(image, texts)]
