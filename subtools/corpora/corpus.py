"""What the importers share: finding audio files, making safe ids, and writing the data directory."""

import hashlib
import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from subtools.errors import SubtoolsError, counted, first_few
from subtools.files import absolute
from subtools.files.atomic import write_text
from subtools.files.text import to_bytes
from subtools.kaldi.datadir import AUDIO_SUFFIXES, new_data_dir, write_speakers
from subtools.kaldi.skips import MAX_BAD, report_skips, skip_list
from subtools.kaldi.streams import file_location
from subtools.kaldi.tables import write_table
from subtools.kaldi.trials import Pairs, write_trials

log = logging.getLogger(__name__)

_UNSAFE = re.compile(r"[^\w.+-]+")


@dataclass
class Corpus:
    """The tables of a data directory in the making. An importer calls `add` for each file; `write` saves the whole."""

    utt2spk: dict[str, str] = field(default_factory=dict)
    tables: dict[str, dict[str, str]] = field(default_factory=dict)
    trials: dict[str, Pairs] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # that are not tables
    skipped: dict[str, str] = field(default_factory=dict)
    speaker_names: dict[str, str] = field(default_factory=dict)  # by id, as the corpus spells them

    def table(self, name: str) -> dict[str, str]:
        return self.tables.setdefault(name, {})

    def add(self, key: str, speaker: str, path: str, session: str | None = None) -> None:
        """Add a file as one utterance. A `session` is the chapter, video or call that it was cut from."""
        if key in self.utt2spk:
            raise SubtoolsError(f"{path} and {self.tables['wav.scp'][key]} are both the utterance {key}; remove one")
        if "\n" in path or "\r" in path:
            self.skipped[key] = f"a table cannot hold {path!r}, which has a line break; rename it"
            return
        self.utt2spk[key] = speaker
        self.table("wav.scp")[key] = file_location(path)
        if session:
            self.table("utt2session")[key] = session

    def set_genders(self, genders: dict[str, str]) -> None:
        speakers = set(self.utt2spk.values())
        known = {speaker: genders[speaker] for speaker in speakers if genders.get(speaker) in ("m", "f")}
        if len(known) == len(speakers):
            self.tables["spk2gender"] = known
        elif known:
            unknown = sorted(speakers - set(known))
            log.warning("no spk2gender is written: the gender of %s is not given", first_few(unknown))

    def write(self, out: Path, source: Path, max_bad: float = MAX_BAD) -> None:
        with new_data_dir(out, source) as target:
            report_skips(skip_list(out, "import-corpus"), self.skipped, len(self.utt2spk) + len(self.skipped), max_bad)
            write_speakers(target, self.utt2spk)
            for name, table in self.tables.items():
                if table:
                    write_table(target / name, table)
            for name, trials in self.trials.items():
                write_trials(target / name, trials)
            for name, text in self.files.items():
                write_text(target / name, text)


def audio_files(root: Path, ignore: Iterable[Path] = ()) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield (names below root, path) for each audio file, in order. Hidden files, such as `._a.wav`, are no audio."""
    others: Counter[str] = Counter()
    ignored = {os.path.realpath(path) for path in ignore}

    def walk(folder: str, names: tuple[str, ...], above: frozenset[str]) -> Iterator[tuple[tuple[str, ...], str]]:
        real = os.path.realpath(folder)
        if real in above or (names and real in ignored):  # a link back up would never end
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir", "report_audio"):
                continue
            suffix = os.path.splitext(entry.name)[1].lower()
            if entry.is_dir():
                yield from walk(entry.path, (*names, entry.name), above | {real})
            elif suffix in AUDIO_SUFFIXES:
                yield (*names, entry.name), entry.path
            elif suffix not in ("", ".txt", ".csv", ".tsv", ".lst", ".md", ".db", ".ini"):
                others[suffix] += 1

    yield from walk(str(root), (), frozenset())
    if others:
        log.info("passed over %s, not named as audio: %s", counted(others.total(), "file"), first_few(others, 6))


def find_listed(name: str, folders: Sequence[Path], encoding: str) -> str:
    """The path of a file that a list names, in the first folder that has it, or else in the first of all."""
    spellings = [name, name.replace("\\", "/")]
    with suppress(UnicodeError):  # the file's own name may be in the list's legacy encoding
        spellings.append(os.fsdecode(name.encode(encoding)))
    places = [folder / spelling for spelling in spellings for folder in folders]
    return str(absolute(next(filter(os.path.exists, places), places[0])))


def stem(name: str) -> str:
    return os.path.splitext(name)[0]


def safe_id(text: str) -> str:
    """One word of letters, digits and `._+-`, which no shell or spreadsheet takes for code."""
    text = unicodedata.normalize("NFC", text)
    if not text.isascii():  # the vowel signs of many scripts are marks, which \w leaves out
        text = "".join(c if unicodedata.category(c)[0] in "LMN" or c in "._+-" else " " for c in text)
        return re.sub(" +", "_", text).lstrip("+-") or "_"
    return _UNSAFE.sub("_", text).lstrip("+-") or "_"


def distinct_ids(names: dict[str, str]) -> dict[str, str]:
    """Safe ids for {source: proposed id}. Those that would coincide get a mark made from their source."""
    ids = {source: safe_id(name) for source, name in names.items()}
    uses = Counter(ids.values())
    return {
        source: key if uses[key] == 1 or source == key else f"{key}_{hashlib.sha256(to_bytes(source)).hexdigest()[:8]}"
        for source, key in ids.items()
    }


def nothing_found(root: Path, layout: str) -> SubtoolsError:
    return SubtoolsError(f"found no audio in {root} that is laid out as {layout}; check the path and the layout")
