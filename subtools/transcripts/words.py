"""Where words and sentences begin and end in a text, also in scripts without spaces."""

import re

# Thai, Lao, Burmese, Khmer, Chinese and Japanese, with their punctuation. Korean has spaces.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff"
)


def gap(before: str, after: str) -> str:
    """What goes between two pieces of text: a space, unless either side is in a script that has none."""
    return "" if re.search(f"[{_UNSPACED}]", before[-1:] + after[:1]) else " "
