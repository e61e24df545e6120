"""A Kaldi-style recipe toolkit for speaker recognition. The public Python API is what this module exports.

>>> import subtools
>>> model = subtools.load_model("exp/model")
>>> model.compare("ann1.wav", "ann2.wav").same_speaker
True
"""

import importlib
from typing import TYPE_CHECKING

from subtools.errors import SubtoolsError
from subtools.system import fork_hooks
from subtools.system.installation import __version__

if TYPE_CHECKING:
    from subtools.kaldi.api import read_archive, write_archive
    from subtools.metrics.api import Metrics, compute_metrics
    from subtools.tasks.speaker.api import SpeakerModel, SpeakerStore, load_model
    from subtools.tasks.speaker.diarizing.result import Diarization
    from subtools.tasks.speaker.recognition.identification import Identification
    from subtools.tasks.speaker.recognition.verification import Comparison

__all__ = [
    "Comparison",
    "Diarization",
    "Identification",
    "Metrics",
    "SpeakerModel",
    "SpeakerStore",
    "SubtoolsError",
    "__version__",
    "compute_metrics",
    "load_model",
    "read_archive",
    "write_archive",
]

_HOMES = {
    "metrics.api": ("Metrics", "compute_metrics"),
    "kaldi.api": ("read_archive", "write_archive"),
    "tasks.speaker.api": ("SpeakerModel", "SpeakerStore", "load_model"),
    "tasks.speaker.diarizing.result": ("Diarization",),
    "tasks.speaker.recognition.verification": ("Comparison",),
    "tasks.speaker.recognition.identification": ("Identification",),
}

fork_hooks.register()


def __getattr__(name: str) -> object:
    """The exports load lazily, as every tool imports this module."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"subtools.{module}"), name)
    raise AttributeError(f"module 'subtools' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
