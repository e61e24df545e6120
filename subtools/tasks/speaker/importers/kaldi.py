"""Kaldi's nnet3 x-vector networks, with the front end and the back end of their recipes."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.plda import Plda
from subtools.backend.transforms import Step, apply_steps
from subtools.errors import DataError, SubtoolsError, first_few
from subtools.features.cmn import CmnOptions
from subtools.features.detectors.energy import VadOptions
from subtools.features.extractors.kaldi import MfccOptions
from subtools.features.frontend import Frontend
from subtools.files.text import read_lines, read_text
from subtools.kaldi import nnet3
from subtools.kaldi.objects import read_object, read_plda
from subtools.kaldi.options import load_options
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

log = logging.getLogger(__name__)

OPTIONS = ("frontend",)

_UNIT = ("AffineComponent", "RectifiedLinearComponent", "BatchNormComponent")
_POOLING = ("StatisticsExtractionComponent", "StatisticsPoolingComponent")
_OFFSETS = ([-2, -1, 0, 1, 2], [-2, 0, 2], [-3, 0, 3], [0], [0])
_POOLED = len(_UNIT) * len(_OFFSETS) + len(_POOLING)  # the number of nodes up to the pooling's end
_EPSILON = 1e-3  # of our encoder's batch norms
# The VoxCeleb and SRE16 recipes' options, by the number of cepstra, for a model that comes without conf/.
_RECIPE_MFCC = {
    30: MfccOptions(sample_frequency=16000.0, high_freq=7600.0, num_mel_bins=30, num_ceps=30, snip_edges=False),
    23: MfccOptions(sample_frequency=8000.0, high_freq=3700.0, num_mel_bins=23, num_ceps=23, snip_edges=False),
}
_RECIPE_VAD = VadOptions(vad_energy_threshold=5.5, vad_frames_context=2, vad_proportion_threshold=0.12)


class Layer(NamedTuple):
    """A node with its component. It reads the node before it at the frame `offsets`."""

    name: str
    kind: str
    fields: dict[str, Any]
    offsets: list[int]


def recognizes(source: Source) -> bool:
    return nnet3.is_nnet3(source.start)


def convert(source: Source) -> Foreign:
    network = nnet3.read_nnet3(source.weights)
    layers = _layers_to_embedding(network, source)
    _check_form(layers, source.weights)
    frame_layers, last = layers[: _POOLED - len(_POOLING)], layers[_POOLED:]
    units = [frame_layers[at : at + len(_UNIT)] for at in range(0, len(frame_layers), len(_UNIT))]
    places = [(f"tdnn.{number}.conv", f"tdnn.{number}.bn") for number in range(len(units))]
    has_fc1 = len(last) > len(_UNIT)
    if has_fc1:
        units.append(last[: len(_UNIT)])
        places.append(("fc1.affine", "fc1.batchnorm"))
        last = last[len(_UNIT) :]
    tensors, names = {}, dict[str, str | None]()
    for unit, place in zip([*units, last], [*places, ("fc2.affine", "fc2.batchnorm")], strict=True):
        for theirs, ours, array in _arrays(unit, *place, source.weights):
            tensors[theirs], names[theirs] = torch.tensor(array, dtype=torch.float32), ours
    dim = len(last[0].fields["BiasParams"])
    model = {
        "encoder": "xvector-kaldi",
        "channels": len(units[0][0].fields["BiasParams"]),
        "aggregation_channels": len(frame_layers[-len(_UNIT)].fields["BiasParams"]),
        "embd_dim": dim,
        "fc1": has_fc1,
        "fc2_params": {"nonlinearity": "relu" if len(last) > 1 else None, "bn": len(last) == len(_UNIT)},
        "extracted_embedding": "near",
        "encoder_params": {"min_chunk_size": _number(source, "min_chunk_size", 25)},
    }
    frontend = _frontend(source, int(network.nodes["input"]["dim"]))
    backend = _backend(source.weights.absolute().parent, dim)
    return Foreign(source.weights, tensors, names, model, frontend, backend, _number(source, "max_chunk_size", 10000))


def _layers_to_embedding(network: nnet3.Nnet3, source: Source) -> list[Layer]:
    """From the input to the output that extract.config chooses, or else to the first layer after the pooling."""
    nodes = dict(network.nodes)
    if config := source.near("extract.config"):
        try:
            nodes |= nnet3.parse_nodes([line for _, line in read_lines(config)])
        except DataError as error:
            raise SubtoolsError(f"{config}: {error}") from error
    layers: list[Layer] = []
    name, _ = _parse_input(nodes.pop("output")["input"], source.weights)
    while name != "input":
        node = nodes.pop(name)  # so that a circle ends
        component = network.components[node["component"]]
        kind = "AffineComponent" if component.kind in nnet3.AFFINE else component.kind
        earlier, offsets = _parse_input(node["input"], source.weights)
        layers.insert(0, Layer(name, kind, component.fields, offsets))
        name = earlier
    return layers[: _POOLED + 1] if layers[-1].kind.endswith("SoftmaxComponent") else layers


def _parse_input(descriptor: str, path: Path) -> tuple[str, list[int]]:
    """The one node that a descriptor such as `Append(Offset(x, -2), x)` reads, and the offsets at which it does."""
    text = re.sub(r"^Append\((.*)\)$", r"\1", "".join(descriptor.split()))
    text = re.sub(r"^Round\(([\w.-]+),1\)$", r"\1", text)
    parts = re.sub(r"Offset\(([\w.-]+),(-?\d+)\)", r"\1@\2", text).split(",")
    names = {part.partition("@")[0] for part in parts}
    if "(" in "".join(parts) or len(names) != 1:
        raise SubtoolsError(f"{path}: the input {descriptor} is not one layer at some offsets, as in the recipes' TDNN")
    return names.pop(), [int(part.partition("@")[2] or 0) for part in parts]


def _check_form(layers: list[Layer], path: Path) -> None:
    usual: list[tuple[str, list[int]]] = []
    for offsets in _OFFSETS:
        usual += zip(_UNIT, (offsets, [0], [0]), strict=True)
    usual += [(kind, [0]) for kind in (*_POOLING, *_UNIT, *_UNIT)]
    refusal = f"{path} is not the five-layer x-vector TDNN of Kaldi's recipes, the one that can be imported"
    for layer, (kind, offsets) in zip(layers, usual, strict=False):
        if (layer.kind, layer.offsets) != (kind, offsets):
            raise SubtoolsError(f"{refusal}: {layer.name} is {layer.kind} at {layer.offsets}, not {kind} at {offsets}")
    if not _POOLED < len(layers) <= len(usual):
        raise SubtoolsError(f"{refusal}: its output, {layers[-1].name}, is not one or two layers after a pooling")
    extraction, pooling = (layer.fields for layer in layers[_POOLED - len(_POOLING) : _POOLED])
    every_frame = extraction["InputPeriod"] == extraction["OutputPeriod"] == 1 and pooling["RightContext"] > 0
    if not (every_frame and np.isclose(pooling["VarianceFloor"], 1e-10, atol=0)):
        raise SubtoolsError(f"{refusal}: its pooling skips frames, or has another variance floor than 1e-10")


def _arrays(unit: list[Layer], affine: str, norm: str, path: Path) -> list[tuple[str, str, Array]]:
    """Kaldi's name, our name and the values of each array of an affine layer and, if it has one, its batch norm."""
    first, last = unit[0], unit[-1]
    matrix = first.fields["LinearParams"]
    kernel = matrix.reshape(len(matrix), len(first.offsets), -1).transpose(0, 2, 1)
    arrays = [
        (f"{first.name}.LinearParams", f"{affine}.weight", kernel),
        (f"{first.name}.BiasParams", f"{affine}.bias", first.fields["BiasParams"]),
    ]
    if last.kind == "BatchNormComponent":
        fields = last.fields
        if not fields["Count"] > 0:
            raise SubtoolsError(f"{path}: {last.name} has no statistics; the network has not been trained")
        # Another epsilon or target goes into the variance.
        variance = (fields["StatsVar"].clip(0).astype(np.float64) + fields["Epsilon"]) / fields["TargetRms"] ** 2
        arrays.append((f"{last.name}.StatsMean", f"{norm}.running_mean", fields["StatsMean"]))
        arrays.append((f"{last.name}.StatsVar", f"{norm}.running_var", variance - np.float32(_EPSILON)))
    return arrays


def _number(source: Source, name: str, default: int) -> int:
    if (path := source.near(name)) is None:
        return default
    if not (text := read_text(path).strip()).isdecimal():
        raise SubtoolsError(f"{path} should hold one number of frames")
    return int(text)


def _frontend(source: Source, dim: int) -> Frontend:
    """That of --config, or else of the recipe's conf/, or else of the recipe that has this many cepstra."""
    vad_file = source.near("conf/vad.conf", levels=2)
    vad = load_options(VadOptions, vad_file) if vad_file else _RECIPE_VAD
    if source.frontend:
        return replace(source.frontend, vad=source.frontend.vad or vad, voiced_only=True)
    if mfcc_file := source.near("conf/mfcc.conf", levels=2):
        log.info("the features are those of %s", mfcc_file)
        options = load_options(MfccOptions, mfcc_file)
    elif dim in _RECIPE_MFCC:
        options = _RECIPE_MFCC[dim]
        log.info(
            "there is no conf/mfcc.conf; taking the recipes' %d MFCCs at %d Hz, or give --config", dim, options.rate
        )
    else:
        raise SubtoolsError(
            f"{source.weights} takes {dim} columns, and has no conf/mfcc.conf that says how they were made; "
            "name their option file with --config"
        )
    return Frontend(options, CmnOptions(), vad, voiced_only=True)


def _backend(folder: Path, dim: int) -> Backend | None:
    """The recipes' mean, LDA, length normalisation and PLDA, from inside the network's folder or beside it."""
    places = [folder, *folder.glob("*/")]
    if not _found(places, "plda") and len(_found(list(folder.parent.glob("*/")), "final.raw")) == 1:
        places += folder.parent.glob("xvectors*/")  # as in the SRE16 recipe
    # That recipe adapts its PLDA to other speech, and centres on the mean of that speech.
    pldas = _found(places, "plda_adapt") or _found(places, "plda")
    if not pldas:
        log.info("%s has no plda, so the model will give cosine scores", folder)
        return None
    means, ldas = (_found([pldas[0].parent], name) or _found(places, name) for name in ("mean.vec", "transform.mat"))
    if not len(pldas) == len(means) == len(ldas) == 1:
        log.warning(
            "the back end is left out: it takes one plda, one mean.vec and one transform.mat, and there are %s",
            first_few([*pldas, *means, *ldas], 8),
        )
        return None
    steps = [Step("submean", read_object(means[0], 1)), Step("lda", read_object(ldas[0], 2)), Step("sqrtnorm")]
    plda = Plda(*read_plda(pldas[0]))
    try:
        fits = apply_steps(steps, np.ones((1, dim))).shape[1] == len(plda.mean)
    except SubtoolsError:
        fits = False
    if not fits:
        raise SubtoolsError(f"{means[0]}, {ldas[0]} and {pldas[0]} do not fit embeddings of {dim} dimensions")
    log.info("the back end is made of %s, %s and %s", means[0], ldas[0], pldas[0])
    return Backend(steps, plda, dim=dim)


def _found(folders: list[Path], name: str) -> list[Path]:
    # os.path, unlike Path, passes over a neighbouring folder that may not be read.
    return sorted({folder / name for folder in folders if os.path.isfile(folder / name)})
