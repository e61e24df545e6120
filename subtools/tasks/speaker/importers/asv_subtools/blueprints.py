"""Each blueprint of ASV-Subtools as one of our networks. The defaults here are the blueprint's own."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from subtools.models.weights import Weights
from subtools.settings import merged
from subtools.tasks.speaker.importers.asv_subtools.creation import Arguments, Creation
from subtools.tasks.speaker.importers.asv_subtools.heads import Model, embedding_layers, layer, pooling, position

_ECAPA_POOLINGS = ("attentive", "ecpa-attentive", "multi-head", "global-multi", "multi-resolution")
_USUAL_POOLINGS = ("lde", "attentive", "multi-head", "multi-resolution")
_XI_POOLINGS = ("xi-postmean-softplus2", "xi-postdist-softplus2")
_UNITS = {r"^(?!fc\d)(.*)\.affine\.": r"\1.conv.", r"^(?!fc\d)(.*)\.batchnorm\.": r"\1.bn."}
_GATES = {r"\.fc_([12])\.": r".linear\1."}
_TDNN_LAYERS = ["tdnn1", "ex_tdnn1", "tdnn2", "ex_tdnn2", "tdnn3", "ex_tdnn3", "ex_tdnn4", "ex_tdnn5", "tdnn4", "tdnn5"]
_TDNN_GATES = {"tdnn1": "se1", "tdnn2": "se2", "tdnn3": "se3", "ex_tdnn4": "se4"}
# The named sizes of RepVGG: its blocks, and its widths as multiples of 64 and its doublings.
_REPVGGS = {
    "RepVGG_A0": ([2, 4, 14, 1], [0.75, 0.75, 0.75, 2.5]),
    "RepVGG_A1": ([2, 4, 14, 1], [1, 1, 1, 2.5]),
    "RepVGG_A2": ([2, 4, 14, 1], [1.5, 1.5, 1.5, 2.75]),
    "RepVGG_B0": ([4, 6, 16, 1], [1, 1, 1, 2.5]),
    "RepVGG_B1": ([4, 6, 16, 1], [2, 2, 2, 4]),
    "RepVGG_B2": ([4, 6, 16, 1], [2.5, 2.5, 2.5, 5]),
    "RepVGG_B3": ([4, 6, 16, 1], [3, 3, 3, 5]),
    "RepVGG_D2se": ([8, 14, 24, 1], [2.5, 2.5, 2.5, 5]),
}


class Network(NamedTuple):
    model: Model
    rules: dict[str, str]  # from their names of tensors to ours
    scaled_norms: bool = True  # whether the encoder's batch norms learned a scale and a shift
    left_out: tuple[str, ...] = ()


def network_of(creation: Creation, tensors: Weights, source: bytes) -> Network:
    """`source` is the text of the blueprint, if the directory has its copy. Some classes share a name."""
    if creation.class_name == "ECAPA_TDNN" and "mfa.affine.weight" in tensors:
        return _second_ecapa(creation.arguments, source)
    if creation.class_name == "Xvector" and "layer01.affine.weight" in tensors:
        return _factored(creation.arguments)
    if creation.class_name == "Xvector" and creation.blueprint == "xvector.py":
        return _plain_tdnn(creation.arguments, extend=False)
    return CLASSES[creation.class_name](creation.arguments, tensors)


def _scaled(norm: Arguments) -> bool:
    norm.take("momentum")
    norm.require(track_running_stats=True)
    return norm.take("affine", True)


def _first_ecapa(arguments: Arguments, tensors: Weights) -> Network:
    model = arguments.take_all(channels=512, embd_dim=192)
    model |= pooling(arguments.take("pooling", "ecpa-attentive"), arguments.section("pooling_params"), _ECAPA_POOLINGS)
    for name in ("fc1", "fc2"):
        if f"{name}.batchnorm.weight" not in tensors:  # so what the call leaves out is the launcher's, not the class's
            given = arguments.take(f"{name}_params") or {"nonlinearity": "" if name == "fc2" else "relu"}
            arguments.given[f"{name}_params"] = merged({"bn_params": {"affine": False}}, given)
    return Network(model | embedding_layers(arguments), {})


def _second_ecapa(arguments: Arguments, source: bytes) -> Network:
    sizes, given = arguments.section("ecapa_params"), arguments.section("pooling_params")
    model = sizes.take_all(channels=1024, embd_dim=192) | {"aggregation_channels": sizes.take("mfa_conv", 1536)}
    name, built = arguments.take("pooling", "ecpa-attentive"), (*_ECAPA_POOLINGS, "mqmha")
    defaults = {"num_head": 4, "num_q": 2, "affine_layers": 1 if name == "multi-head" else 2}
    model |= pooling(name, given, built, hidden_size=128, time_attention=True, **defaults)
    given.require(norm_type="batch_norm")
    params = model["pooling_params"]
    model |= {
        "encoder": "ecapa-online",
        "ecapa": {"global_context": params["time_attention"], "attention_channels": params["hidden_size"]},
        "unbiased_variance": name == "ecpa-attentive",
        "variance_epsilon": 1e-9 if b"clamp(min=1e-9)" in source else 1e-5,  # as in the blueprint's first version
    }
    rules = _UNITS | {
        r"conv_relu_bn1": "0",
        r"res2net_block\.blocks\.(\d)\.(conv|bn)": r"1.\2s.\1",
        r"conv_relu_bn2": "2",
        r"se\.se\.1": "3.linear1",
        r"se\.se\.3": "3.linear2",
        r"^mfa\.conv": "conv",
        r"^mfa\.bn": "bn_conv",
    }
    return Network(model | embedding_layers(arguments), rules, _scaled(sizes.section("bn_params")))


def _resnet(arguments: Arguments, tensors: Weights, use_se: bool = False, se_ratio: int = 4) -> Network:
    given = arguments.section("resnet_params")
    params = given.take_all(block="BasicBlock", layers=[3, 4, 6, 3], planes=[32, 64, 128, 256])
    params |= given.take_all(use_se=use_se, se_ratio=se_ratio, full_pre_activation=True)
    given.require(head_conv=True, head_maxpool=False, convXd=2)
    given.section("head_conv_params").require(kernel_size=3, stride=1, padding=1)
    given.take_given("head_maxpool_params", "zero_init_residual")
    arguments.require(cmvn=False)
    arguments.take("cmvn_params")
    first, *_, last = params["planes"]
    model = {"encoder": "se-resnet", "encoder_params": params, "channels": first, "embd_dim": last}
    model |= pooling(arguments.take("pooling", "statistics"), arguments.section("pooling_params"), _USUAL_POOLINGS)
    rules = _GATES | {r"^resnet\.": "", "downsample": "shortcut"}
    return Network(model | embedding_layers(arguments), rules, _scaled(given.section("norm_layer_params")))


def _repvgg(arguments: Arguments, tensors: Weights) -> Network:
    config = arguments.section("repvgg_config")
    given = config.section("repvgg_params")
    params = given.take_all(num_blocks=[2, 4, 14, 1], width_multiplier=[1, 1, 1, 2.5], strides=[1, 1, 2, 2, 2])
    params |= given.take_all(use_se=False)
    channels, scaled = given.take("base_width", 32), _scaled(given.section("norm_layer_params"))
    if config.take("auto_model", False):
        name = config.choice("auto_model_name", "RepVGG_A1", *sorted(_REPVGGS.keys() - {"RepVGG_A1"}))
        params = {"num_blocks": _REPVGGS[name][0], "width_multiplier": _REPVGGS[name][1], "use_se": name.endswith("se")}
        channels, scaled = 64, True
    config.take("auto_model_name")
    given.choice("override_groups_map", None, {})
    arguments.take("deploy")  # nnet.config has False, also beside N_deploy.params
    params |= {"block": config.take("block", "RepSPK"), "deploy": "repvgg.stage0.rbr_reparam.weight" in tensors}
    model = {"encoder": "repvgg", "encoder_params": params, "channels": channels, **arguments.take_all(embd_dim=256)}
    model |= pooling(arguments.take("pooling", "statistics"), arguments.section("pooling_params"), _USUAL_POOLINGS)
    rules = _GATES | {r"^repvgg\.": "", r"rbr_(dense_dilation|1x1)": "rbr_second", r"\.conv\.": ".0.", r"\.bn\.": ".1."}
    return Network(model | embedding_layers(arguments), rules, scaled)


def _conformer(arguments: Arguments, tensors: Weights) -> Network:
    arguments.require(transformer_type="conformer", pooling="ecpa-attentive")
    given, last = arguments.section("transformer_params"), arguments.section("tansformer_out")  # so spelled there
    attention, pooled = given.section("attention_norm_args"), arguments.section("pooling_params")
    params = given.take_all(num_blocks=6, attention_heads=4, linear_units=2048, cnn_module_kernel=15)
    params |= given.take_all(rotary_value=True, dropout_rate=0.1)
    params["input_layer"] = given.choice("input_layer", "conv2d", "conv2d2", "conv2d6", "conv2d8")
    params["pos_enc_type"] = given.choice("pos_enc_type", "abs_pos", "rot_pos", "no_pos")
    params["norm_method"] = attention.choice("norm_method", "softmax", "softmax_plus")
    _require_usual_conformer(given, attention, last)
    pooled.require(stddev=True)
    model = {
        "encoder": "conformer",
        "encoder_params": params,
        "channels": given.take("attention_dim", 256),
        "aggregation_channels": last.take("out_dim", 1536),
        "embd_dim": arguments.take("embd_dim", 256),
        "ecapa": {
            "global_context": pooled.take("time_attention", False),
            "attention_channels": pooled.take("hidden_size", 128),
        },
    }
    rules = {r"^transformer\.(embed\.)?": "", r"^out\.0": "out", r"att_norm\.": "", "w_1": "0", "w_2": "3"}
    return Network(model | embedding_layers(arguments, ln_replace=True), rules)


def _require_usual_conformer(given: Arguments, attention: Arguments, last: Arguments) -> None:
    given.choice("combiner_type", "norm", "random_frame", "random_layer")  # the last two act only in training
    given.require(att_type="multi", positionwise_layer_type="linear", activation_type="swish", convfnn_blocks=0)
    given.require(use_cnn_module=True, cnn_module_norm="layer_norm", causal=False, macaron_style=True)
    given.require(normalize_before=True, norm_type="layer_norm", concat_after=False, mlp_head=False, re_scale=False)
    given.require(attention_conv_out=False, rope_abs_plus=False, add_t5rel_bias=False, static_chunk_size=0)
    given.take_given("layer_dropout", "positional_dropout_rate", "attention_dropout_rate", "activation_balancer")
    given.take_given("use_dynamic_chunk", "use_dynamic_left_chunk", "left_chunk_size")  # extraction sees all frames
    given.take_given("aux_layer_period", "aux_layer_start", "gau_key", "gau_units", "positionwise_conv_kernel_size")
    attention.require(scale_adapt=False, diag_mask=False, g_sa=False)
    attention.take("train_len")  # its learned value is among the weights
    last.require(nonlinearity="swish", bn=True, ln_replace=True, **{"bn-relu": False})
    last.take("nonlinearity_params")
    norm = last.section("bn_params")
    norm.require(affine=True)
    norm.take_given("momentum", "track_running_stats")


def _tdnn(params: Model, model: Model, scaled: bool, left_out: tuple[str, ...] = ()) -> Network:
    """One of the x-vector TDNNs, with the `params` of extended-tdnn."""
    layers = [name for name in _TDNN_LAYERS if params["extend"] or not name.startswith("ex_")]
    rules = {r"^tdnn6\.": "fc1.", r"^tdnn7\.": "fc2."} | _UNITS | _GATES
    for at, name in enumerate(layers):
        rules[rf"^{name}\."] = f"tdnn.{at}."
        if name in _TDNN_GATES:
            rules[rf"^{_TDNN_GATES[name]}\."] = f"gates.{at}."
    is_plain = not any(params.get(name) for name in ("extend", "SE", "skip_connection"))
    model |= {"encoder": "xvector"} if is_plain else {"encoder": "extended-tdnn", "encoder_params": params}
    return Network(model, rules, scaled, left_out)


def _affine_near(arguments: Arguments) -> Model:
    """In the simple TDNNs, `near` is the last layer's affine map, so the rest of that layer is left out."""
    arguments.require(nonlinearity="relu")
    return {"fc1_params": layer({}), "fc2_params": {"bn": False}, **arguments.take_all(extracted_embedding="far")}


def _plain_tdnn(arguments: Arguments, extend: bool) -> Network:
    arguments.take("bn_momentum")
    return _tdnn({"extend": extend}, _affine_near(arguments), True, ("tdnn7.batchnorm.",))


def _extended(arguments: Arguments, tensors: Weights) -> Network:
    return _plain_tdnn(arguments, arguments.take("extend", True))


def _snowdar(arguments: Arguments, tensors: Weights) -> Network:
    params = arguments.take_all(extend=False, SE=False, se_ratio=4, skip_connection=False)
    frames, pooled = arguments.section("tdnn_layer_params"), arguments.section("pooling_params")
    frames.require(nonlinearity="relu", bn=True, **{"bn-relu": False})
    frames.take("nonlinearity_params")
    norm = {"affine": False} | frames.take("bn_params", {})
    last = layer(arguments.take("tdnn7_params", {}), bn_params=norm)
    if last["nonlinearity"] == "default":
        last["nonlinearity"] = "relu"
    model = {"fc1": arguments.take("tdnn6", True), "fc1_params": layer({}, bn_params=norm), "fc2_params": last}
    model["extracted_embedding"] = position(arguments, "far", model["fc1"])
    model["aggregation_channels"] = pooled.take("num_nodes", 1500)
    name = arguments.take("pooling", "statistics")
    if name == "attentive" and pooled.given.get("affine_layers", 1) == 1:  # only this blueprint passes that on
        pooled.given |= {"num_head": 1, "share": True, "temperature": False}
        model |= pooling("global-multi", pooled, ("global-multi",))
    else:
        model |= pooling(name, pooled, _USUAL_POOLINGS + _XI_POOLINGS)
    arguments.take_given("num_phones", "mt_alpha")  # the multi-task blueprint is this one, with a branch for phones
    return _tdnn(params, model, norm["affine"], ("phonetic_", "loss_spk.", "loss_phone."))


def _factored(arguments: Arguments) -> Network:
    model = {"encoder": "factored-tdnn", "encoder_params": arguments.take_all(semi_orth=True)}
    model |= arguments.take_all(embd_dim=512) | _affine_near(arguments)
    rules = {"^embedding": "fc", r"^(layer01|layer10)\.affine": r"\1.conv", r"^(layer01|layer10)\.batchnorm": r"\1.bn"}
    return Network(model, rules, left_out=("embedding2.batchnorm.",))


CLASSES: dict[str, Callable[[Arguments, Weights], Network]] = {
    "ECAPA_TDNN": _first_ecapa,
    "ResNetXvector": _resnet,
    "SEResNetXvector": partial(_resnet, use_se=True, se_ratio=16),
    "RepVggXvector": _repvgg,
    "TransformerXvector": _conformer,
    "ExtendedXvector": _extended,
    "Xvector": _snowdar,
}
