"""Other toolkits' files of settings, read as data. Tags that name code are kept as text."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from subtools.errors import SubtoolsError
from subtools.files.records import read_json
from subtools.files.text import read_text
from subtools.files.yaml_text import Loader

TAG = "!"  # the key under which a section such as `name: !new:some.Class` keeps its tag


class _TagLoader(Loader):
    def tagged(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return {TAG: node.tag} | self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return self.construct_sequence(node, deep=True)
        return node.value or {TAG: node.tag}


_TagLoader.add_constructor(None, _TagLoader.tagged)


def read_config(path: Path) -> dict[str, Any]:
    if path.suffix == ".json":
        return read_json(path)
    try:
        tree = yaml.load(read_text(path), _TagLoader)
    except yaml.YAMLError as error:
        raise SubtoolsError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(tree, dict | None):
        raise SubtoolsError(f"{path} holds no settings: expected lines of `name: value`")
    return tree or {}


def require_settings(given: Mapping[str, Any], supported: Mapping[str, Any], where: object) -> None:
    """Refuse a setting that would change the result in a way that we do not compute. An absent one passes."""
    for name, value in supported.items():
        if given.get(name, value) != value:
            raise SubtoolsError(f"{where}: {name} is {given[name]}, and only {value} can be imported")
