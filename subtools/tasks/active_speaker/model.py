"""LoCoNet. Absent and padded frames enter no statistic, convolution or attention, so padding changes no prediction."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.attention import Layer
from subtools.nnet.layers import TimeConv, centred
from subtools.nnet.resnet import Block
from subtools.tasks.active_speaker.experiment import ModelSettings

_MEAN, _DEVIATION = 0.4161, 0.1688  # of the faces' grey levels, from 0 to 1


def _on_present(layer: nn.Module, x: Tensor, present: tuple[Tensor, ...]) -> Tensor:
    """Apply a layer to the frames of [tracks, time, ...] whose indexes are `present`. The others come out as zeros."""
    y = layer(x[present])
    return y.new_zeros(*x.shape[:2], *y.shape[1:]).index_put(present, y)


class AudioEncoder(nn.Module):
    """VGGish's convolutions, with the last map brought back to the rate of the pictures."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        widths = [1, *(settings.audio_channels * factor for factor in (1, 2, 4, 4, 8, 8))]
        self.convs = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in pairwise(widths))
        for conv in self.convs:  # with no norms between them, torch's default would let the signal die away
            assert isinstance(conv, nn.Conv2d)
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
        self.up = nn.ConvTranspose2d(widths[6], widths[4], 2, 2)
        self.join, self.out = nn.Linear(2 * widths[4], widths[4]), nn.Linear(widths[4], settings.width)

    def forward(self, mels: Tensor, present: Tensor) -> Tensor:
        """Encode mels [batch, 1, 4 * frames, 64] as [batch, frames, width]."""
        mask = present.repeat_interleave(4, 1)[:, None, :, None]
        x = mels * mask
        for number, conv in enumerate(self.convs):
            if number == 4:
                picture_rate = x  # the last map with a row for each picture
            if number in (1, 2, 4):  # after a ReLU, the zeros of padding never win
                x, mask = F.max_pool2d(x, 2, ceil_mode=True), mask[:, :, ::2]
            x = F.relu(conv(x.contiguous(memory_format=torch.channels_last))) * mask
        both = torch.cat([self.up(x)[:, :, : picture_rate.shape[2]], picture_rate], 1).permute(0, 2, 3, 1)
        return self.out(F.relu(self.join(both)).mean(2))


class TemporalBlock(nn.Module):
    """A residual depthwise convolution along a track [tracks, frames, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.slope = nn.BatchNorm1d(width), nn.PReLU()
        self.depthwise = nn.Conv1d(width, width, 3, padding=1, groups=width, bias=False)
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.pointwise = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, mask: Tensor, present: tuple[Tensor, ...]) -> Tensor:
        y = _on_present(self.norm, F.relu(x), present)
        y = self.slope(self.depthwise(y.transpose(1, 2))).transpose(1, 2).float()
        share = (mask / (mask.sum(1, keepdim=True) * y.shape[2]))[..., None]  # a layer norm over the whole track
        y = y - (y * share).sum((1, 2), keepdim=True)
        y = y * ((y * y * share).sum((1, 2), keepdim=True) + 1e-8).rsqrt()
        return x + self.pointwise(y * self.scale + self.shift)


class VideoEncoder(nn.Module):
    """A ResNet on each face with its four neighbours in time, then convolutions along the track."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.video_channels
        # The 5 x 7 x 7 convolution takes its five frames as channels, so that only frames that are there cost work.
        layers = [nn.Conv2d(5, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
        for stage in range(4):
            channels = settings.video_channels * 2**stage
            for number in range(settings.video_blocks):
                layers.append(Block(width, channels, 2 if stage > 0 and number == 0 else 1, False))
                width = channels
        self.resnet = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.temporal = nn.ModuleList(TemporalBlock(width) for _ in range(settings.temporal_blocks))
        self.narrow, self.norm = TimeConv(width, 2 * settings.width, centred(5, 1)), nn.BatchNorm1d(2 * settings.width)
        self.out = nn.Linear(2 * settings.width, settings.width)

    def forward(self, faces: Tensor, mask: Tensor) -> Tensor:
        """Encode faces [tracks, frames, size, size] as [tracks, frames, width]."""
        x = (faces / 255 - _MEAN) / _DEVIATION * mask[..., None, None]
        stacks = F.pad(x, (0, 0, 0, 0, 2, 2)).unfold(1, 5, 1).permute(0, 1, 4, 2, 3)  # [tracks, frames, 5, size, size]
        present = mask.nonzero(as_tuple=True)  # once, as each indexing by a mask waits for a GPU
        x = _on_present(self.resnet, stacks, present)
        for block in self.temporal:
            x = block(x, mask, present)
        return self.out(F.relu(_on_present(self.norm, self.narrow(x * mask[..., None]), present)))


class ContextBlock(nn.Module):
    """Mixes [batch, slots, frames, width]: a short convolution across the faces, then attention along each."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, slots = 2 * settings.width, settings.slots
        self.across = TimeConv(slots * width, slots * width, centred(7, 1))
        hidden = 2 * width
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))
        self.along = Layer(width, settings.heads, 4 * width, settings.dropout, gelu=False)

    def forward(self, x: Tensor, masks: Tensor) -> Tensor:
        joined = (x * masks[..., None]).transpose(1, 2).flatten(2)
        x = x + self.mlp(self.across(joined).unflatten(2, (x.shape[1], -1)).transpose(1, 2))
        return self.along(x.flatten(0, 1), masks.flatten(0, 1)).view(x.shape)


class LoCoNet(nn.Module):
    """The whole network: encoders of sound and faces, attention between the two, context blocks and five heads.

    The heads are, in order: joint, which is the prediction; audio and video, which come after the attention; and audio
    alone and video alone, which show what one modality can tell.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.audio, self.video = AudioEncoder(settings), VideoEncoder(settings)
        self.hear, self.see = (Layer(width, settings.heads, 4 * width, settings.dropout, gelu=False) for _ in range(2))
        self.context = nn.ModuleList(ContextBlock(settings) for _ in range(settings.context_blocks))
        self.heads = nn.ModuleList(nn.Linear(size, 2) for size in (2 * width, width, width, width, width))

    def forward(self, audio: Tensor, faces: Tensor, masks: Tensor) -> Tensor:
        """Logits [heads, batch, slots, frames, 2] of silent and speaking, for a batch of `Tracks.window`."""
        slots, seen_mask = masks.shape[1], masks.flatten(0, 1)
        sound = self.audio(audio, masks[:, 0]).repeat_interleave(slots, 0)
        sight = self.video(faces.flatten(0, 1), seen_mask)
        heard = self.hear(sound, masks[:, 0].repeat_interleave(slots, 0), queries=sight)
        seen = self.see(sight, seen_mask, queries=sound)
        x = torch.cat([heard, seen], 2).unflatten(0, (-1, slots))
        for block in self.context:
            x = block(x, masks)
        # Queries bring in the other modality. The last two heads have one alone, and teach the rest nothing.
        alone = (F.layer_norm(part.detach(), part.shape[2:]) for part in (sound, sight))
        inputs = zip(self.heads, (x.flatten(0, 1), heard, seen, *alone), strict=True)
        return torch.stack([head(part) for head, part in inputs]).unflatten(1, (-1, slots)).float()


def speaking_probability(logits: Tensor) -> Tensor:
    """From LoCoNet's logits [..., slots, frames, 2], the probability [..., frames] that the face in slot 0 speaks."""
    return logits[..., 0, :, :].softmax(-1)[..., 1]
