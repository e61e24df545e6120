"""Reading caption tables, folders of labelled sounds and HDF5 indexes."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from subtools.corpora.corpus import Corpus, audio_files, distinct_ids, find_listed, stem
from subtools.errors import SubtoolsError, excerpt
from subtools.files import absolute
from subtools.files.sheets import column_name, read_sheet
from subtools.files.text import decode, from_bytes, to_bytes
from subtools.tasks.audio_text.captions import CLASSES, LABELLED, RECORDS, Record, from_labels, read_classes
from subtools.tasks.audio_text.experiment import CorpusSettings
from subtools.tasks.audio_text.sounds import HDF5, open_hdf5

AUDIO_COLUMNS = ("filepath", "path", "audio", "audiopath", "filename", "file", "wav")
_INDEX_COLUMNS = ("audio_name", "hdf5_path", "index_in_hdf5", "target")
_CAPTION_COLUMNS = ("title", "caption", "text", "description")


def corpus_of(records: dict[str, Record], table: str = "wav.scp", names: dict[str, str] | None = None) -> Corpus:
    """A corpus of the records, which are keyed by location. Ids are made of `names`, or else of the file names."""
    corpus = Corpus()
    for location, key in distinct_ids(names or {path: stem(os.path.basename(path)) for path in records}).items():
        corpus.utt2spk[key], corpus.table(table)[key] = key, location
        corpus.table(RECORDS)[key] = json.dumps(records[location])
    return corpus


def with_classes(corpus: Corpus, names: Iterable[str], *, labelled: bool) -> Corpus:
    corpus.files[CLASSES] = json.dumps({name: at for at, name in enumerate(names)}, indent=2) + "\n"
    if labelled:
        corpus.files[LABELLED] = "These captions were made from the labels.\n"
    return corpus


def read_table(path: Path, settings: CorpusSettings) -> Corpus:
    """Read a table of captions. A clip's may be in several rows, or in columns such as caption_1 and caption_2."""
    rows = read_sheet(path, separator=settings.separator, encoding=settings.encoding)
    _, header = next(rows, (0, []))

    def columns(setting: str, usual: tuple[str, ...]) -> list[int]:
        names = (column_name(given),) if (given := getattr(settings, setting)) else usual
        for name in names:
            if found := [at for at, cell in enumerate(header) if re.fullmatch(name + r"\d*", column_name(cell))]:
                return found
        raise SubtoolsError(
            f"{path} has no column {' or '.join(names)}; its first row is {excerpt(' | '.join(header))}. Name the "
            f"column with corpus.{setting}, or check corpus.separator"
        )

    audio, captions = columns("audio_column", AUDIO_COLUMNS)[0], columns("caption_column", _CAPTION_COLUMNS)
    records: dict[str, Record] = {}
    for number, cells in rows:
        if len(cells) > len(header):
            raise SubtoolsError(f"{path}:{number}: more cells than columns; put a caption with a separator in quotes")
        cells += [""] * (len(header) - len(cells))
        texts = [cells[at] for at in captions if cells[at]]
        if not cells[audio] or not texts:
            raise SubtoolsError(f"{path}:{number}: the row has no {'caption' if cells[audio] else 'path'}")
        file = find_listed(cells[audio], (path.parent, Path()), settings.encoding)
        records.setdefault(file, {"text": []})["text"] += [" ".join(text.split()) for text in texts]
    return corpus_of(records)


def read_folder(root: Path, settings: CorpusSettings, ignore: Iterable[Path]) -> Corpus:
    """Read `root/<class>/**/<audio>`."""
    files = {path: names for names, path in audio_files(root, ignore)}
    if loose := [path for path, names in files.items() if len(names) < 2]:
        raise SubtoolsError(f"{loose[0]} lies in no folder of a class; lay sounds out as <class>/<audio>")
    labels = {
        path: decode(to_bytes(names[0]), "the name of a folder", settings.encoding) for path, names in files.items()
    }
    corpus = corpus_of({path: from_labels([label], settings.templates) for path, label in labels.items()})
    return with_classes(corpus, sorted(set(labels.values())), labelled=True)


def read_index(path: Path, settings: CorpusSettings) -> Corpus:
    """Read AudioSet's index. Each class's rows are taken from `target`, since the .npy of them is a pickle."""
    if not settings.class_map:
        raise SubtoolsError(f"{path} numbers its classes; give their names with corpus.class_map")
    classes, records, names = list(read_classes(Path(settings.class_map))), {}, {}
    with open_hdf5(str(path)) as index:
        clips, files, rows, targets = (index[name][:] for name in _INDEX_COLUMNS)
    if not len(clips) == len(files) == len(rows) == len(targets) or targets.shape[1:] != (len(classes),):
        raise SubtoolsError(f"{path} must have a row of {len(classes)} targets, as in the class map, for each clip")
    packs = {}
    for given in set(files.tolist()):  # an index holds the paths of the machine that made it
        file = Path(from_bytes(given))
        places = [path.parent / file, path.parent / file.name, path.parent.parent / "waveforms" / file.name]
        packs[given] = absolute(next((place for place in places if place.is_file() and place != path), places[0]))
    for name, pack, row, target in zip(clips, files, rows, targets, strict=True):
        location = f"{row} {packs[pack]}"
        records[location] = from_labels([classes[at] for at in np.flatnonzero(target)], settings.templates)
        names[location] = stem(from_bytes(name))
    return with_classes(corpus_of(records, HDF5, names), classes, labelled=True)
