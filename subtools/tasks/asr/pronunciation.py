"""How English is said where the dictionary does not tell: numbers and signs as words, and the rest by eSpeak NG."""

import re
from difflib import SequenceMatcher
from functools import cache
from typing import Any

from subtools.system.installation import require
from subtools.tasks.asr.symbols import IPA_MARKS

_AMOUNT = r"[0-9]+(?:,[0-9]{3})*(?:\.[0-9]+)?"
_NUMBER = re.compile(rf"(?<![a-z0-9]){_AMOUNT}(st|nd|rd|th)?(?![a-z0-9])")
_CURRENCIES = {"$": ("dollar", "cent", "cents"), "£": ("pound", "penny", "pence"), "€": ("euro", "cent", "cents")}
_MONEY = re.compile(rf"([$£€]) ?({_AMOUNT})( (?:thousand|million|billion|trillion)\b)?")
_SIGNS = {"%": "percent", "&": "and", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}
_SIGNS |= {sign: f"{unit}s" for sign, (unit, _, _) in _CURRENCIES.items()}
_LATIN = re.compile("[a-z0-9'\u00df-\u024f]+")


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in pairs.split())


# From eSpeak's American IPA to ARPAbet. Length and nasal marks have no counterpart.
_VOWELS = _table(
    "aɪ:AY aʊ:AW eɪ:EY oʊ:OW ɔɪ:OY æ:AE a:AA ɑ:AA ɐ:AH ə:AH ʌ:AH ɔ:AO o:AO e:EH ɛ:EH ɚ:ER ɜ:ER ɪ:IH ᵻ:IH i:IY ʊ:UH u:UW"  # noqa: RUF001
)
_CONSONANTS = _table(
    "tʃ:CH dʒ:JH b:B d:D ð:DH f:F ɡ:G h:HH j:Y k:K x:K l:L ɬ:L m:M n:N ŋ:NG p:P ɹ:R r:R s:S ʃ:SH t:T ɾ:T ʔ:T θ:TH "  # noqa: RUF001
    "v:V w:W z:Z ʒ:ZH"
)
_STRESSES = {"": "0", "\u02c8": "1", "\u02cc": "2"}
_SOUND = re.compile(f"([\u02c8\u02cc]?)({'|'.join([*_VOWELS, *_CONSONANTS])})")


def written_out(text: str) -> str:
    """Lower-case text with its amounts of money, numbers and signs as words."""
    text = _NUMBER.sub(_number, _MONEY.sub(_money, text))
    return text.translate({ord(sign): f" {word} " for sign, word in _SIGNS.items()})


def _money(match: re.Match[str]) -> str:
    sign, amount, scale = match.groups("")
    unit, coin, coins = _CURRENCIES[sign]
    whole, _, fraction = amount.partition(".")
    if scale or len(fraction) not in (0, 2):
        return f" {amount}{scale} {unit}s "
    cents = int(fraction or 0)
    parts = [f"{whole} {unit}" if whole == "1" else f"{whole} {unit}s"] if whole != "0" or not cents else []
    if cents:
        parts.append(f"{cents} {coin if cents == 1 else coins}")
    return f" {' '.join(parts)} "


def _number(match: re.Match[str]) -> str:
    if len(match[0]) > 30:  # past the names of numbers
        return match[0]
    import inflect  # slow to import

    return re.sub("[-,]", " ", str(inflect.engine().number_to_words(match[0], andword="")))


def guess(word: str) -> list[str]:
    """A lower-case word's ARPAbet, by eSpeak's rules. Nothing for another script, whose letters it would only name."""
    if not _LATIN.fullmatch(word):
        return []
    from_espeak = _espeak()(word, " ").replace("n\u0329", "ən")  # a syllabic n
    phones: list[str] = []
    for stress, sound in _SOUND.findall(from_espeak):
        if sound in _VOWELS:
            phones.append(_VOWELS[sound] + _STRESSES[stress])
        elif not (_CONSONANTS[sound] == "R" and phones and phones[-1].startswith("ER")):  # which has the R in it
            phones.append(_CONSONANTS[sound])
    return phones


def ipa_words(text: str) -> list[tuple[str, str]]:
    """An English text's words, each with its IPA and punctuation, as StyleTTS's lists have them.

    The text is pronounced as a whole, which weakens some words and joins others: `of the` becomes one word, `of_the`.
    """
    written = (text.lower() if text.isupper() else text).split()  # eSpeak would spell out a capital IT or US
    said = _espeak()(" ".join(written), "").split()
    alone = [_espeak()(word, "").strip() for word in written]
    plain_alone, plain_said = ([re.sub("[\u02c8\u02cc]", "", word) for word in words] for words in (alone, said))
    labels = [word.strip(IPA_MARKS) or word for word in written]
    pairs: list[tuple[str, str]] = []
    for _, first, end, start, stop in SequenceMatcher(None, plain_alone, plain_said, autojunk=False).get_opcodes():
        if end - first == stop - start:
            pairs += zip(labels[first:end], said[start:stop], strict=True)
        elif stop > start:
            pairs.append(("_".join(labels[first:end] or said[start:stop]), " ".join(said[start:stop])))
    return pairs


@cache
def _espeak() -> Any:
    """A function from a text to its IPA, which also takes what to put between two phones."""
    require("pronouncing words that the dictionary lacks", "phonemizer", "espeakng_loader")
    import espeakng_loader
    from phonemizer.backend import EspeakBackend
    from phonemizer.backend.espeak.wrapper import EspeakWrapper
    from phonemizer.separator import Separator

    EspeakWrapper.set_library(espeakng_loader.get_library_path())
    EspeakWrapper.set_data_path(espeakng_loader.get_data_path())
    backend = EspeakBackend("en-us", preserve_punctuation=True, with_stress=True, language_switch="remove-flags")

    def pronounce(text: str, between: str) -> str:
        return "".join(backend.phonemize([text], Separator(phone=between, word=" " + between), strip=True))

    return pronounce
