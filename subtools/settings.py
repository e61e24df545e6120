"""Experiment files: YAML with `--set a.b=c` overrides, validated into typed settings. Nothing is evaluated."""

import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from subtools.errors import SubtoolsError, suggestion
from subtools.files.text import read_text

MAX_DEPTH = 32  # sections and lists inside one another
MAX_SIZE = 10**6  # characters of names and values, with every alias written out
_MOST_FAULTS = 20  # to name at once
_SHORT = reprlib.Repr()  # for a value in a message
_SHORT.maxstring, _SHORT.maxlevel = 200, 2


class Settings(BaseModel):
    """A section of an experiment. A subclass lists its settings as pydantic fields; `validated` makes one from YAML."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _check_number(cls, value: object, info: ValidationInfo) -> object:
        # `ring_loss: true` would otherwise pass as a weight of 1.
        if value is True and cls.model_fields[info.field_name or ""].annotation in (int, float, int | None):
            raise ValueError("it takes a number, not true")
        return value

    @field_validator("*")
    @classmethod
    def _check_range(cls, value: object) -> object:
        numbers = value if isinstance(value, tuple) else (value,)
        if any(isinstance(number, int) and abs(number) >= 2**63 for number in numbers):
            raise ValueError("the number is too large; it must fit into 64 bits")
        return value


S = TypeVar("S", bound=Settings)
Share = Annotated[float, Field(ge=0, le=1)]


def one_or_more(value: Any) -> Sequence[Any]:
    """Lets a setting that is a list be given as its one item."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


class _Excessive(yaml.MarkedYAMLError):
    """YAML that is valid, but that would take all the memory or the stack to use."""


class _Loader(yaml.SafeLoader):
    """Safe YAML that also refuses repeated keys, and aliases or nesting that grow beyond the limits."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._path: list[str] = []  # to the node that is being read: a key's parts, and "" for an item of a list
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # of finished nodes, with aliases written out: size, depth

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        outer, mark = self._path, self.peek_event().start_mark
        self._path = outer + _steps(index)
        self._check_limits(0, 0, mark)
        is_alias = self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        if not is_alias:
            self._extents[node] = self._extent(node)
        elif node not in self._extents:
            raise self._refusal("holds an alias of itself", mark)
        self._check_limits(*self._extents[node], mark)
        self._path = outer
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value), 0
        size, depth = 1, 0
        for key, value in node.value if isinstance(node, yaml.MappingNode) else enumerate(node.value):
            key_size, key_depth = self._extents[key] if isinstance(key, yaml.Node) else (0, 0)
            value_size, value_depth = self._extents[value]
            size, depth = size + key_size + value_size, max(depth, len(_steps(key)) + max(key_depth, value_depth))
        return size, depth

    def _check_limits(self, size: int, depth: int, mark: yaml.Mark) -> None:
        if len(self._path) + depth > MAX_DEPTH:
            raise self._refusal(f"is nested more than {MAX_DEPTH} levels deep", mark)
        if size > MAX_SIZE:
            raise self._refusal(f"has more than {MAX_SIZE:,} characters once its aliases are written out", mark)

    def _refusal(self, problem: str, mark: yaml.Mark) -> _Excessive:
        name = ".".join(filter(None, self._path))[:80] or "it"
        return _Excessive(problem=f"{name} {problem}", problem_mark=mark)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, OverflowError):  # such as 5,000 digits, or the date 2020-13-01
            problem = f"{reprlib.repr(node.value)} is no usable {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML lets a repeated key replace the first in silence."""
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines:
                problem = f"{key.value} is set twice, first on line {lines[key.value]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


def _steps(key: object) -> list[str]:
    return key.value.split(".") if isinstance(key, yaml.ScalarNode) else [""]


# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_yaml(path: Path) -> dict[str, Any]:
    """The sections of a YAML file, as nested dictionaries."""
    try:
        tree = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        place = f"{path}:{mark.line + 1}" if mark else path
        if isinstance(error, _Excessive):
            raise SubtoolsError(f"{place}: {problem}") from error
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(problem) else ""
        raise SubtoolsError(f"{place}: not valid YAML: {' '.join(str(problem).split())}{hint}") from error
    if not isinstance(tree, dict | None):
        raise SubtoolsError(f"{path} is not an experiment: expected lines of `name: value`")
    return _nested(tree or {})


def _nested(tree: Mapping[Any, Any]) -> dict[str, Any]:
    """Dotted keys such as `warmR.T_max` become sections."""
    result: dict[str, Any] = {}
    for key, value in tree.items():
        head, dot, rest = str(key).partition(".")
        section = {rest: value} if dot else value
        result[head] = _combined(result.get(head), _nested(section) if isinstance(section, dict) else section)
    return result


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `changes` on top, section by section."""
    return {**base, **{key: _combined(base.get(key), value) for key, value in changes.items()}}


def _combined(old: object, new: object) -> object:
    return merged(old, new) if isinstance(old, dict) and isinstance(new, dict) else new


def parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """`a.b=c` as {"a": {"b": c}}. A value is YAML if it is a number, a truth value, a list or a mapping; else text."""
    tree: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not key.strip():
            raise SubtoolsError(f"--set {override}: expected name=value, such as --set train.epochs=10")
        if key.count(".") >= MAX_DEPTH:
            raise SubtoolsError(f"--set {key[:80]}: it is nested more than {MAX_DEPTH} levels deep")
        value = text  # such as a path with a colon or a #
        if text.startswith(("[", "{", '"')) or re.fullmatch(r"[\w.+~-]*", text):
            try:
                value = yaml.load(text, _Loader)
            except _Excessive as error:
                raise SubtoolsError(f"--set {key}: {error.problem}") from error
            except yaml.YAMLError:
                pass
        tree = merged(tree, _nested({key.strip().replace("-", "_"): value}))
    return tree


def validated(kind: type[S], tree: Mapping[str, Any], source: str) -> S:
    """Typed settings, or one error that names the faults."""
    try:
        return kind.model_validate(_without_empty_sections(kind, tree))
    except ValidationError as error:
        faults = dict.fromkeys(_explain(kind, detail) for detail in error.errors()[:_MOST_FAULTS])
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
    return f"{name} is {_SHORT.repr(detail['input'])}, but {problem.replace('Input should', 'should')}"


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
