"""Stage -1: transcribed speech as the data directories train, dev and test."""

import logging
import os
import re
import tarfile
from pathlib import Path

import numpy as np

from subtools.corpora.corpus import Corpus, audio_files, distinct_ids, find_listed, safe_id, stem
from subtools.corpora.divisions import Source, own_parts
from subtools.corpora.layouts import import_corpus
from subtools.corpora.leakage import keep_data_apart
from subtools.errors import SubtoolsError, counted, excerpt
from subtools.files import absolute
from subtools.files.atomic import atomic_write, scratch_directory
from subtools.files.text import LEGACY, decode, read_lines, to_bytes
from subtools.kaldi.datadir import AUDIO_SUFFIXES, DataDir, is_data_dir, retire
from subtools.kaldi.dataops import subsets
from subtools.kaldi.tables import write_table
from subtools.tasks.asr.experiment import Experiment

log = logging.getLogger(__name__)

_METADATA = "metadata.csv"
_LISTS = {"train": "train_list.txt", "dev": "val_list.txt", "test": "test_list.txt"}
_DIGIT = re.compile(r"([0-9])_([A-Za-z]+)_([0-9]+)\.wav")
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TEST_TAKES = 5


def prepare(corpus: Path | None, root: Path, experiment: Experiment) -> list[DataDir]:
    """Make the parts in `root`. Those that the corpus lacks are held out of it; with no corpus, all are generated."""
    if corpus is None:
        from subtools.corpora.generated import generate  # scipy is slow to import

        size, seed = experiment.synthetic, experiment.seed
        speakers = {name: count for name in _LISTS if (count := getattr(size, f"{name}_speakers"))}
        generate(root, speakers, utts_per_speaker=size.utts_per_speaker, seconds=size.seconds, seed=seed, trials=False)
        if "dev" not in speakers:
            retire(root / "dev")
        return [DataDir(root / name) for name in speakers]
    corpus, root = absolute(corpus), absolute(root)
    if not corpus.exists():
        raise SubtoolsError(f"the corpus {corpus} does not exist")
    with scratch_directory(root / "parts") as scratch:
        parts = _import(corpus, root, scratch, experiment.max_bad, experiment.corpus.encoding)
        parts = {name: _transcribed(data, scratch / f"{name}-transcribed", corpus) for name, data in parts.items()}
        parts = {
            name: _decoded(data, scratch / f"{name}-decoded", experiment.corpus.encoding)
            for name, data in parts.items()
        }
        if "test" not in parts and "dev" in parts:  # what is reported must not be what was watched in training
            parts["test"] = parts.pop("dev")
        train = parts.pop("train")
        rest = np.random.default_rng(experiment.seed).permutation(train.utterances).tolist()
        shares, chosen = {"test": experiment.corpus.test_share, "dev": experiment.corpus.dev_share}, {}
        for name, share in shares.items():
            if share and name not in parts:
                count = min(max(1, round(share * len(rest))), len(rest))
                chosen[root / name] = [rest.pop() for _ in range(count)]
        if len(rest) < 2:
            raise SubtoolsError(f"{corpus} has too few utterances to train and test on")
        subsets(train, {root / "train": rest, **chosen})
        for name, data in parts.items():
            subsets(data, {root / name: None})
    if "dev" not in parts and root / "dev" not in chosen:
        retire(root / "dev")
    made = {name: DataDir(root / name) for name in _LISTS if is_data_dir(root / name)}
    keep_data_apart(made, experiment.allow_overlap)
    return list(made.values())


def _import(corpus: Path, root: Path, scratch: Path, max_bad: float, encoding: str) -> dict[str, DataDir]:
    if is_data_dir(corpus):
        return {"train": DataDir(corpus)}
    if is_data_dir(corpus / "train"):
        return {name: DataDir(corpus / name) for name in _LISTS if is_data_dir(corpus / name)}
    if metadata := _ljspeech_table(corpus):
        found = {"train": read_ljspeech(metadata, encoding)}
    elif corpus.is_file() and tarfile.is_tarfile(corpus):
        found = _digits(_unpack(corpus, root / "audio"))
    elif corpus.is_file():
        found = {"train": read_list(corpus, encoding)}
    elif (corpus / _LISTS["train"]).is_file():
        found = {name: read_list(corpus / file, encoding) for name, file in _LISTS.items() if (corpus / file).is_file()}
    else:
        found = _digits([path for _, path in audio_files(corpus, [root])])
    if not found:
        if corpus.is_file():
            raise SubtoolsError(f"{corpus} has no spoken digits named as 7_theo_3.wav; unpack other corpora first")
        sources = own_parts(corpus) or {"train": Source(corpus)}
        return {
            name: import_corpus(
                layout, path, scratch / name, part=part, encoding=encoding, max_bad=max_bad, ignore=[root]
            )
            for name, (path, layout, part) in sources.items()
        }
    for name, part in found.items():
        part.write(scratch / name, corpus, max_bad)
    return {name: DataDir(scratch / name) for name in found}


def _transcribed(data: DataDir, copy: Path, corpus: Path) -> DataDir:
    """The data directory, or a `copy` of the utterances that have a transcript, if the corpus gave only some."""
    if data.has("text"):
        return data
    if not (text := data.table("text.partial")):
        raise SubtoolsError(f"{corpus} has no transcripts; give Kaldi's `text`, or a path|transcript list")
    log.warning("left out %s with no transcript", counted(len(data.utterances) - len(text), "utterance"))
    subsets(data, {copy: list(text)})
    (copy / "text.partial").rename(copy / "text")
    return DataDir(copy)


def _decoded(data: DataDir, copy: Path, encoding: str) -> DataDir:
    """The data directory, or a `copy` of it if its transcripts are not UTF-8. The ids keep their bytes."""
    table = data.table("text")
    words = "\n".join(table.values())
    decoded = decode(to_bytes(words), data.path / "text", encoding)
    if decoded == words:
        return data
    subsets(data, {copy: None})
    write_table(copy / "text", dict(zip(table, decoded.split("\n"), strict=True)))
    return DataDir(copy)


def read_list(path: Path, encoding: str = LEGACY) -> Corpus:
    """Read lines of `path|transcript|speaker`. A path starts beside the list, above it, or in the current directory."""
    rows: dict[str, tuple[str, str]] = {}
    for number, line in read_lines(path, encoding=encoding):
        if line.startswith("# ") or not (line := line.rstrip("| \t")):
            continue
        if re.fullmatch('"([^"]|"")*"', line):  # a spreadsheet's one column
            line = line[1:-1].replace('""', '"')
        cells = [cell.strip() for cell in line.split("|")]
        if all(re.fullmatch('".*"', cell) for cell in cells):  # quotes on a transcript alone are part of it
            cells = [cell[1:-1].replace('""', '"') for cell in cells]
        if not 2 <= len(cells) <= 3 or not cells[0] or not cells[1]:
            raise SubtoolsError(f"{path}:{number}: expected path|transcript|speaker, and found {excerpt(line)}")
        name, text, speaker = cells[0].strip('"'), cells[1], "".join(cells[2:]) or "0"
        if not rows and name.lower() in ("path", "file", "filename", "audio", "wav"):  # a header
            continue
        if len(speaker.split()) > 1:
            raise SubtoolsError(f"{path}:{number}: {excerpt(speaker)} is no speaker; a line is path|transcript|speaker")
        file = find_listed(name, (path.parent, path.parent.parent, Path()), encoding)
        if rows.setdefault(file, (text, speaker)) != (text, speaker):
            raise SubtoolsError(f"{path}:{number}: {name} is listed before, with another transcript or speaker")
    if not rows:
        raise SubtoolsError(f"{path} is empty; its lines are path|transcript|speaker")
    keys = distinct_ids({file: f"{speaker}-{stem(os.path.basename(file))}" for file, (_, speaker) in rows.items()})
    corpus = Corpus()
    for file, (text, speaker) in rows.items():
        corpus.add(keys[file], safe_id(speaker), file)
        corpus.table("text")[keys[file]] = text
    return corpus


def _ljspeech_table(corpus: Path) -> Path | None:
    """The metadata.csv of a corpus that is laid out as LJSpeech, whose lines start with an id and not with a path."""
    if (corpus / _LISTS["train"]).is_file():
        return None
    tables = [corpus] if corpus.name == _METADATA else [corpus / _METADATA, *corpus.glob(f"LJSpeech*/{_METADATA}")]
    for table in filter(Path.is_file, tables):
        name, bar, _ = next(read_lines(table, encoding=LEGACY), (0, ""))[1].partition("|")
        if bar and (table.parent / "wavs").is_dir() and Path(name.strip('" ')).suffix.lower() not in AUDIO_SUFFIXES:
            return table
    return None


def read_ljspeech(table: Path, encoding: str = LEGACY) -> Corpus:
    """Read lines of `id|transcript|normalised transcript`, with the audio in wavs/<id>.wav. Quotes are mere text."""
    corpus = Corpus()
    for number, line in read_lines(table, encoding=encoding):
        name, *texts = (cell.strip() for cell in line.rstrip("| \t").split("|"))
        if not name or len(texts) not in (1, 2):
            raise SubtoolsError(f"{table}:{number}: expected id|transcript|normalised, and found {excerpt(line)}")
        key = safe_id(f"0-{name}")
        corpus.add(key, "0", str(table.parent / "wavs" / f"{name}.wav"))
        corpus.table("text")[key] = texts[-1]
    return corpus


def _digits(files: list[str]) -> dict[str, Corpus]:
    """The Free Spoken Digit Dataset, with its own test set. Nothing, if the files are of something else."""
    parts: dict[str, Corpus] = {}
    for file in files:
        if not (match := _DIGIT.fullmatch(os.path.basename(file))):
            return {}
        digit, speaker, take = match.groups()
        key = f"{speaker}-{digit}-{take}"
        part = parts.setdefault("test" if int(take) < _TEST_TAKES else "train", Corpus())
        part.add(key, speaker, file)
        part.table("text")[key] = _DIGITS[int(digit)]
    return parts if "train" in parts else {}


def _unpack(archive: Path, folder: Path) -> list[str]:
    files = []
    try:
        with tarfile.open(archive) as members:
            for member in members:
                name = os.path.basename(member.name)
                if member.isfile() and _DIGIT.fullmatch(name) and (content := members.extractfile(member)):
                    with atomic_write(folder / name, binary=True) as stream:
                        stream.write(content.read())
                    files.append(str(folder / name))
    except (tarfile.TarError, EOFError) as error:
        raise SubtoolsError(f"{archive} is damaged or cut short ({error}); fetch it again") from error
    return files
