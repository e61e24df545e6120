"""A checkpoint of LoCoNet's own code as a model directory."""

import re

from subtools.errors import SubtoolsError
from subtools.files.atomic import write_text
from subtools.files.records import write_json
from subtools.models.directory import ModelDir
from subtools.models.foreign.checkpoints import renamed
from subtools.models.foreign.files import ModelFiles
from subtools.models.foreign.fitting import write_weights
from subtools.models.weights import Weights
from subtools.settings import recorded, to_yaml
from subtools.system.installation import __version__
from subtools.tasks.active_speaker.egs import FACES
from subtools.tasks.active_speaker.experiment import EgsSettings, FaceSettings, ModelSettings
from subtools.tasks.active_speaker.model import VGGISH_CONVS, LoCoNet

_ACROSS = re.compile(r"convAV\.\d+\.conv2d\.weight$")  # [slots * width, width, slots, 7], once in each context block
_LONGEST = 320  # frames. The original scores a track whole, and AVA's last up to 10 s, at up to 30 frames a second
_NAMES = {
    r"^(model\.|module\.)*": "",  # the wrappers differ between training on one GPU and on several
    **{rf"^audioEncoder\.features\.{theirs}\.": f"audio.convs.{ours}." for ours, theirs in enumerate(VGGISH_CONVS)},
    r"^audioEncoder\.deconv": "audio.up",
    r"^audioEncoder\.conv1": "audio.join",
    r"^audioEncoder\.conv2": "audio.out",
    r"^visualFrontend\.frontend3D": "video.resnet",
    **{rf"^visualFrontend\.resnet\.layer{stage}": f"video.resnet.{stage + 3}" for stage in (1, 2, 3, 4)},
    r"\.downsample\.": ".shortcut.",
    r"\.(conv1|bn1|conv2|outbn)a\.": r".0.\1.",
    r"\.(conv1|bn1|conv2|outbn)b\.": r".1.\1.",
    r"\.(\d)\.conv1\.": r".blocks.\1.0.",
    r"\.(\d)\.bn1\.": r".blocks.\1.1.",
    r"\.(\d)\.conv2\.": r".blocks.\1.3.",
    r"\.(\d)\.outbn\.": r".norms.\1.",
    r"^visualTCN\.net": "video.temporal",
    r"^visualConv1D\.net\.0": "video.narrow",
    r"^visualConv1D\.net\.1": "video.norm",
    r"^visualConv1D\.net\.3": "video.out",
    r"\.net\.1\.": ".norm.",
    r"\.net\.2\.": ".depthwise.",
    r"\.net\.3\.": ".slope.",
    r"\.net\.4\.gamma": ".scale",
    r"\.net\.4\.beta": ".shift",
    r"\.net\.5\.": ".pointwise.",
    r"^crossA2V": "hear",
    r"^crossV2A": "see",
    r"\.self_attn\.in_proj_(weight|bias)\[(\w+)\]": r".attention.\2.\1",
    r"\.self_attn\.out_proj\.": ".attention.out.",
    r"\.norm1\.": ".attention.norm.",
    r"\.linear1\.": ".up.",
    r"\.linear2\.": ".down.",
    r"\.norm2\.": ".norm.",
    r"\.conv2d\.": ".across.",
    r"\.ln\.": ".mlp.0.",
    r"\.conv2d_1x1\.": ".mlp.1.",
    r"\.conv2d_1x1_2\.": ".mlp.3.",
    r"^lossAV\.FC": "heads.0",
    r"^lossA\.FC": "heads.1",
    r"^lossV\.FC": "heads.2",
}


def recognizes(files: ModelFiles) -> bool:
    return any(map(_ACROSS.search, files.tensors))


def write(files: ModelFiles, directory: ModelDir) -> str:
    """The numbers of slots and of context blocks are read from the tensors. The original has no other sizes to set."""
    across = [value for name, value in files.tensors.items() if _ACROSS.search(name)]
    if not across:
        raise SubtoolsError(f"{files.weights} is not a checkpoint of LoCoNet: it has no convAV.0.conv2d.weight")
    model = ModelSettings(original=True, slots=across[0].shape[2], context_blocks=len(across))
    rules = dict(_NAMES)
    for block in range(model.context_blocks):  # `convAV` lists each block's convolution, and then its attention
        rules[rf"^convAV\.{2 * block}\."] = f"context.{block}."
        rules[rf"^convAV\.{2 * block + 1}\."] = f"context.{block}.along."
    tensors = _rearranged(files.tensors, model.slots)
    content = write_weights(LoCoNet(model), directory, files.weights, tensors, renamed(tensors, rules), "LoCoNet")

    task, faces = "active_speaker", FaceSettings(antialias=False)
    origin = {"toolkit": "loconet", "checkpoint": files.weights.name}
    directory.write_manifest(task=task, subtools=__version__, imported=origin, content=content)
    experiment = {"task": task, "faces": faces, "egs": EgsSettings(clip_length=_LONGEST), "model": model}
    write_text(directory.experiment, to_yaml(experiment))
    write_json(directory.config / FACES, {"format_version": 1, **recorded(faces)})
    return f"LoCoNet for active speakers, which sees {model.slots} faces together, from {files.weights}"


def _rearranged(tensors: Weights, slots: int) -> Weights:
    """The tensors as our layers lay them out, with attention's three projections apart."""
    result: Weights = {}
    for name, value in tensors.items():
        if ".in_proj_" in name:
            parts = zip(("query", "key", "value"), value.chunk(3), strict=True)
            result |= {f"{name}[{role}]": part for role, part in parts}
        elif ".conv2d." in name:  # its channels are ordered [channel, slot], and ours [slot, channel]
            outputs = value.unflatten(0, (-1, slots)).transpose(0, 1).flatten(0, 1)
            result[name] = outputs if value.ndim == 1 else outputs.transpose(1, 2).flatten(1, 2)
        elif name.endswith("audioEncoder.conv1.weight"):  # it joins two maps in the other order
            result[name] = value.roll(value.shape[1] // 2, 1)
        else:
            result[name] = value
    return result
