"""Kaldi's queue.conf format, which turns options such as `--mem 4G` into a scheduler's own."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from subtools.errors import SubtoolsError, excerpt, suggestion
from subtools.files.text import read_lines

_RULE = re.compile(r"(option|default)\s+([\w-]+)\s*=\s*(\S+)\s*(.*)")


class QueueConf:
    """A conf file as it was read: the `command` that submits, and the rules by which `words` translates options."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.command: list[str] = []
        self.defaults: dict[str, str] = {}
        self.rules: dict[str, dict[str, list[str]]] = {}  # by option, then by its value or *
        for number, text in read_lines(path):
            line = re.sub(r"(^|\s)#.*", "", text).strip()
            try:
                self._take(line)
            except ValueError:
                raise SubtoolsError(
                    f"{path}:{number}: expected `command ...`, `option name=value ...` or `default name=value`, "
                    f"found {excerpt(line)}"
                ) from None
        if not self.command:
            raise SubtoolsError(f"{path} has no line such as `command sbatch` or `command qsub`")

    def _take(self, line: str) -> None:
        if re.match(r"command\s", line):
            self.command = [os.path.expandvars(word) for word in shlex.split(line)[1:]]
        elif (match := _RULE.fullmatch(line)) and match[1] == "option":
            self.rules.setdefault(match[2].replace("-", "_"), {})[match[3]] = shlex.split(match[4])
        elif match and not match[4]:
            self.defaults[match[2].replace("-", "_")] = match[3]
        elif line:
            raise ValueError(line)

    def words(self, options: Mapping[str, str]) -> list[str]:
        """The scheduler's options. No shell sees them, so a value stays text."""
        words = []
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            if name not in self.rules:
                known = ["--" + other.replace("_", "-") for other in self.rules]
                raise SubtoolsError(f"{self.path} has no `option {name}=* ...` for {flag}; {suggestion(flag, known)}")
            rule = self.rules[name].get(value, self.rules[name].get("*"))
            if rule is None:
                raise SubtoolsError(f"{self.path} allows {flag} to be {', '.join(self.rules[name])}, not {value}")
            words += [os.path.expandvars(word).replace("$0", value) for word in rule]
        return words
