"""The manual's commands are accepted, and its links lead somewhere."""

import re

import pytest

from subtools.cli.topics import MODULES, TOPICS
from tests.cli.calls import assert_accepted, calls_in
from tests.support import ROOT, run_tool

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("egs/*/README.md"))]
BLOCK = re.compile(r"(?ms)^ *```.*?\n(.*?)^ *```")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return BLOCK.sub("", page.read_text())


def calls_of(page):
    return [words for block in BLOCK.findall(page.read_text()) for words in calls_in(block)]


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_calls_are_found():
    text = "$ subtools a 'b c' \\\n  d > e  # f\nA=1 subtools g | subtools h -\nimport subtools as s"
    assert list(calls_in(text))[:2] == [["a", "b c", "d"], ["g"]]
    assert ["h", "-"] in list(calls_in(text))
    assert sum(len(calls_of(page)) for page in PAGES) > 50


@every_page
def test_commands_are_accepted(page):
    for words in calls_of(page):
        assert_accepted(words)


@every_page
def test_commands_in_sentences_name_real_tools_and_options(page):
    for tool, rest in re.findall(r"`subtools\s+([a-z][\w-]*)([^`]*)`", prose(page)):
        if tool == "help":
            assert set(re.findall(r"\b[a-z][a-z-]+", rest)) <= {*MODULES, *TOPICS, "all"}
        elif tool != "submit":  # its conf file adds options
            known = {*re.findall(r"--[\w-]+", run_tool(tool, "--help").out), "--help", "--allow-pipes"}
            assert set(re.findall(r"(?<= )--\w[\w-]*", rest.partition(" -- ")[0])) <= known


@every_page
def test_links_resolve(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{name}#{anchor}")
    assert broken == []
