"""Parsing the YAML that users write. Nothing in it is evaluated."""

import re
from typing import Any

import yaml

from subtools.errors import SubtoolsError

MAX_VALUES = 100_000  # with every alias written out, since a few lines of aliases can stand for billions


class Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        waiting, count = [node], 0
        while waiting:
            values = waiting.pop().value
            if isinstance(values, list):
                waiting += [part for item in values for part in (item if isinstance(item, tuple) else [item])]
                count += len(values)
            if count > MAX_VALUES:
                raise yaml.YAMLError(f"it has more than {MAX_VALUES:,} values once its aliases are written out")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Refuse a repeated key, which would replace the first in silence."""
        lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in lines:
                problem = f"{key.value} is set twice, first on line {lines[key.value]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text.
Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def parse_yaml(text: str, source: str) -> Any:
    """The value of a YAML text. `source` names it in an error."""
    try:
        return yaml.load(text, Loader)
    except Exception as error:  # PyYAML lets Python's own errors through, as for the date 2020-13-01
        mark, problem = getattr(error, "problem_mark", None), " ".join(str(getattr(error, "problem", error)).split())
        place = f"{source}:{mark.line + 1}" if mark else source
        hint = "; indent with spaces, not tabs" if "'\\t'" in problem else ""
        raise SubtoolsError(f"{place}: not valid YAML: {problem[:120]}{hint}") from error
