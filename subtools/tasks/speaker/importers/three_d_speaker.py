"""3D-Speaker's CAM++ and ERes2NetV2, which are bare state dicts."""

from collections.abc import Mapping
from typing import Any

from subtools.errors import SubtoolsError
from subtools.models.foreign.checkpoints import count_numbered, renamed
from subtools.models.weights import Weights
from subtools.tasks.speaker.importers import frontends
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

CAMPPLUS_RENAMES = {r"^xvector\.dense\.linear\.": "fc2.affine.", r"^xvector\.dense\.nonlinear\.": "fc2."}


def recognizes(source: Source) -> bool:
    return any(name.startswith(("xvector.", "fuse34.", "layer3_ds.")) for name in source.tensors)


def convert(source: Source) -> Foreign:
    tensors, stated = source.tensors, _stated_settings(source)
    if any(name.startswith("xvector.") for name in tensors):
        model, rules = campplus_model(tensors) | {"variance_epsilon": 0}, CAMPPLUS_RENAMES
        bins = 8 * tensors["xvector.tdnn.linear.weight"].shape[1] // len(tensors["head.conv1.weight"])
    elif recognizes(source):
        model, rules = _eres2netv2_model(tensors, stated), {r"^seg_1\.": "fc2.affine."}
        bins = 4 * tensors["seg_1.weight"].shape[1] // len(tensors["layer3_ds.weight"])
    else:
        raise SubtoolsError(f"{source.weights} is neither CAM++ nor ERes2NetV2, which can be imported from 3D-Speaker")
    # The tensors show the number of bins only up to a multiple of 8.
    frontend = frontends.three_d_speaker(stated.get("n_mels") or bins, stated.get("sample_rate"))
    return Foreign(source.weights, tensors, renamed(tensors, rules, ("projection.",)), model, frontend)


def campplus_model(tensors: Weights) -> dict[str, Any]:
    """The section `model` for a CAM++ of these sizes, which WeSpeaker shares."""
    growth, inner = tensors["xvector.block1.tdnnd1.cam_layer.linear_local.weight"].shape[:2]
    return {
        "encoder": "campplus",
        "channels": len(tensors["xvector.tdnn.linear.weight"]),
        "embd_dim": len(tensors["xvector.dense.linear.weight"]),
        "encoder_params": {
            "layers": [count_numbered(tensors, f"xvector.block{block}.tdnnd") for block in (1, 2, 3)],
            "growth_rate": growth,
            "bn_size": inner // growth,
            "m_channels": len(tensors["head.conv1.weight"]),
        },
    }


def _eres2netv2_model(tensors: Weights, stated: Mapping[str, Any]) -> dict[str, Any]:
    channels = len(tensors["conv1.weight"])
    # The last stage's slices are the widest, so their rounding hides the least.
    widest = len(tensors["layer4.0.convs.0.weight"])
    params = {
        "base_width": stated.get("baseWidth") or -(-64 * widest // (8 * channels)),
        "scale": count_numbered(tensors, "layer1.0.convs."),
        "expansion": len(tensors["layer1.0.conv3.weight"]) // channels,
    }
    if "num_blocks" in stated:  # never from the tensors, where a lost block would pass for a smaller network
        params["blocks"] = stated["num_blocks"]
    embd_dim = len(tensors["seg_1.weight"])
    return {"encoder": "eres2netv2", "channels": channels, "embd_dim": embd_dim, "encoder_params": params}


def _stated_settings(source: Source) -> dict[str, Any]:
    """From ModelScope's configuration.json, or from the config.yaml that training leaves above models/CKPT-.../."""
    published = source.read_config(source.near("configuration.json")).get("model")
    if isinstance(published, dict):
        return published.get("model_config") or {}
    levels = 2 if source.weights.absolute().parent.parent.name == "models" else 0
    config = source.read_config(source.near("config.yaml", levels=levels))
    if "embedding_model" not in config:  # it is another program's, whose sample rate says nothing of this model
        return {}
    arguments = config["embedding_model"].get("args") or {}
    return {**config, **{name: value for name, value in arguments.items() if not str(value).startswith("<")}}
