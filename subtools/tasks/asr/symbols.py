"""The table of a recogniser's symbols, and which of them is CTC's blank."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Self

from subtools.errors import SubtoolsError, excerpt
from subtools.files.atomic import atomic_write, write_text
from subtools.files.text import LEGACY, fields, read_lines

SYMBOLS = "word_index_dict.txt"
SPECIAL = ("<pad>", "<sos>", "<eos>", "<unk>", " ")
PAD, SOS, EOS, UNKNOWN = range(4)  # the decoder reads SOS and UNKNOWN whatever the table calls them, as StyleTTS's does
MARKS = ",.:!?"
IPA_MARKS = ';:,.!?¡¿—…"«»“”'
_VOWELS = "AA AE AH AO AW AY EH ER EY IH IY OW OY UH UW"
_CONSONANTS = "B CH D DH F G HH JH K L M N NG P R S SH T TH V W Y Z ZH"
_ARPABET = sorted([*(vowel + stress for vowel in _VOWELS.split() for stress in "012"), "UW", *_CONSONANTS.split()])
_IPA = (
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢǀǁǂǃˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘'\u0329'ᵻ"
)
ENGLISH = (*SPECIAL, *MARKS, *_ARPABET)  # AuxiliaryASR's 80
STYLETTS = ("$", *IPA_MARKS, " ", *ascii_uppercase, *ascii_lowercase, *_IPA)  # 178, with the apostrophe twice


def space_is_blank(config: Path) -> bool:
    """Whether the egs or the model with this config/ folder have AuxiliaryASR's blank."""
    return (config / "blank").is_file()


class Symbols:
    """The recogniser's output symbols and their ids. `encode` turns names into tokens, and `spoken` turns back.

    CTC's `blank` is <pad>, which no text has. AuxiliaryASR takes the space for it, so its CTC head hears no words.
    """

    def __init__(self, names: Sequence[str], *, space_is_blank: bool = False) -> None:
        self.names, self.ids = tuple(names), {name: at for at, name in enumerate(names)}
        self.space_is_blank = space_is_blank
        self.blank = self.ids[" "] if space_is_blank else PAD
        self.edge = PAD if names[PAD] == STYLETTS[PAD] else self.ids[" "]  # which begins and ends each text
        self.silent = {*SPECIAL, names[self.edge]}

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbols) and (self.names, self.blank) == (other.names, other.blank)

    @classmethod
    def load(cls, config: Path) -> Self:
        """The symbols of the egs or the model with this config/ folder."""
        return cls.read(config / SYMBOLS, space_is_blank=space_is_blank(config))

    def save(self, config: Path) -> None:
        self.write(config / SYMBOLS)
        if self.space_is_blank:
            write_text(config / "blank", f"{self.blank}\n")
        else:
            (config / "blank").unlink(missing_ok=True)

    @classmethod
    def read(cls, path: Path, *, space_is_blank: bool = False, size: int = 0) -> Self:
        """Read a table, and fill it up to `size`. One of AuxiliaryASR's may repeat symbols and skip indexes."""
        names: dict[int, str] = {}
        for number, line in read_lines(path, strip=False, encoding=LEGACY):
            if not line.strip(",; \t"):  # a spreadsheet's empty row
                continue
            if not (match := re.fullmatch(r'(?:\s*"(.+)"|(.+?))\s*[,;\t]\s*"?([0-9]{1,6})"?[\s,;]*', line)):
                raise SubtoolsError(f'{path}:{number}: expected "symbol",index and found {excerpt(line)}')
            name, index = match[2] or match[1].replace('""', '"'), int(match[3])
            if index in names or (name in names.values() and not space_is_blank):
                raise SubtoolsError(f"{path}:{number}: the symbol {name!r} or the index {index} occurs twice")
            if name != " " and fields(name) != [name]:
                raise SubtoolsError(f"{path}:{number}: the symbol {name!r} has white space in it")
            names[index] = name
        if space_is_blank:
            if " " not in names.values():
                raise SubtoolsError(f'{path} lacks the space, which is the blank; its line is such as " ",4')
        elif gaps := sorted(set(range(len(names))) - set(names)):
            raise SubtoolsError(f"{path} has no symbol with the index {gaps[0]}")
        elif tuple(names.get(index) for index in range(len(SPECIAL))) != SPECIAL:
            raise SubtoolsError(
                f"{path} must give the indexes 0 to 4 to <pad>, <sos>, <eos>, <unk> and a space, "
                "unless text.blank is space"
            )
        indexes = range(max(size, max(names) + 1))
        return cls([names.get(index, f"<unused{index}>") for index in indexes], space_is_blank=space_is_blank)

    def write(self, path: Path) -> None:
        with atomic_write(path) as stream:
            rows = ((name, index) for index, name in enumerate(self.names))
            csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows(rows)

    def id_of(self, name: str) -> int | None:
        """A symbol's id. One that no text may have is <unk>, or None in a table without that."""
        unknown = self.ids.get(SPECIAL[UNKNOWN])
        return unknown if name in SPECIAL[:UNKNOWN] else self.ids.get(name, unknown)

    def encode(self, names: Sequence[str]) -> list[int]:
        """The symbols' ids, with `edge` at each end, which takes up the silence there."""
        return [self.edge, *(index for index in map(self.id_of, names) if index is not None), self.edge]

    def targets(self, tokens: Iterable[int]) -> list[int]:
        """The tokens that CTC is to emit. A blank among them would count the same path several times."""
        return [token for token in tokens if token != self.blank]

    def spoken(self, ids: Iterable[int]) -> list[str]:
        """The names of ids, without the special symbols."""
        return [self.names[index] for index in ids if self.names[index] not in self.silent]
