import json
import shutil
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import torch
from PIL import Image

from subtools.kaldi.datadir import DataDir
from subtools.tasks.active_speaker.annotations import read_tracks
from subtools.tasks.active_speaker.examples import Tracks, warped
from subtools.tasks.active_speaker.model import LoCoNet
from subtools.tasks.active_speaker.scenes import _write_film
from subtools.tasks.active_speaker.scoring import average_precision
from subtools.tasks.active_speaker.tracking import find_tracks
from tests.support import ROOT, arrays, lines, needs, refusal, run_tool, sets, table, write_audio, write_lines
from tests.tasks.stages import experiment, make_egs, options, tiny_changes, train, untrained

TASK = "active_speaker"


def row(entity, time, label="SPEAKING_AUDIBLE", box="0.5,0,1,1", video="v"):
    return f"{video},{time},{box},{label},{entity}"


def films(*, test=False):
    """AVA as it unpacks: val's folder is named test, and the real test calls every face speaking.

    The right half of frame n has the grey level 4n. The sound counts its samples by sixteens, from a film's own start.
    """
    pictures = np.zeros((400, 32, 64), np.uint8)
    pictures[:, :, 32:] = (4 * np.arange(400) % 240)[:, None, None]
    folders = {"-5KQ66BBWC4": "train_v1.0", "test_train1": "test_v1.0", "withheld001": "test_for_activitynet2019"}
    spans = {"a": range(300, 350), "b": range(320, 350), "c": range(300, 330), "d": range(340, 350)}
    for number, (video, folder) in enumerate(folders.items()):
        if number < 2 or test:
            _write_film(Path(f"ava/films/{video}.mkv"), pictures, np.arange(400 * 640) // 16 + number)
        labels = dict.fromkeys(spans, "SPEAKING_AUDIBLE") | (
            {"b": "NOT_SPEAKING", "c": "NOT_SPEAKING"} if number < 2 else {}
        )
        rows = [row(f"{video}_0900:{name}", n / 25, labels[name], video=video) for name in spans for n in spans[name]]
        write_lines(f"ava/ava_activespeaker_{folder}/{video}-activespeaker.csv", rows[::-1])


def test_average_precision_is_avas():
    assert average_precision(-np.arange(6), np.array([1, 0, 0, 1, 1, 0], bool)) == pytest.approx(73.33, abs=0.005)
    rng = np.random.default_rng(0)
    scores, labels = rng.random(200), rng.random(200) < 0.3
    points = [((labels & (scores >= x)).sum() / labels.sum(), labels[scores >= x].mean()) for x in scores]
    levels = np.arange(1, labels.sum() + 1) / labels.sum()
    expected = np.mean([max(precision for recall, precision in points if recall >= level) for level in levels])
    assert average_precision(scores, labels) == pytest.approx(100 * expected)


def test_predictions_join_the_truth_by_entity_and_time():
    labels = [
        "SPEAKING_AUDIBLE",
        "NOT_SPEAKING",
        "SPEAKING_NOT_AUDIBLE",
        "SPEAKING_AUDIBLE",
        "SPEAKING_AUDIBLE",
        "NOT_SPEAKING",
    ]
    write_lines("truth.csv", [row("ab"[n % 2], n, label) for n, label in enumerate(labels)])
    found = [f"{row('ab'[n % 2], f'{n}.0')},{1 - n / 10}" for n in (4, 1, 0, 5, 3, 2)]
    call = "score-faces", "--json", "--truth", "truth.csv", "found.csv"
    write_lines("found.csv", found)
    assert json.loads(run_tool(*call).out)["results"]["found.csv"]["mAP"] == pytest.approx(73.33, abs=0.005)
    for rows, fault in (
        (found[1:], "a has other times"),
        ([line for line in found if ",a," in line], "lack 1 track: b"),
        ([*found, found[0]], "two rows at 4.00"),
        ([found[0].replace("0.5,", "0.50001,"), *found[1:]], "a has other boxes"),
        ([found[0].replace("SPEAKING_AUDIBLE", "NOT_SPEAKING"), *found[1:]], "must be SPEAKING_AUDIBLE"),
        ([*found, row("a", 9)], "found.csv:7"),
    ):
        write_lines("found.csv", rows)
        assert fault in refusal(*call)


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_annotations_as_a_spreadsheet_saves_them(separator, encoding):
    text = "\r\n".join(row("e", time) for time in (1.5, 1.25)).replace(",", separator)
    Path("a.csv").write_bytes((text.replace(".", ",") if separator == ";" else text).encode(encoding))
    track = read_tracks([Path("a.csv")])["e"]
    assert track.times.tolist() == [1.25, 1.5]
    assert track.boxes[0].tolist() == [0.5, 0, 1, 1]
    assert track.fps == 4


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (row("e", 2, "SPEAKING"), "unknown label"),
        (row("../e", 2), "cannot be an id"),
        (row("e", "soon"), "no number"),
        (row("e", 2, box="10,20,80,90"), "shares of the frame"),
    ],
)
def test_a_malformed_row_is_named(line, fault):
    write_lines("ava/train.csv", [row("e", 1), line])
    write_lines("ava/val.csv", [row("f", 1, video="w")])
    assert "train.csv:2: " in (said := refusal("prepare-faces", "--corpus", "ava", "data"))
    assert fault in said


def test_faces_and_sound_are_cut_at_their_times_and_context_is_aligned():
    films()
    make_egs(TASK, corpus="ava")
    video = "-5KQ66BBWC4"
    key = f"{video}_0900:a"
    face = np.asarray(Image.open(f"data/prepared/clips_videos/train/{video}/{key}/12.40.jpg").convert("L"))
    assert face.shape == (32, 32)
    assert np.median(face) == pytest.approx(4 * 310 % 240, abs=1.5)
    sound, rate = soundfile.read(f"data/prepared/clips_audios/train/{video}/{key}.wav", dtype="int16")
    assert rate == 16000
    assert sound.tolist() == (np.arange(300 * 640, 350 * 640) // 16).tolist()
    entities, times = (
        json.loads(Path(f"data/prepared/csv/train_{kind}.json").read_text()) for kind in ("entity", "ts")
    )
    assert entities[video][key]["12.4"] == 1
    assert times[video]["12.4"] == [key, f"{video}_0900:c"]
    assert lines("egs/train.windows")[:2] == [f"{key} 0 25", f"{key} 25 50"]

    tracks = Tracks(DataDir(Path("data/train")), experiment(TASK))
    window = tracks.window(key, range(50))
    assert window["audio"].shape == (1, 200, 64)
    assert window["masks"].sum(1).tolist() == [50, 30, 30]
    assert window["masks"][1].tolist() == [False] * 20 + [True] * 30
    assert not window["faces"][1, :20].any()
    np.testing.assert_allclose(window["faces"][1, 20:], window["faces"][0, 20:], atol=1)
    assert tracks.context(key, tracks.times[key][:20], np.random.default_rng(0)) == [f"{video}_0900:c"] * 2


def test_the_prepared_layout_is_read_in_place_and_missing_files_are_named():
    films()
    make_egs(TASK, corpus="ava")
    faces = arrays("data/val/feats.scp")
    Path("data/prepared").rename("given")
    shutil.rmtree("data")
    Path("given/csv/val_ts.json").unlink()
    Path("given/clips_videos/val/test_train1/test_train1_0900:d/13.64.jpg").unlink()
    assert "0900:d/13.64.jpg is missing" in make_egs(TASK, "max_bad=0.3", corpus="given")
    assert sorted(path.name for path in Path("data/prepared/csv").iterdir()) == ["val_entity.json", "val_ts.json"]
    assert all((faces[key] == matrix).all() for key, matrix in arrays("data/val/feats.scp").items())
    train(TASK)
    run_tool("detect-speakers", "--nj", 1, "--max-bad", 0.3, "model", "data/val", "out")
    assert len(lines("out/predictions.csv")) == 110
    assert lines("out/predictions.csv")[0].split(",")[6] == "SPEAKING_AUDIBLE"
    assert "lack 1 track: test_train1_0900:d" in refusal("score-faces", "out")
    assert "audio_head_mAP" in run_tool("score-faces", "--set", "score.allow_missing=true", "out").out
    assert Image.open("out/pictures/test_train1.png").width == 1000
    write_lines("given/csv/val_loader.csv", ["test_train1_0900:a\t2\t25\t[0, 1]"])
    assert "val_loader.csv:1" in refusal("prepare-faces", "--corpus", "given", "data")
    Path("ava/films/test_train1.mkv").unlink()
    assert "test_train1: its video is missing" in refusal("prepare-faces", "--nj", 1, "--corpus", "ava", "data")


def test_avas_val_is_scored_and_its_test_is_not_and_neither_needs_a_training_set():
    films()
    prepare = "prepare-faces", *options(TASK), "--nj", 1, "--corpus", "ava", "data"
    shutil.copy("ava/ava_activespeaker_test_v1.0/test_train1-activespeaker.csv", "ava/ava_activespeaker_train_v1.0")
    assert "share 1 video (test_train1)" in refusal(*prepare)
    shutil.rmtree("ava/ava_activespeaker_train_v1.0")
    assert "test is left out" in run_tool(*prepare).err
    assert set(table("data/val/utt2spk").values()) == {"test_train1"}
    assert not Path("data/train").exists()
    run_tool("pack-faces", *options(TASK), "--nj", 1, "data/val")
    run_tool("detect-speakers", "--nj", 1, untrained(TASK), "data/val", "out")
    figures = json.loads(run_tool("score-faces", "--json", "out").out)["results"]["out"]
    assert figures["chance"] == 50
    assert figures["mAP"] < 90

    (withheld,) = Path("ava").glob("*2019/*.csv")
    write_lines("found.csv", [f"{line},0.5" for line in lines(withheld)])
    assert "no model could fail it" in refusal("score-faces", "--truth", withheld, "found.csv")


@pytest.mark.slow
def test_the_recipe_scores_avas_val_and_only_predicts_for_its_test():
    films(test=True)
    call = ["bash", ROOT / "run.sh", "--recipe", TASK, "--corpus", "ava", "--work-dir", "work", "--nj", "1"]
    done = subprocess.run([*call, *sets(*tiny_changes(TASK))], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert list(json.loads(Path("work/exp/results.json").read_text())["results"]) == ["val"]
    assert [line[:11] for line in lines("work/exp/model/test/predictions.csv")] == ["withheld001"] * 120


def test_neither_padding_nor_absent_faces_change_a_prediction():
    torch.manual_seed(0)
    model = LoCoNet(experiment(TASK, "model.audio_channels=4").model).eval()
    audio, faces = torch.randn(2, 1, 64, 64), torch.randint(256, (2, 3, 16, 16, 16))
    masks = torch.ones(2, 3, 16, dtype=torch.bool)
    masks[0, :, 11:] = masks[0, 1, :4] = False
    alone = model(audio[:1, :, :44], faces[:1, :, :11] * masks[:1, :, :11, None, None], masks[:1, :, :11])
    torch.testing.assert_close(model(audio, faces, masks)[:, 0][:, masks[0]], alone[:, 0][:, masks[0, :, :11]])
    others = model(audio.flip(0), faces, masks)
    assert torch.equal(others[4], model(audio, faces, masks)[4])
    assert not torch.equal(others[0, 1], model(audio, faces, masks)[0, 1])


def test_augmentation_moves_all_frames_of_a_track_alike():
    ramp = np.tile(np.arange(16, dtype=np.float32), (3, 16, 1))
    results = [warped(ramp, np.random.default_rng(seed)) for seed in range(40)]
    slopes = {(round(float(x[0, 8, 8] - x[0, 8, 7]), 3), round(float(x[0, 8, 8] - x[0, 7, 8]), 3)) for x in results}
    assert all((x == x[0]).all() for x in results)
    assert {(1, 0), (-1, 0)} < slopes
    assert all(abs(across) >= 0.7 for across, _ in slopes)
    assert all(abs(down) <= np.sin(np.radians(15)) for _, down in slopes)
    assert any(0.7 < across < 0.95 for across, _ in slopes)
    assert any(down for _, down in slopes)


def test_grid_scenes_have_talking_faces_that_are_not_heard(shared):
    for path in sorted((shared / "data/grid/s1").iterdir())[:30]:
        Path("grid").mkdir(exist_ok=True)
        shutil.copy(path, "grid")
    # In a process of its own, which could fork its job although FFmpeg has started threads.
    subprocess.run(["subtools", "prepare-faces", *options(TASK), "--corpus=grid", "data"], check=True, timeout=200)
    assert {line.split(",")[6] for line in lines("data/train/truth.csv")} == {
        "NOT_SPEAKING",
        "SPEAKING_AUDIBLE",
        "SPEAKING_NOT_AUDIBLE",
    }
    assert "not AVA" in Path("data/test/composed").read_text()
    assert len(table("data/test/utt2faces")) >= 4


def test_tracks_bridge_gaps_and_end_at_a_cut():
    def boxes(picture):
        frame = picture.info["frame"]
        moving = [] if 9 <= frame < 18 else [[0.5 + frame / 400, 0, 0.7 + frame / 400, 0.2]]
        return np.reshape([*moving, [0, 0, 0.2, 0.2], *[[0, 0.8, 0.2, 1]] * (frame == 6)], (-1, 4))

    pictures = [Image.new("L", (16, 16), 200 * (frame >= 45)) for frame in range(59)]
    for frame, picture in enumerate(pictures):
        picture.info["frame"] = frame
    tracks = find_tracks(pictures, "v", boxes)
    spans = {key: (round(25 * one.times[0]), len(one.times)) for key, one in tracks.items()}
    assert spans == {"v:1": (0, 45), "v:2": (0, 45), "v:3": (45, 14), "v:4": (45, 14)}
    assert tracks["v:2"].boxes[22, 0] == pytest.approx(0.5 + 22 / 400, abs=0.01)
    assert not tracks["v:1"].boxes[:, 0].any()


def test_speakers_are_marked_in_a_video_of_two_real_faces(shared):
    needs("cv2")
    clips = [shared / "data/grid/other_talkers" / name for name in ("brbk7n.mp4", "lbax4n.mp4")]
    with av.open(str(clips[0])) as left, av.open(str(clips[1])) as right, av.open("two of us.mp4", "w") as film:
        video, audio = (
            film.add_stream("mpeg4", 30, width=480, height=192, bit_rate=10**6),
            film.add_stream("aac", 16000),
        )
        for _, *frames in zip(range(24), left.decode(video=0), right.decode(video=0), strict=False):
            both = np.hstack([frame.to_ndarray(width=240, height=192, format="rgb24") for frame in frames])
            film.mux(video.encode(av.VideoFrame.from_ndarray(both)))
        sound = av.AudioFrame.from_ndarray(np.sin(np.arange(12800, dtype=np.float32))[None] / 4, "flt", "mono")
        sound.sample_rate, sound.pts = 16000, 0
        film.mux([*video.encode(None), *audio.encode(sound), *audio.encode(None)])
    said = run_tool("mark-speakers", "--threshold", 0, untrained(TASK), "two of us.mp4", ".").out
    assert said.splitlines() == [f"two_of_us:{n}: seen from 0.00 to 0.80 s, speaking for 0.80 s" for n in (1, 2)]
    tracks = list(read_tracks([Path("two_of_us.speakers.csv")], scored=True).values())
    middles = [track.boxes[:, ::2].mean() for track in tracks]
    assert middles == pytest.approx([0.25, 0.75], abs=0.05)
    assert not np.allclose(tracks[0].scores, tracks[1].scores)
    with av.open("two_of_us.speakers.mp4") as film:
        assert film.streams.audio[0].duration * film.streams.audio[0].time_base == pytest.approx(0.8, abs=0.1)
        pictures = [frame.to_ndarray(format="rgb24") for frame in film.decode(video=0)]
    red, green, _ = pictures[5][round(192 * tracks[0].boxes[5, 1::2].mean()), round(480 * tracks[0].boxes[5, 0]) + 1]
    assert len(pictures) == 20
    assert green > 180 > red
    assert "found no face" in refusal("mark-speakers", "--min-face", 0.9, "untrained", "two of us.mp4", "out")
    assert "both pictures and sound" in refusal("mark-speakers", "untrained", write_audio("a.wav"), "out")
