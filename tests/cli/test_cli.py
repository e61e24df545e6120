import re
import shlex
import subprocess
import sys

import pytest

from subtools.cli.parsing import Parser, boolean
from subtools.cli.topics import MODULES
from tests.support import ROOT, refusal, run_tool

NAMES = list(MODULES)


class Parsed(Exception):
    pass


def assert_parses(text, monkeypatch):
    """Every `subtools TOOL ...` line in `text` is a call that the tool accepts. Returns how many there are."""
    parse = Parser.parse

    def parse_and_stop(self, argv):
        parse(self, argv)
        raise Parsed

    calls = re.findall(r"(?m)(?:^ *|\| )subtools ((?!TOOL)[a-z].*?)(?: +#.*| \| .*| > .*)?$", text.replace("\\\n", " "))
    with monkeypatch.context() as patch:
        patch.setattr(Parser, "parse", parse_and_stop)
        for call in calls:
            with pytest.raises(Parsed):
                run_tool(*shlex.split(call))
    return len(calls)


@pytest.mark.parametrize("tool", NAMES)
def test_help_has_an_example_that_the_tool_accepts(tool, monkeypatch):
    example = run_tool(tool, "--help").out.split("\n\n")[1]
    assert re.search(rf"subtools {tool}\b", example)
    assert assert_parses(example, monkeypatch)


def test_the_manuals_commands_are_accepted(monkeypatch):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("egs/*/README.md")]
    blocks = [block for page in pages for block in re.findall(r"(?s)```bash\n(.*?)```", page.read_text())]
    assert assert_parses("\n".join(blocks), monkeypatch) > 20
    broken = []
    for page in pages:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {name}#{anchor}")
    assert not broken, "\n".join(broken)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("argv", [["--a-b", "true", "x"], ["--a_b", "true", "x"], ["x", "--a-b=true"], ["--a-b", "x"]])
def test_spellings_of_an_option(argv):
    parser = Parser(test_spellings_of_an_option)
    parser.positional("name", "", str)
    parser.option("--a-b", "", boolean, False)
    assert vars(parser.parse(argv)) == {"name": "x", "a_b": True, "allow_pipes": None}


def test_mistakes_get_a_suggestion():
    assert "did you mean make-features?" in refusal("make-feature")
    assert "did you mean --compress?" in refusal("make-features", "--compres", "true", "data")
    assert "expected true or false" in refusal("make-features", "--compress", "yes", "data")
    assert "a whole number from 1" in refusal("make-features", "--nj", "0", "data")
    assert "import-corpus" in refusal("make-features", "nowhere")


def test_no_tool_imports_torch_or_matplotlib_before_it_needs_them():
    modules = ", ".join(f"subtools.cli.{module}" for module in set(MODULES.values()))
    code = f"import sys, {modules}; print(*sys.modules.keys() & ['torch', 'matplotlib', 'scipy', 'av'])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
