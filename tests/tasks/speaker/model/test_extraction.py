import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import subtools
from subtools.errors import DataError
from subtools.inference import embedder, feeding
from subtools.inference.torch_runner import TorchEmbedder
from subtools.inference.workers import ModelUse
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir
from subtools.tasks.speaker.model import network as speaker_model
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.extraction import ExtractWorker
from subtools.tasks.speaker.model.graphs import CachedGraphs
from tests.support import arrays, audio_dir, lines, noise, refusal, run_tool, table, write_audio, write_lines


def extract(model, data, *options, nj=1):
    run_tool("extract", "--nj", nj, *options, model, data, "out")
    return np.stack(list(arrays("out/xvector.scp").values()))


@pytest.fixture
def data(tiny):
    run_tool("subset-data", "--num-utts", 5, tiny / "test", "data")
    return Path("data")


def test_every_route_gives_one_embedding(tiny, model, data):
    """The model has 24 mels and a Hamming window, which no command below is told but make-features."""
    run_tool("normalize-features", "--nj", 1, data, "nosil")
    network = speaker_model.load_network(ModelDescription(model), model / "final.params")
    expected = np.stack([network(torch.tensor(x)[None])[0].detach() for x in arrays("nosil/feats.scp").values()])
    np.testing.assert_allclose(extract(model, "nosil"), expected, atol=1e-5)
    np.testing.assert_allclose(extract(model, data, nj=2), expected, atol=1e-5)
    assert [len(lines(f"out/xvector.{job}.scp")) > 0 for job in (1, 2)] == [True, True]
    np.testing.assert_allclose(extract(model, data, "--source", "audio"), expected, atol=1e-5)
    assert not Path("out/xvector.2.ark").exists()
    Path("data/vad.scp").unlink(), Path("data/frontend.json").unlink(), Path("nosil/frontend.json").unlink()
    np.testing.assert_allclose(extract(model, data), expected, atol=1e-5)
    np.testing.assert_allclose(extract(model, "nosil", "--unrecorded", "normalized"), expected, atol=1e-5)
    run_tool("make-features", "--config", tiny / "tiny.yaml", "--dither", 50, "--nj", 1, data)
    np.testing.assert_allclose(extract(model, data), expected, atol=1e-5)


def test_a_folder_or_one_file_gives_the_vectors_of_a_data_directory(model, data):
    expected = extract(model, data, "--source", "audio")
    Path("my calls/x").mkdir(parents=True)
    for number, path in enumerate(table("data/wav.scp").values()):
        shutil.copy(path, f"my calls/x/{number} $(a).wav")
    write_lines("my calls/notes.txt", ["not audio"])
    np.testing.assert_allclose(extract(model, "my calls"), expected, atol=1e-5)
    assert table("out/xvector_data/wav.scp").keys() == table("out/xvector.scp").keys()
    assert not Path("out/xvector.utt2spk").exists()
    odd = shutil.copy("my calls/x/2 $(a).wav", "x;touch ran;|")
    np.testing.assert_allclose(extract(model, odd), expected[2:3], atol=1e-5)
    assert not Path("ran").exists()
    assert "no audio files" in refusal("extract", model, write_lines("empty/a.txt", []).parent, "none")
    assert not Path("none").exists()


def test_using_a_model_loads_nothing_of_training(model, data):
    script = """
import re, sys, subtools
from subtools.cli.main import main
model, audio = sys.argv[1:]
subtools.load_model(model).embed(audio)
for call in (["extract", "--nj=1", model, audio, "out"], ["verify", model, audio, audio], ["info", model]):
    main(call)
import subtools.tasks.speaker.published.download, subtools.tasks.speaker.importers.wespeaker
print("loaded:", *(name for name in sys.modules if re.match(r"subtools.*(training|experiment)", name)))
"""
    audio = min(table("data/wav.scp").values())
    done = subprocess.run([sys.executable, "-c", script, model, audio], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "loaded:"
    assert Path("out/xvector.scp").is_file()


def test_other_features_are_refused_with_both_named(tiny, model, data):
    run_tool("make-features", "--num-mel-bins", 24, "--nj", 1, data)
    assert "--window-type is povey, not hamming" in refusal("extract", model, data, "out")
    run_tool("make-features", "--type", "mfcc", "--nj", 1, data)
    error = refusal("extract", model, data, "out")
    assert "13-dimensional mfcc" in error
    assert "24-dimensional fbank" in error
    assert "--source audio" in error
    Path("data/frontend.json").unlink()
    assert "13 columns, not 24" in refusal("extract", model, data, "out")
    run_tool("normalize-features", "--cmn-window", 100, "--nj", 1, tiny / "test", "nosil")
    assert "--cmn-window is 100, not 300" in refusal("extract", model, "nosil", "out")


def test_a_back_end_takes_only_its_own_models_vectors(model, data, tiny, kaldi):
    run_tool("extract", "--nj", 1, model, data, "near")
    assert kaldi("copy-vector scp:near/xvector.scp ark,t:- | wc -l").strip() == "5"
    run_tool("train-backend", "--cohort", tiny / "dev", "near", "data/utt2spk", "backend")
    assert '"top_n": 4' in Path("backend/backend.json").read_text()
    Path("pairs").write_text(" ".join(list(table("data/utt2spk"))[:2]))
    run_tool("score", "--backend", "backend", "pairs", "near", "near", "-")
    for options in (["--epoch", 1], ["--position", "far"]):
        assert not np.allclose(extract(model, data, *options), np.stack(list(arrays("near/xvector.scp").values())))
        shutil.copy("out/xvector.scp", "elsewhere.scp")
        assert "belongs to the model" in refusal("score", "--backend", "backend", "pairs", *["elsewhere.scp"] * 2, "-")
        assert "belongs to the model" in refusal("score", "pairs", "near", "out", "-")


def test_long_input_is_embedded_in_pieces(model):
    network = speaker_model.load_network(ModelDescription(model), model / "final.params")
    x = (
        np.random.default_rng(0).normal(size=(25_001, 24)).astype(np.float32)
        * np.linspace(1, 3, 25_001, dtype="f")[:, None]
    )
    pieces = [x[:8333], x[8333:16666], x[16666:]]
    expected = sum(len(piece) * network(torch.tensor(piece)[None])[0].detach().numpy() for piece in pieces) / len(x)
    np.testing.assert_allclose(TorchEmbedder(network, "near")([x])[0], expected, atol=1e-4)


def test_a_long_recording_is_held_one_section_at_a_time(model, tiny, monkeypatch):
    a, b = (soundfile.read(path, dtype="int16")[0] for path in list(table(tiny / "test/wav.scp").values())[:5:4])
    parts = [np.resize(a, 32000), np.zeros(32000, np.int16), np.resize(b, 32000)]
    loaded, whole = subtools.load_model(model), write_audio("whole.wav", np.concatenate(parts))
    frames = [len(loaded.features(part, 16000)) for part in parts[::2]]
    expected = np.average(loaded.embed(parts[::2], 16000), axis=0, weights=frames)
    monkeypatch.setattr("subtools.features.sources.MAX_SECTION", 2.5)
    np.testing.assert_allclose(loaded.embed(whole), expected, atol=1e-5)
    with pytest.raises(subtools.SubtoolsError, match="no voiced frame"):
        loaded.embed(np.zeros(96000), 16000)


def test_odd_audio_gives_a_finite_vector_or_a_listed_skip(model):
    files = {f"n{count}": write_audio(f"{count}.wav", noise(count / 16000)) for count in (0, 7, 399, 400)}
    data = audio_dir("data", files | {"zeros": write_audio("zeros.wav", np.zeros(48000))})
    assert np.isfinite(extract(model, data, "--max-bad", 1)).all()
    assert list(table("out/xvector.scp")) == ["n400"]
    assert set(table("out/log/extract.skipped")) == {"n0", "n7", "n399", "zeros"}


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_damaged_models_are_refused_with_the_cause(model, data):
    shutil.copytree(model, "model")
    assert "epochs 2, 1" in refusal("extract", "--epoch", 9, "model", data, "out")
    weights = torch.load("model/final.params")
    del weights["conv.bias"]
    for value, message in ((weights, "conv.bias is missing"), ({"x": Trap()}, "pickled objects")):
        torch.save(value, "model/final.params")
        assert message in refusal("extract", "--nj", 1, "model", data, "out")
    assert not Path("unpickled").exists()
    Path("model/config/model.json").write_text('{"format_version": 2}')
    assert "Upgrade subtools" in refusal("extract", "model", data, "out")
    assert "not a model directory" in refusal("extract", data, data, "out")


def test_a_copy_with_the_same_ids_is_embedded_and_old_vectors_are_not_evaluated(model, data, tiny):
    shutil.copytree(model, "model")
    for part in ("dev", "test"):
        run_tool("extract", "--nj", 1, "model", tiny / part, f"model/near_epoch_2/{part}")
    fit = ("train-backend", "model/near_epoch_2/test", tiny / "test/utt2spk", "backend", "--adapt")
    assert "are taken from" in run_tool(*fit, data).err
    copy = audio_dir(
        "copy", {key: write_audio(f"{n}.wav", noise(seed=n)) for n, key in enumerate(table("data/utt2spk"))}
    )
    assert "extracting copy" in run_tool(*fit, copy).err
    shutil.copy("model/1.params", "model/2.params")
    assert "extract again" in refusal(
        "evaluate", "--config", tiny / "tiny.yaml", "--backend-set=test", "model", tiny, "exp"
    )


def batch_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(CachedGraphs, "embedder", lambda self, measured: None)
    monkeypatch.setattr(TorchEmbedder, "batch_frames", 500)


def test_batches_by_length_as_on_a_gpu_give_the_same_vectors(model, tiny, monkeypatch):
    alone, sizes, run = extract(model, tiny / "test"), [], TorchEmbedder._run
    batch_as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(TorchEmbedder, "_run", lambda self, x: sizes.append(len(x)) or run(self, x))
    batched = subtools.load_model(model).embed(list(table(tiny / "test/wav.scp").values()))
    assert max(sizes) > 2
    assert len(sizes) > 2
    np.testing.assert_allclose(batched, alone, atol=1e-5)


def test_several_processes_feed_a_gpu_with_what_one_would_read(model, tiny, monkeypatch):
    files = dict(list(table(tiny / "test/wav.scp").items())[:6])
    files |= {"gone": "missing.wav", "narrow": write_audio("narrow.wav", noise(1, 8000), 8000)}
    data, results = DataDir(audio_dir("data", files)), []
    batch_as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(feeding, "_AHEAD", 1)
    params = ModelUse(model).in_jobs(data, JobOptions())[0] | {"position": "near", "given": None, "detect_speech": True}
    params["precision"] = "auto"
    for cores in (1, 4):
        monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
        others, worker = len(multiprocessing.active_children()), ExtractWorker(data, params | {"job": 1})
        worker.begin(list(files))
        assert len(multiprocessing.active_children()) == others + cores - 1
        vectors = [worker(key)["xvector.scp"] for key in list(files)[:6]]
        with pytest.raises(DataError, match=r"missing\.wav"):
            worker("gone")
        results.append(([*vectors, worker("narrow")["xvector.scp"]], worker.notes))
        worker.finish()
    np.testing.assert_array_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]
    assert any("8000" in note for note in results[1][1])


def test_utterances_side_by_side_give_the_vectors_of_one_at_a_time(model, monkeypatch):
    monkeypatch.setattr(embedder, "_SHORT", 200)
    network, seen = speaker_model.load_network(description := ModelDescription(model), model / "final.params"), {}
    network.register_forward_pre_hook(lambda _, x: seen.update({x[0].shape[1]: torch.get_num_threads()}))
    lengths, rng, usual = (90, 300, 20, 150, 60, 1), np.random.default_rng(0), torch.get_num_threads()
    features = [rng.standard_normal((length, description.feat_dim), np.float32) for length in lengths]
    alone = [network(torch.from_numpy(x[None]))[0].detach().numpy() for x in features]
    torch.set_num_threads(2)
    try:
        together = TorchEmbedder(network, "near", thread_safe=True)(features)
        assert ThreadPoolExecutor().submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(usual)
    assert seen == {length: 1 + (length > 200) for length in lengths}
    np.testing.assert_allclose(together, alone, atol=1e-5)
