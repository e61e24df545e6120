"""The speaker models of transformers: WavLMForXVector, and its twins for wav2vec 2.0 and UniSpeech-SAT."""

import torch

from subtools.errors import SubtoolsError
from subtools.features.extractors.waveform import WaveformOptions
from subtools.features.frontend import Frontend
from subtools.files.records import read_json
from subtools.models.foreign.checkpoints import renamed
from subtools.nnet.pretrained import design_of
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source

_RENAMES = {
    r"^(wavlm|wav2vec2|unispeech_sat)\.": "pretrained.network.",
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
    r"^layer_weights$": "mix.weight",
    r"^projector\.": "encoder.projector.",
    r"^tdnn\.(\d+)\.kernel\.": r"encoder.tdnn.\1.",
    r"^feature_extractor\.": "encoder.fc2.affine.",
}


def recognizes(source: Source) -> bool:
    path = source.near("config.json")
    return path is not None and b"ForXVector" in path.read_bytes()


def convert(source: Source) -> Foreign:
    files = [source.near(name) for name in ("config.json", "preprocessor_config.json")]
    if None in files:
        raise SubtoolsError(f"{source.weights} needs its config.json and preprocessor_config.json beside it")
    config, extractor = (read_json(file) for file in files if file)
    tensors = {name: x for name, x in source.tensors.items() if "masked_spec_embed" not in name}
    for number, kernel in enumerate(config["tdnn_kernel"]):
        name = f"tdnn.{number}.kernel.weight"
        tensors[name] = tensors[name].unflatten(1, (kernel, -1)).mT
    if not config["use_weighted_layer_sum"]:  # the last layer alone
        tensors["layer_weights"] = torch.tensor([-1e4] * config["num_hidden_layers"] + [0.0])
        config["tie_last_hidden_states"] = True
    name = config["architectures"][0]
    model = {
        "encoder": "xvector-transformers",
        "embd_dim": config["xvector_output_dim"],
        "encoder_params": {
            "kernels": config["tdnn_kernel"],
            "dilations": config["tdnn_dilation"],
            "widths": config["tdnn_dim"],
        },
        "pretrained": {"name": name, "cmn": False, "design": design_of(config, extractor, source.path)},
    }
    names = renamed(tensors, _RENAMES, left_out=("classifier.", "objective."))
    return Foreign(source.weights, tensors, names, model, Frontend(WaveformOptions()))
