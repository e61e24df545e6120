"""The Python call in nnet.config that creates a network. It is parsed and never run."""

import ast
import csv
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from subtools.errors import SubtoolsError, excerpt
from subtools.files.text import read_lines

_LATER_POSITIONAL = {"ECAPA_TDNN": ("channels", "embd_dim", "aug_dropout", "tail_dropout"), "Xvector": ("num_phones",)}


@dataclass
class Arguments:
    """Keyword arguments, or a dictionary among them. Each can be read once, so that none is overlooked."""

    given: dict[str, Any]
    where: str
    prefix: str = ""
    _sections: list["Arguments"] = field(default_factory=list)

    def take(self, name: str, default: Any = None) -> Any:
        return self.given.pop(name, default)

    def take_all(self, **defaults: Any) -> dict[str, Any]:
        return {name: self.take(name, default) for name, default in defaults.items()}

    def take_given(self, *names: str) -> dict[str, Any]:
        return {name: self.take(name) for name in names if name in self.given}

    def section(self, name: str) -> "Arguments":
        if not isinstance(given := self.take(name, {}), dict):
            raise self.refusal(name, given, "a dictionary")
        self._sections.append(Arguments(given, self.where, f"{self.prefix}{name}."))
        return self._sections[-1]

    def choice(self, name: str, *supported: Any) -> Any:
        """One of the `supported` values, of which the first is the blueprint's default."""
        if (value := self.take(name, supported[0])) not in supported:
            raise self.refusal(name, value, " or ".join(map(repr, supported)))
        return value

    def require(self, **defaults: Any) -> None:
        """For the settings that we build only at the blueprint's default."""
        for name, default in defaults.items():
            self.choice(name, default)

    def refusal(self, name: str, value: object, supported: str) -> SubtoolsError:
        return SubtoolsError(f"{self.where}: {self.prefix}{name} is {value!r}, and only {supported} can be imported")

    def refuse_unread(self) -> None:
        if self.given:
            raise SubtoolsError(
                f"{self.where}: {self.prefix}{next(iter(self.given))} is no setting that can be imported"
            )
        for section in self._sections:
            section.refuse_unread()


class Creation(NamedTuple):
    blueprint: str  # the file's name
    class_name: str
    arguments: Arguments


def read_creation(config: Path) -> Creation:
    lines = {line.partition(";")[0]: (number, line.partition(";")[2].strip()) for number, line in read_lines(config)}
    if "model_creation" not in lines:
        raise SubtoolsError(f"{config} has no line such as `model_creation;ECAPA_TDNN(...)`")
    number, text = lines["model_creation"]
    where, blueprint = f"{config}:{number}", Path(lines.get("model_blueprint", (0, ""))[1]).name
    try:
        text = next(csv.reader([text], delimiter=";"))[0] if text.startswith('"') else text  # pandas quotes it
        call = ast.parse(text, mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError(text)
        positional = ("inputs_dim", "num_targets", *_LATER_POSITIONAL.get(call.func.id, ()))
        given = dict(zip(positional[: len(call.args)], map(ast.literal_eval, call.args), strict=True))
        given |= {keyword.arg or "**": ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, csv.Error):
        raise SubtoolsError(
            f"{where}: expected a call with plain values, as code is never run; found {excerpt(text)}"
        ) from None
    return Creation(blueprint, call.func.id, Arguments(given, where))
