"""A `new-recipe` folder that format 1 ran to its end stays current, with its own old copies of utils/*.sh.

Records hold absolute paths and file times. The fixture was run as `/proc/self/cwd/run.sh`, a path that holds wherever
it is unpacked, and the tar file keeps the times. Only its logs and a plot were taken out. It is never made again.
"""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from subtools.files import digest
from tests.support import ROOT, lines, run_tool, write_lines

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the fixture's paths go through /proc")

RUN = ["bash", "/proc/self/cwd/run.sh", "--corpus", "/proc/self/cwd/corpus"]


@pytest.fixture(autouse=True)
def stored(isolated):
    with tarfile.open(ROOT / "tests/fixtures/format1/recipe.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall()


@pytest.fixture
def calls():
    """The folder's own calls of `subtools stage`, caught by a stand-in, to be made in this process."""
    stand_in = ["#!/bin/bash", '[[ $1 != show-config ]] || printf "feats\\nnear_epoch_1\\ncosine\\n"']
    stand_in += ['[[ $1 != stage ]] || { echo "$*" | tr " " "\\t" >> calls; exit 10; }']
    write_lines("bin/subtools", stand_in).chmod(0o755)
    subprocess.run(RUN, env=os.environ | {"PATH": f"bin:{os.environ['PATH']}"}, check=True)
    return [re.sub(r"\t\(.*\)", "", line).split("\t") for line in lines("calls")]


def stale(calls, *options):
    """By stage, why it is not current. As stages that were not asked for, they are judged and left alone."""
    said = [run_tool(*call, "--asked=false", *options, fails=True).err for call in calls]
    return {number: text for number, text in zip(range(-1, 6), said, strict=True) if text}


def test_every_stage_is_current():
    done = subprocess.run(RUN, capture_output=True, text=True)
    assert re.findall(r"== Stage .*: (.*)", done.stderr) == ["current, skipped"] * 7, done.stderr
    assert "EER 66.67% on 15 trials" in done.stdout


@pytest.mark.parametrize("recipe", ["quickstart", "librispeech"])
def test_stage_0_stays_current_under_the_bundled_recipe_s_new_commands(calls, recipe):
    script = ROOT / "egs" / recipe / "run.sh"
    line = next(number for number, text in enumerate(lines(script), 1) if text.startswith("if stage 0"))
    assert "normalize-features" in Path("run.sh").read_text()
    assert "normalize-features" not in script.read_text()
    assert stale(calls) == {}  # which also notes today's kind of fingerprint
    assert run_tool(*calls[1], f"--script={script}", f"--line={line}", "--asked=false", fails=True).err == ""
    assert (
        "its block" in run_tool(*calls[1], f"--script={script}", f"--line={line + 5}", "--asked=false", fails=True).err
    )


def test_a_setting_that_a_record_lacks_counts_only_away_from_its_default(calls):

    later = {  # with a value that is not the default
        "corpus.same_gender": "true",
        "features.options.low_freq": "40",
        "features.vad_options.vad_frames_context": "2",
        "model.fc1_params.nonlinearity": "tanh",
        "score.backends.cosine.top_n": "5",
    }
    earlier = None
    for call in calls:  # as a release without these settings would have written them
        record = json.loads(Path(call[2]).read_text())
        depends = record["depends"]
        depends["settings"] = {name: value for name, value in depends["settings"].items() if name not in later}
        depends["after"]["an earlier stage"] = earlier
        earlier = digest(depends)
        Path(call[2]).write_text(json.dumps(record))
    assert stale(calls) == {}
    reasons = stale(calls, *[f"--set={name}={value}" for name, value in later.items()])
    assert list(reasons) == [-1, 0, 3, 5]
    assert all(name in str(reasons) for name in later)


def test_real_changes_to_settings_are_noticed(calls):
    reasons = stale(calls, "--set=features.compress=false", "--set=score.backends={cosine: {}, second: {}}")
    assert list(reasons) == [0, 5]
    assert "as features.compress changed" in reasons[0]
    assert "second" in reasons[5]


def test_files_that_a_record_does_not_cover_count_by_their_times(calls):
    (archive,) = Path("data/test/data").glob("feats*.ark")
    then = archive.stat().st_mtime_ns
    record = Path(calls[5][2]).stat().st_mtime_ns
    os.utime(archive, ns=(record + 10**9,) * 2)
    assert list(stale(calls)) == [4]
    os.utime(archive, ns=(then, then))
    assert stale(calls) == {}
    os.utime("corpus/s0/portrait.jpg", (0, 0))  # an older file in its place, now that the record has taken note
    assert "a picture in" in stale(calls)[-1]
