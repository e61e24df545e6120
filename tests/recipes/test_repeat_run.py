import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

from subtools.recipes import new_recipe
from subtools.recipes.repeat_run import Repetition
from subtools.recipes.run_records import RunRecord
from subtools.tasks import load_any_experiment
from tests.support import ROOT, refusal, run_tool, write_lines

TRAIN = ["subtools", "train", "egs", "model"]
QUICKSTART = ["bash", str(ROOT / "egs/quickstart/run.sh")]


def record(command, settings="seed: 1", **facts):
    """A stranger's record, of a run in the current directory."""
    stored = json.loads((ROOT / "tests/fixtures/runs/first.json").read_text())
    stored |= {"command": command, "directory": str(Path.cwd()), "output": str(Path("model").absolute()), **facts}
    write_lines("runs/1.json", [json.dumps(stored)])
    write_lines("runs/1.yaml", [settings])
    return "runs"


@pytest.fixture
def ran(monkeypatch):
    """The repetitions that would have been run."""
    calls = []
    monkeypatch.delenv("SUBTOOLS_ALLOW_PIPES", raising=False)
    monkeypatch.setattr(Repetition, "run", lambda self: calls.append(self))
    return calls


def test_training_is_recorded_and_repeats_without_its_settings_file(tiny, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hunter2")
    shutil.copy(tiny / "tiny.yaml", "mine.yaml")
    run_tool("train", "--config=mine.yaml", "--set=train.epochs=1", tiny / "egs", "first")
    write_lines("mine.yaml", ["seed: 7"])
    (file,) = Path("first/log/runs").glob("*.json")
    facts = json.loads(file.read_text())
    assert facts["packages"]["numpy"] == numpy.__version__
    assert facts["device"] == "cpu"
    assert "hunter2" not in file.read_text()
    run_tool("repeat-run", "first", "second")
    torch.testing.assert_close(torch.load("second/final.params"), torch.load("first/final.params"), rtol=0, atol=0)
    assert "holds other files" in refusal("repeat-run", "first", "second")
    assert "no record" in refusal("repeat-run", tiny, "third")


def test_a_stored_record_is_read_and_what_differs_is_said():
    said = run_tool("repeat-run", "--dry-run", ROOT / "tests/fixtures/runs", "again", "--", "--set=seed=2")
    assert f"subtools train --config=experiment.yaml egs {Path('again').absolute()} " in said.out
    assert said.out.endswith("--set=seed=2\n")
    assert "numpy was 2.0.0" in said.err
    assert "is gone" in said.err


def test_another_script_is_shown_and_runs_only_if_asked():
    write_lines("other.sh", ["touch ran"])
    assert "`bash other.sh` is not" in refusal("repeat-run", record(["bash", "other.sh"]), "out")
    assert not Path("ran").exists()
    run_tool("repeat-run", "--trust", "true", "runs", "out")
    assert Path("ran").exists()


@pytest.mark.parametrize(
    ("command", "facts", "reason"),
    [
        (["subtools", "submit", "local", "model", "touch", "ran"], {}, "`subtools submit` is not"),
        (["python", "mine.py"], {}, "`python mine.py` is not"),
        ([*TRAIN, "--cmd", "./mine.pl"], {}, "--cmd ./mine.pl"),
        ([*QUICKSTART, "--cmd=slurm --config theirs.conf"], {}, "--cmd slurm"),
        ([*TRAIN, "--allow_pipes"], {}, "--allow-pipes"),
        ([*TRAIN, "--trust-blueprint=true"], {}, "--trust-blueprint true"),
        ([*TRAIN, "--trials", "touch ran |"], {}, "taken as a command"),
        ([*QUICKSTART, "--noise=--cmd=mine"], {}, "taken as a command"),
        ([*QUICKSTART, "--work-dir=elsewhere", "--noise"], {}, "lacks its value"),
        ([*TRAIN, "--set", "model={blueprint: mine.py}"], {}, "model.blueprint is mine.py"),
        (TRAIN, {"settings": "model.blueprint: mine.py"}, "model.blueprint is mine.py"),
        (TRAIN, {"settings": "base: theirs.yaml"}, "base is theirs.yaml"),
        (TRAIN, {"settings": "dev.trials: touch ran |"}, "dev.trials is"),
        *[
            (TRAIN, {"environment": {name: "true"}}, f"it sets {name}=true")
            for name in ("SUBTOOLS_ALLOW_PIPES", "PATH", "PYTHONPATH", "BASH_ENV")
        ],
    ],
)
def test_a_record_that_could_run_other_code_needs_consent(ran, command, facts, reason):
    said = refusal("repeat-run", record(command, **facts), "out")
    assert reason in said
    assert "--trust true" in said
    assert not ran


@pytest.mark.parametrize(
    "command", [[*TRAIN, "--cmd", "local", "--allow-pipes=false", "--gpu_id=0"], [*QUICKSTART, "--stage", "-1"]]
)
def test_our_own_commands_run_unasked_with_whatever_the_caller_adds(ran, command):
    environment = {"OMP_NUM_THREADS": "3", "SUBTOOLS_ALLOW_PIPES": "false"}
    run_tool("repeat-run", record(command, environment=environment), "out", "--", "--cmd=slurm")
    assert ran[0].command[-1] == "--cmd=slurm"
    assert ran[0].environment == {"OMP_NUM_THREADS": "3"}


@pytest.mark.parametrize("file", ["run.sh", "cmd.sh", "path.sh", "utils/options.sh", "local/a.py", "conf/slurm.conf"])
def test_a_copy_of_a_recipe_is_ours_until_it_is_edited(ran, file):
    run_tool("new-recipe", "--from=finetune", "copy")
    record(["bash", "run.sh"], directory=str(Path("copy").absolute()))
    run_tool("repeat-run", "runs", "out")
    with open(Path("copy", file), "a") as stream:
        stream.write("touch ran\n")
    assert "--trust true" in refusal("repeat-run", "runs", "out")
    assert len(ran) == 1


def test_a_link_to_our_recipe_does_not_choose_the_scripts_that_it_sources(ran):
    Path("link.sh").symlink_to(QUICKSTART[1])
    run_tool("repeat-run", record(["bash", "link.sh"]), "out")
    assert ran[0].command[:2] == QUICKSTART


def test_the_model_goes_into_the_new_folder_wherever_the_record_puts_it(ran):
    run_tool("repeat-run", record(QUICKSTART, model_dir=f"{Path.cwd()}/model/../../theirs"), "out")
    assert f"--model-dir={Path('out/exp/theirs').absolute()}" in ran[0].command


def test_a_recipes_git_checkout_runs_none_of_its_programs():
    script = write_lines("theirs/run.sh", []).absolute()
    git = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    subprocess.run(f"{git} && git config core.fsmonitor 'touch ran; false'", shell=True, cwd="theirs", check=True)
    run = RunRecord(Path("runs/1.json"))
    run.begin(["bash", str(script)], load_any_experiment(None, []), Path("work"))
    run_tool("repeat-run", "--dry-run", "runs", "out")
    assert len(run.read()["recipe"]["commit"]) == 40
    assert not Path("theirs/ran").exists()


def test_no_module_is_imported_from_the_directory_of_the_record(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{ROOT}:")
    write_lines("theirs/shlex.py", ["open('ran', 'w')"])
    assert Repetition([sys.executable, "-c", "import shlex"], Path("theirs").absolute(), {}, []).run() == 0
    assert not Path("theirs/ran").exists()


def test_control_characters_cannot_hide_a_part_of_the_command():
    said = refusal("repeat-run", record([*TRAIN, "--cmd=mine\r\x1b[K"]), "out")
    assert "\x1b" not in said
    assert shlex.join(TRAIN[:3]) in said


def test_a_damaged_record_is_refused():
    assert "not the record of a run" in refusal("repeat-run", record("bash run.sh"), "out")


def test_a_recipe_is_copied_from_a_wheel_that_pip_has_compiled(monkeypatch):
    for name in ("egs/finetune/conf", "egs/finetune/local", "utils", "conf"):
        shutil.copytree(ROOT / name, Path("share", name))
    shutil.copy(ROOT / "egs/finetune/run.sh", "share/egs/finetune")
    write_lines("share/egs/finetune/local/__pycache__/a.pyc", [])
    monkeypatch.setattr(new_recipe, "bundled", lambda name: Path("share", name))
    run_tool("new-recipe", "--from=finetune", "mine")
    assert Path("mine/local/degrade_corpus.py").is_file()
    assert not Path("mine/local/__pycache__").exists()
