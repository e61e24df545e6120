"""The one place where bytes become text.

Ids and paths in Kaldi's tables keep their bytes, whatever the encoding. Words that people wrote, such as transcripts,
captions and names, are decoded: as Unicode, or else in the encoding that the user names.
"""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from json import detect_encoding  # tells UTF-8, UTF-16 and UTF-32 apart, with or without a byte-order mark
from pathlib import Path
from typing import IO

from subtools.errors import SubtoolsError, first_few

log = logging.getLogger(__name__)

LEGACY = "cp1252"  # Excel's in Western Europe and America, and ours unless the user names another
MAX_LINE = 2**26  # characters; a spk2utt line of a million utterances has half as many

_BLANKS = " \t\r\n\f\v"
_SEPARATOR = re.compile(f"[{_BLANKS}]+")
# In Windows-1252 no word is all accents and signs, as one in Cyrillic, Greek, Arabic or Chinese would be.
_NOT_WESTERN = re.compile(rb"(?<![A-Za-z\xa1-\xff])[\xa1-\xff]{3,}+(?![A-Za-z])")
_REMEDY = (
    "name its encoding, as in --encoding cp1251 or --set corpus.encoding=cp1251 (Western text is windows-1252), "
    "or save it as UTF-8"
)
_warned: set[str] = set()


def decode(data: bytes, source: Path | str, encoding: str = LEGACY) -> str:
    """Words that people wrote. `encoding` is used only if they are not Unicode. No byte is replaced or dropped.

    `source` is their file, or a phrase such as "a transcript" for one of many pieces, which share one warning.
    """
    with suppress(UnicodeError):
        return data.decode(detect_encoding(data))
    try:
        text = data.decode(encoding)
    except LookupError:
        raise SubtoolsError(f"unknown encoding {encoding}; give a name such as cp1251 or gb18030") from None
    except UnicodeError:
        raise SubtoolsError(f"{source} is neither Unicode nor {encoding}; {_REMEDY}") from None
    if encoding == LEGACY:  # nobody has said so, so show what comes of it
        sample = first_few(dict.fromkeys(word for word in re.split(r"[\s,;|]", text) if not word.isascii()))
        if _NOT_WESTERN.search(data):
            raise SubtoolsError(f"{source} is not Unicode, and as Windows-1252 it would read {sample}; {_REMEDY}")
        if source not in _warned:
            log.warning(
                "%s is not Unicode and is read as Windows-1252: %s. If that is wrong, %s", source, sample, _REMEDY
            )
        if isinstance(source, str):
            _warned.add(source)
    return text


def read_text(path: Path, encoding: str = LEGACY) -> str:
    """A whole file that a person wrote, such as YAML or JSON. See `decode`."""
    with _open(path) as raw:
        return decode(raw.read(), path, encoding)


def read_lines(path: Path, *, strip: bool = True, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each line that is not blank.

    Bytes that are not Unicode pass through unchanged, as in Kaldi, unless an `encoding` is given to `decode` them.
    """
    with _open_text(path, encoding) as stream:
        number = 0
        try:
            while line := stream.readline(MAX_LINE + 1):
                number += 1
                if len(line) > MAX_LINE:
                    raise SubtoolsError(
                        f"{path}:{number}: the line is longer than the limit of {MAX_LINE:,} characters"
                    )
                if "\0" in line:
                    raise SubtoolsError(f"{path}:{number}: binary data, where a text file is expected")
                # A byte-order mark can start any line of concatenated files; old tools end a file with Ctrl-Z.
                line = line.lstrip("\ufeff").rstrip("\n\x1a")
                if text := line.strip(_BLANKS):
                    yield number, text if strip else line
        except UnicodeError as error:
            raise SubtoolsError(f"{path} is binary data or damaged text; save it as UTF-8") from error


def _open_text(path: Path, encoding: str | None) -> IO[str]:
    if encoding:
        return io.StringIO(read_text(path, encoding), newline=None)
    raw = _open(path)
    return io.TextIOWrapper(raw, detect_encoding(raw.peek(4)), "surrogateescape")


def _open(path: Path) -> io.BufferedReader:
    try:
        raw = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise SubtoolsError(f"cannot read {path}: {error.strerror}") from error
    for marks, complaint in (
        ((b"PK\3\4", b"\xd0\xcf\x11\xe0"), "is a workbook or zip file; save the sheet as CSV"),
        ((b"\x1f\x8b",), "is compressed; unpack it with gunzip"),
    ):
        if raw.peek(4).startswith(marks):
            raw.close()
            raise SubtoolsError(f"{path} {complaint}")
    return raw


def fields(line: str, maxsplit: int = -1) -> list[str]:
    """Split a stripped line at ASCII white space only, as Kaldi does: a no-break space is part of an id."""
    if line.isascii():
        return line.split(None, maxsplit)
    return _SEPARATOR.split(line, max(maxsplit, 0))


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def from_bytes(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """An id or a path for a page or a picture. A byte that is not UTF-8 is shown by its number."""
    return to_bytes(text).decode("utf-8", "backslashreplace")
