"""Front ends from transformers, against that library's own feature extractors and networks."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import subtools
from subtools.nnet.encoders import build_network
from subtools.nnet.settings import ModelSettings
from subtools.tasks.speaker.experiment import load_experiment
from tests.support import ROOT, arrays, noise, refusal, run_tool

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
SIZES |= {"initializer_range": 0.3}
CONVOLVED = SIZES | {"conv_dim": [8] * 7, "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2}
WHISPER = {"d_model": 16, "encoder_layers": 2, "encoder_attention_heads": 2, "encoder_ffn_dim": 8, "init_std": 0.3}
WHISPER |= {"decoder_layers": 1, "decoder_attention_heads": 2, "decoder_ffn_dim": 8}
FAMILIES = {
    "wavlm": (CONVOLVED | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}, "Wav2Vec2"),
    "wav2vec2": (CONVOLVED, "Wav2Vec2"),
    "hubert": (CONVOLVED, "Wav2Vec2"),
    "wav2vec2-bert": (SIZES, "SeamlessM4T"),
    "whisper": (WHISPER, "Whisper"),
}


def published(kind, head="AutoModel", **more):
    torch.manual_seed(0)
    sizes, extractor = FAMILIES[kind]
    model = getattr(transformers, head).from_config(transformers.AutoConfig.for_model(kind, **sizes, **more)).eval()
    for part in (model, getattr(transformers, f"{extractor}FeatureExtractor")()):
        part.save_pretrained("published")
    return model


def signal(seconds):
    samples = noise(seconds) / 32768
    return (samples * np.sin(np.arange(len(samples)) / 900) ** 2).astype(np.float32)


@torch.no_grad()
def assert_mixes_the_layers_of_transformers(name, seconds):
    network = build_network(160, ModelSettings(channels=8, pretrained={"name": name, "cmn": False})).eval()
    network.fetch_weights()
    shares = network.mix.weight.normal_()[0].softmax(0)
    model, samples = transformers.AutoModel.from_pretrained(name), signal(seconds)
    inputs = transformers.AutoFeatureExtractor.from_pretrained(name)(samples, sampling_rate=16000, return_tensors="pt")
    layers = (model.encoder if model.config.is_encoder_decoder else model)(**inputs, output_hidden_states=True)
    expected = torch.stack(layers.hidden_states, -1) @ shares
    found = network.mixed(torch.from_numpy(samples).view(1, -1, 160))
    assert found.shape == expected.shape
    assert (found - expected).norm() < 1e-3 * expected.norm()
    assert network(torch.zeros(1, 1, 160)).isfinite().all()
    return network


@pytest.mark.parametrize("kind", FAMILIES)
def test_each_family_gives_the_layers_of_transformers(kind):
    published(kind)
    network = assert_mixes_the_layers_of_transformers("published", 30 if kind == "whisper" else 1)
    if kind == "whisper":
        assert network.mixed(torch.zeros(1, 3100, 160)).shape[1] == 1550


@pytest.mark.slow
@pytest.mark.parametrize(("name", "seconds"), [("openai/whisper-tiny", 30), ("facebook/wav2vec2-base-960h", 2)])
def test_real_weights(name, seconds, monkeypatch):
    monkeypatch.delenv("SUBTOOLS_OFFLINE")
    assert_mixes_the_layers_of_transformers(name, seconds)


def test_it_is_frozen_and_then_tuned_and_its_model_stands_alone(tiny):
    start = published("wavlm").state_dict()["encoder.layers.0.feed_forward.output_dense.weight"]
    Path("mine.yaml").write_text(re.sub("features:.*", "features: {type: waveform}", (tiny / "tiny.yaml").read_text()))
    options = ["--config=mine.yaml", "--set=model.pretrained={name: published, layers: 1, frozen_epochs: 1}"]
    run_tool("make-egs", *options, "--type=wav", tiny / "train", "egs")
    run_tool("train", *options, "egs", "model")
    first, second = (torch.load(f"model/{epoch}.params") for epoch in (1, 2))
    name = "pretrained.network.encoder.layers.0.feed_forward.output_dense.weight"
    assert torch.equal(first[name], start)
    assert not torch.equal(second[name], start)
    assert first["mix.weight"].std() > 0
    shutil.rmtree("published")
    shutil.move("model", "moved")
    run_tool("extract", "--nj=1", "--source=audio", "moved", tiny / "test", "out")
    assert len(np.unique(np.stack(list(arrays("out/xvector.scp").values())), axis=0)) > 5
    inherited = load_experiment(None, ["transfer.exist_model=moved"])
    assert build_network(160, inherited.model).mix.weight.shape == (1, 2)
    assert "cannot be exported" in refusal("export", "moved", "onnx")
    assert "type: waveform" in refusal("show-config", "--set=model.pretrained.name=published")


@pytest.mark.parametrize(("kind", "is_weighted"), [("wavlm", True), ("wavlm", False), ("wav2vec2", True)])
def test_an_xvector_model_of_transformers_is_imported(kind, is_weighted):
    head = {"tdnn_dim": [8, 9, 10, 11, 12], "xvector_output_dim": 6, "use_weighted_layer_sum": is_weighted}
    model = published(kind, "AutoModelForAudioXVector", **head)
    if kind == "wav2vec2":  # as older versions saved it
        model.layer_weights.data.normal_()
        Path("published/model.safetensors").unlink()
        old = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}
        tensors = model.state_dict()
        for new, name in old.items():
            tensors = {key.replace(new, name): value for key, value in tensors.items()}
        torch.save(tensors, "published/pytorch_model.bin")
    run_tool("import-model", "auto", "published", "model")
    samples = signal(1.5)
    expected = model(torch.tensor((samples - samples.mean()) / samples.std())[None]).embeddings[0].detach().numpy()
    found = subtools.load_model("model", detect_speech=False).embed(samples, 16000)
    assert np.linalg.norm(found - expected) < 1e-3 * np.linalg.norm(expected)


def test_a_strangers_design_cannot_make_transformers_fetch_code():
    design = {"model_type": "wavlm", **CONVOLVED, "_attn_implementation_internal": "someone/kernel", "auto_map": {}}
    network = build_network(160, ModelSettings(channels=8, pretrained={"name": "theirs", "design": design}))
    assert not {"_attn_implementation_internal", "auto_map"} & network.design.keys()


def test_the_voxceleb_config_tunes_parts_that_exist():
    experiment = load_experiment(ROOT / "egs/voxceleb/conf/wavlm.yaml", ["model.pretrained.name=published"])
    published("wavlm")
    assert (
        experiment.optimizer.rate_factors.keys() <= dict(build_network(160, experiment.model).named_children()).keys()
    )
