"""The division into train, dev and test that a corpus comes with."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from subtools.corpora import cnceleb, librispeech, voxceleb
from subtools.corpora.layouts import detect_layout
from subtools.errors import first_few

log = logging.getLogger(__name__)

_PART_NAMES = {
    "train": ("train", "training", "development"),  # the development set of Clotho and DCASE is trained on
    "dev": ("dev", "val", "valid", "validation"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_MANIFESTS = (".csv", ".tsv", ".json", ".jsonl")


class Source(NamedTuple):
    """What `import_corpus` is given for one part."""

    path: Path
    layout: str = "auto"
    part: str | None = None


def part_of(name: str) -> str | None:
    """Whether a corpus's part is for train, dev or test, by a word in its name, as in train-clean-100 or test2."""
    words = re.findall("[a-z]+", name.lower())
    return next((part for word in words for part, names in _PART_NAMES.items() if word in names), None)


def official_parts(names: Iterable[str]) -> dict[str, list[str]]:
    """The names of a corpus's folders or tables, under train, dev and test. Other names are left out.

    A part called development is for training only if no other is.
    """
    parts = {name: part_of(name) for name in sorted(names)}
    development = [name for name in parts if parts[name] == "train" and "train" not in name.lower()]
    if any(part == "train" and name not in development for name, part in parts.items()):
        parts |= dict.fromkeys(development, "dev")
    return {part: own for part in _PART_NAMES if (own := [name for name in parts if parts[name] == part])}


def own_parts(corpus: Path) -> dict[str, Source]:
    """The corpus's parts for train, test and perhaps dev. Nothing, if it has no part to train on or none to test on."""
    entries = sorted(corpus.glob("[!.]*"))
    folders = {path.name.lower(): path for path in entries if path.is_dir()}
    manifests = {path.stem.lower(): path for path in entries if path.suffix.lower() in _MANIFESTS}
    if librispeech.find_parts(corpus) and "train" not in folders:
        return _librispeech_parts(corpus)
    return _named_parts(folders) or _named_parts(manifests)


def celeb_parts(corpus: Path, ignore: Sequence[Path]) -> dict[str, Source]:
    """The official division of VoxCeleb or CN-Celeb, whose training part is called dev."""
    layout = detect_layout(corpus, ignore)
    if layout == "voxceleb":
        test, found = "test", voxceleb.find_parts(corpus)
    elif layout == "cnceleb":
        test, found = "eval", {"dev", "eval"} if _has_cnceleb_trials(corpus) else {"dev"}
    else:
        return {}
    if test not in found:
        log.warning("%s lacks the official test set, so speakers are held out of its training set", corpus)
    elif "dev" not in found:
        log.warning(
            "%s is only the official test set: some of its test speakers are trained on, and the rest held out", corpus
        )
    else:
        log.info("the official division is used: train from the part dev, and test from %s", test)
        return {"train": Source(corpus, layout, "dev"), "test": Source(corpus, layout, test)}
    return {}


def part_to_test(corpus: Path, ignore: Sequence[Path]) -> Source:
    """A corpus's test part, or else all of it. Unlike a recipe, a test needs no training part beside it."""
    layout = detect_layout(corpus, ignore)
    folders = {path.name.lower(): path for path in corpus.glob("[!.]*") if path.is_dir()}
    parts = sorted(librispeech.find_parts(corpus), key=lambda name: ("test", "dev", "train").index(name.split("-")[0]))
    if layout == "voxceleb" and "test" in voxceleb.find_parts(corpus):
        source = Source(corpus, layout, "test")
    elif layout == "cnceleb" and _has_cnceleb_trials(corpus):
        source = Source(corpus, layout, "eval")
    elif "test" in folders and ("train" in folders or "dev" in folders or len(folders) == 1):
        source = Source(folders["test"])
    elif parts:
        source = Source(corpus, "librispeech", parts[0])
    else:
        return Source(corpus, layout)
    log.info("testing on the corpus's part %s", source.part or source.path.name)
    return source


def _has_cnceleb_trials(corpus: Path) -> bool:
    return any((release / cnceleb.TRIALS).is_file() for release in cnceleb.find_releases(corpus))


def _with_test(official: dict[str, list[str]]) -> dict[str, list[str]]:
    """Without a test part, dev is tested on."""
    if "test" not in official and "dev" in official:
        official["test"] = official.pop("dev")
    return official


def _named_parts(paths: Mapping[str, Path]) -> dict[str, Source]:
    # A name such as test_2 may be a speaker's, unless each name there is that of another part.
    kinds = {part_of(name) for name in paths} - {None}
    official = _with_test(official_parts(name for name in paths if name.isalpha() or len(kinds) == len(paths)))
    if "train" not in official or "test" not in official:
        return {}
    chosen = {part: part if part in names else names[0] for part, names in official.items()}
    if others := [path.name for name, path in paths.items() if name not in chosen.values()]:
        log.info("the corpus has its own train and test; passed over its %s", first_few(others))
    return {part: Source(paths[name]) for part, name in chosen.items()}


def _librispeech_parts(corpus: Path) -> dict[str, Source]:
    found = librispeech.find_parts(corpus)
    official = official_parts(found)
    if "train" not in official and "dev" in official and "test" in official:
        log.warning("%s has no train-* part, so its dev-* parts are trained on", corpus)
        official["train"] = official.pop("dev")
    official = _with_test(official)
    if "train" not in official or "test" not in official:
        log.warning(
            "%s has only %s, of which some is held out and the rest is trained on. The result cannot be compared with "
            "published ones",
            *(corpus, first_few(found)),
        )
        return {}
    names = {part: ",".join(own) if part == "train" else own[0] for part, own in official.items()}
    log.info("LibriSpeech parts: %s", "; ".join(f"{part} from {name}" for part, name in names.items()))
    return {part: Source(corpus, "librispeech", name) for part, name in names.items()}
