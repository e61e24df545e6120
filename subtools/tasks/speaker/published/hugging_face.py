"""Repositories on Hugging Face: their names, which of their files hold a model, and fetching those."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from subtools.errors import SubtoolsError, first_few
from subtools.files.fetching import USER_AGENT, DownloadError, checksum_of
from subtools.models.foreign.files import weight_files
from subtools.system.installation import __version__, require
from subtools.tasks.speaker.published.catalogue import HF

# The small files that importers read beside the weights.
_COMPANIONS = ("*.yaml", "*config*.json", "*.conf", "*.config", "*_chunk_size", "*.vec", "*.mat", "plda*")
_OUR_FILES = re.compile(r"final\.params|model\.onnx|(config|backend)/\w[\w.]*")


class Listing(NamedTuple):
    """A model in a repository, at one commit."""

    commit: str | None
    checksums: dict[str, str | None]  # of each file to fetch, the weights first
    licence: str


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

    def listing(self) -> Listing:
        with self._hub() as api:
            info = api.model_info(self.id, revision=self.revision, files_metadata=True, timeout=30)
        checksums = {file.rfilename: file.lfs.sha256 if file.lfs else None for file in info.siblings or ()}
        needed = {file: checksums[file] for file in _needed_files(self, list(checksums))}
        licence = info.card_data.get("license") if info.card_data else None
        return Listing(info.sha or self.revision, needed, f"{licence or 'not stated'}; see {self.page}")

    def fetch(self, file: str, checksum: str | None, folder: Path) -> None:
        with self._hub() as api:
            path = Path(api.hf_hub_download(self.id, file, revision=self.revision, local_dir=folder))
        if checksum and (found := checksum_of(path)) != checksum:
            path.unlink()
            raise DownloadError(f"{file} of {self.id} arrived with the checksum {found}, not {checksum}")

    @contextmanager
    def _hub(self) -> Iterator[Any]:
        """Gives the hub's client, and turns its failures into DownloadError."""
        require("a model from Hugging Face", "huggingface_hub")
        from huggingface_hub import HfApi

        endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
        try:
            yield HfApi(endpoint, library_name=USER_AGENT, library_version=__version__)
        except Exception as error:  # they come from the hub's library and its HTTP client, and share no base class
            reason = " ".join(str(error).split()) or type(error).__name__
            raise DownloadError(f"cannot download {self.id} from Hugging Face: {reason}") from error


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
