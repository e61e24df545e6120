"""The calibrations that come with published models, and which back end a model directory uses."""

import hashlib
from pathlib import Path

from subtools.backend.backend import MANIFEST

CALIBRATIONS = Path(__file__).parents[1] / "published" / "calibrations"  # a back end for each name, from egs/calibrate


def own_backend(model: Path) -> Path | None:
    """The directory of a model's back end, if it has one.

    An untouched copy of a calibration that an earlier release shipped gives way to today's.
    """
    if not (model / "backend" / MANIFEST).is_file():
        return None
    digest = manifest_digest(model / "backend")
    for retired in CALIBRATIONS.glob("*.retired"):
        if digest in retired.read_text().split():
            return retired.with_suffix("")
    return model / "backend"


def manifest_digest(backend: Path) -> str:
    """What NAME.retired lists of each earlier calibration of NAME."""
    return hashlib.sha256((backend / MANIFEST).read_bytes()).hexdigest()
