"""LoCoNet. Padded frames enter no statistic, convolution or attention, so padding changes no prediction.

Nor do absent faces, unless `model.original` asks for the network of the authors' checkpoints, to which they are black.
"""

from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.nnet.attention import Layer, length_mask
from subtools.nnet.layers import TimeConv, centred
from subtools.nnet.resnet import Block, subsampled
from subtools.tasks.active_speaker.experiment import ModelSettings

VGGISH_CONVS = (0, 3, 6, 8, 11, 13)  # where VGGish's checkpoints have its convolutions, in `features`
_MEAN, _DEVIATION = 0.4161, 0.1688  # of the faces' grey levels, from 0 to 1
_PIXELS_AT_ONCE = 16 * 112 * 112  # of faces in the ResNet, at inference
_original_norm = partial(nn.BatchNorm2d, eps=1e-3, momentum=0.01)


def _scattered(rows: Tensor, mask: Tensor, present: tuple[Tensor, ...]) -> Tensor:
    """[tracks, frames, width], with the `rows` at the indexes `present` of the mask, and zeros elsewhere."""
    return rows.new_zeros(*mask.shape, rows.shape[1]).index_put(present, rows)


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
        self._original = settings.original

    def forward(self, mels: Tensor, present: Tensor) -> Tensor:
        """Encode mels [batch, 1, 4 * frames, 64] as [batch, frames, width]."""
        frames, mask = present.shape[1], present.repeat_interleave(4, 1)[:, None, :, None]
        x = mels * mask
        if self._original:  # it also convolves zeros that it appends, up to the next multiple of 8 mel frames
            x, lengths = F.pad(x, (0, 0, 0, 8)), present.sum(1) // 2 * 8 + 8
            mask = length_mask(lengths, x.shape[2])[:, None, :, None]
        for number, conv in enumerate(self.convs):
            if number == 4:
                picture_rate = x  # the last map with a row for each picture
            if number in (1, 2, 4):  # after a ReLU, the zeros of padding never win
                x, mask = F.max_pool2d(x, 2, ceil_mode=True), mask[:, :, ::2]
            x = F.relu(conv(x.contiguous(memory_format=torch.channels_last))) * mask
        both = torch.cat([self.up(x)[:, :, :frames], picture_rate[:, :, :frames]], 1).permute(0, 2, 3, 1)
        joined = self.join(both)
        return self.out((joined if self._original else F.relu(joined)).mean(2))


class TemporalBlock(nn.Module):
    """A residual depthwise convolution along a track [tracks, frames, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.slope = nn.BatchNorm1d(width), nn.PReLU()
        self.depthwise = nn.Conv1d(width, width, 3, padding=1, groups=width, bias=False)
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.pointwise = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, mask: Tensor, present: tuple[Tensor, ...]) -> Tensor:
        y = _scattered(self.norm(F.relu(x)[present]), mask, present)
        y = self.slope(self.depthwise(y.transpose(1, 2))).transpose(1, 2).float()
        share = (mask / (mask.sum(1, keepdim=True) * y.shape[2]))[..., None]  # a layer norm over the whole track
        y = y - (y * share).sum((1, 2), keepdim=True)
        y = y * ((y * y * share).sum((1, 2), keepdim=True) + 1e-8).rsqrt()
        return x + self.pointwise(y * self.scale + self.shift)


class OriginalStage(nn.Module):
    """A stage of the original's ResNet. Each block adds to a sum that is never normalised, and reads it normalised."""

    def __init__(self, inputs: int, width: int, stride: int, blocks: int) -> None:
        super().__init__()
        self._stride = stride, stride
        self.shortcut = nn.Conv2d(inputs, width, 1, bias=False) if stride > 1 else nn.Identity()
        self.blocks, self.norms = nn.ModuleList(), nn.ModuleList(_original_norm(width) for _ in range(blocks))
        for _ in range(blocks):
            first = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
            second = nn.Conv2d(width, width, 3, 1, 1, bias=False)
            self.blocks.append(nn.Sequential(first, _original_norm(width), nn.ReLU(inplace=True), second))
            inputs, stride = width, 1

    def forward(self, x: Tensor) -> Tensor:
        total = self.shortcut(subsampled(x, self._stride))
        for block, norm in zip(self.blocks, self.norms, strict=True):
            total = total + block(x)
            x = norm(total).relu_()
        return x


def _resnet(settings: ModelSettings) -> nn.Sequential:
    """From [faces, 5, size, size], each face with its neighbours in time, to [faces, 8 * video_channels]."""
    width, norm = settings.video_channels, _original_norm if settings.original else nn.BatchNorm2d
    # The 5 x 7 x 7 convolution takes its five frames as channels, so that only frames that are there cost work.
    layers = [nn.Conv2d(5, width, 7, 2, 3, bias=False), norm(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for stage in range(4):
        channels, stride = settings.video_channels * 2**stage, 2 if stage else 1
        if settings.original:
            layers.append(OriginalStage(width, channels, stride, settings.video_blocks))
        else:
            layers.append(Block(width, channels, stride, False))
            layers += [Block(channels, channels, 1, False) for _ in range(settings.video_blocks - 1)]
        width = channels
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class VideoEncoder(nn.Module):
    """A ResNet on each face with its four neighbours in time, then convolutions along the track."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self._settings, self.resnet, width = settings, _resnet(settings), 8 * settings.video_channels
        self.temporal = nn.ModuleList(TemporalBlock(width) for _ in range(settings.temporal_blocks))
        self.narrow, self.norm = TimeConv(width, 2 * settings.width, centred(5, 1)), nn.BatchNorm1d(2 * settings.width)
        self.out = nn.Linear(2 * settings.width, settings.width)

    def forward(self, faces: Tensor, mask: Tensor) -> Tensor:
        """Encode faces [tracks, frames, size, size] as [tracks, frames, width]."""
        present = mask.nonzero(as_tuple=True)  # once, as each indexing by a mask waits for a GPU
        x = _scattered(self._encoded(faces[present], self._neighbours(mask, *present)), mask, present)
        for block in self.temporal:
            x = block(x, mask, present)
        x = self.narrow(x * mask[..., None])
        return self.out(F.relu(_scattered(self.norm(x[present]), mask, present)))

    def _neighbours(self, mask: Tensor, tracks: Tensor, frames: Tensor) -> Tensor:
        """For each present face, the numbers [faces, 5] of those from two frames before to two after; -1 for none."""
        numbers = torch.arange(len(tracks), device=mask.device)
        # The faces are put on one line, with a gap of two between sequences. The original joins a window's slots.
        if self._settings.original:
            places = numbers + 2 * (tracks // self._settings.slots)
        else:
            places = tracks * (mask.shape[1] + 2) + frames
        line = numbers.new_full((len(mask) * (mask.shape[1] + 2) + 2,), -1).index_put((places + 2,), numbers)
        return line.unfold(0, 5, 1)[places]

    def _encoded(self, faces: Tensor, neighbours: Tensor) -> Tensor:
        """The ResNet's output for each row of `neighbours`."""
        if self.training or torch.compiler.is_compiling():
            return self.resnet(_normalized(faces)[neighbours])
        # A face fills up to three slots. Each distinct input is encoded once, and few at a time to bound the memory.
        faces, numbers = faces.unique(dim=0, return_inverse=True)
        neighbours, rows = F.pad(numbers, (0, 1), value=-1)[neighbours].unique(dim=0, return_inverse=True)
        pictures, count = _normalized(faces), max(1, _PIXELS_AT_ONCE // faces[0].numel())
        stacks = (pictures[part].contiguous(memory_format=torch.channels_last) for part in neighbours.split(count))
        return torch.cat([self.resnet(stack) for stack in stacks])[rows]


def _normalized(faces: Tensor) -> Tensor:
    """The faces as the ResNet takes them, and after them zeros, for the neighbour -1."""
    return F.pad((faces / 255 - _MEAN) / _DEVIATION, (0, 0, 0, 0, 0, 1))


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
    """The whole network: encoders of sound and faces, attention between the two, context blocks and the heads.

    The heads are, in order: joint, which is the prediction; audio and video, which come after the attention; and audio
    alone and video alone, which show what one modality can tell. The original lacks those two.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.audio, self.video = AudioEncoder(settings), VideoEncoder(settings)
        self.hear, self.see = (Layer(width, settings.heads, 4 * width, settings.dropout, gelu=False) for _ in range(2))
        self.context = nn.ModuleList(ContextBlock(settings) for _ in range(settings.context_blocks))
        self.heads = nn.ModuleList([nn.Linear(2 * width, 2)])
        self.heads.extend(nn.Linear(width, 2) for _ in range(2 if settings.original else 4))
        self._original = settings.original

    def forward(self, audio: Tensor, faces: Tensor, masks: Tensor) -> Tensor:
        """Logits [heads, batch, slots, frames, 2] of silent and speaking, for a batch of `Tracks.window`."""
        if self._original:
            masks = masks[:, :1].expand_as(masks)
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
        inputs = zip(self.heads, (x.flatten(0, 1), heard, seen, *alone), strict=False)
        return torch.stack([head(part) for head, part in inputs]).unflatten(1, (-1, slots)).float()


def speaking_probability(logits: Tensor) -> Tensor:
    """From LoCoNet's logits [..., slots, frames, 2], the probability [..., frames] that the face in slot 0 speaks."""
    return logits[..., 0, :, :].softmax(-1)[..., 1]
