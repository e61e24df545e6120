"""Stages -1 to 2. Each split of a task is a data directory, with sentences for utterances and images for speakers."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from subtools.corpora.leakage import Overlap, keep_apart
from subtools.corpora.pickles import unpickle
from subtools.egs.record import new_egs
from subtools.egs.tokenizer import TOKENIZER, save_tokenizer
from subtools.errors import SubtoolsError, counted
from subtools.files import absolute, digest, file_digest
from subtools.files.atomic import scratch_directory, write_text
from subtools.files.records import write_json
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.archives import entry_shape, read_entry
from subtools.kaldi.datadir import SYNTHETIC, DataDir, install_tables, is_data_dir, new_data_dir, retire, write_speakers
from subtools.kaldi.dataops import subset
from subtools.kaldi.skips import known_skips, report_skips, skip_list
from subtools.kaldi.tables import write_table
from subtools.settings import setting_types
from subtools.tasks.vision_language.annotations import Sentence, read_splits
from subtools.tasks.vision_language.experiment import Experiment
from subtools.tasks.vision_language.generated import generate
from subtools.tasks.vision_language.regions import convert
from subtools.tasks.vision_language.task_file import TASKS, TaskEntry, read_tasks, write_tasks

log = logging.getLogger(__name__)

CLEANED = "train_filtered"
_POOL = 100  # the nearest images that are kept for each, counting itself
_BLOCK = 512  # images whose distances are computed together


class _Store(NamedTuple):
    """A feature store after its conversion."""

    path: str
    locations: dict[str, str]  # by image
    skipped: dict[str, str]  # why an image has none


def prepare(corpus: Path | None, root: Path, experiment: Experiment, jobs: JobOptions) -> dict[Path, int]:
    """Make root/TASK<n>/<split>, from generated scenes if there is no corpus. Returns their numbers of sentences."""
    root, settings, counts = absolute(root), experiment.corpus, {}
    if not corpus and any(not (path.parent / SYNTHETIC).exists() for path in root.glob("TASK*/*/text")):
        raise SubtoolsError(
            f"{root} holds other data, which synthetic data would replace. Give the --corpus that it came from, or "
            "another --work-dir"
        )
    file = _task_file(corpus) if corpus else generate(root / "scenes", experiment.synthetic, experiment.seed)
    if (root / TASKS).exists() and file.samefile(root / TASKS):
        raise SubtoolsError(f"{file} is also an input, and the chosen entries would replace it; rename it")
    tasks = read_tasks(file, settings.tasks, settings.changes)
    if "train" in settings.test_only:
        raise SubtoolsError("corpus.test_only cannot have train, which needs every other split to be kept apart from")
    annotations = {key: read_splits(entry, settings.captions_dir, settings.test_only) for key, entry in tasks.items()}
    if absent := [name for name in settings.test_only if not any(name in own for own in annotations.values())]:
        raise SubtoolsError(f"none of {', '.join(tasks)} has the split {absent[0]}; see corpus.test_only")
    wanted: dict[str, set[str]] = {}  # the images of each store
    for key, entry in tasks.items():
        for split, sentences in annotations[key].items():
            for path in _store_paths(entry, split).values():
                wanted.setdefault(path, set()).update(sentence.image for sentence in sentences)
    stores = {}
    for path in sorted(wanted):
        folder = root / "regions" / f"{Path(path).stem}.{digest(path)[:6]}"
        stores[path] = _Store(path, convert(Path(path), folder, jobs, wanted[path]), known_skips(folder))
    for key, entry in tasks.items():
        for split, sentences in annotations[key].items():
            out, sources = root / key / split, {name: stores[path] for name, path in _store_paths(entry, split).items()}
            counts[out] = _write_split(out, sentences, sources, experiment.max_bad, synthetic=not corpus)
        for old in () if settings.test_only else (root / key).iterdir():
            made_from = "train" if old.name == CLEANED else old.name
            if made_from not in annotations[key]:
                retire(old)
    tasks = {key: entry for key, entry in tasks.items() if annotations[key]}
    with scratch_directory(root / TASKS) as scratch:  # so that a task file with other content goes to the backup
        write_tasks(scratch / TASKS, tasks)
        install_tables(scratch, root)
    return counts


def _store_paths(entry: TaskEntry, split: str) -> dict[str, str]:
    """The stores that a split reads, by the table that points into each."""
    has_true_boxes = split == "train" and not entry.is_retrieval and entry.features_h5path2
    return {"feats.scp": entry.features_h5path1} | (
        {"utt2true_regions": entry.features_h5path2} if has_true_boxes else {}
    )


def _task_file(corpus: Path) -> Path:
    files = [corpus] if corpus.is_file() else sorted(corpus.glob("*tasks.y*ml"))
    if len(files) != 1:
        raise SubtoolsError(f"{corpus} must be a task file, or a folder with one whose name ends in tasks.yml")
    return files[0]


def _write_split(
    out: Path, sentences: list[Sentence], stores: dict[str, _Store], max_bad: float, *, synthetic: bool
) -> int:
    """Write a data directory, with a table of each name in `stores`. Returns the number of sentences kept."""
    kept, bad, seen = {}, {}, Counter[str]()
    for sentence in sentences:
        image = sentence.image
        seen[image] += 1
        key = f"{image}-{seen[image]:03d}"
        lacking = [store for store in stores.values() if image not in store.locations]
        faults = [store.skipped.get(image, f"{store.path} has no record of it") for store in lacking]
        if faults or not sentence.text:
            bad[key] = f"the image {image}: {faults[0]}" if faults else "the sentence is empty"
        else:
            kept[key] = sentence
    if not sentences:
        raise SubtoolsError(f"the annotations of {out.parent.name} have no sentence for {out.name}")
    with new_data_dir(out) as target:
        report_skips(skip_list(out, "prepare-regions"), bad, len(sentences), max_bad)
        write_speakers(target, {key: sentence.image for key, sentence in kept.items()})
        write_table(target / "text", {key: sentence.text for key, sentence in kept.items()})
        for name, store in stores.items():
            write_table(target / name, {key: store.locations[sentence.image] for key, sentence in kept.items()})
        if sentences[0].box:
            write_table(target / "utt2box", {key: " ".join(map(str, one.box)) for key, one in kept.items()})
        if synthetic:
            write_text(target / SYNTHETIC, "These scenes are generated, by `subtools prepare-regions`.\n")
    return len(kept)


def _trained(root: Path) -> dict[str, TaskEntry]:
    """The tasks that have a training set."""
    tasks = {key: entry for key, entry in read_tasks(root / TASKS).items() if is_data_dir(root / key / "train")}
    if not tasks:
        raise SubtoolsError(f"no task of {root / TASKS} has annotations to train on")
    return tasks


def find_hard_negatives(root: Path, clean: bool) -> dict[Path, int]:
    """Write spk2nearest for each retrieval task: from its own pickle of them, or else by the mean features."""
    counts = {}
    names = ["hard_negative_cleaned.pkl", "hard_negative.pkl"] if clean else ["hard_negative.pkl"]
    for key, entry in _trained(root).items():
        if not entry.is_retrieval:
            continue
        data = DataDir(root / key / "train")
        if given := [Path(entry.dataroot, name) for name in names if Path(entry.dataroot, name).is_file()]:
            table = _read_nearest(given[0])
        else:
            table = _nearest({data.utt2spk[name]: place for name, place in data.table("feats.scp").items()})
        known = set(data.utt2spk.values())
        table = {image: row for image, row in table.items() if image in known and row}
        with scratch_directory(data.path) as scratch:
            write_table(scratch / "spk2nearest", table)
            install_tables(scratch, data.path)
        counts[data.path / "spk2nearest"] = len(table)
    return counts


def _read_nearest(path: Path) -> dict[str, str]:
    """Each image's nearest others, from ViLBERT's pickle, whose rows start with the image itself."""
    record = unpickle(path.read_bytes(), path)
    try:
        images = np.array([str(image) for image in record["train_image_list"]])
        pools = images[np.asarray(record["train_hard_pool"]).astype(int)[:, 1:]]
        return dict(zip(images.tolist(), map(" ".join, pools), strict=True))
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise SubtoolsError(f"{path} must hold train_image_list, and its rows of train_hard_pool") from error


def _nearest(locations: dict[str, str]) -> dict[str, str]:
    """Each image's nearest others, by the Euclidean distance between their mean features."""
    images, table = np.array(list(locations)), {}
    means = np.stack([read_entry(place, range(1))[0, 4:] for place in locations.values()])
    squares, count = np.vecdot(means, means), min(_POOL, len(images)) - 1
    for first in range(0, len(images), _BLOCK):
        for at, distances in enumerate(squares - 2 * means[first : first + _BLOCK] @ means.T, first):
            distances[at] = np.inf
            nearest = np.argpartition(distances, count)[:count]
            table[str(images[at])] = " ".join(images[nearest[distances[nearest].argsort(kind="stable")]])
    return table


def _evaluated_images(root: Path) -> dict[str, set[str]]:
    """For each collection, the images that any chosen task is evaluated on."""
    held: dict[str, set[str]] = {}
    for key, entry in read_tasks(root / TASKS).items():
        images = held.setdefault(entry.collection, set())
        for folder in (root / key).iterdir():
            if is_data_dir(folder) and folder.name not in ("train", CLEANED, entry.train_split, "trans", "captions"):
                images.update(DataDir(folder).utt2spk.values())
    return held


def _listed_test_images(entry: TaskEntry) -> set[str]:
    path = Path(entry.dataroot, "cache", f"{entry.collection}_test_ids.npy")
    if not path.is_file():
        log.warning("%s does not exist, so the test images of tasks that are not chosen stay in", path)
        return set()
    try:
        return set(map(str, np.load(path).astype(int).ravel().tolist()))
    except (ValueError, EOFError) as error:
        raise SubtoolsError(f"{path} must be an array of image ids ({error})") from error


def filter_sets(root: Path, clean: bool, allow: Overlap = "none") -> dict[Path, int]:
    """Make each task's train_filtered, if `clean` without the test images. Returns each one's number of sentences."""
    held, counts = _evaluated_images(root), {}
    for entry in read_tasks(root / TASKS).values() if clean else ():
        held[entry.collection] |= _listed_test_images(entry)
    for key, entry in _trained(root).items():
        data, images = DataDir(root / key / "train"), held[entry.collection]
        kept = {name: image for name, image in data.utt2spk.items() if not (clean and image in images)}
        keep_apart({"train": kept.values(), "the test sets": images}, "image", allow)
        if len(kept) < len(data.utt2spk):
            log.info("%s: left out %s about test images", key, counted(len(data.utt2spk) - len(kept), "sentence"))
        subset(data, root / key / CLEANED, list(kept))
        counts[root / key / CLEANED] = len(kept)
    return counts


def make_egs(root: Path, out: Path, experiment: Experiment) -> dict[Path, int]:
    """Write the tokenizer, and each task's train and valid parts. Returns each part's number of sentences."""
    tasks = _trained(root)
    sets = {out / key / "train": DataDir(root / key / CLEANED) for key in tasks}
    sentences = [text for data in sets.values() for text in data.table("text").values()]
    sets |= {out / key / "valid": DataDir(root / key / "val") for key in tasks if is_data_dir(root / key / "val")}
    widths = {entry_shape(next(iter(data.table("feats.scp").values())))[1] - 4 for data in sets.values()}
    if len(widths) > 1:
        found = " and ".join(map(str, widths))
        raise SubtoolsError(f"the tasks' features have {found} columns; one model needs one width")
    with new_egs(out, experiment.task) as record:
        save_tokenizer(out / "config", experiment.text.pretrained, sentences, experiment.text.vocabulary)
        write_tasks(out / "config" / TASKS, tasks)
        write_json(out / "config" / "regions.json", {"format_version": 1, "width": widths.pop()})
        for target, data in sets.items():
            subset(data, target)
        files = [path / name for path in sets for name in ("text", "utt2box", "spk2nearest") if (path / name).exists()]
        # Without the paths, as data may move.
        fields = [name for name in setting_types(TaskEntry) if "path" not in name and name != "dataroot"]
        entries = [[getattr(entry, name) for name in fields] for entry in tasks.values()]
        record["content"] = digest([entries, [file_digest(path) for path in (*files, out / "config" / TOKENIZER)]])
        record["examples"] = {str(path.relative_to(out)): len(data.utterances) for path, data in sets.items()}
    return {path: len(data.utterances) for path, data in sets.items()}
