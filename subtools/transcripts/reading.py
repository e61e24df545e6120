"""Reading a transcript without speakers: SRT, VTT, CTM, or the JSON of Whisper and its relatives."""

import html
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from webvtt import WebVTT
from webvtt.errors import MalformedFileError

from subtools.diarization.rttm import seconds
from subtools.errors import SubtoolsError, counted, excerpt, first_few
from subtools.files.guard import note_input
from subtools.files.text import LEGACY, fields, read_lines, read_text
from subtools.transcripts.segments import Word
from subtools.transcripts.words import joined
from subtools.transcripts.writing import WORD_JOINER

SUFFIXES = (".json", ".ctm", ".vtt", ".srt")  # of a recording's files in one folder, the first is read
_CUE_TIMES = re.compile(r"^\s*[-\d:.,]+\s*--?>\s*[-\d:.,]+", re.MULTILINE)
_SRT_STYLE = re.compile(r"<([bius]|font)(?: [^<>]*)?>(.*?)</\1>", re.IGNORECASE | re.DOTALL)
_SRT_POSITION = re.compile(r"\{\\an?\d+\}")


class Cue(NamedTuple):
    """A line of a transcript, of any number of speakers. A time that is not known is NaN."""

    start: float
    end: float
    text: str


class Transcript(NamedTuple):
    cues: list[Cue]
    words: list[Word]  # for their times alone: the cues have the text. There may be none
    language: str | None = None
    seconds: float = math.nan  # the recording's length, if the transcript tells it

    @property
    def is_empty(self) -> bool:
        return not any(cue.text for cue in self.cues)


def read_transcripts(path: Path, recordings: Collection[str], encoding: str = LEGACY) -> dict[str, Transcript]:
    """Each recording's transcript: from a file for a single one, a CTM of several, or a folder, by its files' names."""
    if path.is_dir():
        visible = sorted(file for file in path.rglob("*") if "/." not in f"/{file.relative_to(path).as_posix()}")
        files = [file for suffix in SUFFIXES for file in visible if file.suffix.lower() == suffix]
        named = {"_".join(file.stem.split()): file for file in reversed(files)}
        found = {key: read_transcripts(named[key], [key], encoding)[key] for key in recordings if key in named}
    elif path.suffix.lower() == ".ctm":
        found = _read_ctm(path, encoding)
        if len(found) <= len(recordings) == 1:  # a CTM's one recording may have any id
            found = dict.fromkeys(recordings, next(iter(found.values()), Transcript([], [])))
    elif len(recordings) == 1:
        found = dict.fromkeys(recordings, _read_file(path, encoding))
    else:
        raise SubtoolsError(
            f"{path} is one transcript, and there are {len(recordings)} recordings; give a folder of transcripts "
            "with the recordings' names, or a CTM"
        )
    note_input(path)
    if missing := [key for key in recordings if key not in found]:
        raise SubtoolsError(f"{path} has no transcript of {first_few(missing)}")
    return {key: found[key] for key in recordings}


def _read_file(path: Path, encoding: str) -> Transcript:
    text, suffix = read_text(path, encoding).strip(" \t\r\n\x1a"), path.suffix.lower()
    if suffix not in SUFFIXES:
        raise SubtoolsError(f"{path} is no transcript with times: its name must end in {', '.join(SUFFIXES)}")
    if suffix != ".json":
        return _subtitles(path, re.sub(r"\r+\n?", "\n", text), suffix[1:])
    try:
        return from_whisper(json.loads(text), str(path))
    except json.JSONDecodeError as error:
        raise SubtoolsError(f"{path}:{error.lineno}: this is not JSON: {error.msg}") from None


def _subtitles(path: Path, text: str, kind: str) -> Transcript:
    try:
        captions = WebVTT.from_buffer([text], format=kind).captions if text else []
    except MalformedFileError:
        raise SubtoolsError(f"{path} is not {kind.upper()}; it begins with {excerpt(text, 40)}") from None
    # The library passes over a cue that it cannot read, and its words would be lost.
    spoken = [match for match in _CUE_TIMES.finditer(text) if re.match(r".*\n.*\S", text[match.end() :][:999])]
    if (lost := len(spoken) - sum(bool(caption.raw_text.strip()) for caption in captions)) > 0:
        example = "7, then 00:01:02,500 --> 00:01:04,000" if kind == "srt" else "00:01:02.500 --> 00:01:04.000"
        raise SubtoolsError(f"{path}: {counted(lost, 'cue')} cannot be read; a cue begins like {example}")
    cues = []
    for caption in captions:
        start, end = (time.in_milliseconds() / 1000 for time in (caption.start_time, caption.end_time))
        plain = html.unescape(caption.text) if kind == "vtt" else _without_styles(caption.raw_text)
        cues.append(Cue(start, end, joined(plain.split("\n"))))
    return Transcript(cues, [])


def _without_styles(text: str) -> str:
    """SRT has no escapes, so only a pair of the tags that players know is markup, and `<unk>` is a word."""
    while _SRT_STYLE.search(text):
        text = _SRT_STYLE.sub(r"\2", text)
    return _SRT_POSITION.sub("", text).replace(WORD_JOINER, "")


def _read_ctm(path: Path, encoding: str) -> dict[str, Transcript]:
    """A cue for each channel of each recording."""
    channels: dict[str, dict[str, list[Word]]] = defaultdict(lambda: defaultdict(list))
    for number, line in read_lines(path, encoding=encoding):
        if line.startswith(";;"):
            continue
        row, place = fields(line), f"{path}:{number}"
        if len(row) < 5:
            raise SubtoolsError(f"{place}: expected `recording channel start duration word`, found {excerpt(line)}")
        start = seconds(row[2], place)
        channels[row[0]][row[1]].append(Word(start, start + seconds(row[3], place), row[4]))
    found = {}
    for recording, own in channels.items():
        ordered = [sorted(words, key=lambda word: word.start) for words in own.values()]
        found[recording] = Transcript([_cue_of(words) for words in ordered], [w for words in ordered for w in words])
    return found


def from_whisper(record: Any, name: str) -> Transcript:
    """The JSON of whisper, WhisperX or OpenAI's API, or faster-whisper's list of segments. `name` is for errors."""
    record = record if isinstance(record, Mapping) else {"segments": record}
    cues, words = [], []
    try:
        for segment in record.get("segments") or []:
            own = _words(segment.get("words") or [], name)
            text = segment["text"] if "text" in segment or not own else _cue_of(own).text
            cues.append(Cue(_time(segment, "start", name), _time(segment, "end", name), joined(text.split("\n"))))
            words += own
        words = words or _words(record.get("words") or [], name)  # where OpenAI's API has them
        if words and not cues:
            cues = [Cue(math.nan, math.nan, joined(record.get("text", "").split("\n")) or _cue_of(words).text)]
    except (AttributeError, KeyError, TypeError):
        raise SubtoolsError(f"{name} is not Whisper's JSON: `segments`, each with `start`, `end` and `text`") from None
    is_silent = record.get("segments") == [] and not record.get("text")
    if not is_silent and all(math.isnan(timed.start) for timed in (*cues, *words)):
        raise SubtoolsError(f"{name} has no `segments` or `words` with times; ask OpenAI's API for verbose_json")
    return Transcript(cues, words, record.get("language"), _time(record, "duration", name))


def _words(records: Iterable[Mapping[str, Any]], name: str) -> list[Word]:
    return [
        Word(_time(word, "start", name), _time(word, "end", name), word["word" if "word" in word else "text"].strip())
        for word in records
    ]


def _time(record: Mapping[str, Any], key: str, name: str) -> float:
    value = record.get(key)
    return math.nan if value is None or value != value else seconds(value, name)  # WhisperX also writes NaN


def _cue_of(words: list[Word]) -> Cue:
    return Cue(math.nan, math.nan, joined([word.word for word in words]))
