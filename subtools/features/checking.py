"""The slow part of validate-data: reading the audio and archives that the tables point at."""

import numpy as np
from tqdm import tqdm

from subtools.audio.reader import AudioReader, ClipTable
from subtools.errors import DataError, SubtoolsError
from subtools.features.frontend import Frontend
from subtools.kaldi.archives import read_entry
from subtools.kaldi.datadir import FRONTEND
from subtools.kaldi.validation import Findings, Inspection


def check_contents(inspection: Inspection, *, audio: bool, archives: bool) -> None:
    """Add to the findings: a damaged frontend.json and, as asked, bad audio and bad archive entries."""
    data, findings = inspection.data, inspection.findings
    dim = None
    try:
        frontend = Frontend.load(data.path) if data.has(FRONTEND) else Frontend()
        dim = frontend.dim if frontend.takes_audio else None
    except SubtoolsError as error:
        findings.fault("a file is unreadable", str(error))
    if "a file is unreadable" in findings.faults:
        return

    def rows(name: str) -> dict[str, str]:
        return inspection.good_rows(name, Findings())[0] if data.has(name) else {}

    if audio and data.has("wav.scp"):
        _check_audio(inspection, ClipTable(data, read=rows), rows("utt2dur"))
    if archives and data.has("feats.scp"):
        _check_archives(inspection, rows("feats.scp"), rows("vad.scp"), rows("utt2num_frames"), dim)


def _usable(inspection: Inspection) -> "tqdm[str]":
    keys = [key for key in inspection.utt2spk if key not in inspection.findings.unusable]
    keys.sort(key=lambda key: inspection.utt2reco.get(key, ""))  # each recording is decoded once
    return tqdm(keys, unit="utt", disable=None, leave=False)


def _reject(findings: Findings, what: str, key: str, error: DataError) -> None:
    findings.fault(what, f"{key}: {error}")
    findings.unusable[key] = str(error)


def _check_audio(inspection: Inspection, clips: ClipTable, durations: dict[str, str]) -> None:
    with AudioReader() as reader:
        for key in _usable(inspection):
            try:
                reader.verify(clips[key])
                if key in durations and abs(float(durations[key]) - (seconds := reader.seconds(clips[key]))) > 0.05:
                    inspection.findings.correct("utt2dur", key, durations[key], seconds)
            except DataError as error:
                _reject(inspection.findings, "audio that cannot be used", key, error)


def _check_archives(
    inspection: Inspection, feats: dict[str, str], vad: dict[str, str], frames: dict[str, str], dim: int | None
) -> None:
    for key in _usable(inspection):
        try:
            features = read_entry(feats[key])
            if features.ndim != 2 or not features.size or not np.isfinite(features).all():
                raise DataError("its features are empty, not a matrix, or not finite")
            dim = dim or features.shape[1]
            if features.shape[1] != dim:
                raise DataError(f"its features have {features.shape[1]} columns, and the others {dim}")
            if key in frames and float(frames[key]) != len(features):
                inspection.findings.correct("utt2num_frames", key, frames[key], len(features))
            if key in vad and (decisions := len(read_entry(vad[key]))) != len(features):
                raise DataError(f"it has {len(features)} frames and {decisions} VAD decisions")
        except DataError as error:
            _reject(inspection.findings, "archive entries that cannot be used", key, error)
