"""Downloading a model's files from its publisher or a mirror."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self
from urllib.parse import quote

from subtools.errors import SubtoolsError, first_few
from subtools.files.fetching import DownloadError, fetch
from subtools.system.installation import require
from subtools.tasks.speaker.importers.source import Source, weight_files
from subtools.tasks.speaker.published.catalogue import HF, Entry, Release, catalogue, sha256

MIRROR, OFFLINE = "SUBTOOLS_MIRROR", "SUBTOOLS_OFFLINE"
# The small files that importers read beside the weights.
_COMPANIONS = ("*.yaml", "*config*.json", "*.conf", "*.config", "*_chunk_size", "*.vec", "*.mat", "plda*")
_OUR_FILES = re.compile(r"final\.params|model\.onnx|(config|backend)/\w[\w.]*")


class Repository(NamedTuple):
    """A name of the form hf:owner/name[/file][@revision]."""

    id: str
    file: str | None
    revision: str | None

    @classmethod
    def parse(cls, name: str) -> Self:
        if not (match := re.fullmatch(rf"{HF}(\w[\w.-]*/\w[\w.-]*)(?:/([^@]+))?/?(?:@(\S+))?", name)):
            raise SubtoolsError(f"{name} names no repository; write hf:owner/name, or hf:owner/name/file@revision")
        return cls(*match.groups())

    @property
    def page(self) -> str:
        return f"https://huggingface.co/{self.id}"

    def fetch(self, file: str, checksum: str | None, folder: Path) -> None:
        with _hugging_face(self) as endpoint:
            from huggingface_hub import hf_hub_download

            path = Path(hf_hub_download(self.id, file, revision=self.revision, local_dir=folder, endpoint=endpoint))
        if checksum and (found := sha256(path)) != checksum:
            path.unlink()
            raise DownloadError(f"{file} of {self.id} arrived with the checksum {found}, not {checksum}")


def download(name: str, folder: Path) -> Source:
    """Fetch the files of a name from the catalogue, or of hf:owner/name, into `folder`, and print their licence."""
    entry = catalogue().get(name)
    repository = None if entry else Repository.parse(name)
    if entry:
        require(f"importing {name}", "torch")
    try:
        if repository:
            return _download_repository(name, repository, folder)
        return Source(download_release(catalogue()[name], folder))
    except SubtoolsError as error:
        if not (entry or isinstance(error, DownloadError)):  # such as a repository of several models
            raise
        raise SubtoolsError(f"{str(error).rstrip('.')}.\n{_by_hand(name, entry)}") from error


def download_release(release: Release, folder: Path) -> Path:
    """Fetch a release's files into `folder`, from the mirror if one is named. Returns the path of the weights."""
    _refuse_offline(release.name)
    _announce(release.name, release.licence_text)
    mirror = os.environ.get(MIRROR, "").rstrip("/")
    for file in release.files:
        checksum = release.sha256 if file == release.files[0] else None
        if mirror:
            fetch(f"{mirror}/{release.name}/{quote(file)}", checksum, folder / file)
        elif release.address.startswith(HF):
            Repository.parse(release.address).fetch(file, checksum, folder)
        else:
            fetch(url(release, file), checksum, folder / file)
    return folder / release.files[0]


def _refuse_offline(name: str) -> None:
    for switch in (OFFLINE, "HF_HUB_OFFLINE"):
        if os.environ.get(switch, "").lower() in ("true", "1", "yes", "on"):
            raise DownloadError(f"{name} is not in the cache, and {switch} forbids downloading it")


def _download_repository(name: str, repository: Repository, folder: Path) -> Source:
    _refuse_offline(name)
    with _hugging_face(repository) as endpoint:
        from huggingface_hub import HfApi

        info = HfApi(endpoint).model_info(repository.id, revision=repository.revision, files_metadata=True, timeout=30)
    checksums = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in info.siblings or ()}
    files = _needed_files(repository, list(checksums))
    licence = info.card_data.get("license") if info.card_data else None
    _announce(repository.id, f"{licence or 'not stated'}; see {repository.page}")
    pinned = repository._replace(revision=info.sha or repository.revision)  # all files of one commit
    for file in files:
        pinned.fetch(file, checksums[file], folder)
    return Source(folder if files[0].endswith(".raw") else folder / files[0])  # Kaldi's files lie in several folders


def _needed_files(repository: Repository, names: Sequence[str]) -> list[str]:
    """The weights, and then the files that describe them."""
    if "config/model.json" in names and not repository.file:
        return list(filter(_OUR_FILES.fullmatch, names))
    paths = [PurePosixPath(name) for name in names if not re.search(r"^/|(^|/)\.", name)]
    found = [path for path in paths if str(path) == repository.file] if repository.file else weight_files(paths)
    if not found:
        raise SubtoolsError(f"{repository.id} has no {repository.file or 'known file of weights'}: {first_few(names)}")
    if len(found) > 1:
        raise SubtoolsError(
            f"{repository.id} holds several models ({first_few(found)}); name one, as in {HF}{repository.id}/{found[0]}"
        )
    if found[0].suffix == ".onnx":
        return [str(found[0])]
    return [str(found[0]), *(str(path) for path in paths if any(map(path.match, _COMPANIONS)))]


@contextmanager
def _hugging_face(repository: Repository) -> Iterator[str | None]:
    """Gives the hub's address, if it is not the usual one, and turns the library's failures into DownloadError."""
    require("a model from Hugging Face", "huggingface_hub")
    try:
        yield os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
    except Exception as error:  # they come from the hub's library and its HTTP client, and share no base class
        reason = " ".join(str(error).split()) or type(error).__name__
        raise DownloadError(f"cannot download {repository.id} from Hugging Face: {reason}") from error


def _announce(name: str, licence: str) -> None:
    # Not through logging, which a program that uses the API may not show.
    print(f"Downloading {name}, once. Its licence: {licence}.", file=sys.stderr)


def url(release: Release, file: str) -> str:
    """Where the publisher has this file."""
    if not release.address.startswith(HF):
        return f"{release.address}/{quote(file)}"
    repository = Repository.parse(release.address)
    return f"{repository.page}/resolve/{repository.revision or 'main'}/{quote(file)}"


def _by_hand(name: str, entry: Entry | None) -> str:
    """What to fetch elsewhere, and the command after which the name works."""
    if entry:
        wanted, source, out = " and ".join(url(entry, file) for file in entry.files), entry.files[0], name
    else:
        repository = Repository.parse(name)
        wanted = f"{repository.file or 'the weights and their YAML file'} from {repository.page}"
        source, out = repository.file or "FOLDER", repository.id.partition("/")[2]
    claim = [] if entry and entry.sha256 else ["--as", name]
    command = shlex.join(["subtools", "import-model", *claim, "auto", source, f"exp/{out}"])
    return f"To do without the download, fetch {wanted} by hand, and run `{command}`. After that, the name works"
