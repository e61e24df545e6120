"""Tar shards in WebDataset's format: a sample is the run of files that share a name up to its first dot."""

import io
import json
import os
import re
import tarfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import soundfile

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.files import digest
from subtools.files.atomic import atomic_write
from subtools.files.records import read_json
from subtools.files.text import read_lines, to_bytes
from subtools.kaldi.streams import check_commands, open_input

SIZES = "sizes.json"
MAX_MEMBER = 2**30  # bytes
MAX_SHARDS = 10**6
_AUDIO = ("flac", "wav", "mp3", "m4a", "ogg", "opus")
_MEMBER = re.compile(r"((?:.*/)?[^./][^./]*)\.([^/]+)")


class Sample(NamedTuple):
    key: str
    files: dict[str, bytes]  # by suffix, such as flac or json

    def audio_file(self) -> tuple[str, bytes]:
        """The name and the bytes of the sample's audio."""
        for suffix in _AUDIO:
            if suffix in self.files:
                return f"{self.key}.{suffix}", self.files[suffix]
        raise DataError(f"it has no audio file ({', '.join(_AUDIO)})")


def sample_key(utterance: str) -> str:
    """An utterance id as a key, which WebDataset ends at its first dot."""
    return quote(to_bytes(utterance), safe="").replace(".", "%2E")


def encoded_audio(samples: Array, rate: int, suffix: str = "flac") -> bytes:
    """int16 samples as the bytes of an audio file."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, format=suffix)
    return buffer.getvalue()


def write_shard(path: Path, samples: Iterable[Sample]) -> None:
    """Write a tar file with no times or owners, so that the same samples give the same bytes."""
    with atomic_write(path, binary=True) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
        for sample in samples:
            for suffix, data in sample.files.items():
                member = tarfile.TarInfo(f"{sample.key}.{suffix}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def read_shard(location: str, skip: int = 0) -> Generator[Sample, None, None]:
    """The samples of a file or of `command |`, after the first `skip`, whose data is passed over where possible."""
    with ExitStack() as stack:
        stream = stack.enter_context(open_input(location))
        try:
            archive = stack.enter_context(tarfile.open(fileobj=stream, mode="r:*" if stream.seekable() else "r|*"))
            sample, number = Sample("", {}), -1
            for member in archive:
                if not member.isfile() or not (match := _MEMBER.fullmatch(member.name)):
                    continue
                if match[1] != sample.key:
                    if number >= skip:
                        yield sample
                    sample, number = Sample(match[1], {}), number + 1
                if member.size > MAX_MEMBER:
                    raise DataError(f"{member.name} is larger than the limit of {MAX_MEMBER >> 30} GiB")
                if number >= skip and (content := archive.extractfile(member)):
                    sample.files[match[2].lower()] = content.read()
        except Exception as error:  # tarfile and each decompressor have errors of their own
            raise DataError(f"it is damaged or cut short ({' '.join(str(error).split())[:100]})") from error
        if number >= skip:
            yield sample


def count_samples(location: str) -> int:
    try:
        return sum(1 for _ in read_shard(location))
    except DataError as error:
        raise SubtoolsError(f"{location} has no count in {SIZES}, and it cannot be counted: {error}") from error


def expand(pattern: str, folder: Path) -> Iterator[str]:
    """The shards of `a/{000..015}.tar`, `command {0..3} |` or `pipe:command {0..3}`. Paths start in `folder`."""
    from braceexpand import braceexpand  # which an environment that only runs exports may lack

    if pattern.startswith("pipe:"):
        pattern = pattern.removeprefix("pipe:") + " |"
    try:
        for number, name in enumerate(braceexpand(pattern, escape=False)):
            if number == MAX_SHARDS:
                raise SubtoolsError(f"{pattern} names more than the limit of {MAX_SHARDS:,} shards")
            yield name if name.endswith("|") else os.path.join(folder, name)
    except ValueError:
        raise SubtoolsError(f"the braces of {pattern} do not match; write them as in {{000..015}}.tar") from None


class ShardList:
    """A file of shards with the number of samples in each. A line is a pattern, or one shard, a tab and its count."""

    is_wav = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.locations: list[str] = []
        given, folder = {}, path.parent.absolute()
        for number, line in read_lines(path):
            if line.startswith("#"):
                continue
            first = len(self.locations)
            if counted := re.fullmatch(r"(.+)\t([0-9]{1,15})", line):
                self.locations.append(counted[1] if counted[1].endswith("|") else os.path.join(folder, counted[1]))
                given[self.locations[-1]] = int(counted[2])
            else:
                self.locations += expand(line, folder)
            check_commands(self.locations[first:], f"{path}:{number}")
        others = [location for location in self.locations if location not in given]
        given |= zip(others, _sizes(others, path.with_suffix("")), strict=True)
        self.sizes = np.array([given[location] for location in self.locations], np.int64)

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def fingerprint(self) -> str:
        """A digest of the counts alone, as shards may move, or be fetched another way, and stay the same."""
        return digest(self.sizes.tolist())


def _sizes(locations: Sequence[str], usual: Path) -> list[int]:
    """Each shard's number of samples: from the sizes.json beside it (for a command, in `usual`), else by reading it."""
    known: dict[Path, Mapping[str, object]] = {}
    sizes = []
    for location in locations:
        piped = location.endswith("|")
        file = (usual if piped else Path(location).parent) / SIZES
        if file not in known:
            known[file] = read_json(file) if file.is_file() else {}
        names = re.findall(r"[^\s/'\"|]+", location) if piped else [os.path.basename(location)]
        size = next((known[file][name] for name in names if name in known[file]), None)
        if size is None:
            size = count_samples(location)
        if not isinstance(size, int) or size < 0:
            raise SubtoolsError(f"{file}: the count of {location} is {json.dumps(size)}, not a whole number")
        sizes.append(size)
    return sizes
