"""Every tool that writes, with its output aimed at its inputs and at a stranger's files."""

import os
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from subtools.cli.main import main
from subtools.kaldi.objects import write_plda
from tests.support import ROOT, arrays, lines, refusal, run_tool, save_arrays, write_audio, write_lines
from tests.tasks import stages

FIXTURES = ROOT / "tests/fixtures/format1"
CONFIG = f"--config={ROOT}/tests/tiny.yaml"
# Records, hidden files, and archives that are named after their content.
OUR_NAMES = re.compile(r"\.json$|format_version|synthetic|/\.|\.[0-9a-f]{8}\.\d+\.ark")

# A call whose output is one file, and the inputs that it must never replace.
FILE_TOOLS = {
    "score trials v.scp v.scp OUT": "trials v.scp v.ark",
    "score --backend=backend --enroll-map=d/spk2utt models ark:v.ark scp:v.scp OUT": "backend/plda d/spk2utt v.ark",
    "score --plda plda trials 'ark:cat v.ark |' 'ark:cat v.ark |' OUT": "plda v.ark",
    "fuse-scores fusion scores OUT": "scores fusion/fusion.json fusion/calibration.trials",
    "adapt-plda plda v.scp OUT": "plda v.scp v.ark",
    "make-trials d OUT": "d/utt2spk d/feats.ark audio/s0/0.wav",
    "copy-archive scp:v.scp ark:OUT": "v.scp v.ark",
    "copy-archive scp:v.scp ark,scp:new.ark,OUT": "v.scp v.ark",
    "copy-archive ark:v.ark ark,scp:OUT,new.scp": "v.ark",
    "plot-features d s0-0 OUT": "d/feats.ark",
    "score-asr --reference=d/text --results=OUT hyp": "d/text hyp",
}
# A call whose output is a directory, and the directories that it reads.
FOLDER_TOOLS = {
    "new-recipe OUT": "",
    "import-corpus folder audio OUT": "audio",
    "subset-data --num-utts=2 d OUT": "d",
    "combine-data OUT d": "d",
    "split-speakers --test-speakers=2 d OUT test": "d",
    "prefix-data x d OUT": "d",
    "train-backend v.scp d/utt2spk OUT": "d",
    "train-fusion trials scores OUT": "d",
}
SLOW_FOLDER_TOOLS = {
    f"make-egs {CONFIG} {{tiny}}/nosil OUT": "",
    "prepare-data audio OUT": "audio",
    f"generate-corpus {CONFIG} OUT": "",
    "normalize-features --nj=1 {tiny}/dev OUT": "",
    "augment-data --nj=1 --speed=1.1 d OUT": "d",
    f"filter-data {CONFIG} {{tiny}}/nosil OUT": "",
    f"train {CONFIG} --set=train.epochs=1 {{tiny}}/egs OUT": "",
    "extract --nj=1 --source=audio model d OUT": "d model",
    "enroll --detect-speech=false model OUT ann audio/s0/0.wav": "model audio",
}
# By task, after its stages up to training. The other two tasks take minutes, and write through the same functions.
FURTHER_TOOLS = {
    "asr": ["prepare-asr OUT", "filter-asr data/train OUT", "make-asr-egs data/kept OUT", "decode-asr RUN"],
    "audio_text": [
        "prepare-audio-text OUT",
        "filter-audio-text data/train OUT",
        "pack-audio-text --nj=1 data/test OUT",
        "make-audio-text-egs --nj=1 data/kept OUT",
        "embed-audio-text RUN",
    ],
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Inputs with relative paths, so that each test can work in a copy."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root := tmp_path_factory.mktemp("originals"))
        rng, keys = np.random.default_rng(0), [f"s{speaker}-{take}" for speaker in range(4) for take in range(3)]
        save_arrays("v", {key: rng.normal(size=3) for key in keys})
        save_arrays("d/feats", {key: rng.normal(size=(9, 3)) for key in keys})
        for scp in ("v.scp", "d/feats.scp"):
            write_lines(scp, [line.replace(f"{root}/", "") for line in lines(scp)])
        write_lines("d/wav.scp", [f"{key} audio/{key.replace('-', '/')}.wav" for key in keys])
        for key in keys:
            write_audio(f"audio/{key.replace('-', '/')}.wav")
        write_lines("d/utt2spk", [f"{key} {key[:2]}" for key in keys])
        write_lines("d/spk2utt", [f"s{n} s{n}-0 s{n}-1 s{n}-2" for n in range(4)])
        shutil.copy(write_lines("d/text", [f"{key} a b" for key in keys]), "hyp")
        write_lines("trials", [f"{a} {b} {int(a[:2] == b[:2])}" for a in keys[:6] for b in keys[:6] if a < b])
        write_lines("models", ["s0 s1-0"])
        write_plda(Path("plda"), np.zeros(3), np.eye(3), np.ones(3))
        run_tool("train-backend", "--scorer=plda", "v.scp", "d/utt2spk", "backend")
        run_tool("score", "trials", "v.scp", "v.scp", "scores")
        run_tool("train-fusion", "trials", "scores", "fusion")
        write_lines("scores", [*lines("scores")])
        shutil.copytree(FIXTURES / "exported", "model")
    return root


@pytest.fixture
def inputs(originals):
    shutil.copytree(originals, ".", dirs_exist_ok=True)


def call(template, out):
    return [word.replace("OUT", str(out)) for word in shlex.split(template)]


def contents(root="."):
    """Logs are not results, and a lock is empty."""
    files = (path for path in Path(root).rglob("*") if path.is_file() and not {"log", ".lock"} & set(path.parts))
    return {path: path.read_bytes() for path in files}


def assert_nothing_is_lost(arguments, capsys):
    """The tool may refuse or succeed. Each file stays as it was, or is in a backup that the tool has named."""
    before = contents()
    main(arguments)
    said, after = capsys.readouterr().err, contents()
    saved = [data for path, data in after.items() if ".backup" in path.parts and "moved to" in said]
    lost = [str(path) for path, data in before.items() if after.get(path) != data and data not in saved]
    assert not lost, f"{shlex.join(arguments)}\n{said}"


def assert_folders_are_safe(template, folders, capsys):
    """The stranger's folder has a file in the place of each that the tool writes, but for its own records."""
    run_tool(*call(template, "ours"))
    for path in contents("ours"):
        if not OUR_NAMES.search(str(path)):
            write_lines(Path("theirs", *path.parts[1:]), [f"precious {path}"])
    for folder in ["theirs", *folders]:
        assert_nothing_is_lost(call(template, folder), capsys)


@pytest.mark.parametrize("template", FILE_TOOLS)
def test_an_input_is_refused_as_the_output_under_any_name(template, inputs):
    if template.startswith("fuse"):  # a fusion refuses the trials that it was fitted on
        write_lines("scores", ["x y 0.5"])
    suffix = ".svg" if template.startswith("plot") else ""
    for number, name in enumerate(FILE_TOOLS[template].split()):
        soft, hard = Path(f"soft{number}{suffix}"), Path(f"hard{number}{suffix}")
        soft.symlink_to(name)
        hard.hardlink_to(name)
        before = contents()
        for spelling in [hard] if suffix else [name, f"d/../{name}", soft, hard]:
            assert re.search("is also|is a table of", refusal(*call(template, spelling)))
        assert contents() == before
    write_lines(out := f"theirs{suffix}", ["precious"])
    assert "moved to .backup/1" in run_tool(*call(template, out)).err
    assert lines(f".backup/1/{out}") == ["precious"]
    assert "moved to" not in run_tool(*call(template, out)).err


def test_only_a_tools_own_untouched_output_is_replaced_without_a_word(inputs):
    run_tool("score", "trials", "v.scp", "v.scp", "out")
    assert "moved" not in run_tool("score", "--plda=plda", "trials", "v.scp", "v.scp", "out").err
    write_lines("out", [*lines("out"), "my own 1"])
    assert "moved" in run_tool("score", "trials", "v.scp", "v.scp", "out").err
    assert "moved" in run_tool("make-trials", "d", "out").err


def test_a_rerun_leaves_nothing_beside_its_output(inputs):
    for options in ([], ["--plda=plda"], []):
        run_tool("score", *options, "trials", "v.scp", "v.scp", "new/out")
    assert os.listdir("new") == ["out"]


def test_without_a_cache_to_write_in_a_rerun_makes_a_backup(inputs, monkeypatch):
    monkeypatch.setenv("SUBTOOLS_CACHE", "trials/cache")
    run_tool("score", "trials", "v.scp", "v.scp", "out")
    first = lines("out")
    run_tool("score", "--plda=plda", "trials", "v.scp", "v.scp", "out")
    assert lines(".backup/1/out") == first


def test_a_tools_own_output_is_refused_once_it_is_read(inputs):
    run_tool("copy-archive", "v.scp", "ark,scp:own.ark,own.table")
    assert "is also an input" in refusal("copy-archive", "scp:own.table", "ark:own.ark")


def test_a_clash_is_refused_before_the_work(inputs):
    write_lines("unreadable", ["no trial"])
    assert "is also" in refusal("score", "unreadable", "v.scp", "v.scp", "v.ark")


@pytest.mark.parametrize("template", FOLDER_TOOLS)
def test_a_folder_loses_nothing(template, inputs, capsys):
    assert_folders_are_safe(template, FOLDER_TOOLS[template].split(), capsys)


@pytest.mark.slow
@pytest.mark.parametrize("template", SLOW_FOLDER_TOOLS)
def test_a_folder_of_a_dearer_tool_loses_nothing(template, inputs, tiny, capsys):
    assert_folders_are_safe(template.format(tiny=tiny), SLOW_FOLDER_TOOLS[template].split(), capsys)


@pytest.mark.slow
@pytest.mark.parametrize("task", FURTHER_TOOLS)
def test_a_folder_of_a_further_task_loses_nothing(task, capsys):
    stages.make_egs(task)
    stages.train(task, "train.epochs=1")
    for template in FURTHER_TOOLS[task]:
        if "RUN" not in template and not template.startswith("pack"):
            template += " " + shlex.join(map(str, stages.options(task)))
        template = template.replace("RUN", "--nj=1 model data/test OUT")
        folders = [word for word in template.split() if word.startswith(("data", "model"))]
        assert_folders_are_safe(template, folders, capsys)
        for folder in ("ours", "theirs"):
            shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.slow
def test_training_goes_on_with_the_models_own_copy_of_its_settings(model, tiny):
    shutil.copytree(model, "model")
    run_tool("train", "--config=model/config/experiment.yaml", "--set=train.epochs=3", tiny / "egs", "model")
    assert Path("model/3.params").is_file()


def test_another_toolkits_vectors_are_refused(inputs):
    for name in ("xvector.1.ark", "log/extract.1.log"):
        write_lines(f"kaldi/{name}", ["k [ 1 2 ]"])
    assert "holds other files (xvector.1.ark)" in refusal("extract", "--source=audio", "model", "d", "kaldi")
    assert sorted(os.listdir("kaldi")) == ["log", "xvector.1.ark"]


@pytest.mark.slow
def test_our_own_vectors_are_replaced_and_an_old_copy_of_their_scp_is_refused(inputs):
    run_tool("extract", "--nj=1", "--source=audio", "model", "d", "out")
    shutil.copy("out/xvector.scp", "old.scp")
    os.utime("old.scp", (0, 0))
    run_tool("score", "trials", "old.scp", "old.scp", "-")
    run_tool("prefix-data", "x", "d", "other")
    shutil.rmtree("out/log")
    run_tool("extract", "--nj=1", "--source=audio", "model", "other", "out")
    assert all(key.startswith("x") for key in arrays("out/xvector.scp"))
    assert "old.scp is older than" in refusal("score", "trials", "old.scp", "old.scp", "-")


@pytest.mark.slow
def test_evaluate_backs_up_what_it_did_not_write(model, tiny):
    shutil.copytree(model, "model")
    for part in ("train", "dev", "test"):
        run_tool("extract", "--nj=1", "model", tiny / part, f"model/near_epoch_2/{part}")
    run_tool("train-backend", "--scorer=plda", "model/near_epoch_2/train", tiny / "train/utt2spk", "model/backend")
    fitted = Path("model/backend/plda").read_bytes()
    for name in ("report.html", "results.json"):
        write_lines(f"out/{name}", ['{"eer": 1}'])
    said = run_tool("evaluate", CONFIG, "model", tiny, "out").err
    assert "backend moved to model/.backup/1" in said
    assert "results.json moved to out/.backup/2" in said
    assert Path("model/.backup/1/backend/plda").read_bytes() == fitted
    assert lines("out/.backup/1/report.html") == lines("out/.backup/2/results.json") == ['{"eer": 1}']
    other = "--set=score.backends={other: {transforms: norm}}"
    assert "moved" not in run_tool("evaluate", CONFIG, other, "model", tiny, "out").err
