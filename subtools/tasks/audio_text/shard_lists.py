"""Finding the shards of `<root>/<dataset>/<split>/`, and how many samples each holds."""

import logging
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from subtools.corpora.leakage import Overlap, keep_apart
from subtools.egs.shards import SIZES, count_samples, expand
from subtools.errors import SubtoolsError, excerpt
from subtools.files.atomic import write_text
from subtools.files.records import read_json
from subtools.settings import one_or_more
from subtools.tasks.audio_text.experiment import CorpusSettings
from subtools.tasks.audio_text.galleries import set_names

log = logging.getLogger(__name__)

SHARDS = "shards"  # the list of a set that stays in its shards


def write_shard_list(folder: Path, sizes: Mapping[str, int]) -> None:
    write_text(folder / SHARDS, "".join(f"{location}\t{size}\n" for location, size in sizes.items()))


def has_shards(root: Path) -> bool:
    return any(any(root.glob(depth + name)) for depth in ("", "*/", "*/*/") for name in ("*.tar", SIZES))


def find_shards(
    corpus: Path, settings: CorpusSettings, seed: int, allow: Overlap = "none"
) -> dict[str, dict[str, int]]:
    """For train, dev and test: the count of each shard, by its location. `corpus` may also be a brace pattern.

    Test shards in several folders are several test sets, each under `test/<name>`.
    """
    parts = _by_split(corpus, settings) if corpus.is_dir() and not _listed(corpus) else {"train": _named(corpus)}
    for name, given in (("dev", settings.dev), ("test", settings.test)):
        if given:
            parts[name] = [shard for path in one_or_more(given) for shard in _named(Path(path))]
    if not any(parts.values()):
        splits = ", ".join((*settings.train_splits, *settings.dev_splits, *settings.test_splits))
        raise SubtoolsError(f"found no shards in {corpus}, in a folder with the name of a split ({splits})")
    if not parts.get("test") and parts.get("dev"):  # what is reported must not be what was watched in training
        parts["test"] = parts.pop("dev")
    if not parts.get("test"):
        raise SubtoolsError(f"{corpus} has no shards to test on; name some with corpus.test or corpus.test_splits")
    keep_apart({name: map(os.path.realpath, shards) for name, shards in parts.items()}, "shard", allow)
    folders = set_names(dict.fromkeys(shard.parent for shard in parts["test"]))
    if len(folders) > 1:
        for shard in parts.pop("test"):
            parts.setdefault(f"test/{folders[shard.parent]}", []).append(shard)
    counts = {name: _counted(paths, corpus, settings) for name, paths in parts.items() if paths}
    if "train" not in counts:
        return counts
    train = list(counts["train"].items())
    kept = np.random.default_rng(seed).permutation(len(train))[: max(1, round(settings.proportion * len(train)))]
    return counts | {"train": dict(train[at] for at in sorted(kept))}


def _by_split(root: Path, settings: CorpusSettings) -> dict[str, list[Path]]:
    """The shards for train, dev and test, where `root` is one dataset or a folder of datasets."""
    splits = {"train": settings.train_splits, "dev": settings.dev_splits, "test": settings.test_splits}
    is_dataset = any((root / split).is_dir() for names in splits.values() for split in names)
    datasets = [root / name for name in settings.datasets] or ([root] if is_dataset else sorted(root.glob("[!.]*/")))
    for name in (*settings.datasets, *settings.train_whole, *settings.exclude_eval):
        if not (root / name).is_dir():
            raise SubtoolsError(f"{root} has no dataset {name}")
    parts: dict[str, list[Path]] = {name: [] for name in splits}
    for dataset in datasets:
        for name, folders in splits.items():
            part = "train" if dataset.name in settings.train_whole else name
            if part == "train" or dataset.name not in settings.exclude_eval:
                parts[part] += [path for folder in folders for path in _listed(dataset / folder)]
    return parts


def _named(path: Path) -> list[Path]:
    """The shards that a folder, a file or a brace pattern names."""
    if path.is_dir():
        return _listed(path)
    return [path] if path.exists() else [*map(Path, expand(str(path), Path()))]


def _listed(folder: Path) -> list[Path]:
    """The shards that are in a folder, and those that its sizes.json promises."""
    names = {path.name for path in folder.glob("[!.]*.tar")}
    names |= set(read_json(folder / SIZES)) if (folder / SIZES).is_file() else set()
    return [folder / name for name in sorted(names, key=lambda name: (len(name), name))]  # 9.tar before 10.tar


def _counted(paths: Iterable[Path], root: Path, settings: CorpusSettings) -> dict[str, int]:
    """Each shard's number of samples, by its location: from sizes.json, else from a total, else by reading it."""
    counts: dict[str, int] = {}
    for folder, group in groupby(paths, lambda path: path.parent):
        file = Path(settings.sizes) if settings.sizes else folder / SIZES
        known: Mapping[str, object] = read_json(file) if settings.sizes or file.is_file() else {}
        sizes = {}
        for path in group:
            name = os.path.relpath(path, root)
            if not settings.fetch and not path.is_file():
                raise SubtoolsError(f"{path} does not exist; restore it, or take it out of {file} or the pattern")
            size = known.get(name, known.get(path.name)) or 0
            if not isinstance(size, int) or size < 0:
                raise SubtoolsError(f"{file}: the count of {path.name} is {excerpt(str(size))}, not a whole number")
            if re.search(r"[\r\n]|\|\s*$", name):
                raise SubtoolsError(f"a list of shards would misread the name {excerpt(name)}; rename it")
            location = settings.fetch.replace("{}", shlex.quote(name)) + " |" if settings.fetch else str(path)
            sizes[location] = size
        if not any(sizes.values()):
            sizes = _shared_out(list(sizes), _total(folder) or settings.samples or 0) or sizes
        counts |= {location: size or count_samples(location) for location, size in sizes.items()}
    return counts


def _total(folder: Path) -> int:
    """The number of samples in the folder's file __len__, or 0 if it has none."""
    text = (folder / "__len__").read_text("utf-8-sig", "replace").strip() if (folder / "__len__").is_file() else "0"
    if not text.isdecimal():
        raise SubtoolsError(f"{folder / '__len__'} must hold one whole number, and it has {excerpt(text)}")
    return int(text)


def _shared_out(locations: Sequence[str], total: int) -> dict[str, int]:
    """Each shard's size if only the last is not full, or nothing if that does not add up to `total`.

    Writers fill shards in that way, so reading the first and the last is usually enough.
    """
    if not total:
        return {}
    sizes = dict.fromkeys(locations[:-1], count_samples(locations[0])) | {locations[-1]: count_samples(locations[-1])}
    if sum(sizes.values()) == total:
        return sizes
    log.warning("%s and those after it do not share %d samples equally, so each is counted", locations[0], total)
    return {}
