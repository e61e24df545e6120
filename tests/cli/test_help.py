import subprocess
import sys

import pytest

from subtools.cli.help import summary
from subtools.cli.topics import FIRST_SCREEN, INTERNAL, MODULES, TOPICS
from tests.cli.calls import assert_accepted, calls_in
from tests.support import run_tool

LISTED = [tool for tool in MODULES if tool not in " ".join(INTERNAL.values()).split()]


def imported_by(*calls):
    """The large libraries that a new process has loaded after these calls."""
    script = f"""
import contextlib, io, sys
from subtools.cli.main import main
for call in {calls!r}:
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main(call.split())
print(*sys.modules.keys() & ["numpy", "torch", "matplotlib", "scipy", "av", "onnxruntime"])
"""
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_the_first_screen_fits_a_terminal_and_starts_with_the_everyday_tools():
    lines = run_tool().out.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert [line[10:].split()[0] for line in lines[2:6]] == ["verify", "enroll", "identify", "diarize"]


def test_help_all_lists_each_tool_once_with_a_short_sentence():
    lines = [line for line in run_tool("help", "all").out.splitlines() if line.startswith("  ")]
    assert [line.split()[0] for line in lines] == LISTED
    assert [line for line in lines if len(line) > 80 or not line.endswith(".")] == []


@pytest.mark.parametrize("topic", TOPICS)
def test_a_topic_has_an_example_that_the_tools_accept(topic):
    assert topic not in MODULES
    calls = list(calls_in(run_tool("help", topic).out))
    assert calls
    for words in calls:
        assert_accepted(words)


@pytest.mark.parametrize("tool", MODULES)
def test_a_tools_help_opens_with_its_summary_and_a_call_that_it_accepts(tool):
    sentence, example, *_ = run_tool("help", tool).out.split("\n\n")
    assert sentence == summary(tool)
    calls = list(calls_in(example))
    assert tool in [words[0] for words in calls]
    for words in calls:
        assert_accepted(words)


def test_common_options_come_before_rare_ones():
    text = run_tool("diarize", "--help").out.partition("\noptions:")[2]
    assert text.index("  --num-speakers") < text.index("less common options:") < text.index("  --trust-blueprint")


def test_the_lists_and_the_everyday_tools_help_load_no_large_library():
    tools = FIRST_SCREEN["Everyday"].split()
    assert imported_by("", "help all", *(f"help {name}" for name in (*TOPICS, *tools))) == set()


def test_no_tools_help_loads_more_than_numpy():
    """Some tools take their options from registries, which need it."""
    assert imported_by(*(f"help {tool}" for tool in MODULES)) == {"numpy"}
