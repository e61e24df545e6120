"""make-features: raw features from audio."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from subtools.features.detectors.base import Detector
from subtools.features.extractors.base import FeatureOptions
from subtools.features.frontend import Frontend
from subtools.features.sources import AudioFeatures
from subtools.features.tools.vad import vad_entry
from subtools.jobs.utterance_jobs import JobOptions, Mapped, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import FEATURE_FILES, DataDir, install_tables


class FeatureWorker(Worker):
    name = "make-features"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._frontend = Frontend.from_json(params["frontend"])
        self._audio = AudioFeatures(data, self._frontend.options, self.notes)

    def __call__(self, key: str) -> Outputs:
        frames = self._audio(key, dither=True)
        seconds = self._audio.reader.seconds(self._audio.clips[key])
        outputs: Outputs = {"feats.scp": frames.features, "utt2num_frames": str(len(frames.features))}
        outputs["utt2dur"] = f"{seconds:.10g}"
        if self._frontend.vad:
            voiced = self._frontend.detect(frames, lambda: self._audio.audio(key))
            outputs["vad.scp"] = vad_entry(voiced, self._frontend.vad)
        return outputs


def make_features(
    data: DataDir, options: FeatureOptions, jobs: JobOptions, *, vad: Detector | None = None, compress: bool = False
) -> int:
    """Write feats.scp, utt2num_frames and utt2dur, and with `vad` also vad.scp. Returns the utterances done."""
    with stored_features(FeatureWorker, data, Frontend(options, vad=vad), jobs, {"compress": compress}) as result:
        return len(result.done)


@contextmanager
def stored_features(
    worker: type[FeatureWorker],
    data: DataDir,
    frontend: Frontend,
    jobs: JobOptions,
    params: dict[str, Any],
    second: Path | None = None,
) -> Iterator[Mapped]:
    """Run the jobs and put their tables into `data`. The block may then do the same for a `second` directory."""
    data.require("wav.scp", "features are made from audio")
    frontend.options.extractor()  # refuses impossible filters before any job starts
    params = {"frontend": frontend.to_json(), **params}
    with map_utterances(worker, params, data, data.path, jobs, from_audio=True, second=second) as result:
        frontend.save(result.tables)
        install_tables(result.tables, data.path, remove=FEATURE_FILES)
        yield result
