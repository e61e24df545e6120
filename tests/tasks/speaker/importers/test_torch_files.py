import json
import math
import os
import shutil
from pathlib import Path

import pytest
import torch

import subtools
from subtools.tasks.speaker.published import resolve_model
from tests.support import arrays, refusal, run_tool, table, write_lines
from tests.tasks.publishers import (
    HYPERPARAMS,
    Reference,
    assert_close,
    assert_gives,
    narrowed,
    save,
    save_pyannote,
    save_wespeaker,
    slow,
    small_resnet,
    trained,
)


def recorded(model, name="model"):
    return json.loads(Path(model, "config", f"{name}.json").read_text())


def as_published(reference, name):
    """Saves the weights in the publisher's form, and gives the SOURCE to import."""
    toolkit, _, network = name.partition("-")
    config, weights = reference.record.get("config"), reference.weights
    if toolkit == "speechbrain":
        write_lines("theirs/hyperparams.yaml", [HYPERPARAMS])
        save({"weight": torch.zeros(7, 192)}, "theirs/classifier.ckpt")
        return save(weights, "theirs/embedding_model.ckpt").parent
    if toolkit == "wespeaker":
        return save_wespeaker(weights, network, config).parent
    if toolkit == "redimnet2":
        return save({"model_config": config, "state_dict": weights | reference.constants()}, "release.pt")
    return save(weights, "bare.bin")


@pytest.mark.parametrize(
    "name",
    [
        "redimnet2-B0",
        *map(slow, ["3dspeaker-CAMPPlus", "wespeaker-CAMPPlus", "3dspeaker-ERes2NetV2", "speechbrain-ECAPA_TDNN"]),
        *map(slow, ["redimnet2-B6", "redimnet2-B6-gnorm"]),
    ],
)
def test_publishers_embeddings_from_features_and_audio(shared, name):
    reference = Reference(shared, name)
    run_tool("import-model", "auto", as_published(reference, name), "model")
    assert recorded("model")["imported"]["toolkit"].replace("-", "") == name.partition("-")[0]
    assert_gives("model", reference.features, reference.record["embedding"])
    assert_close(subtools.load_model("model").embed(reference.audio), reference.record["audio_embedding"])


@pytest.mark.slow
def test_wespeakers_redimnet2_is_measured_from_its_tensors(shared):
    reference = Reference(shared, "redimnet2-B6-gnorm")
    weights = reference.weights | reference.constants("frontend.")
    arguments = {"feat_dim": 72, "embed_dim": 192}
    save_wespeaker(weights, "ReDimNet2B6", arguments, dataset={"frontend": "tfmel", "tfmel_args": {}})
    run_tool("import-model", "auto", "theirs", "model")
    assert recorded("model", "frontend")["features"]["type"] == "redimnet"
    assert_gives("model", reference.features, reference.record["embedding"])


@pytest.mark.parametrize(("name", "dim", "pooling"), [("ECAPA_TDNN_GLOB_c512", 192, "ASTP"), ("ResNet34", 256, "TSTP")])
def test_wespeakers_embeddings_and_front_end(shared, speech, kaldi, name, dim, pooling):
    reference = Reference(shared, f"wespeaker-{name}")
    save_wespeaker(reference.weights, name, {"embed_dim": dim, "pooling_func": pooling})
    assert "left out projection.weight" in run_tool("import-model", "wespeaker", "theirs", "model").out
    assert_gives("model", reference.features, reference.record["embedding"])
    key, path = next(iter(table(speech / "wav.scp").items()))
    kaldi(
        f"head -n 1 {speech}/wav.scp | compute-fbank-feats --dither=0 "
        "--num-mel-bins=80 --window-type=hamming scp:- ark:k.ark"
    )
    features = arrays("k.ark")[key]
    assert_gives("model", features - features.mean(0), subtools.load_model("model").embed(path), 1e-4)


def test_pyannotes_resnet_is_wespeakers(shared):
    reference = Reference(shared, "wespeaker-ResNet34")
    write_lines("theirs/config.yaml", ["model: {_target_: pyannote.audio.models.embedding.WeSpeakerResNet34}"])
    save_pyannote(reference.weights, "theirs/pytorch_model.bin")
    run_tool("import-model", "auto", "theirs", "model")
    # The reference has WeSpeaker's 1e-7 under the root of each variance, and pyannote does not.
    assert_gives("model", reference.features, reference.record["embedding"], 1e-3)
    assert "variance_epsilon: 0.0" in Path("model/config/experiment.yaml").read_text()
    assert recorded("model", "frontend")["features"]["window_type"] == "hamming"


def test_pyannotes_real_classes_are_read_and_its_other_networks_refused():
    assert "is pyannote's PyanNet" in refusal("import-model", "auto", trained("pytorch_model.bin"), "model")


def test_wespeakers_files_under_their_published_names(shared):
    weights, arguments = small_resnet(shared), {"embed_dim": 16}
    save_wespeaker(weights, "ResNet34", arguments, "a/avg_model")
    save_wespeaker(weights, "ResNet34", arguments, "b/model_10.pt")
    save({}, "b/model_9.pt")
    save_wespeaker(weights, "ResNet34", arguments, "c/voxceleb_resnet34_LM.pt", "voxceleb_resnet34_LM.yaml")
    Path("c/voxceleb_resnet34_LM.onnx").touch()
    archive = shutil.make_archive("packed", "zip", ".", "c")
    digests = set()
    for number, source in enumerate(["a", "b", "c/voxceleb_resnet34_LM.pt", archive]):
        run_tool("import-model", "auto", source, f"model{number}")
        digests.add(recorded(f"model{number}")["content"]["digest"])
    assert len(digests) == 1


def test_identity_follows_the_tensors_and_not_the_bytes_of_their_file(shared, monkeypatch):
    def identity(model):
        run_tool("import-model", "auto", "theirs", model)
        return json.loads(run_tool("info", "--json", model).out)["id"]

    weights = small_resnet(shared)
    save_wespeaker(weights, "ResNet34", {"embed_dim": 16})
    first, usual = identity("first"), torch.save
    monkeypatch.setattr(torch, "save", lambda *given: usual(*given, _use_new_zipfile_serialization=False))
    assert identity("second") == first
    assert Path("first/final.params").read_bytes() != Path("second/final.params").read_bytes()
    save_wespeaker(weights | {"seg_1.bias": weights["seg_1.bias"] + 1e-3}, "ResNet34", {"embed_dim": 16})
    assert identity("third") != first


def test_campplus_gets_the_front_end_of_whoever_trained_it(shared):
    def window_and_floor(source, toolkit="auto"):
        shutil.rmtree("model", ignore_errors=True)
        run_tool("import-model", toolkit, source, "model")
        features = recorded("model", "frontend")["features"]
        return features["window_type"], features.get("log_floor") == math.log(128)

    sizes = {size: size // 8 for size in range(32, 1025, 32)}
    weights = narrowed(shared, "wespeaker-CAMPPlus", sizes)
    save_wespeaker(weights, "CAMPPlus", {"embed_dim": 64})
    assert window_and_floor("theirs") == ("hamming", False)
    assert window_and_floor("theirs", "3d-speaker") == ("povey", True)
    assert window_and_floor(Path("theirs").rename("campplus_cn_common_200k")) == ("povey", True)
    Path("campplus_cn_common_200k/config.yaml").unlink()
    assert "has no config.yaml" in refusal("import-model", "auto", "campplus_cn_common_200k", "other")


def test_3d_speakers_sizes_and_rate(shared):
    sizes = {size: size // 8 for size in (64, 128, 256, 512, 1024, 2048, 20480)}
    sizes |= {26: 4, 52: 8, 104: 16, 208: 32, 416: 64}  # a base width of 32
    weights = narrowed(shared, "3dspeaker-ERes2NetV2", sizes)
    save(weights, "theirs/pretrained_eres2netv2.ckpt")
    write_lines("theirs/configuration.json", ['{"model": {"model_config": {"sample_rate": 8000}}}'])
    assert "eres2netv2 on 80-dimensional fbank at 8000 Hz" in run_tool("import-model", "auto", "theirs", "model").out
    save(weights, "exp/models/CKPT-EPOCH-1-00/embedding_model.ckpt")
    write_lines("exp/config.yaml", ["sample_rate: 22050", "embedding_model: {args: {baseWidth: <width>}}"])
    assert "at 22050 Hz" in run_tool("import-model", "auto", "exp", "trained").out
    write_lines("exp/config.yaml", ["sample_rate: 22050", "vocoder: hifigan"])
    assert "at 16000 Hz" in run_tool("import-model", "auto", "exp", "borrowed").out
    save({name: value for name, value in weights.items() if not name.startswith("layer3.5.")}, "lost.ckpt")
    assert "layer3.5.conv1.weight is missing" in refusal("import-model", "auto", "lost.ckpt", "other")


@pytest.mark.parametrize(
    ("setting", "changed", "message"),
    [
        ("", "", None),
        ("[1, 2, 3, 4, 1]", "[1, 2, 2, 2, 1]", "dilations is [1, 2, 2, 2, 1]"),
        ("    std_norm: False\n", "", "std_norm is True"),
        ("n_mels: 80", "n_mels: 60", "does not fit"),
        ("ECAPA_TDNN.ECAPA_TDNN", "Xvector.Xvector", "is Xvector"),
        ("n_mels: 80", "n_mels: [", "not valid YAML"),
    ],
)
def test_speechbrains_yaml_is_checked_and_never_run(shared, setting, changed, message):
    sizes = {1024: 16, 128: 2, 3072: 48, 6144: 96, 9216: 144}
    save(narrowed(shared, "speechbrain-ECAPA_TDNN", sizes), "theirs/embedding_model.ckpt")
    write_lines("theirs/hyperparams.yaml", [HYPERPARAMS.replace(setting, changed)])
    told = run_tool("import-model", "speechbrain", "theirs", "model", fails=bool(message))
    assert (message or "80-dimensional speechbrain") in told.err + told.out
    assert Path("model").exists() == (not message)
    assert not Path("ran").exists()


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_what_is_unknown_or_fits_only_in_part_is_refused(shared):
    def refused(source="theirs", *options):
        told = refusal("import-model", *options, "auto", source, "model")
        assert not [*Path().glob("*model*"), *Path().glob("ran")]
        return told

    def refused_weights(changes, name="ResNet34", **arguments):
        changed = {key: value for key, value in (weights | changes).items() if value is not None}
        save_wespeaker(changed, name, {"embed_dim": 16} | arguments)
        return refused()

    weights = small_resnet(shared)
    assert "layer2.1.bn1.bias is missing" in refused_weights({"layer2.1.bn1.bias": None})
    assert "'conv1.weight' is missing" in refused_weights({"conv1.weight": None})
    assert "extra.weight is unexpected" in refused_weights({"extra.weight": torch.ones(2)})
    assert "seg_1.weight has the shape [16, 320]" in refused_weights({}, embed_dim=8)
    assert "NaN or infinite weights, in bn1.bias" in refused_weights({"bn1.bias": torch.full([2], math.nan)})
    assert "negative variance" in refused_weights({"bn1.running_var": -torch.ones(2)})
    assert "MQMHASTP cannot be imported" in refused_weights({}, pooling_func="MQMHASTP")
    assert "CAMPPlus cannot be imported" in refused_weights({}, "CAMPPlus")
    assert "RepVGG cannot be imported" in refused_weights({}, "RepVGG")
    assert "takes no --config" in refused("theirs", "--config", "fbank80.conf")
    assert "Git LFS" in refused(write_lines("one/a.bin", ["version https://git-lfs.github.com/spec/v1"]))
    assert "not a torch file" in refused(write_lines("one/b.bin", ["<html>Sign in</html>"]))
    assert "several models" in refused("one")
    assert "no known network: its tensors are lstm.weight" in refused(save({"lstm.weight": torch.ones(2)}, "a.pt"))
    assert "could run code" in refused(save({"conv1.weight": MakesFolder()}, "a.pt"))
    assert "dual_agg is True" in refused(
        save({"model_config": {"dual_agg": True, "F": 72}, "state_dict": weights}, "a.pt")
    )
    assert "no file of weights" in refused(write_lines("empty/README.md", ["Hello"]).parent)
    assert "does not exist" in refused("nowhere")


@pytest.mark.slow
def test_trained_campplus_on_the_shared_trials_and_its_export(shared):
    record = json.loads((shared / "checkpoints" / "3dspeaker-CAMPPlus-trained.json").read_text())
    run_tool("import-model", "auto", trained(record["file"]), "model")
    assert recorded("model")["imported"]["name"] == "campplus"
    assert_close(
        subtools.load_model(resolve_model("campplus")).embed(shared / "data" / record["audio"]),
        record["audio_embedding"],
        1e-4,
    )
    corpus = shared / "data" / "librispeech"
    run_tool("import-corpus", "librispeech", corpus / "test", "test")
    run_tool("extract", "--nj", 1, "model", "test", "out")
    run_tool("score", corpus / "trials", *["out/xvector.scp"] * 2, "scores")
    eer = json.loads(run_tool("metrics", "--json", corpus / "trials", "scores").out)["eer"]
    assert round(eer, 2) == record["librispeech_trials_cosine_eer_percent"]
    run_tool("export", "model", "exported")
    run_tool("subset-data", "--num-utts=20", "test", "some")
    run_tool("extract", "--nj", 1, "exported", "some", "some.out")
    expected, exported = arrays("out/xvector.scp"), arrays("some.out/xvector.scp")
    assert len(exported) == 20
    for key, vector in exported.items():
        assert_close(vector, expected[key], 1e-3)
