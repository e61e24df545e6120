"""AuxiliaryASR's checkpoints, which StyleTTS takes as its text aligner: importing one, and exporting a model as one."""

import logging
from dataclasses import replace
from pathlib import Path

from subtools.errors import SubtoolsError, first_few
from subtools.features.frontend import Frontend
from subtools.files.atomic import new_directory, write_text
from subtools.kaldi.tables import write_rows
from subtools.models import weights
from subtools.models.directory import ModelDir
from subtools.models.foreign.checkpoints import count_numbered
from subtools.models.foreign.configs import read_config
from subtools.models.foreign.files import ModelFiles
from subtools.models.foreign.fitting import write_weights
from subtools.models.stored import StoredModel
from subtools.settings import flattened, to_yaml, validated
from subtools.system.installation import __version__
from subtools.tasks.asr.experiment import Experiment, ModelSettings
from subtools.tasks.asr.model import Recognizer
from subtools.tasks.asr.symbols import ENGLISH, SPECIAL, STYLETTS, SYMBOLS, Symbols

log = logging.getLogger(__name__)

# It does not tell torchaudio the rate, so its filters are those of 16 kHz.
FRONTEND = Frontend(replace(Experiment().features, filter_rate=16000))
_FEATURES = {"sr": 24000, "n_fft": 2048, "win_length": 1200, "hop_length": 300}  # the same, in its config.yml
_FIXED = {"cepstra": 40, "location_filters": 32, "location_kernel": 63}  # sizes that its config.yml cannot give
_DCT = "to_mfcc.dct_mat"
_MODULES = {
    "encoder.first": "init_cnn.conv",
    "encoder.last": "projection.conv",
    "ctc.0": "ctc_linear.0.linear_layer",
    "ctc.2": "ctc_linear.2.linear_layer",
    "decoder.embedding": "asr_s2s.embedding",
    "decoder.cell": "asr_s2s.decoder_rnn",
    "decoder.query": "asr_s2s.attention_layer.query_layer.linear_layer",
    "decoder.key": "asr_s2s.attention_layer.memory_layer.linear_layer",
    "decoder.energy": "asr_s2s.attention_layer.v.linear_layer",
    "decoder.location": "asr_s2s.attention_layer.location_layer.location_conv.conv",
    "decoder.place": "asr_s2s.attention_layer.location_layer.location_dense.linear_layer",
    "decoder.head.0": "asr_s2s.project_to_hidden.0.linear_layer",
    "decoder.head.3": "asr_s2s.project_to_n_symbols",
}
_IN_A_UNIT = {"dilated": "0.conv", "norm": "2", "plain": "4.conv"}


def _their_name(ours: str) -> str:
    if ours == "encoder.cosines":
        return _DCT
    module, _, tensor = ours.rpartition(".")
    if module in _MODULES:
        return f"{_MODULES[module]}.{tensor}"
    layer, _, part = module.removeprefix("encoder.layers.").partition(".")
    block, unit = divmod(int(layer), 4)  # three units and a norm
    return f"cnns.{block}.0.blocks.{unit}.{_IN_A_UNIT[part]}.{tensor}" if part else f"cnns.{block}.1.{tensor}"


def recognizes(files: ModelFiles) -> bool:
    return "asr_s2s.embedding.weight" in files.tensors


def write(files: ModelFiles, directory: ModelDir) -> str:
    """Fill a model directory from a checkpoint, whose tensors give the sizes. Returns a line that describes it."""
    tensors = files.tensors
    count, embedding = tensors["asr_s2s.embedding.weight"].shape
    sizes = {"hidden_dim": len(tensors["init_cnn.conv.weight"]), "blocks": count_numbered(tensors, "cnns.")}
    sizes |= {"token_embedding_dim": embedding, "stored_dct": _DCT in tensors}
    settings = validated(ModelSettings, sizes | _FIXED, f"the sizes of {files.weights}")
    _check_features(files)
    symbols, origin = _symbols(files, count)
    network = Recognizer(FRONTEND.dim, count, settings)
    ours = {_their_name(name): name for name in network.state_dict()}
    if faults := weights.mismatches({name: network.state_dict()[own] for name, own in ours.items()}, tensors):
        listed = first_few([f"{name} {fault}" for name, fault in faults.items()])
        raise SubtoolsError(f"{files.weights} is not of AuxiliaryASR's design: {listed}")
    content = write_weights(network, directory, files.weights, tensors, ours)
    imported = {"toolkit": "auxiliaryasr", "checkpoint": files.weights.name}
    directory.write_manifest(task="asr", subtools=__version__, imported=imported, content=content)
    units = _units(symbols)
    FRONTEND.save(directory.config)
    symbols.save(directory.config)
    write_rows(directory.config / "units", [(units, "")])
    text = {"units": units, "blank": "space"}
    experiment = {"task": "asr", "text": text, "features": FRONTEND.options, "model": settings}
    write_text(directory.experiment, to_yaml(experiment))
    return f"a phoneme aligner with the {count} symbols of {origin} (text.units: {units}), from {files.weights}"


def _check_features(files: ModelFiles) -> None:
    """AuxiliaryASR ignores the features in its config.yml. Whoever changed them there has probably changed its code."""
    if path := files.near("config.yml"):
        given = {name.rpartition(".")[2]: value for name, value in flattened(read_config(path)).items()}
        changed = [f"{name}: {given[name]}" for name, usual in _FEATURES.items() if given.get(name, usual) != usual]
        if changed:
            raise SubtoolsError(
                f"{path} has {first_few(changed)}, and only AuxiliaryASR's own features can be imported. "
                "If the model learned on those, from 24 kHz audio and with meldataset.py unchanged, remove these lines"
            )


def _symbols(files: ModelFiles, count: int) -> tuple[Symbols, str]:
    """The symbols, which a checkpoint does not hold, and whose they are."""
    if path := files.near(SYMBOLS, levels=1):
        own = Symbols.read(path, space_is_blank=True)
        is_left_over = own.names == ENGLISH and count == len(STYLETTS)  # whoever trains for StyleTTS bypasses the file
        if not is_left_over:
            if len(own) > count:
                raise SubtoolsError(
                    f"{path} has {len(own)} symbols, and {files.weights} only {count}; put its own there"
                )
            return Symbols.read(path, space_is_blank=True, size=count), str(path)
    for origin, names in (("AuxiliaryASR", ENGLISH), ("StyleTTS", STYLETTS)):
        if count == len(names):
            return Symbols(names, space_is_blank=True), origin
    raise SubtoolsError(
        f"{files.weights} has {count} symbols, where AuxiliaryASR has 80 and StyleTTS 178. "
        f'Put its {SYMBOLS} beside it, with lines of "symbol",index'
    )


def _units(symbols: Symbols) -> str:
    """The text.units that give such symbols."""
    names = {name for name in symbols.names if name not in SPECIAL and not name.startswith("<unused")}
    if names >= {name for name in ENGLISH if name[0].isupper()}:
        return "english"
    if any(len(name) > 1 for name in names):
        return "phones"
    return "ipa" if "\u0259" in names else "characters"


def export(source: Path, out: Path, epoch: str = "final") -> dict[str, str]:
    """Make the folder `out`, with a checkpoint and its config.yml. Returns the settings that make StyleTTS take it."""
    model = StoredModel(source)
    experiment, symbols = model.experiment(Experiment), Symbols.load(model.directory.config)
    if faults := _obstacles(model, experiment, symbols):
        raise SubtoolsError(
            f"StyleTTS could not use {source}: {'; '.join(faults)}. "
            "Train with the recipe's styletts.yaml, or fine-tune an imported aligner with its finetune.yaml"
        )
    settings = experiment.model
    network = model.load(Recognizer(FRONTEND.dim, len(symbols), settings), model.params(epoch))
    tensors = {_their_name(name): value for name, value in weights.weights_of(network).items()}
    tensors[_DCT] = network.encoder.cosines  # StyleTTS loads strictly, and a model from scratch does not store it
    sizes = {"input_dim": FRONTEND.dim, "hidden_dim": settings.hidden_dim, "n_token": len(symbols)}
    sizes |= {"token_embedding_dim": settings.token_embedding_dim}
    sizes |= {} if settings.blocks == ModelSettings().blocks else {"n_layers": settings.blocks}
    with new_directory(out) as folder:
        weights.save({"model": tensors, "steps": 0, "epochs": 0}, folder / "aligner.pth")
        write_text(folder / "config.yml", to_yaml({"model_params": sizes}))
        symbols.write(folder / SYMBOLS)
    if symbols.names != STYLETTS:
        log.warning(
            "its %d symbols are not StyleTTS's, whose TextCleaner must take the ids of %s", len(symbols), out / SYMBOLS
        )
    return {"ASR_config": str(out / "config.yml"), "ASR_path": str(out / "aligner.pth")}


def _obstacles(model: StoredModel, experiment: Experiment, symbols: Symbols) -> list[str]:
    """Why StyleTTS would fail to load a model, or would give it input of another kind than it learned on."""
    faults = []
    if changes := FRONTEND.conflicts(Frontend.load(model.directory.config)):
        faults.append(f"it has other features ({first_few(changes)})")
    for name, size in _FIXED.items():
        if getattr(experiment.model, name) != size:
            faults.append(f"model.{name} is not {size}")
    # A table that was imported or given is one that the user's own StyleTTS has. One that we made is not.
    if symbols.names != STYLETTS and not ("imported" in model.manifest or experiment.text.symbols):
        faults.append("it has other symbols")
    if not symbols.space_is_blank:
        faults.append("its blank is not the space")
    return faults
