"""ASV-Subtools' model directories: config/nnet.config, N.params and, if it trained on audio, config/feat_conf.yaml."""

import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.models.foreign.checkpoints import load_checkpoint, renamed, tensors_in
from subtools.models.foreign.configs import read_config
from subtools.models.weights import Weights
from subtools.nnet.encoders import build_network
from subtools.nnet.layers import TimeConv
from subtools.nnet.settings import ModelSettings
from subtools.settings import validated
from subtools.tasks.speaker.importers.asv_subtools.blueprints import CLASSES, network_of
from subtools.tasks.speaker.importers.asv_subtools.creation import Arguments, read_creation
from subtools.tasks.speaker.importers.asv_subtools.heads import pooling_rules
from subtools.tasks.speaker.importers.frontends import centred
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

OPTIONS = ("frontend", "epoch")

_OF_TRAINING = (
    *("num_targets", "training", "transfer_from", "wenet_transfer", "jit_compile", "use_step", "step_params"),
    *("margin_loss", "margin_loss_params", "adacos", "lsm_weight", "mixup", "mixup_alpha"),
    *("specaugment", "specaugment_params", "context_dropout", "hidden_dropout", "dropout_params"),
)
_TORCHAUDIO_DEFAULTS = {"use_energy": False, "energy_floor": 1.0}  # where they are not Kaldi's


def recognizes(source: Source) -> bool:
    return (_folder(source) / "config" / "nnet.config").is_file()


def _folder(source: Source) -> Path:
    """The source is the model's directory, or a .params file in it."""
    return source.path if source.path.is_dir() else source.path.parent


def convert(source: Source) -> Foreign:
    folder = _folder(source)
    if not recognizes(source):
        raise SubtoolsError(f"{folder} is not a model directory of ASV-Subtools: it has no config/nnet.config")
    creation = read_creation(folder / "config" / "nnet.config")
    arguments, frontend = creation.arguments, _frontend(folder / "config" / "feat_conf.yaml", source.frontend)
    if creation.class_name not in CLASSES:
        raise arguments.refusal("the class", creation.class_name, " or ".join(CLASSES))
    if (columns := arguments.take("inputs_dim")) != frontend.dim:
        remedy = "; name the option file that its features were made with" if source.frontend else ""
        raise SubtoolsError(f"{arguments.where} is for {columns} columns, not for {frontend.describe()}{remedy}")
    checkpoint = _checkpoint(folder, source.epoch) if source.path.is_dir() else source.path
    tensors, blueprint = tensors_in(load_checkpoint(checkpoint), checkpoint), folder / "config" / creation.blueprint
    network = network_of(creation, tensors, blueprint.read_bytes() if blueprint.is_file() else b"")
    model = network.model | arguments.take_given("aug_dropout", "tail_dropout")
    arguments.take_given(*_OF_TRAINING)
    arguments.refuse_unread()

    settings = validated(ModelSettings, model, arguments.where)
    with torch.device("meta"):
        ours = build_network(frontend.dim, settings)
    left_out = ("loss.", "wrapper_loss.", *network.left_out, *["stats.attention.t"] * settings.pooling_params.fixed)
    if not network.scaled_norms:
        tensors = _neutral_scales(tensors) | tensors
    names = renamed(tensors, pooling_rules(tensors) | network.rules, left_out)
    return Foreign(checkpoint, _without_gaps(tensors, names, ours), names, model, frontend)


def _frontend(path: Path, given: Frontend | None) -> Frontend:
    """The launchers that train on audio record their front end. They compute it with torchaudio."""
    if not path.is_file():
        if given is None:
            raise SubtoolsError(
                f"there is no {path}, so the model does not record its features; "
                "name their option file, as in --config mfcc80.conf"
            )
        return given
    if given:
        raise SubtoolsError(f"{path} gives the model's front end, so it takes no --config")
    config = Arguments(read_config(path), str(path))
    kind, options = config.choice("feature_type", "mfcc", "fbank"), config.take("kaldi_featset", {})
    try:
        frontend = centred(kind, **_TORCHAUDIO_DEFAULTS | options | {"dither": 0})
    except SubtoolsError as error:
        raise SubtoolsError(f"{path}: {error}") from None
    if config.given.get("mean_var_conf", {}) is None:
        config.given["mean_var_conf"] = {"mean_norm": False}
    norm = config.section("mean_var_conf")
    norm.require(std_norm=False)
    frontend = frontend if norm.take("mean_norm", True) else replace(frontend, cmn=None)
    config.refuse_unread()
    return frontend


def _checkpoint(folder: Path, epoch: str | None) -> Path:
    """That epoch's weights, or else the final or the last ones. A folded RepVGG serves where it is the only file."""
    if epoch is None and not (folder / "final.params").is_file():
        found = (re.fullmatch(r"(\d+)(_deploy)?\.params", path.name) for path in folder.iterdir())
        if not (epochs := [int(match[1]) for match in found if match]):
            raise SubtoolsError(f"{folder} has no N.params; give the file of its weights in place of the directory")
        epoch = str(max(epochs))
    plain, folded = (folder / f"{epoch or 'final'}{form}.params" for form in ("", "_deploy"))
    return folded if folded.is_file() and not plain.is_file() else plain


def _neutral_scales(tensors: Weights) -> Weights:
    """Scales of one and shifts of zero for the encoder's batch norms, as ours always have both."""
    added: Weights = {}
    for name, mean in tensors.items():
        if match := re.fullmatch(r"(?!fc\d|tdnn[67])(.*)\.running_mean", name):
            added |= {f"{match[1]}.weight": torch.ones_like(mean), f"{match[1]}.bias": torch.zeros_like(mean)}
    return added


def _without_gaps(tensors: Weights, names: dict[str, str | None], network: nn.Module) -> Weights:
    """Their kernels span all frames from the first offset to the last, and hold junk between the offsets."""
    offsets = {f"{name}.weight": conv.offsets for name, conv in network.named_modules() if isinstance(conv, TimeConv)}
    result = dict(tensors)
    for theirs, ours in names.items():
        if ours in offsets:
            first, last = min(0, *offsets[ours]), max(0, *offsets[ours])
            if tensors[theirs].shape[2:] == (last - first + 1,):
                result[theirs] = tensors[theirs][:, :, [offset - first for offset in offsets[ours]]]
    return result
