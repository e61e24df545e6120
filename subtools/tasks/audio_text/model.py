"""The two towers. Each is one of our own networks, or a published one from the transformers library."""

import math
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.egs.tokenizer import TextEncoder
from subtools.errors import SubtoolsError, suggestion
from subtools.models.hub import from_hub
from subtools.nnet.attention import Layer
from subtools.nnet.encoders import build_network
from subtools.tasks.audio_text.egs import TEXT_ENCODER
from subtools.tasks.audio_text.examples import Views
from subtools.tasks.audio_text.experiment import Experiment, ModelSettings

MAX_LOG_SCALE = math.log(100)


def _spec_augment(x: Tensor, settings: ModelSettings) -> Tensor:
    """Zero random bands of frequency and of time in [batch, bins, frames, views]."""
    for axis, (count, widest) in ((1, settings.frequency_masks), (2, settings.time_masks)):
        size = x.shape[axis]
        widths = torch.randint(min(widest, size) + 1, (len(x), count, 1), device=x.device)
        starts = (torch.rand(widths.shape, device=x.device) * (size - widths + 1)).long()
        places = torch.arange(size, device=x.device)
        kept = ~((starts <= places) & (places < starts + widths)).any(1)
        x = x * (kept[:, :, None, None] if axis == 1 else kept[:, None, :, None])
    return x


class OwnAudio(nn.Module):
    """The audio tower made of a speaker network. With fusion, a gate merges a long clip with its three crops."""

    def __init__(self, bins: int, settings: ModelSettings, fusion: bool) -> None:
        super().__init__()
        self.width = width = settings.encoder.embd_dim
        self.batch_norm, self.network = nn.BatchNorm2d(bins), build_network(bins, settings.encoder)
        hidden = max(width // 4, 1)
        self.gate = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)) if fusion else None

    def forward(self, mels: Tensor, longer: Tensor) -> Tensor:
        views = self.batch_norm(mels.transpose(1, 3)).transpose(1, 3)
        if self.gate is None:
            return self.network(views[:, 0])
        longer = longer.nonzero()[:, 0]  # once, as each indexing by a mask waits for a GPU
        embedded = self.network(torch.cat([views[:, 0], views[longer, 1:].flatten(0, 1)]))
        whole, crops = embedded[: len(mels)], embedded[len(mels) :].unflatten(0, (-1, 3)).mean(1)
        weight = self.gate(whole[longer] + crops).sigmoid()
        return whole.index_put((longer,), (2 * torch.lerp(crops, whole[longer], weight.to(crops))).to(whole))


class Htsat(nn.Module):
    """The published audio tower, HTS-AT, from the transformers library."""

    def __init__(self, experiment: Experiment, fusion: bool) -> None:
        super().__init__()
        given, frames = experiment.model.htsat or {}, Views(experiment).frames
        with from_hub("the HTS-AT of model.htsat") as transformers:
            known = transformers.ClapAudioConfig().to_dict()
            if unknown := [name for name in given if name not in known]:
                raise SubtoolsError(f"unknown setting model.htsat.{unknown[0]}; {suggestion(unknown[0], known)}")
            fixed = {"num_mel_bins": experiment.features.bins, "enable_fusion": fusion, "fusion_type": "aff_2d"}
            config = transformers.ClapAudioConfig(**given | fixed)
            self.network = transformers.ClapAudioModel(config)
        if config.spec_size % config.num_mel_bins or frames * config.num_mel_bins > config.spec_size**2:
            raise SubtoolsError(
                f"{frames} frames of {config.num_mel_bins} bins do not fit HTS-AT's square of {config.spec_size}; "
                "see audio.seconds, features.hop and features.bins"
            )
        self.width = self.network.audio_encoder.num_features
        if fusion:  # it runs only for a batch that has a long clip; see `replace_norms`
            for part in self.network.audio_encoder.patch_embed.fusion_model.modules():
                part.is_optional = True

    @property
    def batch_norm(self) -> nn.Module:
        return self.network.audio_encoder.batch_norm

    def forward(self, mels: Tensor, longer: Tensor) -> Tensor:
        if self.training and self.network.config.enable_fusion:
            # These norms see one value for each long clip. A lone one has no variance, and takes their running values.
            self.network.audio_encoder.patch_embed.fusion_model.global_att.train(int(longer.sum()) > 1)
        return self.network(input_features=mels, is_longer=longer[:, None]).pooler_output


class OwnText(nn.Module):
    """The text tower that learns from scratch: a small transformer, averaged over the tokens."""

    def __init__(self, vocabulary: int, length: int, settings: ModelSettings) -> None:
        super().__init__()
        self.width = width = settings.text_width
        self.words, self.norm = nn.Embedding(vocabulary, width), nn.LayerNorm(width)
        self.places = nn.Parameter(0.1 * torch.randn(length, width))
        dropout = settings.text_dropout
        self.layers = nn.ModuleList(Layer(width, 4, 2 * width, dropout) for _ in range(settings.text_layers))

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        x = self.norm(self.words(tokens) + self.places[: tokens.shape[1]])
        for layer in self.layers:
            x = layer(x, mask)
        return (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)


class HubText(nn.Module):
    """The text tower with the design of a Hugging Face model. Its weights are loaded by training, not here."""

    def __init__(self, design: Path) -> None:
        super().__init__()
        with from_hub(str(design)) as transformers:
            config = transformers.AutoConfig.from_pretrained(design)
            is_clap = config.model_type == "clap_text_model"  # which AutoModel does not know
            self.network = transformers.ClapTextModel(config) if is_clap else transformers.AutoModel.from_config(config)
        self.width = self.network.config.hidden_size

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        output = self.network(input_ids=tokens, attention_mask=mask.long())
        return output.get("pooler_output", output.last_hidden_state[:, 0])


def _projection(width: int, embd_dim: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, embd_dim), nn.ReLU(), nn.Linear(embd_dim, embd_dim))


class Clap(nn.Module):
    """The whole network. `embed_audio` and `embed_text` give unit vectors in one space, to compare by cosine."""

    def __init__(self, config: Path, experiment: Experiment) -> None:
        super().__init__()
        self._settings = settings = experiment.model
        fusion, length = experiment.audio.truncation == "fusion", experiment.text.length
        bins = experiment.features.bins
        self.audio = OwnAudio(bins, settings, fusion) if settings.htsat is None else Htsat(experiment, fusion)
        self.audio.batch_norm.register_forward_hook(self._augment)
        if experiment.text.pretrained:
            self.text: HubText | OwnText = HubText(config / TEXT_ENCODER)
        else:
            self.text = OwnText(TextEncoder(config, length).size, length, settings)
        self.audio_projection = _projection(self.audio.width, settings.embd_dim)
        self.text_projection = _projection(self.text.width, settings.embd_dim)
        self.log_scale = nn.Parameter(torch.tensor([math.log(1 / 0.07)]))

    def _augment(self, norm: nn.Module, _: Any, output: Tensor) -> Tensor:
        return _spec_augment(output, self._settings) if norm.training else output

    def embed_audio(self, mels: Tensor, longer: Tensor) -> Tensor:
        """Unit vectors for mels [batch, views, frames, bins]. `longer` marks the clips whose crops are fused."""
        return F.normalize(self.audio_projection(self.audio(mels, longer)).float())

    def embed_text(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return F.normalize(self.text_projection(self.text(tokens, mask)).float())
