"""Kaldi's option files, with one `--name=value` a line, read into dataclasses."""

import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from subtools.errors import SubtoolsError, excerpt, suggestion
from subtools.files.text import read_lines
from subtools.system.installation import bundled

T = TypeVar("T")

_TRUTH = {"true": True, "t": True, "1": True, "": True, "false": False, "f": False, "0": False}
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


def option_types(kind: type) -> dict[str, type]:
    """The type of each field of an options dataclass, with `| None` taken off."""
    hints = get_type_hints(kind)
    return {field.name: (get_args(hints[field.name]) or [hints[field.name]])[0] for field in dataclasses.fields(kind)}


def load_options(kind: type[T], path: Path | None = None, overrides: Mapping[str, object] | None = None) -> T:
    """Fill an options dataclass from its defaults, the file and `overrides`. A later setting wins, as in Kaldi."""
    types = option_types(kind)
    values: dict[str, Any] = {}
    lines = read_lines(path) if path else ()
    for number, line in lines:
        if text := line.partition("#")[0].strip():
            if not text.startswith("--"):
                raise SubtoolsError(f"{path}:{number}: expected --name=value, found {excerpt(text)}")
            name, *value = text[2:].split("=" if "=" in text else None, 1) or [""]
            values |= _converted(types, name, "".join(value).strip().strip("\"'"), f"{path}:{number}: ")
    for name, given in (overrides or {}).items():
        if given is not None:
            values |= _converted(types, name, str(given), "")
    return kind(**values)


def _converted(types: dict[str, type], name: str, text: str, where: str) -> dict[str, Any]:
    field = name.strip().lower().replace("-", "_")
    flag = "--" + field.replace("_", "-")
    if field in _NO_EFFECT:
        return {}
    if field in _FIXED:
        if text not in _FIXED[field][0]:
            raise SubtoolsError(f"{where}remove {flag}={text}: {_FIXED[field][1]}")
        return {}
    if field not in types:
        known = ["--" + other.replace("_", "-") for other in types]
        raise SubtoolsError(f"{where}unknown option {flag}; {suggestion(flag, known)}")
    try:
        value = _TRUTH[text.lower()] if types[field] is bool else types[field](text)
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[types[field]]
        raise SubtoolsError(f"{where}{flag} must be {wanted}, not {excerpt(text)}") from None
    return {field: value}
