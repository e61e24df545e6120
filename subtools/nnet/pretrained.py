"""A speech network of transformers, such as WavLM or Whisper's encoder, as the front end of any encoder."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.errors import SubtoolsError
from subtools.models.hub import from_hub
from subtools.nnet.embedding import EmbeddingNet
from subtools.nnet.settings import ModelSettings, PretrainedSettings
from subtools.nnet.speech_networks import FAMILIES, RATE

_LONGEST = 30 * RATE  # samples that attention sees at once; Whisper has positions for no more
_SHORTEST = RATE // 10
# Masks and dropped layers would hide from the mix what it weighs, and an adapter would shorten the last layer.
_SWITCHED_OFF = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0, "add_adapter": False}


def design_of(config: Mapping[str, Any], extractor: Mapping[str, Any], source: object) -> dict[str, Any]:
    """What builds a network without the hub, from its config.json and preprocessor_config.json."""
    if (kind := config.get("model_type")) not in FAMILIES:
        raise SubtoolsError(f"{source} is a model of the type {kind}; a front end is one of {', '.join(FAMILIES)}")
    with from_hub(str(source)) as transformers:
        # Only the family's own sizes. Among the general settings are some that make transformers fetch code.
        own = transformers.AutoConfig.for_model(kind).to_dict().keys() - transformers.PretrainedConfig().to_dict()
    own.add("tie_last_hidden_states")  # whether the last layer is read after the final norm
    sizes = {name: config[name] for name in sorted(own) if name in config and "token" not in name}
    return {"model_type": kind, **sizes, "do_normalize": bool(extractor.get("do_normalize"))}


def _design(settings: PretrainedSettings) -> dict[str, Any]:
    if settings.design:
        return design_of(settings.design, settings.design, settings.name)
    with from_hub(settings.name) as transformers:
        config = transformers.PretrainedConfig.get_config_dict(settings.name)[0]
        extractor = transformers.FeatureExtractionMixin.get_feature_extractor_dict(settings.name)[0]
    return design_of(config, extractor, settings.name)


class WithPretrained(EmbeddingNet):
    """The `pretrained` network, a learned `mix` of its layers, and the experiment's `encoder`, on waveform features.

    The network stays frozen, and without dropout, until `tunes` is set.
    """

    takes_padding = False

    def __init__(self, settings: ModelSettings, encoder: Callable[[int, ModelSettings], Any]) -> None:
        super().__init__()
        assert settings.pretrained
        self._settings, self.design, self.tunes = settings.pretrained, _design(settings.pretrained), False
        sizes = {name: value for name, value in self.design.items() if name != "do_normalize"}
        with from_hub(self._settings.name) as transformers:
            config = transformers.AutoConfig.for_model(**sizes)
            config.update({name: value for name, value in _SWITCHED_OFF.items() if hasattr(config, name)})
            if (layers := self._settings.layers or config.num_hidden_layers) > config.num_hidden_layers:
                raise SubtoolsError(
                    f"model.pretrained.layers is {layers}, and {self._settings.name} has {config.num_hidden_layers}"
                )
            config.num_hidden_layers = layers
            self.pretrained = FAMILIES[config.model_type](transformers, config, self.design["do_normalize"])
        if self._settings.frozen_epochs is None:
            self.pretrained.requires_grad_(False)
        self.mix = nn.Linear(1 + layers, 1, bias=False)  # its weights are the layers' logits
        nn.init.zeros_(self.mix.weight)
        self.encoder = encoder(config.hidden_size, settings)

    def fetch_weights(self) -> None:
        """Load the published weights of the pretrained network."""
        with from_hub(self._settings.name) as transformers:
            whole, report = transformers.AutoModel.from_pretrained(
                self._settings.name, dtype="float32", output_loading_info=True
            )
        if lacking := sorted(name for name in report["missing_keys"] if "masked_spec_embed" not in name):
            raise SubtoolsError(f"{self._settings.name} lacks the weight {lacking[0]}, which would stay random")
        published, network = self.pretrained.part_of(whole).state_dict(), self.pretrained.network
        network.load_state_dict({name: published[name] for name in network.state_dict()})

    def start_epoch(self, epoch: int) -> None:
        self.tunes = self._settings.frozen_epochs is not None and epoch >= self._settings.frozen_epochs

    def mixed(self, features: Tensor) -> Tensor:
        """From waveform features to [batch, frames of 20 ms, width]."""
        signals = features.flatten(1)
        signals = F.pad(signals, (0, max(_SHORTEST - signals.shape[1], 0)))
        self.pretrained.train(self.training and self.tunes)
        shares, pieces = self.mix.weight[0].softmax(0), []
        for piece in signals.chunk(math.ceil(signals.shape[1] / _LONGEST), 1):
            with torch.set_grad_enabled(torch.is_grad_enabled() and self.tunes):
                layers = self.pretrained(piece)
            weighted = (share * layer for share, layer in zip(shares, layers, strict=True))
            pieces.append(functools.reduce(torch.add, weighted))
        x = torch.cat(pieces, 1)
        return x - x.mean(1, keepdim=True) if self._settings.cmn else x

    def forward(self, features: Tensor, position: str = "near", lengths: Sequence[int] | None = None) -> Tensor:
        return self.encoder(self.mixed(features), position)
