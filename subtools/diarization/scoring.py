"""The diarization error rate (DER) and the Jaccard error rate (JER) of a set of recordings."""

import logging
from collections.abc import Mapping
from typing import Any

from subtools.diarization.alignment import CONVENTIONS, Alignment, Convention, Errors
from subtools.diarization.reference import Reference, Truth
from subtools.diarization.rttm import Recordings
from subtools.errors import SubtoolsError, counted, first_few
from subtools.kaldi.tables import c_sorted

log = logging.getLogger(__name__)

RATES = ("der", "miss", "false_alarm", "confusion", "jer")


def align(reference: Reference, system: Recordings, convention: Convention) -> dict[str, Alignment]:
    """The recordings to score: those of the UEM, or else those of both sides."""
    names = reference.turns.keys() | system.keys() if reference.listed is None else reference.listed
    return {
        name: Alignment(reference.recordings.get(name, Truth()), system.get(name, ()), convention)
        for name in c_sorted(names)
    }


def check_names(reference: Reference, system: Recordings) -> None:
    """Warn of each recording that one of the files lacks, and say what becomes of it."""
    truth, uem = reference.turns, reference.listed
    if not truth:
        raise SubtoolsError("the reference has no speaker turns, so there is nothing to score against")
    if uem is not None and uem.isdisjoint(truth):
        raise SubtoolsError(
            f"the UEM's recordings ({first_few(sorted(uem)) or 'none'}) are not the reference's "
            f"({first_few(sorted(truth))})"
        )
    listed = truth.keys() | system.keys()
    scored = listed if uem is None else set(uem)
    for names, fate in (
        (scored & truth.keys() - system.keys(), "not in the system's output, and so all missed"),
        (scored & system.keys() - truth.keys(), "not in the reference, and so all false alarm"),
        (listed - scored, "not in the UEM, and so not scored"),
        (scored - listed, "only in the UEM"),
    ):
        if names:
            log.warning("%s %s: %s", counted(len(names), "recording"), fate, first_few(c_sorted(names), 20))


def score_record(alignments: Mapping[str, Alignment], convention: Convention) -> dict[str, Any]:
    """The figures of all recordings together, with the convention, and those of each under `recordings`."""
    errors = {name: alignment.errors() for name, alignment in alignments.items()}
    return {
        **Errors.pooled(errors.values()).figures(),
        "convention": convention.name,
        "collar": convention.collar,
        "skip_overlap": convention.skip_overlap,
        "recordings": {name: own.figures() for name, own in errors.items()},
    }


def all_conventions(reference: Reference, system: Recordings) -> dict[str, dict[str, float]]:
    """The pooled rates under each convention that leaves any speech to score."""
    records = {name: score_record(align(reference, system, one), one) for name, one in CONVENTIONS.items()}
    return {name: {key: record[key] for key in RATES} for name, record in records.items() if record["der"] is not None}
