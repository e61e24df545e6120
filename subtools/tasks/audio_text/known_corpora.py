"""ESC-50, Clotho and AudioCaps, as they are distributed, with their official splits."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from subtools.corpora.corpus import Corpus, audio_files, stem
from subtools.corpora.divisions import part_of
from subtools.errors import SubtoolsError, counted, first_few
from subtools.files.sheets import column_name, read_sheet
from subtools.tasks.audio_text import sources
from subtools.tasks.audio_text.captions import Record, from_labels
from subtools.tasks.audio_text.experiment import CorpusSettings

log = logging.getLogger(__name__)

_CLOTHO = re.compile(r"clotho_captions_(development|validation|evaluation)\.csv")
_AUDIOCAPS = re.compile(rb"youtube_id\W+start_time")
_DEPTHS = ("", "[!.]*/", "[!.]*/[!.]*/")  # archives and downloaders put the files up to two folders down


def known_tables(path: Path) -> list[Path]:
    """The tables of the known corpus that a folder holds, or `path` if it is such a table. Otherwise none."""
    if not path.is_dir():
        return [path] if _corpus_name(path) else []
    for depth in _DEPTHS:
        if tables := [table for table in sorted(path.glob(f"{depth}[!.]*.csv")) if _corpus_name(table)]:
            if len({(table.parent, _corpus_name(table)) for table in tables}) > 1:
                raise SubtoolsError(
                    f"{path} holds the tables of several corpora or versions ({first_few(tables, 6)}). Give the "
                    "folder of one, and if its audio lies elsewhere, name that folder with corpus.audio"
                )
            return tables
    return []


def _corpus_name(table: Path) -> str | None:
    if table.name == "esc50.csv":
        return "ESC-50"
    if _CLOTHO.fullmatch(table.name):
        return "Clotho"
    if table.suffix.lower() != ".csv" or not table.is_file() or not part_of(table.stem):
        return None
    with open(table, "rb") as stream:
        header = stream.read(1000).replace(b"\0", b"").partition(b"\n")[0]  # without the zeros of UTF-16
    # A table to which someone has added the paths is an ordinary one.
    has_paths = any(column_name(cell) in sources.AUDIO_COLUMNS for cell in re.split("[,;\t]", header.decode("latin-1")))
    return "AudioCaps" if _AUDIOCAPS.search(header) and not has_paths else None


def read_known(path: Path, settings: CorpusSettings, *, only: str | None = None) -> dict[str, Corpus]:
    """The official parts of a known corpus, under train, dev and test. A training table brings those beside it.

    With `only`, just that part is read. ESC-50 is then taken whole, as for published zero-shot results.
    """
    tables, root = known_tables(path), path if path.is_dir() else path.parent
    name = _corpus_name(tables[0])
    if name == "ESC-50":
        return _read_esc50(tables[0], settings, only)
    if not path.is_dir() and not only and part_of(path.stem) == "train":
        tables = [table for table in sorted(root.glob("[!.]*.csv")) if _corpus_name(table) == name]
    parts = {part: table for table in tables if (part := part_of(table.stem))}
    if len(parts) < len(tables):
        raise SubtoolsError(f"{tables[0].parent} has several tables for one split ({first_few(tables, 6)}); keep one")
    if only and path.is_dir() and only not in parts:
        raise SubtoolsError(f"{path} has no table of {name} for {only}; give the table itself")
    if only:
        parts = {only: parts[only] if path.is_dir() else path}
    audio = Path(settings.audio) if settings.audio and not only else root
    if not audio.is_dir():
        raise SubtoolsError(f"corpus.audio, {audio}, is not a folder")
    if name == "Clotho":
        return {part: _read_clotho(table, audio, settings) for part, table in parts.items()}
    files = list(audio_files(audio))
    return {part: _read_audiocaps(table, files, audio, settings) for part, table in parts.items()}


def _rows(table: Path, settings: CorpusSettings, *columns: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and its cells in these columns. Those that a short row lacks are empty."""
    rows = read_sheet(table, encoding=settings.encoding)
    header = [column_name(cell) for cell in next(rows, (0, []))[1]]
    if absent := [name for name in columns if column_name(name) not in header]:
        raise SubtoolsError(f"{table} has no column {absent[0]}; use the table as it is distributed")
    places = [header.index(column_name(name)) for name in columns]
    for number, cells in rows:
        yield number, [cells[at] if at < len(cells) else "" for at in places]


def _read_esc50(table: Path, settings: CorpusSettings, only: str | None) -> dict[str, Corpus]:
    audio = Path(settings.audio) if settings.audio and not only else table.absolute().parent.parent / "audio"
    if not audio.is_dir():
        raise SubtoolsError(f"ESC-50's sounds are not in {audio}; name their folder with corpus.audio")
    whole = only or ("test" if settings.test_fold == "all" else None)
    held = {str(settings.test_fold): "test", str(settings.dev_fold): "dev"}
    records: dict[str, dict[str, Record]] = {}
    targets = {}
    for number, (file, fold, target, category) in _rows(table, settings, "filename", "fold", "target", "category"):
        if not (file and fold.isdecimal() and target.isdecimal() and category):
            raise SubtoolsError(
                f"{table}:{number}: expected a file name, the numbers of a fold and target, and a class"
            )
        targets[category] = int(target)
        part = records.setdefault(whole or held.get(fold, "train"), {})
        part[str(audio / file)] = from_labels([category], settings.templates)
    classes = sorted(targets, key=targets.__getitem__)
    return {part: sources.with_classes(sources.corpus_of(own), classes, labelled=True) for part, own in records.items()}


def _read_clotho(table: Path, root: Path, settings: CorpusSettings) -> Corpus:
    split = table.stem.rpartition("_")[2]
    tops = (root, table.absolute().parent.parent)  # the tables may be in a folder beside that of the audio
    folder = next((found for top in tops for depth in _DEPTHS for found in top.glob(f"{depth}{split}/")), None)
    if folder is None:
        raise SubtoolsError(
            f"{table} needs the folder {split}, and {root} has none. Unpack clotho_audio_{split}.7z there, name the "
            "folder that holds it with corpus.audio, or move the table away"
        )
    # A few names begin with a space, which a cell loses.
    names = {name.strip(): name for name in os.listdir(folder)}
    records: dict[str, Record] = {}
    for number, (file, *texts) in _rows(table, settings, "file_name", *(f"caption_{n}" for n in range(1, 6))):
        if not file or not any(texts):
            raise SubtoolsError(f"{table}:{number}: the row has no {'caption' if file else 'file name'}")
        records[str(folder / names.get(file, file))] = {"text": [" ".join(text.split()) for text in texts if text]}
    return sources.corpus_of(records)


def _read_audiocaps(
    table: Path, files: list[tuple[tuple[str, ...], str]], root: Path, settings: CorpusSettings
) -> Corpus:
    """AudioCaps comes without audio. Its `files` have the names that one of the usual downloaders gave them."""
    clips: dict[tuple[str, int], dict[str, str]] = {}  # the captions of a video and start, by their ids
    broken = []
    for number, (key, video, start, text) in _rows(
        table, settings, "audiocap_id", "youtube_id", "start_time", "caption"
    ):
        if key.isdecimal() and video and re.fullmatch(r"\d+([.,]0*)?", start) and text:
            clips.setdefault((video, int(re.split("[.,]", start)[0])), {})[key] = " ".join(text.split())
        else:
            broken.append(number)
    if broken:
        log.warning("%s: passed over what is not a whole row, on line %s", table, first_few(broken))
    # Of files with one name, that in this split's own folder comes last, and so counts.
    own_last = sorted(files, key=lambda file: part_of(" ".join(file[0][:-1])) == part_of(table.stem))
    paths = {stem(names[-1]): path for names, path in own_last}
    records: dict[str, Record] = {}
    ids, missing = {}, []
    for (video, second), captions in clips.items():
        ends = (f"_{second}", f"_{second}_{second + 10}", f"_{second * 1000}_{(second + 10) * 1000}", "")
        names = [*(f"{prefix}{video}{end}" for end in ends for prefix in ("", "Y")), *captions]
        if path := next(filter(None, map(paths.get, names)), None):
            records[path], ids[path] = {"text": list(captions.values())}, f"Y{video}_{second}"
        else:
            missing.append(video)
    if not records:
        raise SubtoolsError(
            f"{root} has no audio for {table}. Name its folder with corpus.audio. A clip's file must be named as "
            "<youtube_id>_<start_time>, <youtube_id>, Y<youtube_id> or <audiocap_id>"
        )
    if missing:  # videos leave YouTube, so nobody who downloads them has them all
        lost = f"{len(missing):,} of {counted(len(clips), 'clip')}"
        log.warning("%s: %s have no audio and are left out (%s)", table, lost, first_few(missing))
    return sources.corpus_of(records, names=ids)
