"""Miniatures of the public corpora of sounds, laid out as they are distributed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import ROOT, lines, noise, refusal, run_tool, table, write_audio, write_lines
from tests.tasks.stages import options, untrained

ESC_CLASSES = {0: "dog", 10: "rain", 14: "chirping_birds", 41: "chainsaw"}


def sound(path):
    write_audio(path, noise(0.2, seed=list(str(path).encode())) // np.int16(1 + len(str(path)) % 5))


def prepare(corpus, *changes, **more):
    return run_tool("prepare-audio-text", *options("audio_text", *changes), "--corpus", corpus, "data", **more).err


def files(part):
    return [Path(path) for path in table(f"data/{part}/wav.scp").values()]


def captions(part):
    return {key: json.loads(text)["text"] for key, text in table(f"data/{part}/utt2json").items()}


def scores_of_random_weights():
    run_tool("embed-audio-text", "--nj", 1, untrained("audio_text"), "data/test", "out")
    return json.loads(run_tool("score-audio-text", "--json", "out").out)["results"]


def esc50():
    rows = ["filename,fold,target,category,esc10,src_file,take"]
    for fold, take in ((fold, take) for fold in range(1, 6) for take in "AB"):
        for target, name in ESC_CLASSES.items():
            file = f"{fold}-{fold}00{target}-{take}-{target}.wav"
            rows.append(f"{file},{fold},{target},{name},{target != 14},{fold}00{target},{take}")
            sound(f"ESC-50-master/audio/{file}")
    write_lines("ESC-50-master/meta/esc50.csv", rows)
    write_lines("ESC-50-master/tests/test_dataset.py", [])
    return "ESC-50-master"


def clotho(*splits):
    for split in splits:
        rows = ["file_name,caption_1,caption_2,caption_3,caption_4,caption_5"]
        for name in (" Ambience Birds.wav", "Rain, light.wav", *(f"{split} {n}.wav" for n in range(6))):
            rows.append(f'"{name}",' + ",".join(f'"Of {split}, {name.strip()} says {n}."' for n in range(5)))
            sound(f"clotho/{split}/{name}")
        write_lines(f"clotho/clotho_captions_{split}.csv", rows)
        write_lines(f"clotho/clotho_metadata_{split}.csv", ["file_name,keywords,sound_id,sound_link", "a.wav,b,1,c"])
    return "clotho"


def audiocaps(name="Y{video}"):
    """Training clips have one caption, and the others five, far apart. One test video has left YouTube."""
    for split, count in (("train", 1), ("val", 5), ("test", 5)):
        videos = [f"-{split}_{n}".ljust(11, "x") for n in range(8)]
        rows = [
            f"{len(split)}{at}{n},{video},{30 * n},A {split} sound {n} {at}"
            for at in range(count)
            for n, video in enumerate(videos)
        ]
        write_lines(f"audiocaps/dataset/{split}.csv", ["audiocap_id,youtube_id,start_time,caption", *rows])
        for n, video in enumerate(videos[: 7 if split == "test" else 8]):
            sound(f"audiocaps/audio/{split}/{name.format(video=video, start=30 * n, id=f'{len(split)}0{n}')}.wav")
    return "audiocaps"


def test_esc50_is_split_by_its_folds_and_has_its_own_classes():
    prepare(esc50())
    assert {file.name[0] for file in files("train")} == set("1234")
    assert {file.name[0] for file in files("test")} == {"5"}
    assert list(json.loads(Path("data/test/classes.json").read_text())) == list(ESC_CLASSES.values())
    assert captions("test")["5-50014-A-14"][0] == "The sound of chirping birds."
    figures = scores_of_random_weights()["out"]
    assert (figures["classes"], figures["clips"]) == (4, 8)
    assert figures["zero_shot_accuracy"] <= 50
    prepare("ESC-50-master", "corpus.test_fold=all")
    assert len(files("test")) == 40
    assert not Path("data/train/wav.scp").exists()
    Path("ESC-50-master/meta/esc50.csv").unlink()
    assert "only the class audio" in prepare("ESC-50-master", fails=True)


def test_clotho_keeps_its_splits_and_its_captions():
    prepare(clotho("development", "validation", "evaluation"))
    for part, split in (("train", "development"), ("dev", "validation"), ("test", "evaluation")):
        assert [file.parent.name for file in files(part) if file.is_file()] == [split] * 8
    assert captions("test")["Rain_light"] == [f"Of evaluation, Rain, light.wav says {n}." for n in range(5)]
    figures = scores_of_random_weights()["out"]
    assert (figures["clips"], figures["captions"]) == (8, 40)
    assert figures["text_to_audio_R@1"] < 40
    assert "text_to_audio_R@10" not in figures  # which eight clips could not miss
    shutil.copy("clotho/development/development 0.wav", "clotho/evaluation/evaluation 3.wav")
    assert "share 1 recording (evaluation_3 = development_0)" in prepare("clotho", fails=True)
    assert "too good" in prepare("clotho", "allow_overlap=all")
    shutil.rmtree("clotho/validation")
    assert "Unpack clotho_audio_validation.7z" in prepare("clotho", fails=True)


@pytest.mark.parametrize("name", ["Y{video}", "{video}_{start}", "{id}"])
def test_audiocaps_finds_the_files_of_the_usual_downloaders(name):
    assert "1 of 8 clips have no audio" in prepare(audiocaps(name))
    for part, split, count in (("train", "train", 8), ("dev", "val", 8), ("test", "test", 7)):
        assert [file.parent.name for file in files(part)] == [split] * count
    assert captions("test")["Y-test_2xxxx_60"] == [f"A test sound 2 {at}" for at in range(5)]
    shutil.rmtree("audiocaps/audio")
    assert "corpus.audio" in prepare("audiocaps", fails=True)


def test_each_test_set_is_a_gallery_of_its_own():
    prepare(audiocaps())
    alone = scores_of_random_weights()["out"]
    assert alone["captions"] == 35
    assert alone["text_to_audio_R@1"] < 40
    prepare("audiocaps", f"corpus.test=[audiocaps,{clotho('evaluation')},{esc50()}]")
    results = scores_of_random_weights()
    assert results["out/audiocaps"] == pytest.approx(alone)
    assert results["out/clotho"]["clips"] == 8
    assert results["out/ESC-50-master"]["classes"] == 4
    shutil.copy(ROOT / "tests/fixtures/sounds/sets.json", "data/test")  # format 1, which later releases must read
    stored = json.loads(run_tool("score-audio-text", "--json", "out").out)["results"]
    assert [(name, own["clips"], own.get("classes")) for name, own in stored.items()] == [
        ("out/captioned", 2, None),
        ("out/labelled", 3, 2),
    ]


def test_a_test_set_is_prepared_without_a_training_set():
    for name in ("dog/a", "dog/b", "rain/c"):
        sound(f"folders/test/{name}.wav")
    write_lines(
        "tables/test.csv", ["path,caption", "../folders/test/dog/a.wav,a dog", "../folders/test/rain/c.wav,rain"]
    )
    for corpus, count in ((clotho("evaluation"), 8), ("folders", 3), ("tables", 2)):
        prepare(corpus)
        assert len(files("test")) == count
        assert not Path("data/train").exists()
    run_tool("pack-audio-text", "--nj", 1, "data/test", "shards/test")
    prepare("shards")
    assert len(lines("data/test/wav.scp")) == 2
    assert not Path("data/train").exists()
    Path("shards/train").symlink_to("test")
    assert "share 1 shard" in prepare("shards", fails=True)


def test_one_clip_is_not_scored():
    sound("a.wav")
    write_lines("tables/test.csv", ["path,caption", "../a.wav,a dog"])
    prepare("tables")
    run_tool("embed-audio-text", "--nj", 1, untrained("audio_text"), "data/test", "out")
    assert "no model could fail it" in refusal("score-audio-text", "out")
