"""Writing a data directory's audio into tar shards, in parallel jobs."""

import json
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, ClipTable
from subtools.egs.shards import SIZES, Sample, encoded_audio, sample_key, write_shard
from subtools.errors import DataError, SubtoolsError
from subtools.features.extractors.base import FeatureOptions
from subtools.files import absolute
from subtools.files.records import write_json
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.tables import read_table


class Cuts(NamedTuple):
    """The samples to make of an utterance."""

    key: str
    speaker: str
    spans: Sequence[tuple[int, int]]  # first audio sample, and length


class PackWorker(Worker):
    """Its table `groups` has lines of `utterance shard place speaker first+length ...`."""

    name = "make-egs"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._out, self._rate, self._lines = Path(params["out"]), params["rate"], data.table("groups")
        self._clips, self._reader = ClipTable(data, params["channel"]), AudioReader(self._rate)
        self.notes = self._reader.notes
        self._suffix, self._shard = "wav" if params.get("as_wav") else "flac", ""
        self._held: dict[int, list[Sample]] = {}

    def __call__(self, key: str) -> Outputs:
        shard, place, speaker, *spans = self._lines[key].split(" ")
        if shard != self._shard:
            self.finish()
            self._shard = shard
        audio, samples = self._reader.read(self._clips[key]), []
        for number, (first, length) in enumerate(map(int, span.split("+")) for span in spans):
            if len(audio) < first + length - self._rate // 100:
                raise DataError("its audio is shorter than utt2dur says; run compute-durations again")
            facts = {"speaker": speaker, "utterance": key, "start": first / self._rate}
            files = {self._suffix: self._encoded(audio[first : first + length]), "json": json.dumps(facts).encode()}
            samples.append(Sample(f"{sample_key(key)}-{number}", files))
        self._held[int(place)] = samples
        return {"packed": f"{shard} {len(samples)}"}

    def _encoded(self, audio: Array) -> bytes:
        peak = max(float(audio.max(initial=0)) / 32767, float(audio.min(initial=0)) / -32768, 1)
        return encoded_audio(np.rint(audio / peak).astype(np.int16), self._rate, self._suffix)  # never clipped

    def finish(self) -> None:
        if self._shard:
            write_shard(self._out / self._shard, (one for place in sorted(self._held) for one in self._held[place]))
        self._held = {}


def pack_shards(
    data: DataDir,
    out: Path,
    parts: dict[str, list[Cuts]],
    size: int,
    options: FeatureOptions,
    jobs: JobOptions,
    withdraw: Callable[[], None],
    *,
    as_wav: bool = False,
) -> dict[str, dict[str, int]]:
    """Write out/<part>/000000.tar and so on, of about `size` samples in the order given. Returns their counts.

    Earlier shards may be the only copy of their audio, so they stay until all the new ones are whole. Then `withdraw`
    is called, and they are replaced.
    """
    clips, groups = ClipTable(data), {}
    counts: dict[str, dict[str, int]] = {part: {} for part in parts}
    for part, utterances in parts.items():
        before = np.cumsum([0, *(len(cuts.spans) for cuts in utterances)])[:-1]
        numbers = np.unique(before // size, return_inverse=True)[1].tolist()
        # Read in the order of the recordings, so that one is decoded once for each shard.
        for at in sorted(range(len(utterances)), key=lambda at: (numbers[at], clips[utterances[at].key][:2])):
            key, speaker, spans = utterances[at]
            counts[part][name := f"{numbers[at]:06}.tar"] = 0
            groups[key] = f"{part}/{name} {at} {speaker} " + " ".join(f"{first}+{length}" for first, length in spans)
    staging = absolute(out) / ".new-shards"
    params = {"out": str(staging), "rate": options.rate, "channel": options.channel, "as_wav": as_wav}
    with map_utterances(PackWorker, params, data, out, jobs, from_audio=True, groups=groups) as result:
        for value in read_table(result.tables / "packed").values():
            shard, count = value.split()
            counts[shard.partition("/")[0]][shard.partition("/")[2]] += int(count)
    if sum(counts["train"].values()) < 2:
        raise SubtoolsError(f"fewer than two utterances of {data.path} are left to train on")
    withdraw()
    for part, sizes in counts.items():
        for name in sizes:
            (out / part).mkdir(exist_ok=True)
            shutil.move(staging / part / name, out / part / name)
        for old in (out / part).glob("[0-9]" * 6 + ".tar"):
            if old.name not in sizes:
                old.unlink()
        if sizes or (out / part).exists():
            write_json(out / part / SIZES, sizes)
    shutil.rmtree(staging)
    return counts
