"""Downloads that resume, are checked, and unpack only inside their own folder."""

import hashlib
import http.client
import logging
import lzma
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from pathlib import Path

from tqdm import tqdm

from subtools.errors import SubtoolsError
from subtools.files.locks import locked

log = logging.getLogger(__name__)

USER_AGENT = "subtools"  # some hosts refuse Python's own
_TIMEOUT = 30  # seconds without an answer


class DownloadError(SubtoolsError):
    """A file did not arrive whole. The caller adds a remedy of its own."""


def offline_switch() -> str | None:
    """The environment variable that forbids downloading models, if one does."""
    switches = ("SUBTOOLS_OFFLINE", "HF_HUB_OFFLINE")
    return next((name for name in switches if os.environ.get(name, "").lower() in ("true", "1", "yes", "on")), None)


def fetch_and_unpack(url: str, md5: str, directory: Path, member: Path) -> None:
    """Make directory/member from a .tar.gz. The folder appears last, so it is whole if it is there."""
    with locked(directory):
        if (directory / member).is_dir():
            return
        archive = directory / url.rsplit("/", 1)[1]
        try:
            fetch(url, md5, archive)
        except DownloadError as error:
            raise SubtoolsError(
                f"{error}. If this machine is offline, fetch the file elsewhere and put it at {archive}, or give a "
                "corpus with --corpus. A partial download is kept"
            ) from error
        scratch = directory / ".unpacking"
        shutil.rmtree(scratch, ignore_errors=True)
        unpack(archive, scratch)
        if not (scratch / member).is_dir():
            raise SubtoolsError(f"{archive} has no folder {member}")
        (directory / member).parent.mkdir(parents=True, exist_ok=True)
        for path in (scratch / member).parent.iterdir():
            if path.is_file():
                path.replace((directory / member).with_name(path.name))
        (scratch / member).rename(directory / member)
        shutil.rmtree(scratch)


def fetch(url: str, checksum: str | None, target: Path) -> None:
    """Download to `target`, going on from where an earlier try ended. A file that is there is only checked.

    The `checksum` is an MD5 or a SHA-256.
    """
    partial = target.with_name(target.name + ".part")
    algorithm = "md5" if len(checksum or "") == 32 else "sha256"
    if target.exists():
        if checksum and checksum_of(target, algorithm) != checksum:
            raise SubtoolsError(f"{target} does not have the published checksum {checksum}; remove it and run again")
        return
    log.info("downloading %s", url)
    target.parent.mkdir(parents=True, exist_ok=True)
    while True:
        before = partial.stat().st_size if partial.exists() else 0
        try:
            _transfer(url, partial, before)
            break
        except (OSError, http.client.HTTPException, ValueError) as error:
            if partial.exists() and partial.stat().st_size > before:
                log.warning("the download broke off; going on from byte %d", partial.stat().st_size)
                continue
            raise DownloadError(f"cannot download {url}: {getattr(error, 'reason', error)}") from error
    if checksum and (found := checksum_of(partial, algorithm)) != checksum:
        partial.unlink()
        raise DownloadError(f"{url} arrived with the checksum {found}, not {checksum}; run again, or try a mirror")
    partial.rename(target)


def _transfer(url: str, partial: Path, have: int) -> None:
    headers = {"User-Agent": USER_AGENT} | ({"Range": f"bytes={have}-"} if have else {})
    request = urllib.request.Request(url, headers=headers)
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT)
    except urllib.error.HTTPError as error:
        if error.code == 416 and have:  # nothing follows what is here
            return
        raise
    with response:
        have = have if response.status == 206 else 0  # a server may ignore the range
        total = have + int(response.headers["Content-Length"]) if response.headers["Content-Length"] else None
        with (
            open(partial, "ab" if have else "wb") as stream,
            tqdm.wrapattr(response, "read", total, initial=have, disable=None) as source,
        ):
            shutil.copyfileobj(source, stream)
            if total and stream.tell() < total:
                raise ConnectionError("the connection closed early")


def checksum_of(path: Path, algorithm: str = "sha256") -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def unpack(archive: Path, directory: Path) -> None:
    """Unpack the plain files of a zip or a tar archive, compressed or not."""
    try:
        if not tarfile.is_tarfile(archive):
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(directory)  # which stays inside the folder
            return
        with tarfile.open(archive, "r|*") as tar:
            # Debian 12's Python has no filter, so the names are checked here as well.
            tar.extraction_filter = getattr(tarfile, "data_filter", None)
            for entry in tar:
                if not (directory / entry.name).resolve().is_relative_to(directory.resolve()):
                    raise SubtoolsError(f"{archive} would write outside its folder, to {entry.name}")
                if entry.isfile():
                    tar.extract(entry, directory, set_attrs=False)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise SubtoolsError(f"{archive} is damaged, or is no tar or zip archive ({error}); fetch it again") from error
