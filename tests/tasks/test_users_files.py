"""No tool of the further tasks overwrites its input, or a file that it did not write."""

import shutil
from pathlib import Path

import pytest

from tests.support import ROOT, lines, refusal, run_tool, write_lines
from tests.tasks.stages import options


def released(task):
    shutil.copytree(ROOT / "tests/fixtures/format1" / task, ".", dirs_exist_ok=True)


def backed_up(path):
    return [lines(copy) for copy in sorted(Path(path).parent.glob(f".backup/*/{Path(path).name}"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "tool", "data", "files"),
    [
        ("asr", "decode-asr", "data/test", ["ref", "hyp.words", "posteriors.1.scp"]),
        ("audio_text", "embed-audio-text", "data/test", ["text.scp", "audio.scp"]),
        ("active_speaker", "detect-speakers", "data/test", ["predictions.csv", "origin.json"]),
        ("vision_language", "predict-regions", "data", ["TASK9/boxes"]),
    ],
)
def test_files_with_the_names_of_results_go_to_a_backup(task, tool, data, files):
    released(task)
    paths = [write_lines(Path("out", name), ["mine"]) for name in files]
    assert "moved to" in run_tool(tool, "--nj", 1, "model", data, "out").err
    assert [backed_up(path) for path in paths] == [[["mine"]]] * len(paths)


def test_decoding_again_replaces_only_its_own_results():
    released("asr")
    decode = ["decode-asr", "--nj", 1, "model", "data/test", "out"]
    run_tool(*decode)
    write_lines("out/ref", ["corrected"])
    run_tool(*decode)
    assert [path.name for path in Path("out/.backup").glob("*/*")] == ["ref"]
    assert backed_up("out/ref") == [["corrected"]]

    shutil.copy("out/posteriors.scp", "data/test/vad.scp")
    assert "also the source of entries" in refusal(*decode)


def test_egs_are_not_made_on_top_of_their_input():
    released("audio_text")
    write_lines("listed/shards", [f"{Path('egs/train/0.tar').absolute()}\t4"])
    for source in ("egs/train", "listed"):
        assert "is also an input" in refusal("make-audio-text-egs", *options("audio_text"), source, "egs")
    assert Path("egs/train/0.tar").is_file()
    assert Path("egs/egs.json").is_file()


def test_the_lexicon_of_the_egs_may_be_used_to_make_them_again():
    released("asr")
    lexicon = write_lines("egs/config/lexicon.txt", ["hello HH AH0 L OW1"])
    settings = ["--config", "model/config/experiment.yaml", "--set", f"text.lexicon={lexicon}"]
    run_tool("make-asr-egs", *settings, "data/test", "egs")
    assert lines(lexicon) == ["hello HH AH0 L OW1"]
    # The file counts in the egs' fingerprint, so it must be written as it was released.
    assert lines("egs/config/frontend.json") == lines("model/config/frontend.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "tool", "change", "files"),
    [
        ("audio_text", "prepare-audio-text", "synthetic.dev_clips=0", ["audio/train/train00000.wav"]),
        (
            "active_speaker",
            "prepare-faces",
            "scenes={train: 1, val: 0, test: 1}",
            ["scenes/val.csv", "prepared/csv/train_orig.csv"],
        ),
        ("vision_language", "prepare-regions", "corpus.tasks=7", ["tasks.yaml", "scenes/tasks.yml"]),
    ],
)
def test_generated_data_destroys_nothing(task, tool, change, files):
    for name in files:
        write_lines(Path("data", name), ["mine"])
    for _ in range(2):  # the second run finds only its own files
        run_tool(tool, *options(task, change), "data")
        kept = [path.read_bytes() for path in Path("data").glob("**/.backup/**/*") if path.is_file()]
        assert kept == [b"mine\n"] * len(files)


def test_a_task_file_is_not_replaced_by_the_entries_chosen_from_it():
    released("vision_language")
    before = lines("data/tasks.yaml")
    assert "is also an input" in refusal("prepare-regions", "--corpus", "data", "--set", "corpus.tasks=7", "data")
    assert lines("data/tasks.yaml") == before
