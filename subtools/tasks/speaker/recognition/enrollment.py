"""Adding speakers to a store: from recordings, from a corpus, from embeddings, or from another store."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import Clip
from subtools.backend.backend import Backend
from subtools.backend.vectors import ORIGIN, Vectors, check_same_model, read_vectors
from subtools.errors import DataError, SubtoolsError, counted, first_few
from subtools.features.conditions import Conditions
from subtools.files import absolute, digest, file_digest
from subtools.kaldi.streams import file_location
from subtools.kaldi.tables import read_table
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.embedding import MIN_SPEECH
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.recognition import store
from subtools.tasks.speaker.recognition.doubts import warn_of_doubts
from subtools.tasks.speaker.recognition.gallery import Gallery, OpenStore
from subtools.tasks.speaker.recognition.screening import Screened, screen
from subtools.tasks.speaker.recognition.store import Contents, Entry, speaker_name

log = logging.getLogger(__name__)

Reasons = dict[str, str]  # why each recording was left out
_MOST_CHANNELS = 64


def enroll(
    speakers: OpenStore,
    speaker: str,
    items: Sequence[Audio],
    sample_rate: int | None,
    channel: int | None,
    replace: bool,
) -> None:
    """Add recordings of one speaker: all of them, or none."""
    name = speaker_name(speaker)
    if not items:
        raise SubtoolsError(f"there is no recording to enrol for {name}")
    found, results = screen(speakers.model, items, sample_rate, channel)
    if reasons := [result.reason for result in results if result.reason]:
        raise DataError(f"nothing is enrolled: {'; '.join(reasons)}")
    _add(speakers, _of_recordings([name] * len(items), items, found, results), replace)


def enroll_usable(
    speakers: OpenStore, speaker: str, items: Sequence[Audio | Clip], sample_rate: int | None, replace: bool
) -> None:
    """Add those of one speaker's recordings that are usable, of which there must be one."""
    found, results = screen(speakers.model, items, sample_rate, None)
    if all(result.reason for result in results):
        raise DataError(f"nothing is enrolled: {'; '.join(str(result.reason) for result in results)}")
    _add(speakers, _of_recordings([speaker_name(speaker)] * len(items), items, found, results), replace)


def enroll_vectors(speakers: OpenStore, names: Sequence[str], vectors: Vectors, replace: bool) -> None:
    """Add embeddings, each to the speaker of its place in `names`."""
    _add(speakers, _of_vectors(speakers, names, vectors), replace)


def enroll_corpus(speakers: OpenStore, corpus: Path, channel: int | None, encoding: str, replace: bool) -> Reasons:
    """Add everyone in a corpus, in a directory that `extract` wrote, or in another store."""
    if (corpus / store.MANIFEST).exists():
        new, reasons = _from_store(speakers, store.read_store(corpus))
    elif (corpus / ORIGIN).exists():
        new, reasons = _from_xvectors(speakers, corpus)
    else:
        from subtools.tasks.speaker.data.labelled_clips import labelled_clips  # would slow every start

        names, clips, skipped = labelled_clips(corpus, encoding)
        new, reasons = _from_clips(speakers, [speaker_name(name) for name in names], clips, channel)
        reasons = skipped | reasons
    for reason in reasons.values():
        log.warning("left out: %s", reason)
    if not new.entries:
        raise DataError(f"nothing is enrolled: none of the {counted(len(reasons), 'recording')} is usable")
    _add(speakers, new, replace)
    return reasons


def _add(speakers: OpenStore, new: Contents, replace: bool) -> None:
    model, added = speakers.model, set(new.entries)
    contents = speakers.update(lambda old: (old.without(new.speakers) if replace else old).joined(new))
    rows = [row for name in new.speakers for row in contents.speakers[name] if contents.entries[row] in added]
    warn_of_doubts(Gallery(contents, model.backend if model.backend_fits else Backend()), rows)


def _from_clips(
    speakers: OpenStore, names: list[str], clips: list[Clip], channel: int | None
) -> tuple[Contents, Reasons]:
    found, results = screen(speakers.model, clips, None, channel)
    if lost := set(names) - {name for name, result in zip(names, results, strict=True) if not result.reason}:
        log.warning("no recording is usable of %s: %s", counted(len(lost), "speaker"), first_few(sorted(lost), 20))
    reasons = {result.name: result.reason for result in results if result.reason}
    return _of_recordings(names, clips, found, results), reasons


def _from_xvectors(speakers: OpenStore, folder: Path) -> tuple[Contents, Reasons]:
    vectors = read_vectors(str(folder))
    check_same_model(("the store", speakers.model.identity), (vectors.name, vectors.model))
    utt2spk, conditions = read_table(folder / "xvector.utt2spk"), vectors.measured()
    reasons = {key: f"{key} has no speaker in xvector.utt2spk" for key in vectors.keys if key not in utt2spk}
    if conditions is not None:
        silent = [vectors.keys[row] for row in np.flatnonzero(conditions[:, 0] < MIN_SPEECH)]
        reasons |= {key: f"{key} has less than {MIN_SPEECH} s of speech" for key in silent}
    usable = vectors.take(np.flatnonzero([key not in reasons for key in vectors.keys]))
    return _of_vectors(speakers, [utt2spk[key] for key in usable.keys], usable), reasons


def _from_store(speakers: OpenStore, old: Contents) -> tuple[Contents, Reasons]:
    """Another model's recordings are embedded again, if their files are still there and unchanged."""
    if old.model == speakers.model.identity:
        return old, {}
    names, clips, reasons, digest_of = [], list[Clip](), {}, cache(file_digest)
    for entry in old.entries:
        try:
            clips.append(_clip_of(entry, digest_of))
            names.append(entry.speaker)
        except DataError as error:
            reasons[entry.source or entry.key] = f"a recording of {entry.speaker}: {error}"
    if lost := old.speakers.keys() - set(names):
        log.warning("no recording is left of %s: %s", counted(len(lost), "speaker"), first_few(sorted(lost), 20))
    new, unusable = _from_clips(speakers, names, clips, None)
    return new, reasons | unusable


def _clip_of(entry: Entry, digest_of: Callable[[Path], str]) -> Clip:
    if not entry.source:
        raise DataError("it was not enrolled from a file")
    try:
        file = digest_of(Path(entry.source)) if Path(entry.source).is_file() else None
    except OSError as error:
        raise DataError(f"{entry.source}: {error.strerror}") from error
    if file is None:
        raise DataError(f"{entry.source} no longer exists")
    for channel in range(_MOST_CHANNELS):  # only the entry's digest records it
        if _content(file, channel, entry.span) == entry.content:
            start, end = entry.span or (0.0, None)
            return Clip(file_location(entry.source), start, end, channel, is_segment=bool(entry.span))
    raise DataError(f"{entry.source} has changed since it was enrolled")


def _of_recordings(
    names: list[str], items: Sequence[Audio | Clip], found: Vectors, results: list[Screened]
) -> Contents:
    """The entries of the usable ones among the screened items."""
    assert found.model
    assert found.conditions is not None
    entries, rows, digest_of = [], [], cache(file_digest)
    for name, item, result in zip(names, items, results, strict=True):
        if result.reason or result.row is None:
            continue
        file = recordings.file_of(item)
        span = (item.start, item.end) if file and isinstance(item, Clip) and item.is_segment else None
        content = _content(digest_of(file) if file else _vector_digest(found.matrix[result.row]), result.channel, span)
        seconds, conditions = round(float(found.seconds()[result.row]), 3), Conditions(*found.conditions[result.row])
        entries.append(Entry(name, str(absolute(file)) if file else "", content, seconds, str(conditions), span))
        rows.append(result.row)
    return Contents(found.model, entries, found.matrix[rows])


def _of_vectors(speakers: OpenStore, names: Sequence[str], vectors: Vectors) -> Contents:
    is_timed = vectors.speech is not None or bool(vectors.table("utt2speech"))
    seconds = vectors.seconds().round(3).tolist() if is_timed else [0.0] * len(vectors)
    measured = vectors.measured()
    conditions = [""] * len(vectors) if measured is None else [str(Conditions(*row)) for row in measured.tolist()]
    entries = [
        Entry(speaker_name(name), "", _content(_vector_digest(vector), None, None), length, text)
        for name, vector, length, text in zip(names, vectors.matrix, seconds, conditions, strict=True)
    ]
    return Contents(speakers.model.identity, entries, vectors.matrix)


def _content(source_digest: str, channel: int | None, span: Sequence[float | None] | None) -> str:
    return digest([source_digest, channel or 0, *(span or ())])


def _vector_digest(vector: Array) -> str:
    return hashlib.sha256(vector.tobytes()).hexdigest()
