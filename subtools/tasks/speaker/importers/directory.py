"""The files that describe an imported model, whether it is on our encoders or an ONNX graph."""

from subtools.features.frontend import Frontend
from subtools.features.settings import FeatureSettings
from subtools.files.atomic import write_text
from subtools.models.directory import ModelDir
from subtools.nnet.settings import ModelSettings
from subtools.settings import to_yaml
from subtools.system.installation import __version__


def write_config(directory: ModelDir, settings: ModelSettings, frontend: Frontend, **manifest: object) -> None:
    """Its experiment has only the sections `features` and `model`, as nothing is known of its training."""
    directory.write_manifest(task="speaker", feat_dim=frontend.dim, subtools=__version__, **manifest)
    frontend.save(directory.config)
    experiment = {"task": "speaker", "features": FeatureSettings.of(frontend), "model": settings}
    write_text(directory.experiment, to_yaml(experiment))
