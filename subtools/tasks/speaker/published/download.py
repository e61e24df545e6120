"""Downloading a published model into the cache, from its publisher or a mirror."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

from subtools.errors import SubtoolsError
from subtools.files.fetching import DownloadError, fetch, offline_switch
from subtools.system.installation import require
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.published.cache import cached_directory, copy_model, filling
from subtools.tasks.speaker.published.catalogue import HF, Release, catalogue
from subtools.tasks.speaker.published.hugging_face import Repository
from subtools.tasks.speaker.published.recognition import import_known


def download_model(name: str) -> None:
    """Fetch a model of the catalogue, or hf:owner/name, and import it into the cache."""
    entry, out = catalogue().get(name), cached_directory(name)
    if entry:
        require(f"importing {name}", "torch")
    with filling(name) as folder:
        if out.exists():  # another job has made it meanwhile
            return
        try:
            source = fetch_release(entry, folder) if entry else _fetch_repository(name, folder)
        except DownloadError as error:
            raise SubtoolsError(f"{str(error).rstrip('.')}.\n{_by_hand(name)}") from error
        try:
            if (folder / "config" / "model.json").is_file():  # a repository that holds a model directory of ours
                copy_model(folder, out)
            else:
                import_known(Source(source), out, name)
        finally:
            shutil.rmtree(folder)  # also after a refusal, so that the next try does not meet the same file


def cached_file(release: Release) -> Path:
    """The file of a release that is used as it is published, such as the segmentation model. It is fetched once."""
    path = cached_directory(release.name) / release.files[0]
    if path.is_file():
        return path
    with filling(release.name) as folder:
        if path.is_file():  # another job has fetched it meanwhile
            return path
        try:
            fetched = fetch_release(release, folder)
        except DownloadError as error:
            remedy = f"To do without the download, fetch {_url(release, release.files[0])} and save it as {path}"
            raise SubtoolsError(f"{error}. {remedy}") from error
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(fetched, path)
        shutil.rmtree(folder)
    return path


def fetch_release(release: Release, folder: Path) -> Path:
    """Fetch a release's files into `folder`, and return the path of its weights."""
    _refuse_offline(release.name)
    _announce(release.name, release.licence_text)
    mirror = os.environ.get("SUBTOOLS_MIRROR", "").rstrip("/")
    for file in release.files:
        checksum = release.sha256 if file == release.files[0] else None
        if mirror:
            fetch(f"{mirror}/{release.name}/{quote(file)}", checksum, folder / file)
        elif release.address.startswith(HF):
            Repository.parse(release.address).fetch(file, checksum, folder)
        else:
            fetch(_url(release, file), checksum, folder / file)
    return folder / release.files[0]


def _fetch_repository(name: str, folder: Path) -> Path:
    """The same for hf:owner/name. All its files come from one commit."""
    repository = Repository.parse(name)
    _refuse_offline(name)
    commit, checksums, licence = repository.listing()
    _announce(repository.id, licence)
    for file, checksum in checksums.items():
        repository._replace(revision=commit).fetch(file, checksum, folder)
    weights = folder / next(iter(checksums))
    return folder if weights.suffix == ".raw" else weights  # Kaldi's files lie in several folders


def _refuse_offline(name: str) -> None:
    if switch := offline_switch():
        raise DownloadError(f"{name} is not in the cache, and {switch} forbids downloading it")


def _announce(name: str, licence: str) -> None:
    # Not through logging, which a program that uses the API may not show.
    print(f"Downloading {name}, once. Its licence: {licence}.", file=sys.stderr)


def _url(release: Release, file: str) -> str:
    """Where the publisher has this file."""
    if not release.address.startswith(HF):
        return f"{release.address}/{quote(file)}"
    repository = Repository.parse(release.address)
    return f"{repository.page}/resolve/{repository.revision or 'main'}/{quote(file)}"


def _by_hand(name: str) -> str:
    """What to fetch elsewhere, and the command after which the name works."""
    if entry := catalogue().get(name):
        wanted, source, out = " and ".join(_url(entry, file) for file in entry.files), entry.files[0], name
    else:
        repository = Repository.parse(name)
        wanted = f"{repository.file or 'the weights and their YAML file'} from {repository.page}"
        source, out = repository.file or "FOLDER", repository.id.partition("/")[2]
    claim = [] if entry and entry.sha256 else ["--as", name]
    command = shlex.join(["subtools", "import-model", *claim, "auto", source, f"exp/{out}"])
    return f"To do without the download, fetch {wanted} by hand, and run `{command}`. After that, the name works"
