"""WeSpeaker's ECAPA, ResNet, CAM++ and ReDimNet2 models: a checkpoint, and a YAML file that describes it."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.models.foreign.checkpoints import renamed
from subtools.models.foreign.configs import require_settings
from subtools.models.weights import Weights
from subtools.nnet.encoders.resnet import DEPTHS
from subtools.tasks.speaker.importers import frontends, redimnet2
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source
from subtools.tasks.speaker.importers.three_d_speaker import CAMPPLUS_RENAMES, campplus_model

log = logging.getLogger(__name__)

Network = tuple[dict[str, Any], dict[str, str]]  # the section `model`, and the rules for renaming its tensors

_POOLINGS = {"ASTP": "ecpa-attentive", "TSTP": "statistics", "TAP": "statistics"}
_ECAPA_RENAMES = {
    r"se_res2block\.": "",
    r"^pool\.": "stats.",
    r"^bn\.": "bn_stats.",
    r"^linear\.": "fc2.affine.",
    r"^bn2\.": "fc2.batchnorm.",
}
_TWO_LAYER_RENAMES = {r"^seg_1\.": "fc1.affine.", r"^seg_bn_1\.": "fc1.batchnorm.", r"^seg_2\.": "fc2.affine."}


def recognizes(source: Source) -> bool:
    """Also without the YAML file, where possible: a CAM++ would otherwise pass for 3D-Speaker's, on other features."""
    levels = 1 if source.weights.absolute().parent.name == "models" else 0  # else the folder above is another project
    if "model_args" in source.read_config(_config_file(source, levels)):
        return True
    if "model_config" in source.checkpoint:
        return False
    return source.weights.name.startswith("avg_model") or any(name.startswith("projection.") for name in source.tensors)


def convert(source: Source) -> Foreign:
    path = _config_file(source)
    if path is None and source.known_config is None:
        raise SubtoolsError(
            f"{source.weights.parent} is not a model directory of WeSpeaker: it has no config.yaml. "
            f"Put the one that was published with {source.weights.name} beside it"
        )
    config, tensors = source.read_config(path), source.tensors
    name, arguments = str(config["model"]), config["model_args"] or {}
    if name.startswith("ReDimNet2"):
        arguments = {**arguments, **source.checkpoint.get("model_config", {})}
        return redimnet2.described_by(source, arguments, _frontend(source, config, path))
    model, rules = _network(name, arguments, tensors, path)
    names = renamed(tensors, rules, ("projection.",))
    return Foreign(source.weights, tensors, names, model, _frontend(source, config, path))


def _config_file(source: Source, levels: int = 1) -> Path | None:
    return source.near(f"{source.weights.stem}.yaml", "config.yaml", levels=levels)


def _network(name: str, arguments: Mapping[str, Any], tensors: Weights, path: Path | None) -> Network:
    if name == "CAMPPlus":
        if not any(tensor.startswith("xvector.") for tensor in tensors):
            raise SubtoolsError(f"{path}: CAMPPlus cannot be imported from these weights, which are of another network")
        require_settings(arguments, {"pooling_func": "TSTP"}, path)
        return campplus_model(tensors) | {"embd_dim": arguments.get("embed_dim", 512)}, CAMPPLUS_RENAMES
    if ecapa := re.fullmatch(r"ECAPA_TDNN(_GLOB)?_c(\d+)", name):
        model, rules = _ecapa_model(int(ecapa[2]), bool(ecapa[1]), tensors)
    elif name.lower() in DEPTHS:
        two_layers = bool(arguments.get("two_emb_layer", "seg_2.weight" in tensors))
        model, rules = resnet_model(name.lower(), tensors["conv1.weight"], two_layers=two_layers)
    else:
        raise SubtoolsError(
            f"{path}: {name} cannot be imported; ECAPA_TDNN_*, ResNet18 to ResNet293, CAMPPlus and ReDimNet2* can"
        )
    pooling = arguments.get("pooling_func", "ASTP" if ecapa else "TSTP")
    if pooling not in _POOLINGS:
        raise SubtoolsError(f"{path}: the pooling {pooling} cannot be imported; {', '.join(_POOLINGS)} can")
    model |= {"pooling": _POOLINGS[pooling], "pooling_params": {"stddev": pooling != "TAP"}, "unbiased_variance": True}
    return model | {"embd_dim": arguments["embed_dim"]}, rules


def _ecapa_model(channels: int, global_context: bool, tensors: Weights) -> Network:
    model = {
        "encoder": "ecapa-paper",
        "channels": channels,
        "aggregation_channels": len(tensors["conv.weight"]),  # which differs between releases
        "ecapa": {"global_context": global_context, "cumulative": False, "aggregation_bn": False},
        "fc2_params": {"bn": "bn2.weight" in tensors, "bn_params": {"momentum": 0.1, "affine": True}},
    }
    return model, _ECAPA_RENAMES


def resnet_model(encoder: str, stem: Tensor, *, two_layers: bool) -> Network:
    model = {
        "encoder": encoder,
        "channels": len(stem),
        "fc1": two_layers,
        "fc1_params": {"bn_params": {"momentum": 0.1}},
        "fc2_params": {"bn": False},
    }
    return model, {r"^pool\.": "stats."} | (_TWO_LAYER_RENAMES if two_layers else {r"^seg_1\.": "fc2.affine."})


def _frontend(source: Source, config: Mapping[str, Any], path: Path | None) -> Frontend:
    dataset, bins = config.get("dataset_args") or {}, (config["model_args"] or {}).get("feat_dim")
    fbank, cmvn = dataset.get("fbank_args") or {}, dataset.get("cmvn_args") or {}
    kind = dataset.get("frontend", "tfmel" if config["model"].startswith("ReDimNet2") and not fbank else "fbank")
    if kind not in ("fbank", "tfmel") or cmvn.get("norm_var"):
        raise SubtoolsError(
            f"{path}: only models on fbank or tfmel features without variance normalisation can be imported"
        )
    rate = dataset.get("resample_rate", 16000)
    if kind == "tfmel":
        options = {"sample_rate": rate} | (dataset.get("tfmel_args") or {})
        return redimnet2.frontend(source, options, options.get("n_mels") or bins)
    bins = fbank.get("num_mel_bins") or bins or 80
    if _is_3d_speakers(source, config):
        log.info("%s is taken for a model that 3D-Speaker trained, and gets that toolkit's front end", source.weights)
        return frontends.three_d_speaker(bins, rate)
    frontend = frontends.wespeaker(bins, rate, **{name: fbank.get(name) for name in ("frame_length", "frame_shift")})
    return frontend if dataset.get("cmvn", True) and cmvn.get("norm_mean", True) else frontend.raw()


def _is_3d_speakers(source: Source, config: Mapping[str, Any]) -> bool:
    """Known by its name, or as a CAM++ of 3D-Speaker's size with no trace of training by WeSpeaker."""
    if config["model"] != "CAMPPlus":
        return False
    trained_here = "dataset_args" in config or any(name.startswith("projection.") for name in source.tensors)
    same_size = len(source.tensors["xvector.dense.linear.weight"]) == 192
    return frontends.named_like_3d_speakers(source.weights) or (same_size and not trained_here)
