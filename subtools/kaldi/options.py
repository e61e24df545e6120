"""Kaldi's option files, with one `--name=value` a line, read into typed settings."""

from collections.abc import Mapping
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar, get_args

from subtools.errors import SubtoolsError, excerpt, suggestion
from subtools.files.text import read_lines
from subtools.settings import Checker, alternatives, setting_types
from subtools.system.installation import bundled

T = TypeVar("T")

# These change only what Kaldi's programs print or keep in memory.
_NO_EFFECT = {"verbose", "print_args", "debug_mel", "max_feature_vectors", "max_warnings", "vtln_low", "vtln_high"}
_FIXED = {
    "vtln_warp": ({"1", "1.0"}, "VTLN is not supported"),
    "vtln_map": ({""}, "VTLN is not supported"),
    "utt2spk": ({""}, "it serves VTLN, which is not supported"),
    "output_format": ({"kaldi"}, "only Kaldi archives are written"),
    "write_utt2dur": ({""}, "utt2dur is always written, in the data directory"),
}


def find_conf(name: str | Path, *folders: Path) -> Path:
    """Find a settings file in `folders`, in the current directory, or among those that come with subtools."""
    for folder in (*folders, Path(), bundled("conf")):
        if (folder / name).exists():
            return folder / name
    known = sorted(path.name for path in bundled("conf").iterdir() if path.suffix == Path(name).suffix)
    hint = f"; for one that comes with subtools, {suggestion(Path(name).name, known)}" if known else ""
    raise SubtoolsError(f"the settings file {name} does not exist{hint}")


def load_options(kind: type[T], path: Path | None = None, overrides: Mapping[str, object] | None = None) -> T:
    """Fill a dataclass of settings from its defaults, the file and `overrides`. A later one wins, as in Kaldi."""
    values: dict[str, Any] = {}
    for number, line in read_lines(path) if path else ():
        if text := line.partition("#")[0].strip():
            if not text.startswith("--"):
                raise SubtoolsError(f"{path}:{number}: expected --name=value, found {excerpt(text)}")
            name, *value = text[2:].split("=" if "=" in text else None, 1) or [""]
            values |= _checked(kind, name, "".join(value).strip().strip("\"'"), f"{path}:{number}: ")
    for name, given in (overrides or {}).items():
        values |= _checked(kind, name, given, "")
    return kind(**values)


def _checked(kind: Any, given_name: str, value: object, where: str) -> dict[str, Any]:
    """One option as {field: value}, or nothing if it has no effect."""
    name = given_name.strip().lower().replace("-", "_")
    flag, types = _flag(name), setting_types(kind)
    if name in _NO_EFFECT or (value is None and NoneType not in get_args(types.get(name))):
        return {}
    if name in _FIXED:
        if str(value) not in _FIXED[name][0]:
            raise SubtoolsError(f"{where}remove {flag}={value}: {_FIXED[name][1]}")
        return {}
    if name not in types:
        raise SubtoolsError(f"{where}unknown option {flag}; {suggestion(flag, map(_flag, types))}")
    if value == "" and bool in alternatives(types[name]):  # a bare --flag
        value = True
    return {name: Checker(kind).setting(kind, kind.__dataclass_fields__[name], {name: value}, where + flag)}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
