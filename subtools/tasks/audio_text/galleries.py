"""Several test sets in one data directory. They are embedded together, and each is scored as a gallery of its own."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from subtools.corpora.corpus import Corpus, safe_id
from subtools.errors import SubtoolsError
from subtools.files.records import read_json
from subtools.tasks.audio_text.captions import CLASSES, LABELLED
from subtools.tasks.audio_text.sources import with_classes

SETS = "sets.json"


class Gallery(NamedTuple):
    clips: list[str]
    classes: list[str]


def set_names(paths: Iterable[Path]) -> dict[Path, str]:
    """A name for each test set's table or folder: its own, or for a mere `test`, its parent's; or both if need be."""
    generic = ("test", "eval", "valid", "val", "dev")
    names = {path: path.parent.name if path.stem in generic else path.name.removesuffix(".csv") for path in paths}
    uses = Counter(names.values())
    names = {
        path: safe_id(name if uses[name] == 1 else f"{path.parent.name}_{path.stem}") for path, name in names.items()
    }
    if len(set(names.values())) < len(names):
        raise SubtoolsError(f"two test sets would have one name; rename one of {', '.join(map(str, names))}")
    return names


def joined(sets: Mapping[str, Corpus]) -> Corpus:
    """One corpus of the test sets. If there are several, ids start with their set's name, and sets.json lists them."""
    if len(sets) == 1:
        return next(iter(sets.values()))
    if len({frozenset(part.tables) for part in sets.values() if part.tables}) > 1:
        raise SubtoolsError("corpus.test mixes HDF5 indexes with audio files; test on them one after the other")
    whole, galleries = Corpus(), {}
    for name, part in sets.items():
        keys = {key: f"{name}-{key}" for key in part.utt2spk}
        whole.utt2spk |= {key: key for key in keys.values()}
        for table, rows in part.tables.items():
            whole.table(table).update((keys[key], value) for key, value in rows.items())
        whole.skipped |= {f"{name}-{key}": reason for key, reason in part.skipped.items()}
        galleries[name] = Gallery(list(keys.values()), list(json.loads(part.files.get(CLASSES, "{}"))))
    if classes := dict.fromkeys(name for gallery in galleries.values() for name in gallery.classes):
        with_classes(whole, classes, labelled=any(LABELLED in part.files for part in sets.values()))
    record = {"format_version": 1, "sets": {name: gallery._asdict() for name, gallery in galleries.items()}}
    whole.files[SETS] = json.dumps(record, indent=2) + "\n"
    return whole


def galleries_in(data: Path) -> dict[str, Gallery]:
    """The test sets of a data directory that has several. Otherwise none."""
    sets = read_json(data / SETS, format_version=1)["sets"] if (data / SETS).is_file() else {}
    return {name: Gallery(own["clips"], own["classes"]) for name, own in sets.items()}
