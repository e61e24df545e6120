"""What ASV-Subtools' blueprints share: their poolings, and the layers after them."""

from typing import Any

from subtools.models.weights import Weights
from subtools.settings import merged
from subtools.tasks.speaker.importers.asv_subtools.creation import Arguments

Model = dict[str, Any]  # the section of an experiment

_WITH_HEADS = ("multi-head", "global-multi", "multi-resolution")
_POOLING_DEFAULTS = {"num_head": 1, "hidden_size": 64, "share": True, "affine_layers": 1, "context": [0]}


def pooling(name: str, given: Arguments, built: tuple[str, ...], **defaults: Any) -> Model:
    """`built` are the names that the blueprint knows. It gives statistics pooling for any other."""
    name = name if name in built else "statistics"
    params = given.take_all(**_POOLING_DEFAULTS | {"stddev": True, "temperature": False, "fixed": True} | defaults)
    two_layers = name == "attentive" or (name in _WITH_HEADS and params["affine_layers"] == 2)
    if two_layers and list(params["context"]) != [0]:  # its second layer has the context too, and ours has none
        raise given.refusal("context", params["context"], "[0]")
    if name == "multi-resolution":  # no blueprint passes it on
        params["stddev"] = True
    if name not in _WITH_HEADS:
        params["temperature"] = None
    return {"pooling": name, "pooling_params": params}


def pooling_rules(tensors: Weights) -> dict[str, str]:
    """Our names for the tensors of every pooling."""
    last = "linear2" if "stats.attention.first_affine.weight" in tensors else "linear1"
    names = {"first_affine": "linear1", "last_affine": last, "t": "tau", "0": "linear1", "2": "bn", "4": "linear2"}
    rules = {rf"^stats\.attention\.{theirs}\b": f"stats.{ours}" for theirs, ours in names.items()}
    return rules | {r"^stats\.norm_stats": "bn_stats"}


def layer(given: Model, **defaults: Any) -> Model:
    """A layer after the pooling. The blueprints pass no slope on to their activations."""
    usual = {"nonlinearity": "relu", "bn": True, "bn_params": {"affine": True}} | defaults
    return merged(usual, {name: value for name, value in given.items() if name != "nonlinearity_params"})


def position(arguments: Arguments, default: str, has_fc1: bool) -> str:
    """A launcher may name `far` without an fc1, since it sets the position again when it extracts."""
    name = arguments.take("extracted_embedding", default)
    return "near" if name == "far" and not has_fc1 else name


def embedding_layers(arguments: Arguments, **defaults: Any) -> Model:
    model = {name: layer(arguments.take(name, {}), **defaults) for name in ("fc1_params", "fc2_params")}
    fc1 = arguments.take("fc1", False)
    return model | {"fc1": fc1, "extracted_embedding": position(arguments, "near", fc1)}
