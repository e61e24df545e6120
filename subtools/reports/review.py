"""The page on which a transcript is heard and corrected, as one HTML text. Its sources are in templates/review."""

import base64
import hashlib
import json
import os
from html import escape
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from subtools.files.text import printable

_SOURCES = Path(__file__).with_name("templates") / "review"
_SCRIPTS = ("transcript.js", "formats.js", "player.js", "editor.js")


def review_page(title: str, result: dict[str, Any], audio: Path | None, out: Path) -> str:
    """The page of one recording, to be saved as `out`. `result` is that of `Diarization.to_json`.

    It is safe to send on: it holds no sound, no voice print and no absolute path.
    """
    shown = {key: result.get(key) for key in ("turns", "segments", "language", "duration", "warnings")}
    shown["speakers"] = [{key: facts[key] for key in ("speaker", "score")} for facts in result["speakers"]]
    data = {"title": printable(title), "audio": audio and _link(audio, out), "result": shown}
    return _page(printable(title), data, "file.js", "media-src 'self' file: blob:")


def service_page() -> str:
    """The page at the service's root, which takes uploads and holds no data of its own."""
    return _page("subtools", None, "service.js", "media-src blob:; connect-src 'self'")


def _link(audio: Path, page: Path) -> str:
    """A relative URL, or only the file's name where the URL would spell out the whole path or the user's name."""
    target, folder = os.path.abspath(audio), os.path.dirname(os.path.abspath(page))
    common, home = Path(os.path.commonpath([target, folder])), Path.home()
    is_far = common == common.parent or (common in home.parents and Path(target).is_relative_to(home))
    return quote(os.fsencode(audio.name if is_far else os.path.relpath(target, folder)))


def _page(title: str, data: object, last_script: str, permissions: str) -> str:
    style, script = _source("page.css"), "\n".join(map(_source, (*_SCRIPTS, last_script)))
    return Template(_source("page.html")).substitute(
        title=escape(title),
        policy=f"default-src 'none'; base-uri 'none'; img-src data:; style-src '{_hash(style)}'; "
        f"script-src '{_hash(script)}'; {permissions}",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),  # so that no word can end the element
    )


def _source(name: str) -> str:
    return (_SOURCES / name).read_text("utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
