import json
import os
import re
import shutil
import signal
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support import ROOT, lines, run_tool, table, wait_until, write_lines

RUN = ["bash", ROOT / "run.sh", "--config", ROOT / "tests" / "tiny.yaml", "--nj", "1"]


def recipe(*options, fails=False):
    done = subprocess.run([*RUN, *map(str, options)], capture_output=True, text=True)
    assert bool(done.returncode) == fails, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    done.stages = {int(number): text for number, text in re.findall(r"== Stage (-?\d) \(.*?\): (.*)", done.stderr)}
    done.ran = [number for number, text in done.stages.items() if text.startswith("running")]
    return done


def test_stages_run_when_needed_and_say_why():
    work = Path("my work $HOME")
    here = ["--work_dir", work, "--set=synthetic.dev_speakers=0"]
    first = recipe(*here, "--stage", 3)
    assert first.ran == [-1, 0, 1, 2, 3, 4, 5]
    assert "running it first" in first.stages[2]
    results = json.loads((work / "exp/results.json").read_text())
    assert f"EER {results['eer']:.2f}%" in first.stdout
    assert "synthetic speech" in first.stdout
    assert results["synthetic"]
    by_hand = run_tool("metrics", "--json", work / "data/test/trials", results["results"][0]["scores"])
    assert json.loads(by_hand.out)["eer"] == pytest.approx(results["eer"])

    again = recipe(*here, "--nj=2", "--use-gpu", "false")
    assert again.ran == []
    assert f"EER {results['eer']:.2f}%" in again.stdout

    repeated = run_tool("repeat-run", "--dry-run", work, "elsewhere").out  # the run that did nothing left no record
    assert repeated.count("\n") == 1
    assert "--stage=-1 --stop-stage=5" in repeated
    assert "'my work $HOME'" in repeated

    longer = recipe(*here, "--stage", 3, "--endstage", 3, "--set", "train.epochs=3", "--set", "egs.overlap=0.5")
    assert longer.ran == [3]
    assert "train.epochs changed" in longer.stages[3]
    assert "resuming at epoch 3" in longer.stderr
    assert "stale, as egs.overlap changed" in longer.stages[2]

    write_lines(work / "data/train/utt2spk", lines(work / "data/train/utt2spk")[1:])
    edited = recipe(*here, fails=True)
    assert edited.ran == [0, 1, 2, 3]
    assert "utt2spk changed" in edited.stages[0]
    assert "new --model-dir" in edited.stderr
    assert (work / "exp/model/3.params").exists()

    shutil.rmtree(work / "data/train_nosil/data")
    assert "is missing" in recipe(*here, "--stop-stage", 0).stages[0]


@pytest.mark.slow
def test_killing_each_stage_and_running_again_gives_the_same_result():
    small = ["--set=synthetic.dev_speakers=0"]
    recipe("--work-dir", "whole", *small)
    signs = [
        "data/audio/train/train0003",
        "data/train/log",
        "exp/stages/1.running",
        "exp/stages/2.running",
        "exp/model/1.params",
        "exp/model/near_epoch_2/test/log",
        "exp/model/backend",
    ]
    for sign in signs:
        with subprocess.Popen([*RUN, "--work-dir", "killed", *small], start_new_session=True) as process:
            wait_until(Path("killed", sign).exists, process)
            os.killpg(process.pid, signal.SIGKILL)
    recipe("--work-dir", "killed", *small)
    scores = "exp/model/near_epoch_2/test/score/cosine.trials.score"
    assert lines(Path("killed", scores)) == lines(Path("whole", scores))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_a_users_data_directory_with_a_corrupt_file_and_markup_in_its_ids(tiny):
    rows = {f"<script>{key}": path for key, path in table(tiny / "train/wav.scp").items()}
    write_lines("mine/utt2spk", [f"{key} {key[8:-4]}" for key in rows])
    write_lines("mine/wav.scp", [f"{key} {path}" for key, path in rows.items()])
    here = ["--corpus=mine", "--work-dir=.", "--set=corpus.test_speakers=4"]
    here += ["--set", "extract.positions=[near,near_affine]"]
    here += ["--set", "score.backends={cosine: {}, plda: {scorer: plda}, adapted: {adaptation: coral}}"]
    recipe(*here, "--stop-stage", -1)
    broken = next(iter(table("data/test/wav.scp")))
    write_lines("mine/wav.scp", [f"{key} {'mine/utt2spk' if key == broken else path}" for key, path in rows.items()])
    done = recipe(*here)
    assert "not audio" in done.stderr
    assert "Left out: 15 trials" in done.stdout
    assert "synthetic" not in done.stdout
    assert len(re.findall(r"near(_affine)?_epoch_2 +(cosine|plda) +\d", done.stdout)) == 4
    assert "not fitted" in done.stdout
    page = Page("exp/report.html")
    assert "<script>train0" in page.text
    assert "script" not in {tag for tag, _ in page.tags}
    sources = [attributes[name] for _, attributes in page.tags for name in ("src", "href") if name in attributes]
    assert len(sources) == 3
    assert all(source.startswith("data:image/png") for source in sources)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--corpus", "nowhere"], "the corpus nowhere does not exist"),
        (["--stagee", "3"], "unknown option --stagee"),
        (["--stage", "x"], "must be a whole number"),
        (["--stage"], "needs a value"),
        (["--force-clear", "yes"], "true or false"),
        (["--recipe", "nope"], "choose from: active_speaker asr audio_text calibrate diarization"),
        (["--set", "train.epoch=3"], "did you mean train.epochs"),
        (["--config", "nope.yaml"], "nope.yaml does not exist"),
    ],
)
def test_mistakes_are_caught_before_any_work(options, message):
    assert message in recipe("--work-dir", "work", *options, fails=True).stderr
    assert not Path("work").exists()


def test_stages_4_and_5_only_test_a_model_from_elsewhere(tiny, model):
    here = ["--work-dir", ".", "--stage", 4, "--model-dir", model]
    assert "give --corpus" in recipe(*here, fails=True).stderr
    assert "EER" in recipe(*here, "--corpus", tiny / "test").stdout
    assert not Path("data").exists()
    assert lines("exp/test_data/trials") == lines(tiny / "test/trials")
    assert Path("exp/report.html").exists()
    run_tool("was-trained-on", tiny / "egs", model)
    run_tool("was-trained-on", tiny / "wav_egs", model, fails=True)


def test_data_directories_made_by_hand_are_left_alone(tiny):
    for part in ("train", "test"):
        run_tool("subset-data", "--num-speakers", 3, tiny / part, f"data/{part}")
    assert "left out" in recipe("--work-dir", ".", "--stage", 0, "--stop-stage", 0).stages[-1]
    assert len(lines("data/train_nosil/spk2utt")) == 3
