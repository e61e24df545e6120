"""Kaldi's raw nnet3 files, binary or text, as far as x-vector networks use them."""

import io
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from subtools.errors import DataError, SubtoolsError, excerpt
from subtools.kaldi.matrices import read_array

AFFINE = ("NaturalGradientAffineComponent", "AffineComponent", "FixedAffineComponent")
# Other kinds may hold lists of integers, whose length the binary form does not tell without knowing the kind.
_KINDS = (
    *AFFINE,
    *("RectifiedLinearComponent", "BatchNormComponent", "LogSoftmaxComponent", "SoftmaxComponent"),
    *("StatisticsExtractionComponent", "StatisticsPoolingComponent"),
)
# The binary form gives a number's size, but not whether it is an integer.
_INTEGER = re.compile(r"(Block|Input)?Dim|\w+Period|\w+Context|Rank\w+|NumComponents|NumLogCountFeatures")
_BINARY = b"\0B"
_HEADER = re.compile(rb"(\0B|\xef\xbb\xbf)?\s*<Nnet3> ?")
_TOKEN = re.compile(rb"\s*([!-~]+)\s?")
_BLANKS = re.compile(rb"\s*")


class Component(NamedTuple):
    kind: str
    fields: dict[str, Any]  # numbers, truth values and arrays, by their tags without the brackets


class Nnet3(NamedTuple):
    """A network. Each node has the settings of its line, such as `component`, `input` and `dim`."""

    nodes: dict[str, dict[str, str]]
    components: dict[str, Component]


def is_nnet3(start: bytes) -> bool:
    return bool(_HEADER.match(start))


def parse_nodes(lines: list[str]) -> dict[str, dict[str, str]]:
    """By name, the nodes of lines such as `output-node name=output input=tdnn6.affine`."""
    nodes = {}
    for line in lines:
        kind, *words = re.split(r"\s+([\w-]+)=", line.partition("#")[0].strip())
        settings = dict(zip(words[::2], words[1::2], strict=True))
        if kind.endswith("-node") and "name" in settings:
            nodes[settings["name"]] = settings
        elif kind:
            raise DataError(f"expected a node, and found {excerpt(line)}")
    return nodes


def read_nnet3(path: Path) -> Nnet3:
    data = path.read_bytes()
    if not (header := _HEADER.match(data)):
        raise SubtoolsError(f"{path} is not a raw nnet3 model: it does not start with <Nnet3>")
    try:
        if (end := data.find(b"<NumComponents>")) < 0:
            raise DataError("it is cut short")
        nodes = parse_nodes(data[header.end() : end].decode(errors="replace").splitlines())
        return Nnet3(nodes, _components(Cursor(data, end), path))
    except (DataError, ValueError, struct.error) as error:
        raise SubtoolsError(f"{path} is damaged: {error}") from error


def _components(cursor: "Cursor", path: Path) -> dict[str, Component]:
    count, components = cursor.value(cursor.tag()), {}
    tag = cursor.tag()
    while tag == "ComponentName":
        name, component = cursor.token(), Component(cursor.tag(), {})
        if component.kind not in _KINDS:
            raise SubtoolsError(f"{path}: {name} is a {component.kind}, which Kaldi's x-vector networks do not have")
        while (tag := cursor.tag()) not in ("ComponentName", "/Nnet3"):
            component.fields[tag] = cursor.value(tag)
        components[name] = component
    if len(components) != count:
        raise DataError(f"it has {len(components)} components, and says that it has {count}")
    return components


class Cursor:
    """Reads in turn the tags and values of any of Kaldi's objects, from `position` on."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data, self._at, self._binary = data, position, data.startswith(_BINARY)

    def token(self) -> str:
        if not (match := _TOKEN.match(self._data, self._at)):
            raise DataError(f"it is cut short or garbled at byte {self._at}")
        self._at = match.end()
        return match[1].decode()

    def tag(self) -> str:
        token = self.token()
        if not (token.startswith("<") and token.endswith(">")):
            raise DataError(f"expected a tag before byte {self._at}, and found {excerpt(token, 30)}")
        return token[1:-1]

    def value(self, tag: str) -> Any:
        """What follows a tag; None if that is the next tag."""
        if not self._binary and (blanks := _BLANKS.match(self._data, self._at)):
            self._at = blanks.end()
        ahead = self._data[self._at : self._at + 3]
        if ahead.startswith(b"<"):
            return None
        if ahead.startswith((b"[", b"FM ", b"FV ", b"DM ", b"DV ")):
            return self.array()
        if ahead.startswith((b"T", b"F")):
            self._at += 1
            return ahead.startswith(b"T")
        if not self._binary:
            return int(self.token()) if _INTEGER.fullmatch(tag) else float(self.token())
        forms = {b"\4": "<xi" if _INTEGER.fullmatch(tag) else "<xf", b"\10": "<xd"}
        if not (form := forms.get(ahead[:1])):
            raise DataError(f"it is cut short or garbled at byte {self._at}")
        (number,) = struct.unpack_from(form, self._data, self._at)
        self._at += struct.calcsize(form)
        return number

    def array(self) -> Any:
        # Inside an object, an array lacks the mark that tells binary from text.
        mark = _BINARY if self._binary else b""
        stream: io.BufferedReader = io.BufferedReader(io.BytesIO(mark + memoryview(self._data)[self._at :]))
        array = read_array(stream)
        self._at += stream.tell() - len(mark)
        return array
