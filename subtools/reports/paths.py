"""Keeping the user's folders, which name people and projects, out of pages that are sent on."""

import re

_BEFORE = r"""\s'"`(\[{=:,"""  # what a path follows in a message, a command or a setting
# An absolute path, one from a home folder, or one that climbs.
_START = re.compile(rf"(?<![^{_BEFORE}])(?=/\S|~\w*/|(?:[^{_BEFORE}/]+/)*\.\./)")


def without_folders(text: str) -> str:
    """The text with only the last name of each path that leads out of the working directory.

    >>> without_folders("cannot read /home/ann/my calls/a.wav: it is cut short")
    'cannot read .../a.wav: it is cut short'
    """
    return "".join(map(_shortened, text.splitlines(keepends=True)))


def _shortened(line: str) -> str:
    # A folder's name may hold spaces, so a path is taken to reach to the last slash before the next path.
    start, *paths = _START.split(line)
    for path in paths:
        folders, _, name = path.rpartition("/")
        start += f".../{name}" if folders.strip("./") else path
    return start
