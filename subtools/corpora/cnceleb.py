"""CN-Celeb 1 and 2."""

import re
from dataclasses import replace
from pathlib import Path

from subtools.corpora.corpus import Corpus, audio_files, nothing_found, safe_id, stem
from subtools.errors import SubtoolsError
from subtools.files.text import read_lines
from subtools.kaldi.trials import read_trials

TRIALS = Path("eval", "lists", "trials.lst")
_SPEAKERS = Path("dev", "dev.lst")
_NAME = re.compile(r"(?i)cn[-_ ]?celeb")


def find_releases(root: Path) -> list[Path]:
    """The folders such as CN-Celeb_flac and CN-Celeb2_flac that `root` is, holds, or is the data/ of."""
    named = [path for path in sorted(root.glob("[cC][nN]*")) if _NAME.match(path.name)]
    places = [root, *named, *(path for folder in named for path in sorted(folder.glob("[cC][nN]*")))]
    if root.name == "data":
        places.append(root.parent)
    releases: dict[Path, Path] = {}
    for path in places:
        by_name = _NAME.match(path.name) and (path / "data").is_dir()
        if by_name or (path / TRIALS).is_file() or any(path.glob("data/id[0-9][0-9][0-9][0-9][0-9]/*-*-*.*")):
            # A copy that was converted to WAV is the same release.
            releases.setdefault(path.parent / re.sub("_(flac|wav)$", "", path.name), path)
    return list(releases.values())


def read(root: Path, part: str | None = None) -> Corpus:
    """The part `dev` (the default) is the training speakers of every release; `eval` comes with its trials."""
    if part not in (None, "dev", "eval"):
        raise SubtoolsError(f"CN-Celeb has the parts dev and eval, not {part}")
    releases = find_releases(root) or [root]
    if part == "eval":
        return _read_eval(next((path for path in releases if (path / TRIALS).is_file()), releases[0]))
    corpus = Corpus()
    for release in releases:
        if (release / "data").is_dir():
            _add_training(release, corpus)
    if not corpus.utt2spk:
        raise nothing_found(root, "data/<speaker>/<genre>-<video>-<number>.flac")
    return corpus


def _add_training(release: Path, corpus: Corpus) -> None:
    listing = release / _SPEAKERS
    if (release / "eval").is_dir() and not listing.is_file():
        raise SubtoolsError(f"{listing} is missing; without it, the evaluation speakers in data/ would be trained on")
    speakers = {line for _, line in read_lines(listing)} if listing.is_file() else None
    for names, path in audio_files(release / "data"):
        if len(names) == 2 and (speakers is None or names[0] in speakers):
            key = safe_id(f"{names[0]}-{stem(names[1])}")
            corpus.add(key, safe_id(names[0]), path, key.rpartition("-")[0])


def _read_eval(root: Path) -> Corpus:
    corpus = Corpus()
    for folder in filter(Path.is_dir, (root / "eval" / "enroll", root / "eval" / "test")):
        for names, path in audio_files(folder):
            key = safe_id(stem(names[-1]))
            corpus.add(key, key.partition("-")[0], path)
    if not corpus.utt2spk:
        raise nothing_found(root, "eval/enroll/*.flac and eval/test/*.flac")
    # The list says `test/<name>.wav`, also in the FLAC release.
    trials = read_trials(root / TRIALS)
    corpus.trials["trials"] = replace(trials, ids=[safe_id(stem(name.rpartition("/")[2])) for name in trials.ids])
    return corpus
