"""LibriSpeech, and the download of Mini LibriSpeech."""

import re
from pathlib import Path

from subtools.corpora.corpus import Corpus, audio_files, nothing_found, safe_id, stem
from subtools.errors import SubtoolsError, first_few
from subtools.files.fetching import fetch_and_unpack
from subtools.files.text import read_lines
from subtools.kaldi.tables import read_table

MINI_URL = "https://www.openslr.org/resources/31"
MINI_PARTS = {"train-clean-5": "5df7d4e78065366204ca6845bb08f490", "dev-clean-2": "6d7ab67ac6a1d2c993d050e16d61080d"}
_NAME = re.compile(r"(\d+)-(\d+)-\d+")
_PART = re.compile(r"(train|dev|test)-(clean|other)(-\d+)?")


def is_utterance(names: tuple[str, ...]) -> bool:
    match = _NAME.fullmatch(stem(names[-1]))
    return bool(match and match.groups() == names[-3:-1])


def find_parts(root: Path) -> dict[str, Path]:
    """The official parts, such as train-clean-100, in `root` or in its LibriSpeech folder."""
    folders = (path for parent in (root, root / "LibriSpeech") if parent.is_dir() for path in sorted(parent.iterdir()))
    return {path.name: path for path in folders if _PART.fullmatch(path.name) and path.is_dir()}


def read(root: Path, part: str | None = None) -> Corpus:
    """Read `<speaker>/<chapter>/<speaker>-<chapter>-<n>.flac` at any depth, or in the parts named (with commas)."""
    roots = [root]
    if part:
        known = {name: root / name for name in part.split(",") if (root / name).is_dir()} | find_parts(root)
        if missing := [name for name in part.split(",") if name not in known]:
            raise SubtoolsError(f"{root} has no part {missing[0]}; it has {first_few(known, 9) or 'no official parts'}")
        roots = [known[name] for name in part.split(",")]
    corpus, chapters = Corpus(), set()
    for names, path in (file for folder in roots for file in audio_files(folder)):
        if match := _NAME.fullmatch(stem(names[-1])):
            corpus.add(match[0], match[1], path, f"{match[1]}-{match[2]}")
            chapters.add(Path(path).with_name(f"{match[1]}-{match[2]}.trans.txt"))
        else:
            corpus.skipped[safe_id("-".join(names))] = f"{path} is not named <speaker>-<chapter>-<number>"
    if not corpus.utt2spk:
        raise nothing_found(root, "<speaker>/<chapter>/<speaker>-<chapter>-<number>.flac")
    lines = (line for path in chapters if path.is_file() for line in read_table(path, allow_empty=True).items())
    text = {key: words for key, words in lines if key in corpus.utt2spk}
    # Kaldi's tools would drop every utterance that a `text` lacks.
    corpus.tables["text" if len(text) == len(corpus.utt2spk) else "text.partial"] = text
    for listing in (roots[0] / "SPEAKERS.TXT", roots[0].parent / "SPEAKERS.TXT", root / "LibriSpeech" / "SPEAKERS.TXT"):
        if listing.is_file():
            rows = (line.split("|") for _, line in read_lines(listing) if "|" in line and not line.startswith(";"))
            corpus.set_genders({row[0].strip(): row[1].strip().lower() for row in rows})
            break
    return corpus


def download_mini(directory: Path, url: str = MINI_URL) -> Path:
    """Fetch and unpack both parts (460 MB), unless they are there, and return the corpus folder."""
    for part, md5 in MINI_PARTS.items():
        fetch_and_unpack(f"{url.rstrip('/')}/{part}.tar.gz", md5, directory, Path("LibriSpeech", part))
    return directory / "LibriSpeech"
