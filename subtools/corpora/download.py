"""Downloads that resume, are checked, and unpack only inside their own folder."""

import hashlib
import http.client
import logging
import shutil
import tarfile
import urllib.error
import urllib.request
from pathlib import Path

from tqdm import tqdm

from subtools.errors import SubtoolsError
from subtools.files import locked

log = logging.getLogger(__name__)

_TIMEOUT = 30  # seconds without an answer


def fetch_and_unpack(url: str, md5: str, directory: Path, member: Path) -> None:
    """Make directory/member from a .tar.gz. The folder appears last, so it is whole if it is there."""
    with locked(directory):
        if (directory / member).is_dir():
            return
        archive = directory / url.rsplit("/", 1)[1]
        fetch(url, md5, archive)
        scratch = directory / ".unpacking"
        shutil.rmtree(scratch, ignore_errors=True)
        _unpack(archive, scratch)
        if not (scratch / member).is_dir():
            raise SubtoolsError(f"{archive} has no folder {member}")
        (directory / member).parent.mkdir(parents=True, exist_ok=True)
        for path in (scratch / member).parent.iterdir():
            if path.is_file():
                path.replace((directory / member).with_name(path.name))
        (scratch / member).rename(directory / member)
        shutil.rmtree(scratch)


def fetch(url: str, md5: str, target: Path) -> None:
    """Download to `target`, going on from where an earlier try ended. A file that is there is only checked."""
    partial = target.with_name(target.name + ".part")
    if target.exists():
        if _md5(target) != md5:
            raise SubtoolsError(f"{target} does not have the published checksum {md5}; remove it and run again")
        return
    log.info("downloading %s", url)
    while True:
        before = partial.stat().st_size if partial.exists() else 0
        try:
            _transfer(url, partial, before)
            break
        except (OSError, http.client.HTTPException, ValueError) as error:
            if partial.exists() and partial.stat().st_size > before:
                log.warning("the download broke off; going on from byte %d", partial.stat().st_size)
                continue
            raise SubtoolsError(
                f"cannot download {url}: {getattr(error, 'reason', error)}. If this machine is offline, fetch the file "
                f"elsewhere and put it at {target}, or give a corpus with --corpus. A partial download is kept"
            ) from error
    if (found := _md5(partial)) != md5:
        partial.unlink()
        raise SubtoolsError(f"{url} arrived with the checksum {found}, not {md5}; run again, or try another mirror")
    partial.rename(target)


def _transfer(url: str, partial: Path, have: int) -> None:
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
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
            tqdm(total=total, initial=have, unit="B", unit_scale=True, disable=None) as bar,
        ):
            while block := response.read(2**16):
                bar.update(stream.write(block))
            if total and stream.tell() < total:
                raise ConnectionError("the connection closed early")


def _md5(path: Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _unpack(archive: Path, directory: Path) -> None:
    """Plain files only: tarfile's own filters are missing from early Python 3.11."""
    with tarfile.open(archive, "r|gz") as tar:
        for entry in tar:
            path = directory / entry.name
            if not path.resolve().is_relative_to(directory.resolve()):
                raise SubtoolsError(f"{archive} would write outside its folder, to {entry.name}")
            if entry.isfile() and (source := tar.extractfile(entry)):
                path.parent.mkdir(parents=True, exist_ok=True)
                with open(path, "wb") as stream:
                    shutil.copyfileobj(source, stream)
