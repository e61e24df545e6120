import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import subtools
from tests.support import arrays, refusal, run_tool, save_arrays, sets, table, write_lines

NORM = "'bn': True, 'bn_params': {'momentum': 0.5, 'affine': False, 'track_running_stats': True}"
CREATION = (
    "ECAPA_TDNN(80,5994,channels=512,embd_dim=192,aug_dropout=0.0,training=True,extracted_embedding='near',"
    "pooling='ecpa-attentive',pooling_params={'num_head': 16, 'share': True, 'context': [0], 'temperature': True},"
    f"fc1=False,fc1_params={{'nonlinearity': 'relu', {NORM}}},fc2_params={{'nonlinearity': '', 'bn-relu': False, "
    f"'nonlinearity_params': {{'inplace': True}}, {NORM}}},margin_loss=True,step_params={{'T': None, 'gamma': 1e-4}})"
)


def reference(shared, name):
    """Weights, input and embedding, by the recipe that comes with the file."""
    record = json.loads((shared / "checkpoints" / f"{name}.json").read_text())

    def uniform(name, shape):
        return np.random.RandomState(zlib.crc32(f"{record['seed']}:{name}".encode())).uniform(-1, 1, shape)

    def value(name, shape):
        if len(shape) > 1:
            return uniform(name, shape) * np.sqrt(3 / np.prod(shape[1:]))
        return 1 + uniform(name, shape) / 4 if name.endswith(("weight", "running_var")) else uniform(name, shape) / 10

    weights = {
        name: torch.tensor(value(name, shape)).float() if shape else torch.tensor(0)
        for name, shape in record["shapes"].items()
    }
    return weights, 3 * uniform("input", (record["frames"], 80)), np.array(record["embedding"])


def assert_gives(model, features, expected):
    save_arrays("data/feats", {"u": features})
    run_tool("extract", "--nj", 1, "--unrecorded", "normalized", model, "data", "out")
    assert np.linalg.norm(arrays("out/xvector.scp")["u"] - expected) < 1e-4 * np.linalg.norm(expected)


def wespeaker(weights, name, dim, pooling):
    config = {"model": name, "model_args": {"feat_dim": 80, "embed_dim": dim, "pooling_func": pooling}}
    write_lines(
        "theirs/config.yaml",
        [yaml.dump(config | {"dataset_args": {"fbank_args": {"num_mel_bins": 80, "dither": 1.0}}})],
    )
    torch.save(weights | {"projection.weight": torch.zeros(7, dim)}, "theirs/avg_model.pt")


@pytest.mark.parametrize(("name", "dim", "pooling"), [("ECAPA_TDNN_GLOB_c512", 192, "ASTP"), ("ResNet34", 256, "TSTP")])
def test_wespeakers_embeddings_and_front_end(shared, speech, kaldi, name, dim, pooling):
    weights, features, expected = reference(shared, f"wespeaker-{name}")
    wespeaker(weights, name, dim, pooling)
    assert "left out projection.weight" in run_tool("import-model", "wespeaker", "theirs", "model").out
    assert_gives("model", features, expected)
    key, path = next(iter(table(speech / "wav.scp").items()))
    kaldi(
        f"head -n 1 {speech}/wav.scp | compute-fbank-feats --dither=0 "
        "--num-mel-bins=80 --window-type=hamming scp:- ark:k.ark"
    )
    features = arrays("k.ark")[key]
    assert_gives("model", features - features.mean(0), subtools.load_model("model").embed(path))
    wespeaker(weights, "CAMPPlus", dim, pooling)
    assert "CAMPPlus cannot be imported" in refusal("import-model", "wespeaker", "theirs", "other")
    wespeaker(weights, name, dim // 2, pooling)
    assert "does not fit" in refusal("import-model", "wespeaker", "theirs", "other") and not Path("other").exists()


def asv(creation):
    write_lines(
        "theirs/config/nnet.config",
        ["model_blueprint;theirs/config/ecapa-tdnn-xvector.py", f"model_creation;{creation}"],
    )
    return "import-model", "asv-subtools", "--config", "mfcc80.conf", "theirs", "model"


def test_asv_subtools_embedding_and_fine_tuning(shared, tiny):
    weights, features, expected = reference(shared, "asv-subtools-ecapa-c512")
    call = asv(CREATION)
    torch.save({}, "theirs/9.params")
    torch.save(weights | {"loss.weight": torch.zeros(5994, 192, 1)}, "theirs/10.params")
    assert "does not record its features" in refusal(*call[:2], *call[4:])
    assert "is for 80 columns" in refusal(*call, "--config", "mfcc23_8k.conf")
    assert "80-dimensional mfcc at 16000 Hz, CMN, from theirs/10.params" in run_tool(*call).out
    assert_gives("model", features, expected)
    assert json.loads(run_tool("info", "--json", "model").out)["parameters"] == 5_795_648

    changes = sets(
        "transfer={exist_model: model, inherit: true, freeze_encoder: true}", "egs.type=wav", "train.epochs=1"
    )
    run_tool("subset-data", "--num-utts", 8, tiny / "train", "few")
    run_tool("make-egs", "--config", tiny / "tiny.yaml", *changes, "few", "egs")
    assert "was imported" in refusal("train", "--config", tiny / "tiny.yaml", *changes, "egs", "model")
    run_tool("train", "--config", tiny / "tiny.yaml", *changes, "egs", "tuned")
    assert_gives("tuned", features, expected)


@pytest.mark.parametrize(
    ("creation", "message"),
    [
        ("ECAPA_TDNN(80,9,channels=__import__('os').mkdir('ran'))", "code is never run"),
        ("__import__('os').mkdir('ran')", "code is never run"),
        ("ECAPA_TDNN(80,", "expected a call"),
        ('"ECAPA_TDNN(80,9,ecapa_params={""a"": 1})"', "ecapa_params is no setting"),
        ("ResNetXvector(80,9)", "this is ResNetXvector"),
    ],
)
def test_nnet_config_is_never_run(creation, message):
    assert message in refusal(*asv(creation)) and not Path("ran").exists()
