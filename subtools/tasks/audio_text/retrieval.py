"""Retrieval measures by cosine, in percent. Ranks count from 1, and ties keep the order of the items."""

from collections.abc import Sequence

import numpy as np

from subtools.arrays import Array
from subtools.metrics.ranking import ranks_of, recalls

_BLOCK = 256  # queries


def retrieval(audio: Array, captions: Sequence[Array]) -> dict[str, float]:
    """R@1, 5 and 10 and mAP@10 in both directions, for unit vectors: [clips, dim], and each clip's [captions, dim].

    A recall that the gallery is too small to miss is left out.
    """
    text, counts = np.concatenate(captions), np.array([*map(len, captions)])
    owners, to_audio, to_text = np.repeat(np.arange(len(audio)), counts), [], []
    for first in range(0, len(text), _BLOCK):
        rows = np.arange(first, min(first + _BLOCK, len(text)))
        to_audio.append(ranks_of(text[rows] @ audio.T, owners[rows]))
        clips, places = np.unique(owners[rows], return_inverse=True)
        to_text.append(ranks_of((audio[clips] @ text.T)[places], rows))
    clip_ranks = np.concatenate(to_audio)  # for each caption, the rank of its clip
    caption_ranks = [np.sort(ranks) for ranks in np.split(np.concatenate(to_text), counts.cumsum()[:-1])]
    precisions = [(np.arange(1, len(own) + 1) / own)[own <= 10].sum() / min(len(own), 10) for own in caption_ranks]
    figures = recalls(clip_ranks, "text_to_audio_", rivals=len(audio) - 1)
    figures["text_to_audio_mAP@10"] = 100 * float(((clip_ranks <= 10) / clip_ranks).mean())
    best = np.array([own[0] for own in caption_ranks])
    figures |= recalls(best, "audio_to_text_", rivals=len(text) - int(counts.min()))
    return figures | {"audio_to_text_mAP@10": 100 * float(np.mean(precisions))}
