"""Sentences as token ids, through the tokenizers library. Egs and models keep their tokenizer in one file."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from subtools.arrays import Array
from subtools.errors import SubtoolsError
from subtools.files.atomic import write_text
from subtools.files.text import printable
from subtools.models.hub import from_hub

TOKENIZER = "tokenizer.json"
_SPECIAL = ("[PAD]", "[UNK]", "[CLS]", "[SEP]")


def save_tokenizer(folder: Path, pretrained: str | None, sentences: Iterable[str], most: int) -> None:
    """Save a `pretrained` model's tokenizer, or else make one of the `most` frequent words and all their letters."""
    if pretrained:
        with from_hub(pretrained) as transformers:
            source = transformers.AutoTokenizer.from_pretrained(pretrained)
        tokenizer, pad = source.backend_tokenizer, source.pad_token
    else:
        tokenizer, pad = _word_pieces(sentences, most), _SPECIAL[0]
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id(pad), pad_token=pad)
    write_text(folder / TOKENIZER, tokenizer.to_str())


def _word_pieces(sentences: Iterable[str], most: int) -> Tokenizer:
    # The library's trainer numbers its pieces differently each time.
    normalizer, splitter = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    texts = (normalizer.normalize_str(printable(sentence)) for sentence in sentences)
    counts = Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text))
    words, letters = sorted(counts, key=lambda word: (-counts[word], word))[:most], sorted(set("".join(counts)))
    pieces = dict.fromkeys([*_SPECIAL, *words, *letters, *(f"##{letter}" for letter in letters)])
    tokenizer = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return tokenizer


class TextEncoder:
    """Turns sentences into rows of at most `length` token ids, with the tokenizer that was saved in a folder."""

    def __init__(self, folder: Path, length: int) -> None:
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
        except Exception as error:  # the library has no error class of its own
            raise SubtoolsError(f"{folder / TOKENIZER} is missing or damaged; restore it from a copy") from error
        self._tokenizer.enable_truncation(length)
        self.size, self._pad = self._tokenizer.get_vocab_size(), (self._tokenizer.padding or {})["pad_id"]

    def __call__(self, sentences: Sequence[str], width: int = 0) -> tuple[Array, Array]:
        """Ids, padded to the longest or to `width`, and their mask."""
        # One by one, as the library's threads do not survive the fork of a loader's workers.
        rows = [self._tokenizer.encode(printable(sentence)).ids for sentence in sentences]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(max(width, lengths.max())) < lengths[:, None]
        ids = np.full(mask.shape, self._pad)
        ids[mask] = np.concatenate(rows)
        return ids, mask
