"""ASV-Subtools' model directories. Their nnet.config holds a Python call, which is parsed and never run."""

import ast
import csv
from pathlib import Path
from typing import Any

from subtools.errors import SubtoolsError, excerpt
from subtools.files.text import read_lines
from subtools.models.foreign.checkpoints import load_checkpoint, tensors_in
from subtools.settings import merged
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

OPTIONS = ("frontend", "epoch")

_POSITIONAL = ("inputs_dim", "num_targets", "channels", "embd_dim", "aug_dropout", "tail_dropout")
_SHARED = (*_POSITIONAL[2:], "extracted_embedding", "pooling", "pooling_params", "fc1", "fc1_params", "fc2_params")
_OF_TRAINING = (
    *(*_POSITIONAL[:2], "training", "mixup", "mixup_alpha", "margin_loss", "margin_loss_params"),
    *("use_step", "step_params", "transfer_from"),
)
_WITH_HEADS = ("multi-head", "global-multi", "multi-resolution")


def recognizes(source: Source) -> bool:
    return (_folder(source) / "config" / "nnet.config").is_file()


def _folder(source: Source) -> Path:
    """The source is the model's directory, or a .params file in it."""
    return source.path if source.path.is_dir() else source.path.parent


def convert(source: Source) -> Foreign:
    if source.frontend is None:
        raise SubtoolsError(
            "ASV-Subtools does not record its features; name their option file, as in --config mfcc80.conf"
        )
    frontend, folder = source.frontend, _folder(source)
    config = folder / "config" / "nnet.config"
    if not config.is_file():
        raise SubtoolsError(f"{folder} is not a model directory of ASV-Subtools: it has no config/nnet.config")
    arguments = _arguments(config)
    if arguments.get("inputs_dim") != frontend.dim:
        raise SubtoolsError(
            f"{config} is for {arguments.get('inputs_dim')} columns, and --config gives {frontend.describe()}; "
            "name the option file that its features were made with"
        )
    checkpoint = _checkpoint(folder, source.epoch) if source.path.is_dir() else source.path
    tensors = tensors_in(load_checkpoint(checkpoint), checkpoint)
    model = {name: arguments[name] for name in _SHARED if name in arguments}
    model["pooling_params"] = {"num_head": 1, "temperature": False} | model.get("pooling_params", {})
    if model.get("pooling") not in _WITH_HEADS:
        model["pooling_params"]["temperature"] = None
    for name in ("fc1", "fc2"):
        given = model.get(f"{name}_params", {})
        # What is not given has the class's defaults. Without them in the weights, it was the launcher's.
        affine = f"{name}.batchnorm.weight" in tensors
        usual = {"nonlinearity": "relu"} if given or affine else {}
        model[f"{name}_params"] = merged(usual | {"bn_params": {"affine": affine}}, given)
    two_layers = "stats.attention.first_affine.weight" in tensors
    learned = model["pooling_params"].get("fixed") is False
    return Foreign(checkpoint, tensors, {name: _ours(name, two_layers, learned) for name in tensors}, model, frontend)


def _ours(name: str, two_layers: bool, learned_temperature: bool) -> str | None:
    if name.startswith(("loss.", "wrapper_loss.")):
        return None
    if name == "stats.attention.t":
        return "stats.tau" if learned_temperature else None
    last = "linear2" if two_layers else "linear1"
    return name.replace("attention.first_affine", "linear1").replace("attention.last_affine", last)


def _checkpoint(folder: Path, epoch: str | None) -> Path:
    if epoch is None and not (folder / "final.params").is_file():
        epochs = [int(path.stem) for path in folder.glob("*.params") if path.stem.isdecimal()]
        if not epochs:
            raise SubtoolsError(f"{folder} has no N.params; give the file of its weights in place of the directory")
        epoch = str(max(epochs))
    return folder / f"{epoch or 'final'}.params"


def _arguments(config: Path) -> dict[str, Any]:
    lines = [(number, line) for number, line in read_lines(config) if line.startswith("model_creation;")]
    if not lines:
        raise SubtoolsError(f"{config} has no line `model_creation;ECAPA_TDNN(...)`")
    where, text = f"{config}:{lines[0][0]}", lines[0][1].partition(";")[2].strip()
    try:
        text = next(csv.reader([text], delimiter=";"))[0] if text.startswith('"') else text  # pandas quotes it
        call = ast.parse(text, mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise ValueError(text)
        if call.func.id != "ECAPA_TDNN":
            raise SubtoolsError(f"{where}: only ECAPA_TDNN can be imported, and this is {call.func.id}")
        arguments = dict(zip(_POSITIONAL[: len(call.args)], map(ast.literal_eval, call.args), strict=True))
        arguments |= {keyword.arg or "**": ast.literal_eval(keyword.value) for keyword in call.keywords}
        if not all(isinstance(value, dict) for name, value in arguments.items() if name.endswith("_params")):
            raise ValueError(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, csv.Error):
        raise SubtoolsError(
            f"{where}: expected a call with plain values, as code is never run; found {excerpt(text)}"
        ) from None
    if unknown := [name for name in arguments if name not in _SHARED + _OF_TRAINING]:
        raise SubtoolsError(
            f"{where}: {unknown[0]} is no setting of the blueprint ecapa-tdnn-xvector.py, the one that can be imported"
        )
    return arguments
