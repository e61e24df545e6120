"""Where words and sentences begin and end in a text, also in scripts without spaces."""

import re

# Thai, Lao, Burmese, Khmer, Chinese and Japanese, with their punctuation. Korean has spaces.
_UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff]"
)
_CHARACTER = rf"(?=\w){_UNSPACED}"
_OPENING = "\u300c\u300e\u300a\u3010\uff08\u201c"  # quotation marks and brackets
_WORD = re.compile(rf"\s*(?:[{_OPENING}]*{_CHARACTER}[^\w\s{_OPENING}]*|(?:(?![{_OPENING}]*{_CHARACTER})\S)+)")
_LETTERS = re.compile(rf"{_CHARACTER}|(?:(?!{_CHARACTER})\w)+")
_FULL_STOP = re.compile(r"[.!?\u2026\u3002\uff01\uff1f\u061f\u06d4\u0964][^\w,;]*$")
_COMMA = re.compile(r"[-,;:\u2013\u2014\u3001\uff0c\uff1b\u060c]\W*$")
_ABBREVIATION = re.compile(r"\W*(Mrs?|Ms|Dr|Prof|St|vs|[A-HJ-Z]|(\w\.)+\w)\.")


def split_words(text: str) -> list[str]:
    """Each word with its punctuation and the space before it, so that joining them gives the text again."""
    return _WORD.findall(text)


def letters(text: str) -> list[str]:
    """The runs of letters and digits, without case: what two spellings of the same words have in common."""
    return _LETTERS.findall(text.casefold())


def ends_sentence(word: str) -> bool:
    return bool(_FULL_STOP.search(word)) and not _ABBREVIATION.fullmatch(word)


def ends_clause(word: str) -> bool:
    return bool(_COMMA.search(word))


def gap(before: str, after: str) -> str:
    """What goes between two pieces of text: a space, unless either side is in a script that has none."""
    return "" if re.search(_UNSPACED, before[-1:] + after[:1]) else " "


def joined(pieces: list[str]) -> str:
    """One line of text from words, lines or sentences."""
    kept = [piece.strip() for piece in pieces if piece.strip()]
    return "".join(piece + gap(piece, after) for piece, after in zip(kept, [*kept[1:], ""], strict=False)).rstrip()
