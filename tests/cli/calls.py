"""Finding the `subtools` calls in a text, and trying them on the parsers without running the tools."""

import re
import shlex
from unittest.mock import patch

import pytest

from subtools.cli.parsing import Parser
from tests.support import run_tool

# At the start of a line or after a prompt, a pipe, && or $(, perhaps behind variables such as A=b.
_CALL = re.compile(r"(?m)(?:^ *(?:\$ )?|\| |&& |\$\()(?:\w+=\S+ )*(?:python -m )?subtools +(?=([a-z].*))")


class Parsed(Exception):
    pass


def calls_in(text):
    """The words of each call in shell text, without a comment, a redirection or the rest of a pipeline."""
    for match in _CALL.finditer(text.replace("\\\n", " ")):
        lexer = shlex.shlex(match[1], posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = []
        for word in lexer:
            if word in ("|", ">", ">>", "<", "&&", "&", ";", ")"):
                break
            words.append(word)
        yield words


def assert_accepted(words):
    parse = Parser.parse

    def parse_and_stop(self, argv):
        parse(self, argv)
        raise Parsed

    if words[0] == "help" or "--help" in words:
        run_tool(*words)
        return
    with patch.object(Parser, "parse", parse_and_stop), pytest.raises(Parsed):
        run_tool(*words)
