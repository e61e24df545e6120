"""SpeechBrain's ECAPA-TDNN. Its hyperparams.yaml names code, and is only read."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from subtools.errors import SubtoolsError
from subtools.models.foreign.checkpoints import renamed
from subtools.models.foreign.configs import TAG, require_settings
from subtools.tasks.speaker.importers import frontends
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

log = logging.getLogger(__name__)

# For each section of the YAML file: its class, and the settings that the tensors do not show.
_SECTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "embedding_model": (
        "ECAPA_TDNN",
        {
            "kernel_sizes": [5, 3, 3, 3, 1],
            "dilations": [1, 2, 3, 4, 1],
            "res2net_scale": 8,
            "activation": {TAG: "!name:torch.nn.ReLU"},
        },
    ),
    "compute_features": (
        "Fbank",
        {"sample_rate": 16000, "n_fft": 400, "win_length": 25, "hop_length": 10, "f_min": 0, "f_max": 8000}
        | {"filter_shape": "triangular", "deltas": False, "context": False, "requires_grad": False},
    ),
    "mean_var_norm": ("InputNormalization", {"norm_type": "sentence", "mean_norm": True, "std_norm": False}),
}
_RENAMES = {
    r"\.conv\.conv\.": ".conv.",
    r"\.norm\.norm\.": ".bn.",
    **{rf"^blocks\.{number}\.": f"layer{number + 1}." for number in range(4)},
    r"\.tdnn1\.": ".0.",
    r"\.res2net_block\.blocks\.(\d+)\.(conv|bn)\.": r".1.\2s.\1.",
    r"\.tdnn2\.": ".2.",
    r"\.se_block\.conv(\d)\.conv\.": r".3.linear\1.",
    r"^mfa\.conv\.": "conv.",
    r"^mfa\.bn\.": "bn_conv.",
    r"^asp\.tdnn\.conv\.": "stats.linear1.",
    r"^asp\.tdnn\.bn\.": "stats.bn.",
    r"^asp\.conv\.": "stats.linear2.",
    r"^asp_bn\.norm\.": "bn_stats.",
    r"^fc\.conv\.": "fc2.affine.",
}


def recognizes(source: Source) -> bool:
    return any(".conv.conv." in name or name.startswith("blocks.0.conv.") for name in source.tensors)


def convert(source: Source) -> Foreign:
    path, tensors = source.near("hyperparams.yaml", levels=2), source.tensors  # training saves in save/CKPT+.../
    if path is None and source.known_config is None:
        log.info("%s has no hyperparams.yaml beside it; it is taken to be like spkrec-ecapa-voxceleb", source.weights)
    config = source.read_config(path)
    network, features, _ = (_section(config, name, path) for name in _SECTIONS)
    first, attention = tensors["blocks.0.conv.conv.weight"], tensors["asp.tdnn.conv.conv.weight"]
    channels = network.get("channels") or [len(first), len(tensors["mfa.conv.conv.weight"])]
    model = {
        "encoder": "ecapa-speechbrain",
        "channels": channels[0],
        "aggregation_channels": channels[-1],
        "embd_dim": network.get("lin_neurons") or len(tensors["fc.conv.weight"]),
        "ecapa": {
            "attention_channels": len(attention),
            "se_channels": len(tensors["blocks.1.se_block.conv1.conv.weight"]),
            "global_context": attention.shape[1] != channels[-1],
        },
    }
    frontend = frontends.centred("speechbrain", num_mel_bins=features.get("n_mels") or first.shape[1])
    return Foreign(source.weights, tensors, renamed(tensors, _RENAMES), model, frontend)


def _section(config: Mapping[str, Any], name: str, path: object) -> dict[str, Any]:
    """A section's settings, checked against what we compute. Empty if the file lacks it."""
    kind, supported = _SECTIONS[name]
    section = {key: _resolved(value, config) for key, value in (_resolved(config.get(name), config) or {}).items()}
    if not section.get(TAG, kind).endswith(kind):
        raise SubtoolsError(f"{path}: {name} is {section[TAG].rpartition('.')[2]}, and only {kind} can be imported")
    if section and name == "mean_var_norm":
        section = {"norm_type": "global", "std_norm": True} | section  # SpeechBrain's defaults
    require_settings({key: value for key, value in section.items() if value is not None}, supported, f"{path}: {name}")
    return section


def _resolved(value: Any, config: Mapping[str, Any]) -> Any:
    """Follows `!ref <name>`, through further references but not round a circle."""
    for _ in config:
        if not (isinstance(value, str) and (reference := re.fullmatch(r"<(\w+)>", value))):
            break
        value = config[reference[1]]
    return value
