"""make-features --normalized: what make-features, compute-vad and normalize-features write, in one pass."""

import io
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from subtools.arrays import Array
from subtools.errors import DataError
from subtools.features.frontend import Frontend
from subtools.features.tools.features import FeatureWorker, stored_features
from subtools.features.tools.normalization import NormalizeWorker, install_normalized
from subtools.files.atomic import scratch_directory
from subtools.files.locks import locked
from subtools.jobs.utterance_jobs import JobOptions
from subtools.jobs.worker import SECOND, Outputs
from subtools.kaldi.datadir import DataDir, check_output
from subtools.kaldi.matrices import read_array
from subtools.kaldi.skips import report_skips, skip_list
from subtools.kaldi.tables import read_table
from subtools.kaldi.writer import encode

_SKIPPED = "skipped"  # the table of the utterances that have raw features and no normalised ones, with the reasons


class OnePassWorker(FeatureWorker):
    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._whole, self._compress = Frontend.from_json(params[SECOND]), params["compress"]

    def __call__(self, key: str) -> Outputs:
        outputs = super().__call__(key)
        features, voiced = cast(Array, outputs["feats.scp"]), cast(Array | None, outputs.get("vad.scp"))
        if self._compress:  # normalize-features would start from the stored values
            outputs["feats.scp"] = entry = encode(features, compression="auto")
            features = read_array(io.BufferedReader(io.BytesIO(entry)))
        try:
            features = self._whole.normalize(features, voiced)
        except DataError as error:
            return outputs | {f"{SECOND}/{_SKIPPED}": str(error)}
        return outputs | {f"{SECOND}/feats.scp": features, f"{SECOND}/utt2num_frames": str(len(features))}


def make_both(data: DataDir, out: Path, frontend: Frontend, jobs: JobOptions, *, compress: bool) -> tuple[int, int]:
    """Store the raw features and the VAD in `data`, and make `out` after every step. Returns each one's utterances."""
    speakers = data.utt2spk
    check_output(out, data.path)
    raw = replace(frontend, cmn=None, voiced_only=False)
    params = {"compress": compress, SECOND: frontend.to_json()}
    with (
        locked(out),
        stored_features(OnePassWorker, data, raw, jobs, params, out) as result,
        scratch_directory(out / SECOND) as tables,  # `out` may lie on another file system than the jobs' tables
    ):
        shutil.copytree(result.tables / SECOND, tables, dirs_exist_ok=True)
        skipped = {key: reason for key, reason in result.skipped.items() if key in speakers}
        if (tables / _SKIPPED).exists():
            skipped |= read_table(tables / _SKIPPED)
            (tables / _SKIPPED).unlink()
        report_skips(skip_list(out, NormalizeWorker.name), skipped, len(speakers), jobs.max_bad)
        done = [key for key in result.done if key not in skipped]
        install_normalized(tables, out, data, done, frontend)
    return len(result.done), len(done)
