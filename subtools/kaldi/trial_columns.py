"""Which column of a trial or score list holds what: by its header, or else by the look of its first rows."""

import re
from pathlib import Path
from typing import Literal, NamedTuple

from subtools.errors import SubtoolsError, excerpt
from subtools.files.sheets import Row, column_name, parse_number

Noun = Literal["label", "score"]  # what the list gives for each pair

SPOOF = -1.0  # ASVspoof's third label
LABELS = {
    **dict.fromkeys(("target", "tgt", "tar", "1", "1.0", "true", "yes", "y", "same", "genuine"), 1.0),
    **dict.fromkeys(("nontarget", "non-target", "non_target", "non", "imp", "impostor", "imposter"), 0.0),
    **dict.fromkeys(("0", "0.0", "-1", "false", "no", "n", "different"), 0.0),
    "spoof": SPOOF,
}

# Patterns of headings, as `column_name` spells them. An earlier pattern wins.
_ENDING = "(utt|utterance|file|segment|wav|path)?(id)?"
MODEL_HEADINGS = [stem + _ENDING for stem in ("enroll?(ment)?", "model", "ref(erence)?", "(speaker|spk)")]
_TEST_HEADINGS = [stem + _ENDING for stem in ("test", "segment", "probe", "query", "eval(uation)?", "trial")]
_NUMBERED = "(utt|utterance|id|file|path|wav|audio|key)"
_VALUE_HEADINGS = {
    "label": ["(asv)?label|targettype", "key|target|istarget|truth|same|samespeaker", "type|class"],
    "score": ["(asv)?scores?|llr|similarity|cosine"],
}


class Columns(NamedTuple):
    """The number of columns in a list, and the place of each that is used."""

    width: int
    enroll: int = 0
    test: int = 1
    value: int | None = None
    side: int | None = None
    has_header: bool = False


def parse_label(cell: str) -> float | None:
    return LABELS.get(cell.lower())


def parse_score(cell: str) -> float | None:
    try:
        return parse_number(cell)
    except ValueError:
        return None


def with_side(call: str, side: str) -> str:
    """The id of one side of a call. Side a is the first channel, which the call's own id stands for."""
    return call if side in ("a", "A", "") else f"{call}-{side.lower()}"


def find_heading(names: list[str], patterns: list[str]) -> int | None:
    return next((at for pattern in patterns for at, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def find_side(names: list[str], rows: list[Row]) -> int | None:
    """The column `side`, or a column `channel` that holds sides and not kinds of channel, such as tel and mic."""
    if "side" in names:
        return names.index("side")
    at = find_heading(names, ["chan(nel)?"])
    if at is None or not all(re.fullmatch(r"(?i)[ablr\d]|left|right", cell) for cell in _cells(rows, at)):
        return None
    return at


def find_columns(path: Path, head: list[Row], noun: Noun) -> tuple[Columns, list[Row]]:
    """The columns of a list that starts with `head`, and those rows without any title and header."""
    columns = None
    for position, (_, cells) in enumerate(head[:10]):
        if columns := _by_header(cells, head[position + 1 :], noun):
            head = head[position + 1 :]
            break
    if not head:
        raise SubtoolsError(f"{path} lists no trials")
    if columns:
        return columns, head
    number, cells = head[0]
    where = f"{path}:{number}"
    if len(cells) == 2:
        return Columns(2), head
    guess = _of_three if len(cells) == 3 else _of_many
    if len(cells) < 2 or not (columns := guess(where, [row for row in head if len(row[1]) == len(cells)], noun)):
        raise SubtoolsError(
            f"{where}: expected `enroll test {noun}`, found {excerpt(' '.join(cells))}. If the list has more columns, "
            "add a header that names these three"
        )
    return columns, head


def _cells(rows: list[Row], at: int) -> list[str]:
    return [cells[at] for _, cells in rows if at < len(cells)]


def _by_header(cells: list[str], rows: list[Row], noun: Noun) -> Columns | None:
    names = [column_name(cell) for cell in cells]
    value = find_heading(names, _VALUE_HEADINGS[noun])
    enroll, test = find_heading(names, MODEL_HEADINGS), find_heading(names, _TEST_HEADINGS)
    if value is not None:  # beside a heading for the values, `utt1` is a heading too; without one it may be an id
        enroll = find_heading(names, [*MODEL_HEADINGS, _NUMBERED + "1"])
        test = find_heading(names, [*_TEST_HEADINGS, _NUMBERED + "2", "filename"])
    if enroll is None or test is None:
        if len(cells) != 3 or value is None or "side" in names:
            return None
        if noun == "label" and names[value] not in ("label", "targettype"):
            return None
        enroll, test = (at for at in range(3) if at != value)
    side = find_side(names, rows)
    if value is None:
        if any(parse_label(cell) is not None or parse_score(cell) is not None for cell in cells):
            return None
        others = [at for at in range(len(cells)) if at not in (enroll, test, side)]
        wanted = "label" if noun == "label" else "number"
        if len(cells) == 3 and others and _kind(_cells(rows, others[0])) == wanted:  # under a heading of its own
            value = others[0]
    return Columns(len(cells), enroll, test, value, side, has_header=True)


def _kind(cells: list[str]) -> Literal["side", "label", "number", "text"]:
    """What most of a column's cells are, so that one bad cell is reported and does not change the choice."""
    if all(cell in ("a", "b", "A", "B") for cell in cells):
        return "side"
    others = [cell for cell in cells if parse_label(cell) is None]
    numbers = sum(parse_score(cell) is not None for cell in others)
    if (len(others) - numbers) * 2 > len(cells):
        return "text"
    return "number" if numbers else "label"


def _of_three(where: str, rows: list[Row], noun: Noun) -> Columns:
    """The value comes first or last."""
    parse = parse_score if noun == "score" else parse_label
    starts, ends = _cells(rows, 0), _cells(rows, 2)
    first, last = (sum(parse(cell) is not None for cell in cells) for cells in (starts, ends))
    if first == last == 0 and _kind(ends) == "side":
        return Columns(3, side=2)
    comes_first = first > last
    if first == last > 0:
        if noun == "score":  # numeric ids: scores are the column with fractions, and come last by convention
            comes_first = all(map(str.isdigit, ends)) and not all(map(str.isdigit, starts))
        elif not any(map(str.isalpha, ends)):
            raise SubtoolsError(
                f"{where}: {excerpt(' '.join(rows[0][1]))} is ambiguous: the label could be first or last. "
                "Write the labels as target and nontarget, or add a header such as `enroll test label`"
            )
    return Columns(3, enroll=1, test=2, value=0) if comes_first else Columns(3, value=2)


def _of_many(where: str, rows: list[Row], noun: Noun) -> Columns | None:
    """The two ids come first, or after a label or score. The other columns are told by what they hold."""
    columns = [_cells(rows, at) for at in range(len(rows[0][1]))]
    kinds = [_kind(cells) for cells in columns]
    labels = [at for at, kind in enumerate(kinds) if kind == "label"]
    worded = [at for at in labels if columns[at][0][:1].isalpha() and len(columns[at][0]) > 1]
    enroll = 0
    while enroll < len(kinds) - 2 and kinds[enroll] in ("label", "number"):
        if all(map(str.isdigit, columns[enroll])) and (kinds[enroll] == "number" or worded):  # numeric ids
            break
        enroll += 1
    if kinds[enroll + 1] != "text":
        enroll = 0
    others = [at for at in range(len(kinds)) if at not in (enroll, enroll + 1)]
    side = next((at for at in others if kinds[at] == "side"), None)
    if noun == "label":
        found = [at for at in worded if at in others][:1] or [at for at in labels if at in others]
    else:
        found = [at for at in others if kinds[at] == "number"]
        if found and found[0] + 1 in worded:  # WeSpeaker adds further figures after `score label`
            found = found[:1]
        if not found:  # the scores are all 0 or 1
            numeric = [at for at in others if at in labels and parse_score(columns[at][0]) is not None]
            found = sorted(numeric, key=lambda at: "." not in columns[at][0])[:1]
    if len(found) > 1:
        raise SubtoolsError(
            f"{where}: columns {found[0] + 1} and {found[1] + 1} could both be the {noun}. Add a header that names "
            f"the columns enroll, test and {noun}"
        )
    return Columns(len(kinds), enroll, enroll + 1, found[0], side) if found else None
