"""Typed settings: frozen dataclasses whose fields are made by `option`.

YAML files, `--set a.b=c` and Kaldi's option files (kaldi/options.py) all fill them through `Checker`, and `recorded`
gives them as files hold them.
"""

import math
import operator
import re
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, dataclass_transform, get_args, get_origin, get_type_hints

from subtools.errors import SubtoolsError, suggestion
from subtools.files.text import read_text

S = TypeVar("S")

_TRUTH = dict.fromkeys(("true", "t", "1", "yes", "y", "on"), True)
_TRUTH |= dict.fromkeys(("false", "f", "0", "no", "n", "off"), False)
_WANTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LIMITS: dict[str, tuple[Callable[[float, float], bool], str]] = {
    "ge": (operator.ge, "at least"),
    "gt": (operator.gt, "greater than"),
    "le": (operator.le, "at most"),
    "lt": (operator.lt, "less than"),
    "multiple_of": (lambda value, step: value % step == 0, "a multiple of"),
}
_hints = cache(get_type_hints)
_MOST_FAULTS = 20  # to name at once
_SHORT = reprlib.Repr()  # for a value in a message
_SHORT.maxstring, _SHORT.maxlevel = 200, 2


def option(
    default: object,
    meaning: str,
    *,
    later: bool = False,
    parse: Callable[[Any], object] | None = None,
    empty: bool = True,
    **limits: float,
) -> Any:
    """A setting with its help. A `default` of MISSING makes it required, and a section's may be a dict of changes.

    Mark one that is added to a released class as `later`; see `recorded`. `parse` rewrites a given value before it is
    checked. `empty=False` refuses an empty list or text. The `limits` ge, gt, le, lt and multiple_of hold for every
    number in the value.
    """
    metadata = {"help": meaning, "later": later, "parse": parse, "empty": empty, "limits": limits}
    if isinstance(default, dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, init=False)
class Settings:
    """A section of an experiment. A subclass is a frozen dataclass whose constructor checks and converts its values.

    Rules between several settings go into `__post_init__`, which raises a ValueError.
    """

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, init=False, kw_only=True)

    def __init__(self, **given: Any) -> None:
        Checker(type(self)).fill(self, given, "")

    @classmethod
    def completed(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The given values with any defaults that depend on them, before they are checked."""
        return given

    def always_recorded(self) -> dict[str, Any]:
        """Values that `recorded` must not leave out."""
        return {}


def validated(kind: type[S], tree: Mapping[str, Any], source: str) -> S:
    """Typed settings from nested dictionaries, or one error that names the faults."""
    try:
        return Checker(kind).value(kind, tree, "", {})
    except SubtoolsError as error:
        raise SubtoolsError(f"{source}: {error}") from None


def recorded(settings: Any) -> Any:
    """Settings as files hold them. A later one is left out at its default, so that old fingerprints stay the same."""
    if isinstance(settings, dict):
        return {name: recorded(value) for name, value in settings.items()}
    if isinstance(settings, list | tuple):
        return [recorded(value) for value in settings]
    if not is_dataclass(settings):
        return settings
    values = ((one, getattr(settings, one.name)) for one in fields(settings))
    tree = {one.name: recorded(x) for one, x in values if not (one.metadata.get("later") and x == default_of(one))}
    return merged(tree, recorded(settings.always_recorded())) if isinstance(settings, Settings) else tree


def default_of(setting: "Field[Any]") -> Any:
    return setting.default if setting.default_factory is MISSING else setting.default_factory()


def setting_types(kind: Any) -> dict[str, Any]:
    """The annotation of each setting of a dataclass."""
    hints = _hints(kind)
    return {one.name: hints[one.name] for one in fields(kind)}


def alternatives(annotation: Any) -> list[Any]:
    """The types that an annotation allows, but for None."""
    is_union = get_origin(annotation) in (Union, UnionType)
    return [kind for kind in (get_args(annotation) if is_union else [annotation]) if kind is not NoneType]


def one_or_more(value: Any) -> Sequence[Any]:
    """A value as a list: a single item may stand for one, and null for an empty one."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


class Checker:
    """Converts given values to their settings' types, or says what is wrong. `root` is searched for suggestions."""

    def __init__(self, root: type) -> None:
        self._root = root

    def fill(self, settings: Any, given: Mapping[str, Any], name: str) -> None:
        """Initialise the dataclass `settings`, which messages call `name`."""
        kind, prefix, faults = type(settings), f"{name}." if name else "", []
        given = kind.completed(dict(given)) if isinstance(settings, Settings) else given
        for one in fields(kind):
            try:
                object.__setattr__(settings, one.name, self.setting(kind, one, given, prefix + one.name))
            except SubtoolsError as error:
                faults.append(str(error))
        faults += [self._unknown(kind, prefix, str(key)) for key in given if key not in setting_types(kind)]
        if faults:
            raise SubtoolsError("\n  ".join(faults[:_MOST_FAULTS]))
        try:
            if hasattr(settings, "__post_init__"):
                settings.__post_init__()
        except (ValueError, SubtoolsError) as error:
            raise SubtoolsError(f"{name}: {error}" if name else str(error)) from None

    def setting(self, kind: Any, one: "Field[Any]", given: Mapping[str, Any], name: str) -> Any:
        """The value of one field: the given one, or its default."""
        annotation, default = _hints(kind)[one.name], default_of(one)
        value = given.get(one.name, default)
        if value is MISSING:
            raise SubtoolsError(f"{name} is missing")
        if is_dataclass(annotation):  # a heading with all its lines commented out means the defaults
            value = default if value is None else _combined(default, value)
        if parse := one.metadata.get("parse"):
            value = parse(value)
        value = self.value(annotation, value, name, one.metadata.get("limits", {}))
        if not (value or one.metadata.get("empty", True)):
            raise SubtoolsError(f"{name} cannot be empty")
        return value

    def value(self, annotation: Any, value: Any, name: str, limits: Mapping[str, float]) -> Any:
        if annotation is Any or (value is None and NoneType in get_args(annotation)):
            return value
        *others, kind = alternatives(annotation)
        for other in others:
            with suppress(SubtoolsError):
                return self.value(other, value, name, limits)
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Literal:
            if value not in parts:
                raise _fault(name, value, " or ".join(map(repr, parts)))
            return parts[parts.index(value)]
        if origin is tuple:
            items = one_or_more(value)
            kinds = parts[:1] * len(items) if ... in parts else parts
            if len(items) != len(kinds):
                raise _fault(name, value, f"a list of {len(kinds)}")
            return tuple(self.value(own, item, name, limits) for own, item in zip(kinds, items, strict=True))
        if origin is not dict and not is_dataclass(kind):
            return _scalar(kind, value, name, limits)
        if origin is None and isinstance(value, kind):
            return value
        if not isinstance(value, Mapping):
            raise _fault(name, value, "a section of `name: value` lines")
        if origin is dict:
            return {str(key): self.value(parts[1], item, f"{name}.{key}", limits) for key, item in value.items()}
        self.fill(section := object.__new__(kind), value, name)
        return section

    def _unknown(self, kind: Any, prefix: str, key: str) -> str:
        if elsewhere := [name for name in _names(self._root) if name.rpartition(".")[2] == key]:
            return f"unknown setting {prefix}{key}; did you mean {' or '.join(elsewhere)}?"
        hint = suggestion(key, setting_types(kind)).replace("you mean ", f"you mean {prefix}")
        return f"unknown setting {prefix}{key[:80]}; {hint}"


def _scalar(kind: Any, given: Any, name: str, limits: Mapping[str, float]) -> Any:
    try:
        value = _TRUTH[str(given).lower()] if kind is bool else _number_or_text(kind, given)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise _fault(name, given, _WANTED.get(kind, kind)) from None
    if kind is int and abs(value) >= 2**63:
        raise _fault(name, given, "small enough for 64 bits")
    for rule, limit in limits.items() if kind in (int, float) else ():
        holds, words = _LIMITS[rule]
        if not holds(value, limit):
            raise _fault(name, given, f"{words} {limit:,}")
    return value


def _number_or_text(kind: Any, given: Any) -> Any:
    """Convert without loss. `true` is no number, or `ring_loss: true` would pass as a weight of 1."""
    if given is True or (kind is str and type(given) not in (str, int)):
        raise ValueError
    value = kind(given)
    if (kind is int and value != given and not isinstance(given, str)) or (kind is float and not math.isfinite(value)):
        raise ValueError
    return value


def _fault(name: str, value: object, wanted: str) -> SubtoolsError:
    return SubtoolsError(f"{name} is {_SHORT.repr(value)}, but should be {wanted}")


def _names(kind: Any, prefix: str = "") -> Iterator[str]:
    """The dotted names of all the settings in a section."""
    for name, annotation in setting_types(kind).items():
        yield prefix + name
        for section in filter(is_dataclass, alternatives(annotation)):
            yield from _names(section, f"{prefix}{name}.")


def read_yaml(path: Path) -> dict[str, Any]:
    """The sections of a YAML file, as nested dictionaries."""
    from subtools.files.yaml_text import parse_yaml  # the data tools start without PyYAML

    tree = parse_yaml(read_text(path), str(path))
    if not isinstance(tree, dict | None):
        raise SubtoolsError(f"{path} is not an experiment: expected lines of `name: value`")
    return _nested(tree or {})


def to_yaml(settings: object) -> str:
    import yaml

    return yaml.safe_dump(recorded(settings), sort_keys=False, allow_unicode=True)


def parse_overrides(kind: type, overrides: Sequence[str]) -> dict[str, Any]:
    """`a.b=c` as {"a": {"b": c}}. A value is YAML if it is a number, a truth value, a list or a mapping; else text."""
    from subtools.files.yaml_text import parse_yaml

    tree: dict[str, Any] = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key.strip():
            raise SubtoolsError(f"--set {override}: expected name=value, such as --set train.epochs=10")
        if value.startswith(("[", "{", '"')) or re.fullmatch(r"[\w.+~-]*", value):
            with suppress(SubtoolsError):  # then it is text, such as the template `{} is heard`
                value = parse_yaml(value, key)
        tree = merged(tree, _nested({".".join(_spelled(kind, key.strip().split("."))): value}))
    return tree


def _spelled(kind: Any, parts: list[str]) -> Iterator[str]:
    """The parts of a dotted name, with `-` as `_` in ours. A name that the user gave to a section stays as it is."""
    for part in parts:
        ours = part.replace("-", "_")
        if get_origin(kind) is dict:
            kind = alternatives(get_args(kind)[1])[0]
            yield part if is_dataclass(kind) else ours  # the others are keyword arguments
        elif is_dataclass(kind):
            kind = alternatives(setting_types(kind).get(ours))[0]
            yield ours
        else:
            yield part if kind is Any else ours


def _nested(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Turn dotted keys such as `warmR.T_max` into sections."""
    result: dict[str, Any] = {}
    for key, value in tree.items():
        head, *rest = str(key).split(".")
        section = _nested(value) if isinstance(value, dict) else value
        for name in reversed(rest):
            section = {name: section}
        result[head] = _combined(result.get(head), section)
    return result


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` on top, section by section."""
    return {**base, **{key: _combined(base.get(key), value) for key, value in changes.items()}}


def _combined(old: object, new: object) -> object:
    return merged(old, new) if isinstance(old, dict) and isinstance(new, dict) else new


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def under(name: str, sections: Sequence[str]) -> bool:
    """Whether a dotted name is one of `sections`, or lies in one."""
    return any(name == section or name.startswith(section + ".") for section in sections)
