"""Samples of grounding and of retrieval: a sentence with an image's regions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.egs.padding import padded
from subtools.egs.tokenizer import TextEncoder
from subtools.files.records import read_json
from subtools.kaldi.datadir import DataDir, group_by_speaker
from subtools.tasks.vision_language.regions import RegionReader, overlaps
from subtools.tasks.vision_language.task_file import TaskEntry

_DRAWS = 20  # to find a negative that is not true of the image as well


def feature_width(config: Path) -> int:
    """The length of a region's feature, for the egs or the model with this config/ folder."""
    return int(read_json(config / "regions.json", format_version=1)["width"])


def image_inputs(matrices: Sequence[Array], rows: int = 0) -> dict[str, Array]:
    """Pad images' regions into a batch, of at least `rows`. A location is corners and area, as shares of the image."""
    counts = np.array([*map(len, matrices)])
    batch = np.pad(padded(matrices), ((0, 0), (0, max(rows - counts.max(), 0)), (0, 0)))
    sizes = batch[:, :1, [2, 3, 2, 3]]  # width, height, width and height, from the box of the whole image
    corners = batch[..., :4] / sizes
    area = (corners[..., 2:] - corners[..., :2]).prod(2, keepdims=True)
    mask = np.arange(batch.shape[1]) < counts[:, None]
    return {"features": batch[..., 4:].copy(), "locations": np.concatenate([corners, area], 2), "region_mask": mask}


def text_inputs(encode: TextEncoder, sentences: Sequence[str], width: int = 0) -> dict[str, Array]:
    tokens, mask = encode(sentences, width)
    return {"tokens": tokens, "token_mask": mask, "segment_ids": np.zeros_like(tokens)}


class Sentences(ABC):
    """The examples of a data directory, for a loader: sentences with images. Grounding and Retrieval add targets.

    A batch is padded to its longest example, or with `full` to the task's limits.
    """

    is_costly = False

    def __init__(
        self, data: DataDir, entry: TaskEntry, config: Path, read: RegionReader, *, full: bool = False
    ) -> None:
        self.keys, self._images, self._text = data.utterances, data.utt2spk, data.table("text")
        self._locations, self._entry, self._read, self._full = data.table("feats.scp"), entry, read, full
        self._encode = TextEncoder(config, entry.max_seq_length)

    def __len__(self) -> int:
        return len(self.keys)

    def regions(self, key: str) -> Array:
        """The regions of a sentence's image, up to the task's limit."""
        return self._read(self._locations[key])[: self._entry.max_region_num]

    def sentences(self, keys: Sequence[str], width: int = 0) -> dict[str, Array]:
        return text_inputs(self._encode, [self._text[key] for key in keys], width)

    def inputs(self, keys: Sequence[str], matrices: Sequence[Array]) -> dict[str, Array]:
        """What the model takes for the sentences of `keys`, each paired with one of the `matrices` of regions."""
        regions, tokens = (self._entry.max_region_num, self._entry.max_seq_length) if self._full else (0, 0)
        arrays = image_inputs(matrices, regions) | self.sentences(keys, tokens)
        # All zeros, as no task here hides a region from a token.
        return arrays | {"co_attention_mask": np.zeros((*arrays["region_mask"].shape, arrays["tokens"].shape[1]), bool)}

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]:
        keys = [self.keys[row] for row in rows]
        images = np.array([self._images[key] for key in keys], object)
        return keys, self._arrays(keys, rows, epoch) | {"image_id": images}

    @abstractmethod
    def _arrays(self, keys: list[str], rows: Array, epoch: int) -> dict[str, Array]: ...


class Grounding(Sentences):
    """Examples of finding the region that a phrase describes.

    A region's target is its overlap with the true box, or 0 if that is under a half.
    """

    def __init__(
        self, data: DataDir, entry: TaskEntry, config: Path, read: RegionReader, *, training: bool, full: bool = False
    ) -> None:
        super().__init__(data, entry, config, read, full=full)
        self._boxes, self._true = data.table("utt2box"), data.table("utt2true_regions") if training else {}

    def box(self, key: str) -> Array:
        return np.array(self._boxes[key].split(), float)

    def regions(self, key: str) -> Array:
        """The detections, followed in training by the true boxes. If there are too many, the last detections go."""
        detected, most = super().regions(key), self._entry.max_region_num
        if key not in self._true:
            return detected
        true = self._read(self._true[key])[1:]
        if len(true) >= most:  # keep those that overlap the described box most
            true = true[np.argsort(-overlaps(true[:, :4], self.box(key)), kind="stable")[: most - 1]]
        return np.concatenate([detected[: most - len(true)], true])

    def _arrays(self, keys: list[str], rows: Array, epoch: int) -> dict[str, Array]:
        matrices = [self.regions(key) for key in keys]
        arrays = self.inputs(keys, matrices)
        target = np.zeros(arrays["region_mask"].shape, np.float32)
        for row, key, matrix in zip(target, keys, matrices, strict=True):
            row[: len(matrix)] = overlaps(matrix[:, :4], self.box(key))
        return arrays | {"target": np.where(target >= 0.5, target, 0)}


class Retrieval(Sentences):
    """Examples of finding the image that a caption describes.

    An example is four pairs, of which the first is true: the caption with its image, a random caption with the image,
    the caption with a random image, and the caption of a similar image with the image. The similar image is one of the
    `pool` nearest, or any image if `pool` is 0.
    """

    def __init__(
        self, data: DataDir, entry: TaskEntry, config: Path, read: RegionReader, *, seed: int = 0, pool: int = 0
    ) -> None:
        super().__init__(data, entry, config, read)
        self.by_image, self._seed, self._pool = group_by_speaker(data.utt2spk), seed, pool
        self._nearest = data.table("spk2nearest") if pool else {}

    def _negative(self, image: str, candidates: Sequence[str], rng: np.random.Generator) -> str:
        """Draw a sentence whose image has no caption in common with `image`."""
        own = {self._text[key] for key in self.by_image[image]}
        for _ in range(_DRAWS):
            other = candidates[int(rng.integers(len(candidates)))]
            if own.isdisjoint(self._text[key] for key in self.by_image[self._images[other]]):
                break
        return other

    def _arrays(self, keys: list[str], rows: Array, epoch: int) -> dict[str, Array]:
        sentences, matrices = [], []
        for key, row in zip(keys, rows.tolist(), strict=True):
            rng, image = np.random.default_rng([self._seed, epoch, row]), self._images[key]
            near = self._nearest.get(image, "").split()[: self._pool - 1]
            hard = [one for other in near for one in self.by_image.get(other, ())] or self.keys
            wrong_caption = self._negative(image, self.keys, rng)
            wrong_image = self.regions(self._negative(image, self.keys, rng))
            hard_caption, own_image = self._negative(image, hard, rng), self.regions(key)
            sentences += [key, wrong_caption, key, hard_caption]
            matrices += [own_image, own_image, wrong_image, own_image]
        arrays = {name: x.reshape(-1, 4, *x.shape[1:]) for name, x in self.inputs(sentences, matrices).items()}
        return arrays | {"target": np.zeros(len(keys), np.int64)}
