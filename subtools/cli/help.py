"""The pages of `subtools help` that list tools. A tool's own help comes from its parser."""

import ast
import difflib
import textwrap
from functools import cache
from pathlib import Path

from subtools.cli.topics import FIRST_SCREEN, MODULES, TOPICS, Topic


def help_page(subject: str) -> str | None:
    """The first screen, a topic's page, or the list of all tools. None for any other subject."""
    if subject in ("", "help", "-h", "--help"):
        return _first_screen()
    if subject == "all":
        return "\n\n".join(f"{name}: {_listing(topic)}" for name, topic in TOPICS.items())
    if subject in TOPICS:
        example = "\n".join(f"  subtools {call}" for call in TOPICS[subject].example)
        return f"{_listing(TOPICS[subject])}\n\nExample\n{example}\n\n`subtools help TOOL` explains a tool."
    return None


def unknown_tool(name: str) -> str:
    """What to say of a word that is no tool's name."""
    if name in TOPICS:
        return f"{name} is a topic; `subtools help {name}` lists its tools"
    near = difflib.get_close_matches(name, [*MODULES, *TOPICS], n=1)
    if not near:
        return f"unknown tool {name}; `subtools help all` lists them"
    return f"unknown tool {name}; did you mean {near[0] if near[0] in MODULES else f'`subtools help {near[0]}`'}?"


def summary(tool: str) -> str:
    return _docstrings(MODULES[tool])[tool.replace("-", "_")].partition("\n")[0]


@cache
def _docstrings(module: str) -> dict[str, str]:
    """Those of a module's functions. They are read from its source, as importing it may take seconds."""
    source = Path(__file__).parent.joinpath(*module.split(".")).with_suffix(".py").read_bytes()
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    return {function.name: ast.get_docstring(function) or "" for function in functions}


def _first_screen() -> str:
    lines = ["usage: subtools TOOL [options] ...     Try: subtools verify campplus a.wav b.wav", ""]
    for heading, tools in FIRST_SCREEN.items():
        for number, tool in enumerate(tools.split()):
            lines.append(f"{'' if number else heading:<10}{tool:<15}{summary(tool)}")
    topics = ", ".join([*TOPICS, "all"])
    more = f"`subtools help TOOL` shows a call that works. `subtools help TOPIC` lists more tools: {topics}."
    return "\n".join([*lines, "", *textwrap.wrap(more, 80, break_on_hyphens=False)])


def _listing(topic: Topic) -> str:
    tools = " ".join(topic.tools.values()).split()
    width = max(map(len, tools)) + 2
    return "\n".join([topic.title, *(f"  {tool:<{width}}{summary(tool)}" for tool in tools)])
