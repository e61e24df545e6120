"""VoxCeleb1 and VoxCeleb2, with their trial lists."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from subtools.corpora.corpus import Corpus, audio_files, nothing_found, safe_id, stem
from subtools.errors import SubtoolsError, first_few
from subtools.files.sheets import column_name, read_sheet
from subtools.kaldi.trials import read_trials

log = logging.getLogger(__name__)

# The cleaned list comes first, and is used where both are present.
TRIAL_LISTS = {
    "trials_o": ("veri_test2.txt", "voxceleb1_test_v2.txt", "veri_test.txt"),
    "trials_e": ("list_test_all2.txt", "list_test_all.txt"),
    "trials_h": ("list_test_hard2.txt", "list_test_hard.txt"),
}
_VOX1 = range(10001, 11252)  # the numbers of VoxCeleb1's speakers
_VOX1_TEST = range(10270, 10310)
_RELEASE = re.compile(r"(?i)vox(celeb)?[-_ ]?[12]?([-_].*)?")


def is_utterance(names: tuple[str, ...]) -> bool:
    return len(names) >= 3 and re.fullmatch(r"id\d{5}", names[-3]) is not None


def read(root: Path, part: str | None = None) -> Corpus:
    """Read `id<n>/<video>/<n>.wav` or `.m4a` at any depth. The parts, dev and test, are the official ones."""
    if part not in (None, "dev", "test"):
        raise SubtoolsError(f"VoxCeleb has the parts dev and test, not {part}")
    genders, parts = _read_meta(root)
    tested = _test_speakers(root, parts) if part else set()
    corpus = Corpus()
    files: dict[str, tuple[tuple[str, ...], str]] = {}
    for names, path in _audio(root):
        if not is_utterance(names):
            corpus.skipped[safe_id("-".join(names))] = f"{path} is not laid out as id<number>/<video>/<file>"
            continue
        own = _part_of(root, names, parts, tested) if part else None
        if part and not own:
            raise SubtoolsError(
                f"cannot tell whether {names[-3]} is in dev or test: {root} has neither such folders nor "
                "vox2_meta.csv. Add the meta file, or import without a part"
            )
        key = _key("/".join(names[-3:]))
        if own == part and (key not in files or path.endswith(".wav")):  # a converted copy reads faster than its m4a
            files[key] = names, path
    for key, (names, path) in files.items():
        corpus.add(key, names[-3], path, safe_id(f"{names[-3]}-{names[-2]}"))
    if not files:
        raise nothing_found(root, "id<number>/<video>/<file>" + (f", in the part {part}" if part else ""))
    corpus.set_genders(genders)
    for name, sources in TRIAL_LISTS.items():
        if source := _find(root, sources):
            trials = read_trials(source)
            trials = replace(trials, ids=[_key(path) for path in trials.ids])
            missing = [key for key in trials.ids if key not in corpus.utt2spk]
            if not missing:
                corpus.trials[name] = trials
            elif len(missing) < len(trials.ids):
                log.warning("%s is left out: it needs audio that is not imported, %s", source, first_few(missing))
    return corpus


def is_corpus(root: Path) -> bool:
    """Whether the first recording in `root`, or in its folders such as voxceleb1, is laid out as VoxCeleb's are."""
    return any(map(_starts_with_utterance, _releases(root)))


def _starts_with_utterance(folder: Path) -> bool:
    return is_utterance((folder.name, *next(audio_files(folder), ((), ""))[0]))


def find_parts(root: Path) -> set[str]:
    """Which of dev and test the corpus has. A speaker whose part is not known counts as dev."""
    parts = _read_meta(root)[1]
    tested, found = _test_speakers(root, parts), set()
    for names in filter(is_utterance, (names for names, _ in _audio(root))):
        found.add(_part_of(root, names, parts, tested) or "dev")
        if len(found) == 2:
            break
    return found


def _releases(root: Path) -> list[Path]:
    """Folders such as voxceleb1 and voxceleb2, or else `root`. MUSAN and the like may lie beside those."""
    folders = [path for path in sorted(root.glob("[!.]*")) if path.is_dir()]
    if not any(_RELEASE.fullmatch(path.name) for path in folders):
        return [root]
    return list(filter(_starts_with_utterance, folders)) or [root]


def _audio(root: Path) -> Iterator[tuple[tuple[str, ...], str]]:
    for folder in _releases(root):
        for names, path in audio_files(folder):
            yield (*folder.relative_to(root).parts, *names), path


def _key(path: str) -> str:
    return safe_id(stem(path).replace("/", "-"))


def _test_speakers(root: Path, parts: dict[str, str]) -> set[str]:
    """Those who must not be trained on, whatever folder they lie in."""
    speakers = {f"id{number}" for number in _VOX1_TEST} | {name for name, part in parts.items() if part == "test"}
    if source := _find(root, TRIAL_LISTS["trials_o"]):
        speakers |= {path.partition("/")[0] for path in read_trials(source).ids}
    return speakers


def _part_of(root: Path, names: tuple[str, ...], parts: dict[str, str], tested: set[str]) -> str | None:
    speaker = names[-3]
    if speaker in tested:
        return "test"
    for folder in reversed((root.parent.name, root.name, *names[:-3])):
        if match := re.search(r"(?:^|[_-])(dev|train|test)(?:$|[_-](?:wav|aac))", folder):
            return "test" if match[1] == "test" else "dev"
    return parts.get(speaker, "dev" if int(speaker[2:]) in _VOX1 else None)


def _find(root: Path, names: tuple[str, ...]) -> Path | None:
    folders = [
        top / below for top in (root, *sorted(root.glob("[vV]ox*")), root.parent) for below in ("", "meta", "trials")
    ]
    return next((folder / name for name in names for folder in folders if (folder / name).is_file()), None)


def _read_meta(root: Path) -> tuple[dict[str, str], dict[str, str]]:
    """Each speaker's gender and part, from the meta files."""
    genders, parts = {}, {}
    for path in filter(None, (_find(root, ("vox1_meta.csv",)), _find(root, ("vox2_meta.csv",)))):
        header, *rows = [cells for _, cells in read_sheet(path)] or [[]]
        for row in rows:
            columns = dict(zip(map(column_name, header), row, strict=False))
            genders[row[0]] = columns.get("gender", "").lower()
            if "set" in columns:
                parts[row[0]] = columns["set"]
    return genders, parts
