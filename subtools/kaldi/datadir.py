"""Data directories: reading their tables, and putting new tables in place without losing the old."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from subtools.errors import SubtoolsError
from subtools.files import file_digest
from subtools.files.atomic import scratch_directory
from subtools.files.guard import BACKUP, STORE, check_directory, file_id, is_unfinished, move_aside, note_input
from subtools.files.text import fields
from subtools.kaldi.tables import c_sorted, read_rows, read_table, write_table

Kind = Literal["utterance", "speaker", "recording", "trials", "other"]

FRONTEND = "frontend.json"
SYNTHETIC = "synthetic"  # marks generated data, so that results can say what they were measured on
# What describes stored features, and so is void once they change.
FEATURE_FILES = ("feats.scp", "utt2num_frames", "vad.scp", "cmvn.scp", "frame_shift", FRONTEND)
AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".flac", ".sph", ".nist", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".w64", ".rf64"),
    *(".voc", ".mp3", ".m4a", ".mp4", ".aac", ".ogg", ".oga", ".opus", ".webm", ".mka", ".mkv", ".mov", ".3gp"),
    *(".amr", ".wma", ".m4b", ".m4r", ".m4v", ".qt", ".qta", ".3gpp", ".3g2", ".3gp2", ".3ga", ".awb", ".adts"),
    *(".weba", ".ogv", ".ogx", ".spx", ".mp2", ".mpga", ".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".avi"),
    *(".flv", ".f4v", ".asf", ".wmv", ".mxf", ".ac3", ".eac3", ".wv", ".ape", ".tta", ".bwf", ".qcp", ".dss", ".oma"),
}
_SOURCES = ("utt2spk", "segments", "wav.scp", "feats.scp", "spk2utt")
_BY_UTTERANCE = {"segments", "feats.scp", "vad.scp", "text"}
_ONE_WORD = {"utt2spk", "utt2dur", "utt2num_frames", "utt2channel", "utt2session", "spk2gender", "reco2dur"}


class DataDir:
    """A Kaldi data directory on disk, for reading: `table(name)` gives any of its tables.

    Only utt2spk is kept in memory, so that millions of utterances fit. `new_data_dir` writes a directory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.is_dir():
            what = "is a file, not a data directory" if path.exists() else "does not exist"
            raise SubtoolsError(f"{path} {what}; make a data directory with `subtools import-corpus`")
        if not is_data_dir(path):
            raise SubtoolsError(
                f"{path} is not a data directory: it has no utt2spk, wav.scp or feats.scp. "
                "Make one with `subtools import-corpus`"
            )

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def require(self, name: str, remedy: str) -> None:
        if not self.has(name):
            raise SubtoolsError(f"{self.path / name} does not exist; {remedy}")

    def table(self, name: str) -> dict[str, str]:
        """A table's content, or nothing if the directory lacks it."""
        if not self.has(name):
            return {}
        note_input(self.path / name)
        return read_table(self.path / name, allow_empty=name == "text", one_word=name in _ONE_WORD)

    def numbers(self, name: str) -> dict[str, float]:
        """A table of lengths, such as utt2dur."""
        result = {}
        for key, value in self.table(name).items():
            if (number := parse_length(value)) is None:
                raise SubtoolsError(f"{self.path / name}: {key} has the length {value!r}; run `subtools fix-data`")
            result[key] = number
        return result

    @cached_property
    def utt2spk(self) -> dict[str, str]:
        """Each utterance's speaker, in C order of the utterances."""
        self.require("utt2spk", "write it with lines of `utterance speaker`")
        table = self.table("utt2spk")
        if not table:
            raise SubtoolsError(f"{self.path / 'utt2spk'} is empty")
        return {key: sys.intern(table[key]) for key in c_sorted(table)}

    @cached_property
    def utterances(self) -> list[str]:
        """All utterances in C order, also for a directory without speakers."""
        source = self.audio_table if self.has("wav.scp") else "feats.scp"
        return list(self.utt2spk) if self.has("utt2spk") else c_sorted(self.table(source))

    @property
    def audio_table(self) -> str:
        """The table that has a line for each utterance's audio."""
        return "segments" if self.has("segments") else "wav.scp"

    def utt2reco(self) -> dict[str, str]:
        """The recording of each segment. Empty without segments, where a recording has its utterance's id."""
        return {key: sys.intern(fields(value, 1)[0]) for key, value in self.table("segments").items()}

    def files(self) -> list[str]:
        return table_names(self.path)

    def kind(self, name: str) -> Kind:
        """What a file's lines are keyed by. An unknown table is judged by its name, or else by its first keys."""
        if name in (FRONTEND, SYNTHETIC) or name.endswith((".bak", ".backup", ".orig", ".old", "~", ".csv", ".tsv")):
            return "other"
        if name.startswith("trials") or name.endswith(".trials"):
            return "trials"
        if name in _BY_UTTERANCE or name.startswith("utt2"):
            return "utterance"
        if name == "cmvn.scp" or name.startswith("spk2"):
            return "speaker"
        if name == "wav.scp" or name.startswith("reco2"):
            return "recording" if self.has("segments") else "utterance"
        try:
            keys = {key for _, key, _ in islice(read_rows(self.path / name), 1000)}
        except SubtoolsError:  # not text
            return "other"
        shares = {kind: len(keys & ids) for kind, ids in self._ids.items()}
        best = max(shares, key=shares.__getitem__)
        return best if shares[best] * 2 > len(keys) else "other"

    @cached_property
    def _ids(self) -> dict[Kind, set[str]]:
        """The ids of each kind, read leniently for the tools that diagnose and repair."""

        def rows(name: str) -> dict[str, str]:
            return {key: value for _, key, value in read_rows(self.path / name)} if self.has(name) else {}

        utt2spk, recordings = rows("utt2spk"), rows("wav.scp") if self.has("segments") else {}
        return {"utterance": set(utt2spk), "speaker": set(utt2spk.values()), "recording": set(recordings)}


def is_data_dir(path: Path) -> bool:
    return any((path / name).is_file() for name in _SOURCES)


def table_names(directory: Path) -> list[str]:
    """The visible files of a directory, less archives and audio, which must stay where the tables say they are."""
    files = (path for path in directory.iterdir() if path.is_file() and not path.name.startswith("."))
    return sorted(path.name for path in files if path.suffix.lower() not in AUDIO_SUFFIXES | {".ark"})


def parse_length(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < 1e12 else None


def group_by_speaker(utt2spk: Mapping[str, str]) -> dict[str, list[str]]:
    """spk2utt, in C order."""
    groups: dict[str, list[str]] = {}
    for key in c_sorted(utt2spk):
        groups.setdefault(utt2spk[key], []).append(key)
    return {speaker: groups[speaker] for speaker in c_sorted(groups)}


def write_speakers(directory: Path, utt2spk: Mapping[str, str]) -> None:
    write_table(directory / "utt2spk", utt2spk)
    write_table(directory / "spk2utt", {key: " ".join(keys) for key, keys in group_by_speaker(utt2spk).items()})


def check_output(out: Path, *inputs: Path) -> None:
    """Refuse to make a data directory on top of an input, or among files that are something else."""
    if any((file_id(out) or out.resolve()) == (file_id(path) or path.resolve()) for path in inputs):
        raise SubtoolsError(f"{out} is also the input; give another directory for the output")
    among_others = out.is_dir() and not is_data_dir(out) and not _interrupted(out)
    check_directory(out, names=table_names(out) if among_others or (out / STORE).is_file() else ())


def check_generated_output(out: Path) -> None:
    """Refuse to put generated data in the place of real data, as a forgotten --corpus would."""
    check_output(out)
    if out.is_dir() and table_names(out) and not (out / SYNTHETIC).exists():
        raise SubtoolsError(
            f"{out} holds other data, which synthetic data would replace. Give the --corpus that it came from, or "
            "another --work-dir"
        )


def _interrupted(out: Path) -> bool:
    return is_unfinished(out) or any(is_data_dir(backup) for backup in out.glob(f"{BACKUP}/*"))


@contextmanager
def new_data_dir(out: Path, *inputs: Path) -> Iterator[Path]:
    """Yield an empty directory whose tables then become all of `out`'s tables."""
    check_output(out, *inputs)
    with scratch_directory(out) as scratch:
        yield scratch
        if out.exists():
            # Features and trials that were added to the very same utterances still hold.
            same = all(_identical(scratch / name, out / name) for name in (*_SOURCES[:3], "utt2channel"))
            added = (*FEATURE_FILES, "utt2dur", "trials") if same and not (scratch / "feats.scp").exists() else ()
            install_tables(scratch, out, remove=[name for name in table_names(out) if name not in added])
        else:
            scratch.rename(out)


def retire(out: Path) -> None:
    """Move the tables of a part that the corpus no longer has to its backup, or a recipe would go on using them."""
    if out.is_dir() and table_names(out):
        with scratch_directory(out) as empty:
            install_tables(empty, out, remove=table_names(out))


def _identical(first: Path, second: Path) -> bool:
    if first.is_file() and second.is_file():
        return first.stat().st_size == second.stat().st_size and file_digest(first) == file_digest(second)
    return first.is_file() == second.is_file()


def install_tables(source: Path, out: Path, remove: Iterable[str] = ()) -> Path | None:
    """Move `source`'s files into `out`. What they replace, and `remove`, goes to the backup that is returned."""
    new = table_names(source)
    same = {name for name in new if _identical(source / name, out / name)}
    old = [name for name in sorted({*new, *remove} - same) if (out / name).is_file()]
    # Old tables go first and the main ones come last: an interruption leaves a gap, never a mixture.
    backup = move_aside([out / name for name in sorted(old, key=lambda name: name not in _SOURCES)])
    for name in sorted(set(new) - same, key=lambda name: name in _SOURCES):
        (source / name).rename(out / name)
    return backup
