import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import subtools
from tests.support import arrays, refusal, run_tool, sets, table, write_lines
from tests.tasks.publishers import Reference, assert_gives, save, slow
from tests.tasks.speaker.importers import plain_asv as plain

NORM = "'bn': True, 'bn_params': {'momentum': 0.5, 'affine': False, 'track_running_stats': True}"
CREATION = (
    "ECAPA_TDNN(80,5994,channels=512,embd_dim=192,aug_dropout=0.0,training=True,extracted_embedding='near',"
    "pooling='ecpa-attentive',pooling_params={'num_head': 16, 'share': True, 'context': [0], 'temperature': True},"
    f"fc1=False,fc1_params={{'nonlinearity': 'relu', {NORM}}},fc2_params={{'nonlinearity': '', 'bn-relu': False, "
    f"'nonlinearity_params': {{'inplace': True}}, {NORM}}},margin_loss=True,step_params={{'T': None, 'gamma': 1e-4}})"
)
FEAT_CONF = """\
feature_type: fbank
kaldi_featset: {dither: 0.0, energy_floor: 0.0, high_freq: -200, low_freq: 40, num_mel_bins: 80, use_energy: false}
mean_var_conf: {mean_norm: true, std_norm: false}
"""
IMPORT = "import-model", "auto", "theirs", "model"
STAGES = {"planes": [4, 6, 8, 12], "layers": [1, 2, 1, 1]}
FEATURES = np.random.default_rng(0).uniform(-3, 3, (45, 80))


def directory(creation, blueprint="blueprint.py", feat_conf=None):
    write_lines("theirs/config/nnet.config", [f"model_blueprint;exp/config/{blueprint}", f"model_creation;{creation}"])
    if feat_conf:
        write_lines("theirs/config/feat_conf.yaml", [feat_conf])
    return "theirs"


@pytest.mark.parametrize(
    "name",
    [
        *("conformer", "xi-vector", "resnet34-se"),
        *map(slow, ["ecapa-online", "ecapa-mqmha", "repvgg", "extended-tdnn", "snowdar-extended", "factored-tdnn"]),
    ],
)
def test_the_original_codes_embeddings(shared, name):
    reference = Reference(shared, f"asv-subtools-{name}")
    record, features = reference.record, reference.features
    write_lines("theirs/config/nnet.config", record["nnet_config"].splitlines())
    save(reference.weights | {"loss.weight": torch.zeros(3, 4, 1)}, "theirs/6.params")
    run_tool(*IMPORT, "--config", "fbank80.conf")
    assert_gives("model", features, record["embedding"], position="near")
    assert_gives("model", features[:20], record["short_embedding"], position="near")
    if "far_embedding" in record:
        assert_gives("model", features, record["far_embedding"])
    if "long_embedding" in record:
        assert_gives("model", 3 * reference._uniform("input", (700, 80)), record["long_embedding"])


def resnet(**params):
    return f"ResNetXvector(80,9,resnet_params={STAGES | params})"


def repvgg(block, **params):
    config = {"block": block, "repvgg_params": {"num_blocks": [1, 1, 1, 1], "base_width": 4} | params}
    return f"RepVggXvector(80,9,repvgg_config={config})"


def snowdar(arguments, **pooling):
    pooling["num_nodes"] = 12
    return f"Xvector(80,9,extracted_embedding='near',{arguments},pooling_params={pooling})"


def conformer(**params):
    sizes = {"attention_dim": 8, "attention_heads": 2, "num_blocks": 1, "linear_units": 12, "cnn_module_kernel": 3}
    rest = "tansformer_out={'out_dim': 10},pooling_params={'time_attention': True}"
    return f"TransformerXvector(80,9,transformer_params={sizes | params},{rest})"


RESNET = partial(plain.resnet, **STAGES)
REPVGG = partial(plain.repvgg, widths=[4, 4, 8, 16, 80], strides=[1, 1, 2, 2, 2])
TDNN = partial(plain.tdnn, nodes=12, pool=plain.statistics)
FORMS = {
    "pre-activation by default": (resnet(), RESNET),
    "gated pre-activation": (resnet(use_se=True, se_ratio=2), partial(RESNET, ratio=2)),
    "CNSRC's": (
        "SE" + resnet(planes=[16, 16, 16, 32]),
        partial(RESNET, planes=[16, 16, 16, 32], ratio=16),
    ),
    "unscaled bottlenecks": (
        resnet(block="Bottleneck", full_pre_activation=False, norm_layer_params={"affine": False}),
        partial(RESNET, bottleneck=True, norm_first=False),
    ),
    "gated RepVGG": (
        repvgg("RepVGG", use_se=True, strides=[2, 1, 2, 1, 2]),
        partial(REPVGG, second=("rbr_1x1", 1, 1), gated=True, strides=[2, 1, 2, 1, 2]),
    ),
    "folded RepVGG": (repvgg("RepVGG"), partial(REPVGG, folded_kernel=3)),
    "folded RepSPK": (repvgg("RepSPK"), partial(REPVGG, folded_kernel=5)),
    "xvector.py": ("Xvector(80,9,extracted_embedding='near')", partial(TDNN, nodes=1500, near_affine=True)),
    "unscaled TDNN with gates": (snowdar("SE=True,skip_connection=True"), partial(TDNN, gated=True, skip=True)),
    "unscaled TDNN with phones": (snowdar("mt_alpha=0.1").replace("80,9", "80,9,40"), partial(TDNN, phones=True)),
    "unscaled xi mean": (snowdar("pooling='xi-postmean-softplus2'"), partial(TDNN, pool=plain.xi_mean)),
    "unscaled attentive TDNN": (
        snowdar("pooling='attentive'", context=[-2, 0, 1], num_head=16),
        partial(TDNN, pool=plain.one_layer_attention),
    ),
    "unscaled TDNN with heads": (
        snowdar("pooling='multi-resolution'", num_head=3, affine_layers=2, temperature=True, fixed=False),
        partial(TDNN, pool=plain.heated_heads),
    ),
    "added positions": (
        conformer(input_layer="conv2d2"),
        partial(plain.conformer, convs=[(3, (2, 1)), (3, 1)], positions=True),
    ),
    "no positions": (
        conformer(input_layer="conv2d6", pos_enc_type="no_pos"),
        partial(plain.conformer, convs=[(3, 2), (5, 3)], positions=False),
    ),
}


def saved(form, feat_conf=FEAT_CONF):
    """Writes the model directory of one of FORMS, and gives its embedding of FEATURES."""
    creation, network = FORMS[form]
    net = plain.Plain(scaled="unscaled" not in form)
    embedding = network(net, torch.tensor(FEATURES).T[None]).flatten().numpy()
    directory(creation, form if form.endswith(".py") else "blueprint.py", feat_conf)
    save(net.weights, "theirs/3_deploy.params" if "folded" in form else "theirs/3.params")
    return embedding


@pytest.mark.parametrize("form", FORMS)
def test_other_settings_against_plain_networks(form):
    expected = saved(form)
    run_tool(*IMPORT)
    assert_gives("model", FEATURES, expected)


def test_the_weights_as_trained_come_before_the_folded_ones():
    saved("gated RepVGG")
    save({}, "theirs/3_deploy.params")
    save({}, "theirs/2.params")
    assert "from theirs/3.params" in run_tool(*IMPORT).out


def test_the_recorded_front_end(speech, kaldi):
    saved("gated pre-activation")
    assert "takes no --config" in refusal(*IMPORT, "--config", "fbank80.conf")
    run_tool(*IMPORT)
    key, path = next(iter(table(speech / "wav.scp").items()))
    options = "--dither=0 --num-mel-bins=80 --low-freq=40 --high-freq=-200"
    kaldi(f"head -n 1 {speech}/wav.scp | compute-fbank-feats {options} scp:- ark:k.ark")
    features = arrays("k.ark")[key]
    assert_gives("model", features - features.mean(0), subtools.load_model("model").embed(path), 1e-4)


@pytest.mark.parametrize(
    ("setting", "changed", "message"),
    [
        ("std_norm: false", "std_norm: true", "mean_var_conf.std_norm is True"),
        ("low_freq", "lowest", "feat_conf.yaml: unknown option --lowest"),
        ("num_mel_bins: 80", "num_mel_bins: 40", "is for 80 columns"),
    ],
)
def test_a_front_end_that_we_lack_is_refused(setting, changed, message):
    saved("no positions", FEAT_CONF.replace(setting, changed))
    assert message in refusal(*IMPORT)


@pytest.mark.parametrize("form", ["added positions", slow("folded RepSPK"), slow("unscaled bottlenecks")])
def test_fine_tuning_starts_from_the_imported_network(tiny, form):
    expected = saved(form)
    run_tool(*IMPORT)
    changes = sets("transfer={exist_model: model, inherit: true, freeze_norms: true}", "egs.type=wav", "train.epochs=1")
    changes += ["--config", tiny / "tiny.yaml", *sets("optimizer.learn_rate=1e-5")]
    run_tool("subset-data", "--num-utts", 12, tiny / "train", "few")
    run_tool("make-egs", *changes, "few", "egs")
    run_tool("train", *changes, "egs", "tuned")
    assert_gives("tuned", FEATURES, expected, 0.05)
    with pytest.raises(AssertionError):
        assert_gives("tuned", FEATURES, expected)


def test_the_first_ecapas_embedding_and_fine_tuning(shared, tiny):
    reference = Reference(shared, "asv-subtools-ecapa-c512")
    weights, features, expected = reference.weights, reference.features, reference.record["embedding"]
    call = (
        "import-model",
        "asv-subtools",
        "--config",
        "mfcc80.conf",
        directory(CREATION, "ecapa-tdnn-xvector.py"),
        "model",
    )
    torch.save({}, "theirs/9.params")
    torch.save(weights | {"loss.weight": torch.zeros(5994, 192, 1)}, "theirs/10.params")
    assert "does not record its features" in refusal(*call[:2], *call[4:])
    assert "is for 80 columns" in refusal(*call, "--config", "mfcc23_8k.conf")
    assert "80-dimensional mfcc at 16000 Hz, CMN, from theirs/10.params" in run_tool(call[0], "auto", *call[2:]).out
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
        ("Mine(80,9)", "the class is 'Mine'"),
        ("ResNetXvector(80,9,resnet_params=3)", "only a dictionary"),
        (resnet(head_maxpool=True), "resnet_params.head_maxpool is True"),
        (resnet(groups=2), "resnet_params.groups is no setting"),
        (repvgg("RepSPK", override_groups_map={2: 2}), "repvgg_config.repvgg_params.override_groups_map is {2: 2}"),
        (conformer(pos_enc_type="rel_pos"), "transformer_params.pos_enc_type is 'rel_pos'"),
        (conformer(attention_norm_args={"diag_mask": True}), "attention_norm_args.diag_mask is True"),
        (snowdar("tdnn_layer_params={'bn-relu': True}"), "tdnn_layer_params.bn-relu is True"),
        ("ExtendedXvector(80,9,nonlinearity='mish')", "nonlinearity is 'mish'"),
        (resnet(), "does not fit"),
    ],
)
def test_nnet_config_is_never_run_and_none_of_it_is_ignored(creation, message):
    save({"conv1.weight": torch.ones(2)}, Path(directory(creation, feat_conf=FEAT_CONF), "1.params"))
    assert message in refusal(*IMPORT)
    assert not Path("ran").exists()
    assert not Path("model").exists()
