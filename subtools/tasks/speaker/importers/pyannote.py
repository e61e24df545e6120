"""pyannote's copies of WeSpeaker's ResNets."""

from subtools.errors import SubtoolsError
from subtools.models.foreign.checkpoints import renamed
from subtools.models.foreign.configs import require_settings
from subtools.nnet.encoders.resnet import DEPTHS
from subtools.tasks.speaker.importers import frontends, wespeaker
from subtools.tasks.speaker.importers.importing import Foreign
from subtools.tasks.speaker.importers.source import Source


def recognizes(source: Source) -> bool:
    return "pyannote.audio" in source.checkpoint


def convert(source: Source) -> Foreign:
    kind = source.checkpoint["pyannote.audio"]["architecture"]["class"]
    encoder = kind.removeprefix("WeSpeaker").lower()
    if encoder not in DEPTHS:
        raise SubtoolsError(
            f"{source.weights} is pyannote's {kind}. Only its speaker models WeSpeakerResNet34 to 293 can be imported"
        )
    tensors = source.tensors
    model, rules = wespeaker.resnet_model(encoder, tensors["resnet.conv1.weight"], two_layers=False)
    model |= {"embd_dim": len(tensors["resnet.seg_1.weight"]), "unbiased_variance": True, "variance_epsilon": 0}
    stated = source.checkpoint.get("hyper_parameters") or {}
    require_settings(stated, {"use_energy": False, "fbank_centering_span": None}, source.weights)
    options = {name: stated[name] for name in ("frame_length", "frame_shift", "window_type") if name in stated}
    frontend = frontends.wespeaker(stated.get("num_mel_bins", 80), stated.get("sample_rate"), **options)
    return Foreign(source.weights, tensors, renamed(tensors, {r"^resnet\.": ""} | rules), model, frontend)
