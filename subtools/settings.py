"""Experiment files: YAML with `--set a.b=c` overrides, validated into typed settings. Nothing is evaluated."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from subtools.errors import SubtoolsError, suggestion


class Settings(BaseModel):
    """A section of an experiment."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _no_truth_value_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        """`ring_loss: true` would otherwise pass as a weight of 1."""
        if value is True and cls.model_fields[info.field_name or ""].annotation in (int, float, int | None):
            raise ValueError("it takes a number, not true")
        return value


S = TypeVar("S", bound=Settings)
Share = Annotated[float, Field(ge=0, le=1)]


def one_or_more(value: object) -> object:
    """Lets a setting that is a list be given as its one item."""
    return () if value is None else value if isinstance(value, list | tuple) else (value,)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML lets a repeated key replace the first in silence."""
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines:
                problem = f"{key.value} is set twice, first on line {lines[key.value]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: Path) -> dict[str, Any]:
    data = path.read_bytes()
    try:
        try:
            tree = yaml.load(data, _Loader)
        except yaml.reader.ReaderError:  # accents in a comment, saved in a Windows encoding
            tree = yaml.load(data.decode("cp1252", "replace"), _Loader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(problem) else ""
        raise SubtoolsError(f"{path}{f':{mark.line + 1}' if mark else ''}: not valid YAML: {problem}{hint}") from error
    if not isinstance(tree, dict | None):
        raise SubtoolsError(f"{path} is not an experiment: expected lines of `name: value`")
    return _nested(tree or {})


def _nested(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Dotted keys such as `warmR.T_max` become sections."""
    result: dict[str, Any] = {}
    for key, value in tree.items():
        head, dot, rest = str(key).partition(".")
        value = _nested({rest: value}) if dot else _nested(value) if isinstance(value, dict) else value
        result = merged(result, {head: value})
    return result


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """`a.b=c` as {"a": {"b": c}}. A value is YAML if it is a number, a truth value, a list or a mapping; else text."""
    tree: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise SubtoolsError(f"--set {override}: expected name=value, such as --set train.epochs=10")
        try:
            value = yaml.load(text, _Loader)
        except yaml.YAMLError:
            value = text
        if not (text.startswith(("[", "{", '"')) or re.fullmatch(r"[\w.+~-]*", text)):
            value = text  # such as a path with a colon or a #
        tree = merged(tree, _nested({key.strip().replace("-", "_"): value}))
    return tree


def validated(kind: type[S], tree: Mapping[str, Any], source: str) -> S:
    """Typed settings, or one error that names every fault."""
    try:
        return kind.model_validate(_without_empty_sections(kind, tree))
    except ValidationError as error:
        faults = dict.fromkeys(_explain(kind, detail) for detail in error.errors())
        raise SubtoolsError(f"{source}: " + "\n  ".join(faults)) from None


def _section(kind: type[BaseModel], name: object) -> type[BaseModel] | None:
    field = kind.model_fields.get(str(name))
    return _model_in(field.annotation) if field and get_origin(field.annotation) is not dict else None


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _without_empty_sections(kind: type[BaseModel], tree: Mapping[str, Any]) -> dict[str, Any]:
    """A heading with all its lines commented out means the defaults."""
    result = {}
    for name, value in tree.items():
        section = _section(kind, name)
        if not (section and value is None):
            result[name] = _without_empty_sections(section, value) if section and isinstance(value, dict) else value
    return result


def _names(kind: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name in kind.model_fields:
        yield prefix + name
        if section := _section(kind, name):
            yield from _names(section, f"{prefix}{name}.")


def _explain(kind: type[BaseModel], detail: Any) -> str:
    name = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        *parents, last = name.split(".")
        known = list(_names(kind))
        if elsewhere := [other for other in known if other.split(".")[-1] == last]:
            return f"unknown setting {name}; did you mean {' or '.join(elsewhere)}?"
        for parent in parents:  # a name that is no field is a key that the user chose, such as a back end's
            kind = (_model_in(kind.model_fields[parent].annotation) or kind) if parent in kind.model_fields else kind
        siblings = list(kind.model_fields)
        hint = suggestion(last, siblings).replace("you mean ", "you mean " + "".join(f"{part}." for part in parents))
        return f"unknown setting {name}; {hint}"
    if detail["type"] == "missing":
        return f"{name} is missing"
    if detail["type"] == "value_error":
        return (f"{name}: " if name else "") + str(detail["ctx"]["error"])
    problem = "should be a section of `name: value` lines" if detail["type"] == "model_type" else detail["msg"]
    return f"{name} is {detail['input']!r}, but {problem.replace('Input should', 'should')}"


def flattened(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def under(name: str, sections: Sequence[str]) -> bool:
    """Whether a dotted name is one of `sections`, or lies in one."""
    return any(name == section or name.startswith(section + ".") for section in sections)


def to_yaml(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
