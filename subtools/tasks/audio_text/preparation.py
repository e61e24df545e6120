"""Stage -1: any source as the sets train, dev and test. Each is a data directory, or a list of shards."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.corpora.corpus import Corpus, safe_id
from subtools.corpora.divisions import official_parts
from subtools.corpora.leakage import keep_apart, keep_data_apart, require_classes
from subtools.egs.shards import encoded_audio, read_shard
from subtools.errors import DataError, SubtoolsError, counted
from subtools.files import absolute
from subtools.files.atomic import atomic_write
from subtools.files.guard import move_aside
from subtools.files.locks import locked
from subtools.files.records import write_json
from subtools.kaldi.datadir import SYNTHETIC, DataDir, check_generated_output, new_data_dir, retire
from subtools.kaldi.tables import write_table
from subtools.settings import one_or_more
from subtools.tasks.audio_text import galleries, sources
from subtools.tasks.audio_text.captions import CLASSES, LABELLED, RECORDS, read_classes
from subtools.tasks.audio_text.egs import captioned_record
from subtools.tasks.audio_text.experiment import CorpusSettings, Experiment
from subtools.tasks.audio_text.generated import generate_part
from subtools.tasks.audio_text.known_corpora import known_tables, read_known
from subtools.tasks.audio_text.shard_lists import find_shards, has_shards, write_shard_list
from subtools.tasks.audio_text.sounds import HDF5, Sounds

log = logging.getLogger(__name__)

_PARTS = ("train", "dev", "test")
_TABLES = {"train": ("train",), "dev": ("valid", "val", "dev"), "test": ("test", "eval")}
_FOLD = re.compile(r"([1-5])-\d+-[A-Z](-\d+)?\.\w+")


def prepare(corpus: Path | None, root: Path, experiment: Experiment) -> dict[str, int]:
    """Make the sets under `root`, from generated sounds if there is no corpus. Returns each one's number of clips."""
    corpus, root, settings = corpus and absolute(corpus), absolute(root), experiment.corpus
    counts: dict[str, int] = {}
    allowed = experiment.allow_overlap
    if corpus is None:
        for name in _PARTS:
            check_generated_output(root / name)
            if not (root / name / SYNTHETIC).exists():
                move_aside(sorted(root.glob(f"audio/{name}/{name}[0-9]*.wav")), "generated sounds take these names")
        sizes = {name: getattr(experiment.synthetic, f"{name}_clips") for name in _PARTS}
        audio, seed = root / "audio", experiment.seed
        parts = {name: generate_part(name, size, audio / name, seed) for name, size in sizes.items() if size}
    elif _kind(corpus, settings) == "webdataset":
        shards = find_shards(corpus, settings, experiment.seed, allowed)
        tests = [name for name in shards if name.startswith("test")]
        sets = {Path(name).name: _unpacked(shards.pop(name), root / "audio" / name, settings) for name in tests}
        parts = {"test": galleries.joined(sets)}
        for name, sizes in shards.items():
            _write_list(root / name, sizes, settings)
            counts[name] = sum(sizes.values())
    else:
        parts = _split(_read_parts(corpus, root, settings), settings, experiment.seed)
        keep_apart({name: part.tables.get(HDF5, {}).values() for name, part in parts.items()}, "row", allowed)
    for name, part in parts.items():
        part.write(root / name, corpus or root, experiment.max_bad)
        counts[name] = len(part.utt2spk)
    if HDF5 in parts["test"].tables:
        _unpack_hdf5(root / "test", root / "audio" / "test")
    for name in set(_PARTS) - set(counts):
        retire(root / name)
    keep_data_apart({name: DataDir(root / name) for name in parts}, allowed)
    return {name: counts[name] for name in _PARTS if name in counts}


def _kind(corpus: Path, settings: CorpusSettings) -> str:
    """The corpus.type, which `auto` tells from a file's ending or a folder's layout."""
    if not corpus.exists() and not (corpus.suffix == ".tar" and "{" in str(corpus)):
        raise SubtoolsError(f"the corpus {corpus} does not exist")
    if settings.type != "auto":
        return settings.type
    if corpus.is_dir() and has_shards(corpus):
        return "webdataset"
    if known_tables(corpus):
        return "known"
    if corpus.is_dir():
        return "csv" if any(_table_in(corpus, part) for part in _PARTS) else "folder"
    kinds = {".tar": "webdataset", ".csv": "csv", ".tsv": "csv", ".txt": "csv", ".h5": "toy", ".hdf5": "toy"}
    if corpus.suffix.lower() not in kinds:
        raise SubtoolsError(f"cannot tell what {corpus} is from its ending; set corpus.type")
    return kinds[corpus.suffix.lower()]


def _table_in(folder: Path, part: str) -> Path | None:
    files = (folder / f"{name}.{suffix}" for name in _TABLES[part] for suffix in ("csv", "tsv"))
    return next(filter(Path.is_file, files), None)


def _read_parts(corpus: Path, root: Path, settings: CorpusSettings) -> dict[str, Corpus]:
    """Read the parts that the corpus or the settings give."""

    def read(path: Path, part: str) -> Corpus:
        if (kind := _kind(path, settings)) == "known":
            found = read_known(path, settings, only=part)[part]
        elif kind == "folder":
            found = sources.read_folder(path, settings, [root, root.with_name("exp")])
        elif kind == "toy":
            found = sources.read_index(path, settings)
        else:
            found = sources.read_table(path, settings)
        if not found.utt2spk:
            raise SubtoolsError(f"found no clips in {path}")
        return found

    known = _kind(corpus, settings) == "known"
    parts, paths = (read_known(corpus, settings), {}) if known else ({}, _official_paths(corpus, settings))
    paths |= {name: [*map(Path, one_or_more(given))] for name in _PARTS[1:] if (given := getattr(settings, name))}
    for part, own in paths.items():
        parts[part] = galleries.joined({name: read(path, part) for path, name in galleries.set_names(own).items()})
    if _kind(corpus, settings) == "folder":
        _share_classes([part for name, part in parts.items() if name == "train" or not getattr(settings, name)])
    return parts


def _official_paths(corpus: Path, settings: CorpusSettings) -> dict[str, list[Path]]:
    """The tables or folders of each part that a corpus comes with. An undivided corpus is all train."""
    kind = _kind(corpus, settings)
    if corpus.is_dir() and kind == "csv":
        tables = {name: [table] for name in _PARTS if (table := _table_in(corpus, name))}
        return tables or {"train": [corpus / "train.csv"]}
    if kind == "folder":
        children = list(corpus.glob("[!.]*/"))
        folders = official_parts(path.name for path in children if any(path.glob("[!.]*/")))
        # One such name among others may be a class, as of trains.
        if len(folders) > 1 or sum(map(len, folders.values())) == len(children) > 0:
            if several := [names for part, names in folders.items() if part != "test" and len(names) > 1]:
                raise SubtoolsError(f"{corpus} has several folders for one part ({', '.join(several[0])}); join them")
            return {part: [corpus / name for name in names] for part, names in folders.items()}
    return {"train": [corpus]}


def _share_classes(parts: list[Corpus]) -> None:
    """Give the folders of one corpus the same classes, so that a test set which lacks some is no easier."""
    names = sorted({name for part in parts for name in json.loads(part.files[CLASSES])})
    for part in parts:
        sources.with_classes(part, names, labelled=True)


def _split(parts: dict[str, Corpus], settings: CorpusSettings, seed: int) -> dict[str, Corpus]:
    """Hold out the parts that are missing: by ESC-50's folds if the files have them, else at random."""
    if "test" not in parts and "dev" in parts:  # what is reported must not be what was watched in training
        parts["test"] = parts.pop("dev")
    if whole := parts.get("train"):
        rest, files = sorted(whole.utt2spk), whole.tables.get("wav.scp", {})
        folds = {key: int(match[1]) for key, file in files.items() if (match := _FOLD.fullmatch(Path(file).name))}
        for name in [name for name in ("test", "dev") if name not in parts]:
            if len(folds) == len(whole.utt2spk):
                held = {key for key in rest if getattr(settings, f"{name}_fold") in (folds[key], "all")}
            else:
                count = int(np.ceil(getattr(settings, f"{name}_share") * len(rest)))
                held = set(np.random.default_rng(seed).permutation(rest)[:count].tolist())
            parts[name], rest = _only(whole, held), [key for key in rest if key not in held]
        parts["train"] = _only(whole, rest)
    for name, part in parts.items():
        labelled = [key for key, text in part.table(RECORDS).items() if json.loads(text)["text"]]
        if len(labelled) < len(part.utt2spk):
            log.info("%s: left out %s with no label", name, counted(len(part.utt2spk) - len(labelled), "clip"))
            parts[name] = _only(part, labelled)
    trains = "train" in parts and settings.test_fold != "all"
    if (trains and len(parts["train"].utt2spk) < 2) or "test" not in parts or not parts["test"].utt2spk:
        raise SubtoolsError("the corpus has too few clips to train and test on; see corpus.test_share and test_fold")
    if LABELLED in parts["test"].files:
        require_classes(json.loads(parts["test"].files[CLASSES]), "the corpus", "class")
    return {name: part for name, part in parts.items() if part.utt2spk}


def _only(corpus: Corpus, keys: Iterable[str]) -> Corpus:
    kept = {key: key for key in keys}
    tables = {name: {key: table[key] for key in kept} for name, table in corpus.tables.items()}
    return replace(corpus, utt2spk=kept, tables=tables)


def _write_list(out: Path, sizes: Mapping[str, int], settings: CorpusSettings) -> None:
    with new_data_dir(out) as target:
        write_shard_list(target, sizes)
        if settings.class_map:
            write_json(target / CLASSES, read_classes(Path(settings.class_map)))
    with locked(out):  # which marks the folder as ours, though it is no data directory
        pass


def _unpacked(shards: Mapping[str, int], folder: Path, settings: CorpusSettings) -> Corpus:
    """Unpack the test shards into files, so that jobs can share the clips out and a search can name them."""
    records, skipped = {}, {}
    for number, (location, size) in enumerate(shards.items()):
        found = 0
        try:
            for sample in read_shard(location):
                found += 1
                key = safe_id(f"{number}-{sample.key}")
                try:
                    record = captioned_record(sample.files.get("json"))
                    name, data = sample.audio_file()
                except DataError as error:
                    skipped[key] = f"{location}, {sample.key}: {error}"
                    continue
                path = folder / (key + os.path.splitext(name)[1])
                with atomic_write(path, binary=True) as stream:
                    stream.write(data)
                records[str(path)] = record
            reason = f"it has fewer than its {size:,} samples"
        except DataError as error:
            reason = str(error)
        skipped |= {f"{number}-lost-{at}": f"{location}: {reason}" for at in range(found, size)}
    corpus = replace(sources.corpus_of(records), skipped=skipped)
    if settings.class_map:
        sources.with_classes(corpus, read_classes(Path(settings.class_map)), labelled=False)
    return corpus


def _unpack_hdf5(test: Path, folder: Path) -> None:
    """Copy a test set's clips out of their HDF5 files, for the same reasons, and give it a wav.scp."""
    data, files = DataDir(test), {}
    sounds = Sounds(data, None)
    for key in data.utterances:
        sound, path = sounds[key], folder / f"{key}.flac"
        with atomic_write(path, binary=True) as stream:
            stream.write(encoded_audio(sound.samples, sound.original_rate))
        files[key] = str(path)
    write_table(test / "wav.scp", files)
    (test / HDF5).unlink()
