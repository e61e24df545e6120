import json
import os
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from subtools.cli.main import main
from subtools.recipes.fingerprints import COMMANDS, Dependencies
from tests.jobs.test_named_files import rewrite
from tests.support import ROOT, lines, make_dir, run_tool, wait_until, write_lines


@pytest.fixture
def stage(capsys):
    """Goes through a stage that does nothing, and gives what was said."""

    def go(number, *options):
        record = f"stages/{number}.json"
        if main(["stage", "begin", record, *map(str, options)]) == 0:
            run_tool("stage", "finish", record)
        return capsys.readouterr().err

    return go


def test_a_setting_that_goes_back_to_its_default_is_noticed(stage):
    stage(0, "--settings", "features", "--set", "features.options.low_freq=40")
    assert "as features.options.low_freq changed" in stage(0, "--settings", "features")
    assert "current" in stage(0, "--settings", "features", "--set", "features.options.low_freq=20")


def test_egs_with_a_teacher_depend_on_the_speeds_and_on_its_weights(stage):
    write_lines("teacher/final.params", ["first"])
    plain, taught = ["--settings=egs"], ["--settings=egs", "--set=egs.teacher=teacher"]
    stage(1, *plain), stage(2, *taught)
    assert "current" in stage(1, *plain, "--set=augment.speeds=[0.9]")
    assert "current" in stage(2, *taught)
    write_lines("teacher/final.params", ["the second"])
    assert "final.params" in stage(2, *taught)
    assert "augment.speeds changed" in stage(2, *taught, "--set=augment.speeds=[0.9]")


def test_the_order_of_back_ends_counts(stage):
    stage(5, "--settings=score", "--set=score.backends={a: {}, b: {top_n: 9}}")
    assert "score.backends.b changed" in stage(5, "--settings=score", "--set=score.backends={b: {top_n: 9}, a: {}}")


def test_a_stage_that_ran_again_makes_the_next_stale(stage):
    stage(0), stage(1, "--after=stages/0.json")
    assert "current" in stage(0)
    assert "current" in stage(1, "--after=stages/0.json")
    stage(0, "--force=true")
    assert "an earlier stage changed" in stage(1, "--after=stages/0.json")


@pytest.mark.parametrize(
    ("read", "rows", "file"),
    [
        ("list/m.csv", ["path,speaker", '"a, b.wav",ann'], "list/a, b.wav"),
        ("cv/train.tsv", ["client_id\tpath", "ann\ta.mp3"], "cv/clips/a.mp3"),
        ("m.txt", ["audio/a.wav|Some words.|1"], "audio/a.wav"),
        ("m.jsonl", ['{"audio_filepath": "a.wav", "label": "ann"}'], "a.wav"),
        ("tasks.yml", ["TASK9:", "  features_h5path1: regions.lmdb  # detections"], "regions.lmdb/data.mdb"),
        ("data", None, "a.wav"),
        ("data/wav.scp", None, "a.wav"),
        ("bare/wav.scp", None, "feats.ark"),
        ("faces", None, "faces/track/0.04.jpg"),
    ],
)
def test_a_file_behind_an_input_is_watched(stage, read, rows, file):
    make_dir("data", wav_scp=["a a.wav"]), make_dir("bare", feats_scp=["a feats.ark:2"])
    if rows:
        write_lines(read, rows)
    write_lines(file, ["sound"])
    stage(-1, "--reads", read)
    assert "current" in stage(-1, "--reads", read)
    rewrite(file)
    assert "running again" in stage(-1, "--reads", read)


def test_relative_names_start_where_the_stage_ran(monkeypatch):
    write_lines("a.wav", ["sound"])
    call = ["stage", "begin", Path("0.json").absolute(), "--reads", make_dir("data", wav_scp=["a a.wav"]).absolute()]
    run_tool(*call), run_tool("stage", "finish", "0.json")
    monkeypatch.chdir("data")
    assert "current" in run_tool(*call, fails=True).err


def test_audio_that_changed_under_a_model_draws_a_warning_until_a_restart(stage):
    make_dir("data", wav_scp=["a a.wav"]), write_lines("a.wav", ["sound"]), write_lines("model/final.params", [])

    def train(*options):
        stage(2, "--reads=data")
        return stage(3, "--after=stages/2.json", "--writes=model/final.params", "--settings=train", *options)

    assert "warning" not in train()
    rewrite("a.wav")
    assert "data/wav.scp names changed after model was trained" in train()
    assert "--train-stage 0" in train("--set=train.epochs=9")
    assert "warning" not in train("--force=true") + train("--set=train.epochs=8")


@pytest.mark.parametrize(
    "block",
    [
        'if stage 1 "TITLE"; then work WORD; fi',
        "  if stage 1 TITLE \\\n  --reads a; then\n    if true; then\n      work\nfi\n    work WORD\n  fi # done",
        "stage 1 one && work WORD",
    ],
)
def test_an_edit_to_a_stage_is_noticed_and_one_to_the_next_is_not(stage, block):
    def edited(word, title, later):
        ours = block.replace("WORD", word).replace("TITLE", title)
        write_lines("run.sh", ["set -e", ours, "if stage 2 two; then", later, "fi"])
        return stage(1, "--script=run.sh", "--line=2")

    edited("a", "one", "rest")
    assert "current" in edited("a", "first", "rest more")
    assert "its block in the recipe changed" in edited("b", "first", "rest more")


def test_a_one_line_stage_with_a_released_record_counts_by_its_scripts_time(stage):
    script, record = write_lines("run.sh", ["if stage 1 one; then work a; fi"]), Path("stages/1.json")
    stage(1, "--script=run.sh", "--line=1")
    released = {name: json.loads(record.read_text())[name] for name in ("format_version", "depends", "outputs")}
    for written, said in ((1000, "current"), (3000, "its block in the recipe changed")):
        record.write_text(json.dumps(released))
        os.utime(record, (2000, 2000)), os.utime(script, (written, written))
        assert said in stage(1, "--script=run.sh", "--line=1")


@pytest.mark.parametrize(
    ("recipe", "released"),
    [
        ("quickstart", "d9a086 186180 c33ec3 828c1d 23396e 84bd75 e8ae8d"),
        ("librispeech", "8ee87e 186180 c33ec3 828c1d 23396e 84bd75 e8ae8d"),
        ("voxceleb", "29e9e7 5e95a5 c33ec3 828c1d 23396e 84bd75 e8ae8d"),
        ("finetune", "d6706a 8ce900 c33ec3 828c1d 762a0d f27511 e9d772"),
    ],
)
def test_the_bundled_recipes_keep_the_fingerprints_of_their_released_commands(recipe, released):
    """An edit inside a stage makes users' finished stages stale. If the results stay, add it to `_REWRITTEN`."""
    script = ROOT / "egs" / recipe / "run.sh"
    starts = [number for number, text in enumerate(lines(script), 1) if text.startswith("if stage")]
    digests = [Dependencies({}, [], block=(script, line)).watched(".")[COMMANDS] for line in starts]
    assert [digest[:6] for digest in digests] == released.split()


@pytest.fixture
def start():
    """Starts a run, which notes each stage in NAME.did and stays in stage `pause` until NAME.go exists."""
    write_lines("cmd.sh", ["cpu_cmd=local train_cmd=local extract_cmd=local"])
    write_lines("conf/experiment.yaml", [])
    script = ["set -euo pipefail", f". '{ROOT}/utils/recipe.sh'", 'start_recipe "$@"', "work() {"]
    script += ["echo $1 >> $NAME.did; while [[ $1 == $PAUSE && ! -e $NAME.go ]]; do sleep 0.1; done; }"]
    script += ["if stage 2 egs --settings seed; then work 2; fi", "if stage 3 train; then work 3; fi", "finish_stage"]
    write_lines("run.sh", script)
    with ExitStack() as stack:

        def run(name, pause, *options):
            env, said = os.environ | {"NAME": name, "PAUSE": str(pause)}, stack.enter_context(open(f"{name}.log", "w"))
            process = stack.enter_context(subprocess.Popen(["bash", "run.sh", *options], env=env, stderr=said))
            stack.callback(process.kill)
            return process

        yield run


def reaches(name, number, process):
    wait_until(lambda: Path(f"{name}.did").exists() and str(number) in lines(f"{name}.did"), process)


def waits(name, process):
    wait_until(lambda: "waiting for it" in Path(f"{name}.log").read_text(), process)
    return not Path(f"{name}.did").exists()


def test_a_second_run_waits_until_the_first_is_killed(start):
    first = start("a", 2, "--stop-stage=2")
    reaches("a", 2, first)
    second = start("b", 0, "--stop-stage=2")
    assert waits("b", second)
    first.send_signal(signal.SIGKILL)
    assert second.wait(120) == 0
    assert lines("b.did") == ["2"]


@pytest.mark.slow
def test_two_models_train_at_once_and_their_data_stays_as_it_is(start):
    first = start("a", 3)
    reaches("a", 3, first)
    other_model = start("b", 3, "--model-dir=other")
    reaches("b", 3, other_model)
    same_model = start("c", 0)
    assert waits("c", same_model)
    other_data = start("d", 0, "--set=seed=1", "--stop-stage=2")
    assert waits("d", other_data)
    Path("a.go").touch()
    assert first.wait(120) == same_model.wait(120) == 0
    assert not Path("c.did").exists()
    assert not Path("d.did").exists()
    Path("b.go").touch()
    assert other_data.wait(120) == 0
    assert (lines("b.did"), lines("d.did")) == (["3"], ["2"])
