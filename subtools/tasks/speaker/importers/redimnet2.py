"""ReDimNet2's release files, which hold `model_config` and `state_dict`."""

from collections.abc import Mapping
from typing import Any

from subtools.features.frontend import Frontend
from subtools.models.foreign.checkpoints import count_numbered, renamed
from subtools.models.foreign.configs import require_settings
from subtools.models.weights import Weights
from subtools.tasks.speaker.importers import frontends
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

_NETWORK = {
    "block_1d_type": "conv+att",
    "block_2d_type": "basic_resnet",
    "fm_weigthing_type": "NC",  # the publisher's spelling
    "pooling_func": "ASTP",
    "causal": "none",
    "spec_in_channels": 1,
    "dual_agg": False,
    "use_freq_pos_enc": False,
    "pad_right_samples": None,
    "before_pool_offset": None,
}
_FEATURES = {"sample_rate": 16000, "n_fft": 512, "win_length": 400, "hop_length": 160, "f_min": 20, "f_max": 7600}
_FEATURES |= {"norm_signal": True, "do_preemph": True}
_RENAMES = {r"^pool\.": "stats.", r"^bn\.": "bn_stats.", r"^linear\.": "fc2.affine.", r"^bn2\.": "fc2.batchnorm."}
_LEFT_OUT = ("spec.", "frontend.", "projection.")  # the front end's constants, and WeSpeaker's classifier


def recognizes(source: Source) -> bool:
    return "model_config" in source.checkpoint or "backbone.fin_wght1d.w" in source.tensors


def convert(source: Source) -> Foreign:
    config = source.checkpoint.get("model_config") or {}
    require_settings(config, {"feat_type": "tf", "hop_length": 160}, source.weights)
    return described_by(source, config, frontend(source, config.get("spec_params") or {}, config.get("F")))


def frontend(source: Source, options: Mapping[str, Any], bins: int | None) -> Frontend:
    require_settings(options, _FEATURES, source.weights)
    return frontends.centred("redimnet", num_mel_bins=bins or _bins(source.tensors))


def described_by(source: Source, config: Mapping[str, Any], frontend: Frontend) -> Foreign:
    """`config` has the publisher's constructor arguments. Where it is silent, the tensors give the sizes."""
    require_settings(config, _NETWORK, source.weights)
    tensors = source.tensors
    head = tensors.get("backbone.head.weight")
    channels = config.get("C") or len(tensors["backbone.stem.0.weight"])
    strides, blocks, expansions, _, divisors = zip(*config.get("stages_setup") or _stages(tensors), strict=True)
    pooled, attended = len(tensors["pool.linear2.weight"]), tensors["pool.linear1.weight"].shape[1]
    params = {
        "frequency_strides": [stride for stride, _ in strides],
        "time_strides": [stride for _, stride in strides],
        "blocks": blocks,
        "expansions": expansions,
        "time_divisors": divisors,
    }
    shown = {
        "group_divisor": 1,
        "compress_tconvs": True,
        "agg_gnorm": "backbone.stem_gnorm.weight" in tensors,
        "return_2d_output": head is not None and head.ndim == 4,
    }
    model = {
        "encoder": "redimnet2",
        "channels": channels,
        "aggregation_channels": config.get("out_channels", None if head is None else len(head)),
        "embd_dim": config.get("embed_dim") or len(tensors["linear.weight"]),
        "ecapa": {"global_context": attended != pooled},
        "fc2_params": {"bn": "bn2.weight" in tensors, "bn_params": {"affine": True, "momentum": 0.1}},
        "encoder_params": params | {name: config.get(name, value) for name, value in shown.items()},
    }
    return Foreign(source.weights, tensors, renamed(tensors, _RENAMES, _LEFT_OUT), model, frontend)


def _bins(tensors: Weights) -> int:
    return tensors["backbone.fin_wght1d.w"].shape[2] // len(tensors["backbone.stem.0.weight"])


def _stages(tensors: Weights) -> list[tuple[Any, ...]]:
    """The rows of `stages_setup`, for WeSpeaker's files, which only name a size such as B6."""
    channels, rows = len(tensors["backbone.stem.0.weight"]), tensors["backbone.fin_wght1d.w"].shape[2]
    stages, earlier_stride = [], 1
    for number in range(count_numbered(tensors, "backbone.stage")):
        stage = {name: value for name, value in tensors.items() if name.startswith(f"backbone.stage{number}.")}
        width, _, frequency_stride, time_stride = stage[f"backbone.stage{number}.2.weight"].shape
        channels *= frequency_stride
        blocks = sum(name.endswith(".conv_block.conv1.weight") for name in stage)
        (narrow,) = (len(value) for name, value in stage.items() if name.endswith(".red_dim_conv.0.weight"))
        strides = (frequency_stride, time_stride // earlier_stride)
        stages.append((strides, blocks, width / channels, None, rows // narrow))
        earlier_stride = time_stride
    return stages
