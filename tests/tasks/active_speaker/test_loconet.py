"""LoCoNet's checkpoints: their import, their inputs, and the tools that use them."""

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

from subtools.inference.workers import ModelUse
from subtools.kaldi.datadir import DataDir
from subtools.tasks.active_speaker.annotations import read_tracks
from subtools.tasks.active_speaker.detection import window_scores
from subtools.tasks.active_speaker.egs import grey_face
from subtools.tasks.active_speaker.examples import Tracks
from subtools.tasks.active_speaker.experiment import Experiment, FaceSettings
from subtools.tasks.active_speaker.model import LoCoNet
from tests.support import ROOT, lines, missing, needs, refusal, run_tool, sets, write_lines
from tests.tasks.active_speaker import plain
from tests.tasks.publishers import Reference, assert_close, save
from tests.tasks.stages import experiment, make_egs, options

TASK = "active_speaker"


@pytest.fixture(scope="module")
def reference(shared):
    return Reference(shared, "loconet")


@pytest.fixture(scope="module")
def imported(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loconet")
    run_tool("import-model", "auto", save(reference.weights, folder / "loconet_AVA.model"), folder / "model")
    return folder / "model"


def network(model):
    use = ModelUse(Path(model))
    return use.loaded(LoCoNet(use.experiment(Experiment).model))


def test_the_import_gives_the_originals_outputs(reference, imported):
    model, record = network(imported), reference.record
    audio = torch.tensor(3 * reference._uniform("input", (1, 1, 40, 64))).float()
    faces = torch.tensor(127.5 * (1 + reference._uniform("faces", (3, 10, 112, 112)))).float()
    masks = torch.ones(3, 10, dtype=torch.bool)
    joint, heard, seen = model(audio, faces[None], masks[None])[:, 0].numpy()
    assert_close(joint, record["logits"])
    assert_close(heard, record["audio_logits"])
    assert_close(seen, record["visual_logits"])
    assert_close(model.audio(audio, masks[:1])[0, [0, -1]].numpy(), record["audio_embedding"])
    assert_close(model.video(faces, masks)[1, [0, -1]].numpy(), record["visual_embedding"])
    assert_close(plain.scores(reference.weights, audio[0, 0].numpy(), faces.numpy()), record["scores"])


def test_other_sizes_odd_lengths_and_absent_faces_in_a_padded_batch(reference):
    """Two slots and one context block, saved on one GPU, in a run's folder."""
    weights = {
        name.removeprefix("model.module."): (value[:512, :, :2] if value.ndim > 1 else value[:512])
        if ".conv2d." in name
        else value
        for name, value in reference.weights.items()
        if not any(f"convAV.{at}" in name for at in range(2, 6))
    }
    save(weights, "run/model/model_0025.model")
    assert "sees 2 faces together" in run_tool("import-model", "loconet", "run", "model").out
    rng, windows = np.random.default_rng(0), []
    for frames in (1, 5, 4):
        masks = np.arange(frames) >= np.array([[0], [frames // 2]])
        faces = rng.integers(256, size=(2, frames, 112, 112), dtype=np.uint8) * masks[..., None, None]
        windows.append({"audio": rng.normal(8, 2, (1, 4 * frames, 64)).astype("f"), "faces": faces, "masks": masks})
    windows[2]["faces"][1], windows[2]["masks"][1] = windows[2]["faces"][0], True  # a lone face
    for found, window in zip(window_scores(network("model"), windows), windows, strict=True):
        assert_close(found[:, 0], plain.scores(weights, window["audio"][0], window["faces"])[0])


def test_wrong_files_are_refused_by_their_cause(reference):
    small = {name: value for name, value in reference.weights.items() if "convAV.0." in name}
    save(small, "part.model")
    assert "does not fit LoCoNet: audio.convs.0.weight is missing" in refusal("import-model", "auto", "part.model", "m")
    save({"model.selfAV.linear1.bias": torch.zeros(4)}, "talknet.model")
    assert "is not a checkpoint of LoCoNet" in refusal("import-model", "loconet", "talknet.model", "m")
    Path("cut.model").write_bytes(Path("part.model").read_bytes()[:100000])
    assert "damaged or cut short" in refusal("import-model", "loconet", "cut.model", "m")
    assert not Path("m").exists()
    assert "import-model" in refusal("mark-speakers", "part.model", "talk.mp4", "out")


def test_a_stored_import_gives_what_it_gave(monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format1" / TASK, TASK))
    run_tool("detect-speakers", "--nj", 1, "loconet", "data/test", "out")
    scores = read_tracks([Path("out/predictions.csv")], scored=True)["test0000000_00-1"].scores
    assert scores[[0, 5, 11]] == pytest.approx([0.03674, 0.35813, 0.64909], abs=1e-4)


@pytest.mark.parametrize("fps", [25, 30, 23.976])
def test_the_sound_reaches_the_network_as_in_the_original(reference, fps):
    wave = np.round(3000 * reference._uniform("wave", (6400,)))
    video, times = "v" * 11, [f"{frame / fps:.2f}" for frame in range(10)]
    faces = Path("given/clips_videos/val", video, "e")
    faces.mkdir(parents=True)
    for time in times:
        Image.new("L", (8, 8)).save(faces / f"{time}.jpg")
    Path("given/clips_audios/val", video).mkdir(parents=True)
    soundfile.write(f"given/clips_audios/val/{video}/e.wav", wave.astype(np.int16), 16000)
    write_lines("given/csv/val_orig.csv", [f"{video},{time},0,0,1,1,NOT_SPEAKING,e" for time in times])
    write_lines("given/csv/val_loader.csv", [f"e\t10\t{fps}\t{[0] * 10}"])
    run_tool("prepare-faces", "--corpus", "given", "data")
    run_tool("pack-faces", *options(TASK), "--nj", 1, "data/val")
    tracks = Tracks(DataDir(Path("data/val")), experiment(TASK, "model.original=true"))
    (found,) = tracks.window("e", range(10))["audio"]
    assert_close(found, plain.mels(wave, 10, fps))
    if fps == 25:
        assert_close(found[[0, -1]], reference.record["wave_features"])


@pytest.mark.parametrize("shape", [(400, 310), (50, 61), (112, 112), (1, 1)])
def test_faces_are_scaled_as_by_opencv(shape):
    needs("cv2")
    import cv2

    colours = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    expected = cv2.resize(cv2.cvtColor(colours, cv2.COLOR_RGB2GRAY), (112, 112))
    found = grey_face(Image.fromarray(colours), FaceSettings(antialias=False))
    assert np.abs(found.astype(int) - expected).max() <= 1


@pytest.mark.slow
def test_a_marked_video_has_the_scores_of_the_plain_network(reference, imported, shared):
    """Two real faces at 30 frames a second, of which one comes late, in windows that are shorter than the tracks."""
    needs("cv2")
    if not shutil.which("ffmpeg"):
        missing("ffmpeg is not installed")
    import cv2

    left, right = (shared / "data/grid/other_talkers" / name for name in ("brbk7n.mp4", "lbax4n.mp4"))
    graph = "[1:v]drawbox=80:60:200:200:gray:fill:enable='lt(t,0.2)'[late];[0:v][late]hstack,fps=30[v]"
    film = ["-filter_complex", graph, "-map", "[v]", "-map", "0:a", "-t", "1", "-c:v", "ffv1", "-c:a", "pcm_s16le"]
    subprocess.run(["ffmpeg", "-v", "error", "-i", left, "-i", right, *film, "two.mkv"], check=True)
    config = Path(shutil.copytree(imported, "model"), "config/experiment.yaml")
    config.write_text(config.read_text().replace("clip_length: 320", "clip_length: 14"))
    run_tool("mark-speakers", "model", "two.mkv", "out")

    with av.open("two.mkv") as source:
        pictures = [frame.to_ndarray(format="rgb24") for frame in source.decode(video=0)]
    with av.open("two.mkv") as source:
        sound = np.concatenate([frame.to_ndarray()[0] for frame in source.decode(audio=0)])
    tracks = list(read_tracks([Path("out/two.speakers.csv")], scored=True).values())
    assert [(round(25 * track.times[0]), len(track.times)) for track in tracks] == [(0, 25), (6, 19)]
    faces = np.zeros((2, 25, 112, 112), np.uint8)
    for own, track in zip(faces, tracks, strict=True):
        for time, box in zip(track.times, track.boxes, strict=True):
            x, y, x2, y2 = np.rint(box * (720, 288, 720, 288)).astype(int)
            grey = cv2.cvtColor(pictures[round(30 * time)][y:y2, x:x2], cv2.COLOR_RGB2GRAY)
            own[round(25 * time)] = cv2.resize(grey, (112, 112))
    for slots, first, end in (([0, 1, 1], 0, 12), ([0, 1, 1], 12, 25), ([1, 0, 0], 6, 15), ([1, 0, 0], 15, 25)):
        audio = plain.mels(sound[640 * first :], end - first)
        expected, track = plain.scores(reference.weights, audio, faces[slots, first:end])[0], tracks[slots[0]]
        found = track.scores[np.isin(np.rint(25 * track.times), range(first, end))]
        np.testing.assert_allclose(found, expected, atol=2e-3)  # OpenCV rounds some pixels the other way


@pytest.mark.slow
def test_an_import_scores_a_test_set_and_is_fine_tuned(imported):
    changes = ["scenes={train: 1, val: 0, test: 1}", "egs.clip_length=2", "loader.num_workers=0", "train.epochs=1"]
    make_egs(TASK, *changes, config="loconet.yaml")
    run_tool("detect-speakers", "--nj", 1, imported, "data/test", "found")
    figures = json.loads(run_tool("score-faces", "--json", "found").out)["results"]["found"]
    assert [name for name in figures if "mAP" in name] == ["mAP", "audio_head_mAP", "video_head_mAP"]

    write_lines("egs/train.windows", lines("egs/train.windows")[:1])
    start = sets(f"transfer.exist_model={imported}")
    run_tool("train", *options(TASK, *changes, config="loconet.yaml"), *start, "egs", "tuned")
    before, after = (dict(network(model).named_parameters()) for model in (imported, "tuned"))
    moves = [float((after[name] - value).abs().max()) for name, value in before.items()]
    assert 0 < np.median(moves) <= max(moves) < 2e-5  # one step of Adam
