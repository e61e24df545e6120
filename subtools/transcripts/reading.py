"""Reading a transcript without speakers: SRT, VTT, CTM, or the JSON of Whisper and its relatives."""

import html
import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from subtools.diarization.rttm import seconds
from subtools.errors import SubtoolsError, counted, excerpt, first_few
from subtools.files.guard import note_input
from subtools.files.text import LEGACY, fields, read_text
from subtools.transcripts.segments import Word
from subtools.transcripts.words import joined
from subtools.transcripts.writing import WORD_JOINER

T = TypeVar("T")

SUFFIXES = (".json", ".ctm", ".vtt", ".srt")  # of a recording's files in one folder, the first is read
_CUE_WITH_TEXT = re.compile(r"^ *-?\d+:[\d:.,]+ *--?>.*\n.*\S", re.MULTILINE)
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
    """Each recording's transcript, from a file or from a folder of files with the recordings' names."""
    if not path.is_dir():
        note_input(path)
        return parse_transcripts(read_text(path, encoding), str(path), recordings)
    visible = sorted(file for file in path.rglob("*") if "/." not in f"/{file.relative_to(path).as_posix()}")
    files = [file for suffix in SUFFIXES for file in visible if file.suffix.lower() == suffix]
    named = _chosen({"_".join(file.stem.split()): file for file in reversed(files)}, recordings, str(path))
    return {key: read_transcripts(file, [key], encoding)[key] for key, file in named.items()}


def parse_transcripts(text: str, name: str, recordings: Collection[str]) -> dict[str, Transcript]:
    """The same for the text of a file, whose `name` tells the format. Only a CTM can be of several recordings."""
    text, suffix = "\n".join(line.rstrip(" \t\x1a") for line in re.split(r"\r*\n|\r", text)), Path(name).suffix.lower()
    if suffix not in SUFFIXES:
        raise SubtoolsError(f"{name} is no transcript with times: its name must end in one of {', '.join(SUFFIXES)}")
    if suffix == ".ctm":
        found = _ctm(text, name)
        if len(found) > 1 or len(recordings) > 1:
            return _chosen(found, recordings, name)
        return dict.fromkeys(recordings, next(iter(found.values()), Transcript([], [])))  # whatever its id
    if len(recordings) > 1:
        raise SubtoolsError(
            f"{name} is one transcript, and there are {len(recordings)} recordings; give a folder of transcripts "
            "with the recordings' names, or a CTM"
        )
    if suffix != ".json":
        return dict.fromkeys(recordings, _subtitles(text.strip(), name, suffix[1:]))
    try:
        return dict.fromkeys(recordings, from_whisper(json.loads(text), name))
    except json.JSONDecodeError as error:
        raise SubtoolsError(f"{name}:{error.lineno}: this is not JSON: {error.msg}") from None


def _chosen(found: Mapping[str, T], recordings: Collection[str], name: str) -> dict[str, T]:
    if missing := [key for key in recordings if key not in found]:
        raise SubtoolsError(f"{name} has no transcript of {first_few(missing)}; it has {first_few(found) or 'none'}")
    return {key: found[key] for key in recordings}


def _subtitles(text: str, name: str, kind: str) -> Transcript:
    from webvtt import WebVTT  # here, as a small installation may be without it
    from webvtt.errors import MalformedFileError

    try:
        captions = WebVTT.from_buffer([text], format=kind).captions if text else []
    except MalformedFileError:
        raise SubtoolsError(f"{name} is not {kind.upper()}; it begins with {excerpt(text, 40)}") from None
    # The library passes over a cue that it cannot read, and its words would be lost.
    if (lost := len(_CUE_WITH_TEXT.findall(text)) - sum(bool(caption.raw_text.strip()) for caption in captions)) > 0:
        example = "7, then 00:01:02,500 --> 00:01:04,000" if kind == "srt" else "00:01:02.500 --> 00:01:04.000"
        raise SubtoolsError(f"{name}: {counted(lost, 'cue')} cannot be read; a cue begins like {example}")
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


def _ctm(text: str, name: str) -> dict[str, Transcript]:
    """A cue for each channel of each recording."""
    channels: dict[str, dict[str, list[Word]]] = defaultdict(lambda: defaultdict(list))
    for number, line in enumerate(text.split("\n"), 1):
        row, place = fields(line.strip("\ufeff \t")), f"{name}:{number}"
        if not row or row[0].startswith((";;", "#")):
            continue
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
    if not is_silent and all(math.isnan(start) for start, _, _ in (*cues, *words)):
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
