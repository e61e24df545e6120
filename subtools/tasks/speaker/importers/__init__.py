"""Other toolkits' models, brought onto our own encoders. None of their code is run.

An importer is a module with two functions: `recognizes(source)` says whether a Source is of its toolkit, and
`convert(source)` gives the model as a Foreign. If it takes a front end or an epoch, its OPTIONS say so.
"""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from subtools.errors import SubtoolsError, first_few, suggestion
from subtools.system.installation import require

if TYPE_CHECKING:
    from subtools.tasks.speaker.importers.source import Source

# Each toolkit's module in this package. `auto` asks them in this order. All but onnx import torch.
IMPORTERS = {
    "onnx": "onnx_graph",
    "asv-subtools": "asv_subtools",
    "transformers": "transformers_xvector",
    "kaldi": "kaldi",
    "pyannote": "pyannote",
    "speechbrain": "speechbrain",
    "wespeaker": "wespeaker",
    "redimnet2": "redimnet2",
    "3d-speaker": "three_d_speaker",
}


def import_model(source: "Source", out: Path, facts: Mapping[str, str]) -> str:
    """Write a model into the scratch directory `out`, and return a line that describes it. It records `facts` too."""
    with source.expecting("any toolkit"):
        toolkit = _toolkit(source)
    importer = _importer(toolkit)
    takes = getattr(importer, "OPTIONS", ())
    if source.frontend and "frontend" not in takes:
        raise SubtoolsError(f"the front end of a model of {toolkit} is known, so it takes no --config")
    if source.epoch and "epoch" not in takes:
        raise SubtoolsError(f"a model of {toolkit} takes no --epoch; give the file of that epoch's weights")
    out.mkdir()
    with source.expecting(toolkit):
        return importer.convert(source).write(toolkit, out, facts)


def _importer(toolkit: str) -> Any:
    if toolkit not in IMPORTERS:
        raise SubtoolsError(f"there is no importer {toolkit}; {suggestion(toolkit, IMPORTERS)}")
    if toolkit != "onnx":
        require("importing any model but an ONNX graph", "torch")
    return importlib.import_module(f"{__name__}.{IMPORTERS[toolkit]}")


def _toolkit(source: "Source") -> str:
    if _importer("onnx").recognizes(source):  # a toolkit that is named then gives only the front end
        return "onnx"
    if source.toolkit != "auto":
        return source.toolkit
    for toolkit in IMPORTERS:
        if _importer(toolkit).recognizes(source):
            return toolkit
    raise SubtoolsError(
        f"{source.weights} is of no known network: its tensors are {first_few(source.tensors)}. "
        f"Models of {', '.join(IMPORTERS)} can be imported, with their files of settings beside them"
    )
