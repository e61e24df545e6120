"""A published CLAP in the format of transformers, as a model directory with both towers and both projections."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from subtools.errors import SubtoolsError, first_few
from subtools.features.frontend import Frontend
from subtools.files import absolute
from subtools.files.atomic import new_directory, write_text
from subtools.models.directory import ModelDir
from subtools.models.hub import from_hub
from subtools.settings import to_yaml, validated
from subtools.system.installation import __version__
from subtools.tasks.audio_text.egs import save_text_design
from subtools.tasks.audio_text.experiment import Experiment

_HUB = "hf:"
_NAMES = {
    "audio_model.": "audio.network.",
    "text_model.": "text.network.",
    "audio_projection.linear1.": "audio_projection.0.",
    "audio_projection.linear2.": "audio_projection.2.",
    "text_projection.linear1.": "text_projection.0.",
    "text_projection.linear2.": "text_projection.2.",
}
# The model's experiment is also that for fine-tuning it.
_FINE_TUNING = {
    "optimizer": {"name": "adam", "learn_rate": 1e-5, "weight_decay": 0, "lr_scaling": "none", "max_change": 0},
    "scheduler": {"name": "cosine", "warmup_epochs": 1, "final_lr": 1e-8},
}


def clap_weights(clap: Any) -> dict[str, Any]:
    """The weights of transformers' ClapModel, under our names."""
    found = clap.state_dict()
    weights = {
        ours + name.removeprefix(theirs): tensor
        for name, tensor in found.items()
        for theirs, ours in _NAMES.items()
        if name.startswith(theirs)
    }
    return weights | {"log_scale": found["logit_scale_a"].reshape(1)}


def import_clap(source: str, out: Path) -> None:
    """Make the model directory `out` from a folder that transformers saved, or from hf:owner/name."""
    if not source.startswith(_HUB) and not Path(source, "config.json").is_file():
        raise SubtoolsError(f"{source} is no folder with a config.json; name a model of the hub as {_HUB}owner/name")
    name = source.removeprefix(_HUB) if source.startswith(_HUB) else str(absolute(source))
    from subtools.models import weights

    with new_directory(out) as folder:
        with from_hub(name) as transformers:
            if (kind := transformers.AutoConfig.from_pretrained(name).model_type) != "clap":
                raise SubtoolsError(f"{source} is a model of the type {kind}, and not a whole CLAP")
            clap, report = transformers.ClapModel.from_pretrained(name, dtype="float32", output_loading_info=True)
            if report["missing_keys"]:  # which transformers would leave random
                raise SubtoolsError(f"{source} lacks the weights {first_few(sorted(report['missing_keys']))}")
            experiment = _experiment(transformers, name, clap.config)
        directory = ModelDir(folder)
        save_text_design(directory.config, experiment.text, ())
        Frontend(experiment.features).save(directory.config)
        write_text(directory.experiment, to_yaml(experiment))
        weights.save(clap_weights(clap), directory.final)
        directory.write_manifest(task=experiment.task, subtools=__version__, imported={"source": name})


def _experiment(transformers: Any, name: str, config: Any) -> Experiment:
    """Our settings for the model's sizes and its feature extractor."""
    extractor, audio = transformers.ClapFeatureExtractor.from_pretrained(name), config.audio_config
    if {audio.projection_hidden_act, config.text_config.projection_hidden_act} != {"relu"}:
        raise SubtoolsError(f"{name} has another activation than relu in its projections, which is not supported")
    general = transformers.PretrainedConfig().to_dict()
    sizes = {key: getattr(audio, key) for key in transformers.ClapAudioConfig().to_dict() if key not in general}
    features = {
        "rate": extractor.sampling_rate,
        "fft_size": extractor.fft_window_size,
        "window": extractor.fft_window_size,
        "hop": extractor.hop_length,
        "bins": extractor.feature_size,
        "low_freq": extractor.frequency_min,
        "high_freq": extractor.frequency_max,
        "filters": "htk" if audio.enable_fusion else "slaney",
    }
    lengths = {"seconds": extractor.max_length_s, "fill": extractor.padding}
    lengths |= {"truncation": "fusion", "shrink": "linear"} if audio.enable_fusion else {}
    tree = {
        "text": {"pretrained": name},
        "audio": lengths,
        "features": features,
        "model": {"embd_dim": config.projection_dim, "htsat": sizes, "htsat_pretrained": name},
        "train": {"epochs": 10, "sync_batchnorm": False},
    }
    return validated(Experiment, tree | _FINE_TUNING, name)


@contextmanager
def model_directory(model: Path) -> Iterator[Path]:
    """`model` itself if it is one of ours. A published CLAP is imported for the time of the block."""
    if not str(model).startswith(_HUB) and not (model / "config.json").is_file():
        yield model
        return
    with TemporaryDirectory() as folder:
        import_clap(str(model), Path(folder, "model"))
        yield Path(folder, "model")
