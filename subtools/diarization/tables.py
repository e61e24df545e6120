"""Diarization of x-vectors that lie in Kaldi's tables."""

import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.backend.backend import Backend
from subtools.backend.transforms import Step, apply_steps, unit_length
from subtools.backend.vectors import Vectors, check_same_model
from subtools.diarization.clustering import cluster
from subtools.diarization.options import ClusterOptions
from subtools.diarization.pieces import Pieces
from subtools.diarization.turn_lists import is_audacity, is_json, read_entries
from subtools.diarization.turns import Turn, anonymous, window_turns
from subtools.errors import DataError, SubtoolsError, counted, excerpt, first_few
from subtools.kaldi.segments import Segment
from subtools.kaldi.tables import read_table

log = logging.getLogger(__name__)

_MANY_RECORDINGS = 5
_MORE_THAN_A_VOICE = 0.8  # the mean cosine of all vectors


def read_counts(path: Path | None, recordings: Mapping[str, object]) -> dict[str, int]:
    """A reco2num_spk, if there is one. The recordings that it lacks are named in a warning."""
    table = read_table(path) if path else {}
    for recording, count in table.items():
        if not count.isdecimal() or not int(count):
            raise SubtoolsError(f"{path}: {recording} has {excerpt(count)} speakers; expected a whole number from 1")
    if path and (lacking := [name for name in recordings if name not in table]):
        log.warning("%s has no count for %s", path, first_few(lacking, 20))
    return {recording: int(count) for recording, count in table.items()}


def read_segments(path: Path) -> dict[str, dict[str, Segment]]:
    """Each recording's segments, by their keys and in the order of time. Other tools' turn lists will do too."""
    parsed = _keyed_turns(path) if is_json(path) or is_audacity(path) else _segments(path)
    recordings: dict[str, dict[str, Segment]] = {}
    for key in sorted(parsed, key=lambda key: parsed[key].start):
        recordings.setdefault(parsed[key].recording, {})[key] = parsed[key]
    return recordings


def _segments(path: Path) -> dict[str, Segment]:
    parsed = {}
    for key, value in read_table(path).items():
        try:
            parsed[key] = Segment.parse(value)
        except DataError as error:
            raise SubtoolsError(f"{path}: {key}: {error}") from None
    return parsed


def _keyed_turns(path: Path) -> dict[str, Segment]:
    """The key of a turn is its id, or else its label."""
    parsed: dict[str, Segment] = {}
    for entry in read_entries(path):
        if (key := entry.key or entry.speaker) in parsed:
            raise SubtoolsError(f"{path} has {key} twice; each segment needs its x-vector's key as its id or label")
        parsed[key] = Segment(entry.recording, entry.start, entry.end, None)
    return parsed


def transformed(vectors: Vectors, backend: Backend) -> Array:
    check_same_model((backend.name, backend.model), (vectors.name, vectors.model))
    matrix = apply_steps(backend.steps, vectors.matrix)
    if backend.plda and len(backend.plda.mean) != matrix.shape[1]:
        raise SubtoolsError(
            f"the PLDA model has {len(backend.plda.mean)} dimensions and the vectors {matrix.shape[1]}; "
            "apply the transforms that it was trained behind"
        )
    return matrix


def cluster_segments(
    vectors: Vectors, segments: Path, backend: Backend | None, options: ClusterOptions, reco2num_spk: Path | None
) -> dict[str, list[Turn]]:
    """The turns of each recording, from the vectors of its segments. An end of -1 is looked up in reco2dur."""
    recordings, rows = read_segments(segments), {key: row for row, key in enumerate(vectors.keys)}
    listed = {key for own in recordings.values() for key in own}
    if listed.isdisjoint(rows):
        raise SubtoolsError(f"{segments} has none of the keys of {vectors.name}, such as {vectors.keys[0]}")
    for keys, source in ((listed - rows.keys(), vectors.name), (rows.keys() - listed, segments)):
        if keys:
            log.warning("left out %s that %s lacks: %s", counted(len(keys), "key"), source, first_few(sorted(keys)))
    backend = backend or _centring(vectors, len(recordings))
    is_centred = bool(backend.plda) or any(step.kind == "submean" for step in backend.steps)
    matrix, counts, turns = transformed(vectors, backend), read_counts(reco2num_spk, recordings), {}
    for recording, own in recordings.items():
        usable = [key for key in own if key in rows]
        spans = np.reshape([(own[key].start, own[key].end or _length(segments, recording)) for key in usable], (-1, 2))
        pieces = Pieces.of_windows(spans, matrix[[rows[key] for key in usable]], is_centred=is_centred)
        labels, warnings = cluster(pieces, options.with_count(counts.get(recording)), backend.plda)
        for warning in warnings:
            log.warning("%s: %s", recording, warning)
        turns[recording] = window_turns(spans, [anonymous(label) for label in labels])
    return turns


def _centring(vectors: Vectors, recordings: int) -> Backend:
    """Subtract the mean of all vectors, unless it is mostly the voice of a few speakers, whom that would scatter."""
    shared = np.square(unit_length(vectors.matrix).mean(0)).sum()
    is_safe = recordings >= _MANY_RECORDINGS or shared > _MORE_THAN_A_VOICE
    return Backend([Step("submean", vectors.matrix.mean(0))] if is_safe else [])


def _length(segments: Path, recording: str) -> float:
    table = segments.with_name("reco2dur")
    try:
        return float(read_table(table)[recording])
    except (SubtoolsError, KeyError, ValueError):
        raise SubtoolsError(f"a segment of {recording} ends at -1; give its length in {table}") from None
