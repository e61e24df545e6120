"""`import-model`: a model directory of one's own, from another toolkit's files or from a published model."""

import logging
from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.published import cache
from subtools.tasks.speaker.published.names import resolve_model
from subtools.tasks.speaker.published.recognition import import_known

log = logging.getLogger(__name__)


def import_or_copy(source: Source, out: Path, name: str | None = None) -> str:
    """Make the model directory `out`, and return a line that describes it.

    A file that the catalogue knows, or that `name` says is a published model, is also kept in the cache.
    """
    if not source.path.exists():
        if not cache.is_name(str(source.path)):
            raise SubtoolsError(f"{source.path} does not exist")
        if name or source.frontend or source.epoch:
            raise SubtoolsError("a copy of a published model takes no options")
        cache.copy_model(resolve_model(source.path), out)
        return f"{out}: a copy of {source.path}"
    if (source.path / "config" / "model.json").is_file():
        raise SubtoolsError(f"{source.path} is a model directory of subtools already; use it as it is")

    described, entry = import_known(source, out, name)
    if name:
        _keep(name, out)
    elif entry:
        try:
            _keep(entry.name, out)
        except SubtoolsError as error:  # nobody asked for it, and the model itself is written
            log.warning("%s", error)
    return described


def _keep(name: str, model: Path) -> None:
    directory = cache.cached_directory(name)
    if directory.exists():
        log.info("the cache has %s already; to replace it, first remove %s", name, directory)
    else:
        cache.keep(name, model)
        log.info("the name %s works from now on; the cache has a copy in %s", name, directory)
