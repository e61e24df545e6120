"""Running a user's Python file, which defines an encoder or a loss."""

import sys
import traceback
import types
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import nn

from subtools.errors import SubtoolsError


class BlueprintFile:
    """A file that should define the class `name`. Its errors end with the `contract`, which says what that must be."""

    def __init__(self, path: Path, name: str, contract: str) -> None:
        self._path, self._name, self._contract = path, name, contract

    def build(self, *arguments: int, **params: object) -> Any:
        """Run the file, and make an instance of its class."""
        source = self._path.read_bytes()
        module = types.ModuleType(f"subtools_blueprint_{self._name}")
        sys.modules[module.__name__] = module  # dataclasses and torch.compile look it up there
        with self.blamed():
            exec(compile(source, str(self._path), "exec"), module.__dict__)
            made = getattr(module, self._name)(*arguments, **params)
            if not isinstance(made, nn.Module):  # its weights would be neither trained nor saved
                raise TypeError(f"{type(made).__name__} is no torch.nn.Module")
        return made

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Report any error as the user's, with the last line of the file that it passed through."""
        try:
            yield
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self._path)]
            place = f"{self._path}:{lines[-1]}" if lines else self._path
            raise SubtoolsError(
                f"{place}: {type(error).__name__}: {error}. A blueprint defines {self._name}{self._contract}"
            ) from error
