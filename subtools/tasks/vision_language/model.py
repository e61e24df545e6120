"""Two streams that meet in co-attention. The text stream is BERT, and can take its weights."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.egs.tokenizer import TextEncoder
from subtools.nnet.attention import Layer
from subtools.tasks.vision_language.examples import feature_width
from subtools.tasks.vision_language.experiment import ModelSettings
from subtools.tasks.vision_language.task_file import MOST_TASKS, MOST_TOKENS

INPUTS = ("features", "locations", "region_mask", "tokens", "token_mask", "segment_ids")
_EPS = 1e-12
_FROM_BERT = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "places",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self": "attention",
    "attention.output.dense": "attention.out",
    "attention.output.LayerNorm": "attention.norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "norm",
}


def from_bert(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights of transformers' BertModel, under the names of the text stream."""
    pattern = re.compile("|".join(map(re.escape, _FROM_BERT)))
    kept = {name: tensor for name, tensor in weights.items() if "pooler" not in name}
    return {pattern.sub(lambda match: _FROM_BERT[match[0]], name): tensor for name, tensor in kept.items()}


class TextStream(nn.Module):
    """BERT's embeddings and layers. Vilbert runs the layers itself, with co-attention before the last ones."""

    def __init__(self, vocabulary: int, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.text_width
        self.words, self.places, self.segments = (nn.Embedding(size, width) for size in (vocabulary, MOST_TOKENS, 2))
        self.norm = nn.LayerNorm(width, _EPS)
        self.layers = nn.ModuleList(
            Layer(width, settings.text_heads, settings.text_hidden, settings.dropout, eps=_EPS)
            for _ in range(settings.text_layers)
        )

    def embedded(self, tokens: Tensor, segments: Tensor) -> Tensor:
        return self.words(tokens) + self.places.weight[: tokens.shape[1]] + self.segments(segments)


class CrossBlock(nn.Module):
    """Co-attention, in which text and image each query the other, followed by a layer of the image's own."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        text, image, heads, dropout = settings.text_width, settings.image_width, settings.image_heads, settings.dropout
        self.text = Layer(text, heads, settings.text_hidden, dropout, keys=image, inner=image, eps=_EPS)
        self.image = Layer(image, heads, settings.image_hidden, dropout, keys=text, eps=_EPS)
        self.own = Layer(image, heads, settings.image_hidden, dropout, eps=_EPS)

    def forward(self, text: Tensor, image: Tensor, token_mask: Tensor, region_mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.text(text, region_mask, keys=image), self.own(self.image(image, token_mask, keys=text), region_mask)


class Vilbert(nn.Module):
    """The whole network, which all tasks share. Retrieval uses its head for pairs, and grounding that for regions."""

    def __init__(self, config: Path, settings: ModelSettings) -> None:
        super().__init__()
        width, self._dropout = settings.image_width, settings.dropout
        self.text = TextStream(TextEncoder(config, MOST_TOKENS).size, settings)
        self.tasks = nn.Embedding(MOST_TASKS, settings.text_width) if settings.task_embedding else None
        self.features, self.locations = nn.Linear(feature_width(config), width), nn.Linear(5, width)
        self.image_norm = nn.LayerNorm(width, _EPS)
        self.cross = nn.ModuleList(CrossBlock(settings) for _ in range(settings.cross_layers))
        self._first_crossed = settings.text_layers - settings.cross_layers
        self.text_pool, self.image_pool = nn.Linear(settings.text_width, width), nn.Linear(width, width)
        self.pair_head, self.region_head = nn.Linear(width, 1), nn.Linear(width, 1)
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)

    def forward(self, inputs: Mapping[str, Tensor], task: int) -> tuple[Tensor, Tensor]:
        """The logit of each pair [batch], and of each region [batch, regions], which is -inf on padding."""
        text, token_mask = self.embed_text(inputs, task)
        image = self.embed_image(inputs)
        return self.compare(self.read_alone(text, token_mask), image, token_mask, inputs["region_mask"])

    def embed_text(self, inputs: Mapping[str, Tensor], task: int) -> tuple[Tensor, Tensor]:
        """The tokens as [batch, tokens, text_width], and their mask."""
        text, mask = self.text.embedded(inputs["tokens"], inputs["segment_ids"]), inputs["token_mask"]
        if self.tasks is not None:  # the task is one more token, after [CLS]
            text = torch.cat([text[:, :1], self.tasks.weight[task].expand(len(text), 1, -1), text[:, 1:]], 1)
            mask = F.pad(mask, (1, 0), value=True)
        return self._dropped(self.text.norm(text)), mask

    def embed_image(self, inputs: Mapping[str, Tensor]) -> Tensor:
        """The regions as [batch, regions, image_width]."""
        return self._dropped(self.image_norm(self.features(inputs["features"]) + self.locations(inputs["locations"])))

    def read_alone(self, text: Tensor, token_mask: Tensor) -> Tensor:
        """Run the text layers that come before the first co-attention."""
        for layer in list(self.text.layers)[: self._first_crossed]:
            text = layer(text, token_mask)
        return text

    def compare(self, text: Tensor, image: Tensor, token_mask: Tensor, region_mask: Tensor) -> tuple[Tensor, Tensor]:
        """The rest of the network, which alone must run for each pair of a text and an image."""
        for cross, layer in zip(self.cross, list(self.text.layers)[self._first_crossed :], strict=True):
            text, image = cross(text, image, token_mask, region_mask)
            text = layer(text, token_mask)
        pair = self.pair_head(self._dropped(F.relu(self.text_pool(text[:, 0])) * F.relu(self.image_pool(image[:, 0]))))
        regions = self.region_head(self._dropped(image))
        return pair[:, 0].float(), regions[..., 0].float().masked_fill(~region_mask, -torch.inf)

    def _dropped(self, x: Tensor) -> Tensor:
        return F.dropout(x, self._dropout, self.training)
