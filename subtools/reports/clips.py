"""The sound that a report can play. It lies in a folder beside the page, so that the page itself holds no voice."""

import hashlib
from contextlib import suppress
from pathlib import Path

from subtools.files.atomic import atomic_write
from subtools.reports.page import Html

FOLDER = "report_audio"
_DIGITS = 16


class Clips:
    """Ask for a `player` for each clip, and `save` the clips beside the page."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def player(self, mp3: bytes) -> Html:
        # Named by its content, so that an older page never plays a newer page's clip.
        name = f"{hashlib.sha256(mp3).hexdigest()[:_DIGITS]}.mp3"
        self.files[name] = mp3
        return Html(f'<audio controls preload="none" src="{FOLDER}/{name}"></audio>')

    def save(self, directory: Path) -> None:
        """Replace an earlier report's clips. Only their owner may open the folder."""
        folder = directory / FOLDER
        for earlier in folder.glob("[0-9a-f]" * _DIGITS + ".mp3"):
            earlier.unlink()
        if not self.files:
            with suppress(OSError):  # there is none, or it holds other files
                folder.rmdir()
            return
        folder.mkdir(mode=0o700, exist_ok=True)
        for name, mp3 in self.files.items():
            with atomic_write(folder / name, binary=True) as stream:
                stream.write(mp3)
