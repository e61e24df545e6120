"""`check-labels`: a corpus is imported and embedded, and its labels are checked."""

import logging
from pathlib import Path
from typing import Any

from subtools.backend.label_checks import Limits
from subtools.backend.vectors import read_vectors
from subtools.errors import counted
from subtools.files.guard import check_directory, protect
from subtools.files.records import write_json
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir, check_output
from subtools.tasks.speaker.data.check_labels import find_faults, write_cleaned
from subtools.tasks.speaker.data.preparation import prepare_whole
from subtools.tasks.speaker.evaluation.second_voices import second_voices
from subtools.tasks.speaker.evaluation.test_model import extract_if_stale
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.extraction import ExtractOptions

log = logging.getLogger(__name__)


def check_corpus(
    model: ModelDescription,
    corpus: Path,
    out: Path,
    experiment: Experiment,
    options: ExtractOptions,
    jobs: JobOptions,
    limits: Limits,
    clean: Path | None = None,
) -> tuple[dict[str, Any], DataDir]:
    """Write out/findings.json, and in `clean` a data directory without the faults. Returns findings and data."""
    check_directory(out, names=())
    if clean:
        check_output(clean, corpus, out, out / "checked_data")
    data = prepare_whole(corpus, out / "checked_data", experiment, [out])
    extract_if_stale(model, data, out / "checked_xvectors", options, jobs)
    findings = find_faults(data, read_vectors(str(out / "checked_xvectors")), limits)
    mixed = second_voices(model, data, out / "checked_xvectors", options, jobs)
    findings["second_voices"] = [{"utterance": key, "where": place} for key, place in mixed.items()]
    protect(out / "findings.json")
    write_json(out / "findings.json", findings)
    if clean:
        write_cleaned(data, findings, clean)
        log.info("wrote %s, with %s", clean, counted(len(DataDir(clean).utterances), "utterance"))
    return findings, data
