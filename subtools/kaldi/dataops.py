"""New data directories from old ones. Tables are streamed one at a time, and unknown ones are carried along."""

import logging
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import numpy as np

from subtools.errors import SubtoolsError, counted, first_few
from subtools.files.records import read_json
from subtools.files.text import fields, to_bytes
from subtools.kaldi.datadir import FEATURE_FILES, FRONTEND, DataDir, group_by_speaker, new_data_dir, write_speakers
from subtools.kaldi.streams import Location, absolute_location
from subtools.kaldi.tables import c_sorted, read_rows, write_rows
from subtools.kaldi.trials import Pairs, read_trials, write_trials

log = logging.getLogger(__name__)

# Keys repeat in tables such as a CTM, but never in these.
_UNIQUE = ("wav.scp", "segments", "feats.scp", "vad.scp", "text", "utt2dur", "utt2num_frames", "spk2gender")


def copy_tables(
    data: DataDir,
    targets: Mapping[Path, Collection[str] | None],
    *,
    leave_out: Collection[str] = (),
    prefix: str = "",
    speaker_prefix: str = "",
    relocate: Callable[[str], str] = absolute_location,
) -> None:
    """Write `data`'s tables into each target, for its utterances (None is all), with new prefixes and paths."""
    utt2reco = data.utt2reco()
    wanted: dict[Path, dict[str, Collection[str]]] = {}
    for target, utterances in targets.items():
        kept = data.utt2spk if utterances is None else {key: data.utt2spk[key] for key in utterances}
        recordings = {utt2reco[key] for key in kept if key in utt2reco}
        wanted[target] = {"utterance": kept, "speaker": set(kept.values()), "recording": recordings}
        write_speakers(target, {prefix + key: speaker_prefix + speaker for key, speaker in kept.items()})
    for name in sorted(set(data.files()) - {"utt2spk", "spk2utt", *leave_out}):
        kind = data.kind(name)
        source = list(_rows(data, name)) if kind not in ("other", "trials") else []
        for target, ids in wanted.items():
            if kind == "other":
                shutil.copyfile(data.path / name, target / name)
            elif kind == "trials":
                _copy_trials(data, name, target, ids["utterance"], prefix)
            else:
                keys = ids[kind]
                rows = [row for row in source if row[0] in keys]
                if name.endswith(".scp"):
                    rows = [(key, relocate(value)) for key, value in rows]
                before = speaker_prefix if kind == "speaker" else prefix
                if before:
                    rows = [(before + key, before + value if name == "segments" else value) for key, value in rows]
                write_sorted(target / name, rows)


def _rows(data: DataDir, name: str) -> Iterable[tuple[str, str]]:
    return data.table(name).items() if name in _UNIQUE else (row[1:] for row in read_rows(data.path / name))


def write_sorted(path: Path, rows: list[tuple[str, str]]) -> None:
    """Write rows in C order of their keys; rows of one key keep their order."""
    rows.sort(key=lambda row: to_bytes(row[0]))
    write_rows(path, rows)


def _copy_trials(data: DataDir, name: str, target: Path, kept: Collection[str], prefix: str) -> None:
    """Trials lose the rows of utterances that are left out. Ids from elsewhere, such as enrolled models, stay."""
    try:
        trials = read_trials(data.path / name)
    except SubtoolsError as error:
        log.warning("%s is copied unchanged: %s", name, error)
        shutil.copyfile(data.path / name, target / name)
        return
    gone = np.array([key in data.utt2spk and key not in kept for key in trials.ids])
    trials = trials.subset(~(gone[trials.enroll] | gone[trials.test]))
    if len(trials):
        ids = [prefix + key if key in kept else key for key in trials.ids]
        write_trials(target / name, Pairs(ids, trials.enroll, trials.test, trials.values))


def subset(data: DataDir, out: Path, utterances: Collection[str] | None = None) -> None:
    subsets(data, {out: utterances})


def subsets(data: DataDir, parts: Mapping[Path, Collection[str] | None]) -> None:
    """Write several subsets, reading each table only once. None selects all utterances."""
    if any(keys is not None and not keys for keys in parts.values()):
        raise SubtoolsError(f"no utterance of {data.path} is selected")
    with ExitStack() as stack:
        copy_tables(data, {stack.enter_context(new_data_dir(out, data.path)): keys for out, keys in parts.items()})


def choose(
    data: DataDir,
    *,
    utterances: Collection[str] | None = None,
    speakers: Collection[str] | None = None,
    exclude: bool = False,
    num_speakers: int | None = None,
    per_speaker: int | None = None,
    num_utts: int | None = None,
    seed: int = 0,
) -> list[str]:
    """Select the listed utterances or speakers (or all but those), then random speakers, then random utterances."""
    keys = data.utterances
    lists: list[tuple[str, Collection[str] | None, Sequence[str]]]
    lists = [("utterance", utterances, keys), ("speaker", speakers, list(data.utt2spk.values()))]
    keep = np.ones(len(keys), bool)
    for noun, listed, ids in lists:
        if listed is not None:
            if unknown := c_sorted(set(listed) - set(ids)):
                log.warning("%s lacks %s of the list: %s", data.path, counted(len(unknown), noun), first_few(unknown))
            keep &= np.array([(key in listed) != exclude for key in ids])
    rng = np.random.default_rng(seed)

    def sample(items: list[str], count: int | None) -> list[str]:
        if count is None or count >= len(items):
            return items
        return [items[at] for at in sorted(rng.choice(len(items), count, replace=False))]

    groups = group_by_speaker({key: data.utt2spk[key] for key, kept in zip(keys, keep, strict=True) if kept})
    chosen = [key for speaker in sample(list(groups), num_speakers) for key in sample(groups[speaker], per_speaker)]
    return sample(chosen, num_utts)


def usual_test_size(data: DataDir) -> int:
    """A fifth of the speakers, from 2 to 40."""
    return min(max(len(set(data.utt2spk.values())) // 5, 2), 40)


def hold_out_speakers(data: DataDir, count: int, seed: int) -> tuple[list[str], list[str]]:
    """The utterances of (the rest, `count` random speakers). Speakers who can give a target trial come first."""
    groups = group_by_speaker(data.utt2spk)
    if not 0 < count < len(groups):
        raise SubtoolsError(
            f"cannot hold out {count} of the {len(groups)} speakers of {data.path}: both parts need one"
        )
    names = list(groups)
    shuffled = [names[at] for at in np.random.default_rng(seed).permutation(len(names))]
    held = set(sorted(shuffled, key=lambda speaker: len(groups[speaker]) < 2)[:count])
    return (
        [key for key, speaker in data.utt2spk.items() if speaker not in held],
        [key for key, speaker in data.utt2spk.items() if speaker in held],
    )


def balanced_parts(keys: Sequence[str], lengths: Iterable[float], count: int) -> list[Sequence[str]]:
    """Cut `keys` into `count` runs of about equal total length. Runs keep a recording or an archive in one job."""
    ends = np.array([0.0, *accumulate(max(length, 1e-6) for length in lengths)])
    count = min(count, len(keys))
    cuts = [0]
    for part in range(1, count):
        # Each cut shares out what is left, so that one huge item does not starve the parts after it.
        aim = ends[cuts[-1]] + (ends[-1] - ends[cuts[-1]]) / (count - part + 1)
        cut = int(np.searchsorted(ends, aim))
        cut -= int(aim - ends[cut - 1] < ends[cut] - aim)
        cuts.append(min(max(cut, cuts[-1] + 1), len(keys) - count + part))
    return [keys[first:last] for first, last in zip(cuts, [*cuts[1:], len(keys)], strict=True)]


def add_prefix(data: DataDir, out: Path, prefix: str, *, speakers: bool = True) -> None:
    if fields(prefix.strip()) != [prefix]:
        raise SubtoolsError(f"the prefix {prefix!r} must be one word")
    with new_data_dir(out, data.path) as target:
        copy_tables(data, {target: None}, prefix=prefix, speaker_prefix=prefix if speakers else "")


def relocate(data: DataDir, out: Path, old: str, new: str) -> int:
    """Replace the folder `old` by `new` in every scp, and return how many paths changed. `out` may be `data`."""
    old, new = old.rstrip("/"), absolute_location(new).rstrip("/")
    changed, commands = 0, 0
    if not Path(new or "/").is_dir():
        log.warning("%s does not exist on this machine", new)

    def moved(value: str) -> str:
        nonlocal changed, commands
        if Location.parse(value).is_pipe:
            commands += old in value
        elif value.startswith(old + "/"):
            changed += 1
            return new + value[len(old) :]
        return value

    with new_data_dir(out) as target:
        copy_tables(data, {target: None}, relocate=moved)
        if commands:
            some = counted(commands, "command")
            log.warning("left alone: %s with %s, where a path cannot be replaced safely", some, old)
        if not changed:
            raise SubtoolsError(f"no path in the scp files of {data.path} starts with {old}/")
    return changed


def combine(parts: Sequence[DataDir], out: Path) -> None:
    """Join directories. A key that two of them share must have the same value in both."""
    uses = Counter(speaker for part in parts for speaker in set(part.utt2spk.values()))
    names = sorted({name for part in parts for name in part.files()} - {"spk2utt", *_not_combinable(parts)})
    if shared := c_sorted(speaker for speaker, count in uses.items() if count > 1):
        log.info("speakers in several of the directories are taken as the same people: %s", first_few(shared))
    with new_data_dir(out, *(part.path for part in parts)) as target:
        for name in names:
            having = [part for part in parts if part.has(name)]
            if having[0].kind(name) in ("other", "trials"):
                _combine_files(having, name, target)
                continue
            merged: dict[str, list[str]] = {}
            for part in parts if name == "segments" else having:
                _merge_table(merged, part, name)
            if len(having) < len(parts) and name != "segments":
                log.warning(
                    "%s covers only part of the result: %d of %d directories have it", name, len(having), len(parts)
                )
            if name == "utt2spk":
                write_speakers(target, {key: values[0] for key, values in merged.items()})
            else:
                write_sorted(target / name, [(key, value) for key, values in merged.items() for value in values])


def _not_combinable(parts: Sequence[DataDir]) -> Collection[str]:
    """The tables to leave out. Stored features can be joined only if every part has them, from one front end."""
    having = [part for part in parts if part.has("feats.scp")]
    if having and len(having) < len(parts):
        if not all(part.has("wav.scp") for part in parts):
            raise SubtoolsError("some directories have only features and others only audio; run make-features first")
        log.warning("features are left out, as only some directories have them; run make-features on the result")
        return FEATURE_FILES
    records = [read_json(part.path / FRONTEND) if part.has(FRONTEND) else None for part in having]
    for part, record in zip(having, records, strict=True):
        if record != records[0]:
            raise SubtoolsError(
                f"the features of {having[0].path} and {part.path} come from different front ends (see their "
                f"{FRONTEND}); make them again with the same settings"
            )
    return ()


def _merge_table(merged: dict[str, list[str]], part: DataDir, name: str) -> None:
    own: dict[str, list[str]] = {}
    whole = ((key, f"{key} 0 -1") for key in part.utterances)  # recordings of a part that has no segments
    for key, value in _rows(part, name) if part.has(name) else whole:
        own.setdefault(key, []).append(absolute_location(value) if name.endswith(".scp") else value)
    if clashes := [key for key, values in own.items() if merged.get(key, values) != values]:
        raise SubtoolsError(
            f"{part.path / name} gives other values than an earlier directory for {counted(len(clashes), 'key')}: "
            f"{first_few(clashes)}. Make the ids distinct with `subtools prefix-data`"
        )
    merged |= own


def _combine_files(having: Sequence[DataDir], name: str, target: Path) -> None:
    """Files that are not tables cannot be merged: copies that differ are kept side by side, numbered."""
    contents = list(dict.fromkeys((part.path / name).read_bytes() for part in having))
    if name == FRONTEND or len(contents) == 1:
        (target / name).write_bytes(contents[0])
        return
    log.warning("%s differs between the directories; kept as %s.1 to %s.%d", name, name, name, len(contents))
    for number, content in enumerate(contents, 1):
        (target / f"{name}.{number}").write_bytes(content)
