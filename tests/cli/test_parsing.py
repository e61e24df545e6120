from pathlib import Path

import pytest

from subtools.cli.parsing import Parser, boolean
from subtools.cli.topics import INTERNAL, MODULES
from tests.cli.calls import Parsed
from tests.support import refusal, run_tool


@pytest.mark.parametrize("argv", [["--a-b", "true", "x"], ["--a_b", "true", "x"], ["x", "--a-b=true"], ["--a-b", "x"]])
def test_spellings_of_an_option(argv):
    parser = Parser(test_spellings_of_an_option)
    parser.positional("name", "", str)
    parser.option("--a-b", "", boolean, False)
    args = parser.parse(argv)
    assert (args.name, args.a_b) == ("x", True)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("make-feature", "did you mean make-features?"),
        ("enrol", "did you mean enroll?"),
        ("help identifi", "did you mean identify?"),
        ("speakers", "`subtools help speakers` lists its tools"),
        ("zzz", "`subtools help all` lists them"),
        ("make-features --compres true data", "did you mean --compress?"),
        ("make-features --compress yes data", "expected true or false"),
        ("make-features --nj 0 data", "a whole number from 1"),
        ("make-features nowhere", "import-corpus"),
        ("verify a.wav", "subtools verify campplus"),
    ],
)
def test_a_mistake_gets_advice(call, advice):
    assert advice in refusal(*call.split())


@pytest.mark.parametrize("tool", [tool for tool in MODULES if tool not in " ".join(INTERNAL.values()).split()])
def test_every_path_is_declared_as_an_input_or_an_output(tool, monkeypatch):
    def stop(parser, argv):
        raise Parsed(parser)

    monkeypatch.setattr(Parser, "parse", stop)
    with pytest.raises(Parsed) as stopped:
        run_tool(tool)
    parser = stopped.value.args[0]
    undeclared = set(parser._actions) - {*parser._inputs, *parser._outputs}
    assert [action.dest for action in undeclared if action.type is Path] == []
