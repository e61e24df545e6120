"""The files that describe an imported model, whether it is on our encoders or an ONNX graph."""

from pathlib import Path
from typing import Any

from subtools import __version__
from subtools.features.frontend import Frontend
from subtools.features.settings import FeatureSettings
from subtools.files.atomic import write_text
from subtools.models.directory import ModelDir
from subtools.settings import recorded, to_yaml, validated
from subtools.tasks.speaker.experiment import Experiment


def experiment_for(model: dict[str, Any], frontend: Frontend, origin: Path) -> Experiment:
    features = recorded(FeatureSettings.of(frontend))
    return validated(Experiment, {"model": model, "features": features}, f"the settings of {origin}")


def write_config(directory: ModelDir, experiment: Experiment, frontend: Frontend, **manifest: object) -> None:
    directory.write_manifest(task="speaker", feat_dim=frontend.dim, subtools=__version__, **manifest)
    frontend.save(directory.config)
    write_text(directory.experiment, to_yaml(experiment))
