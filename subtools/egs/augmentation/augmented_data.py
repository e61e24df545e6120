"""An augmented copy of a data directory, for training on stored features."""

from pathlib import Path
from typing import Any

from subtools.audio.effects import change_speed, speed_prefix, unclipped
from subtools.audio.reader import AudioReader, ClipTable
from subtools.egs.augmentation.noise_reverb import AudioAugmenter
from subtools.egs.settings import AugmentSettings
from subtools.errors import DataError, SubtoolsError
from subtools.features.sources import seeded_by
from subtools.files.text import fields
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import FEATURE_FILES, DataDir, check_output, install_tables, table_names
from subtools.kaldi.dataops import copy_tables
from subtools.kaldi.tables import read_table, write_table
from subtools.kaldi.writer import Wave
from subtools.settings import recorded


class AugmentWorker(Worker):
    name = "augment-data"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._params, self._clips, self._reader = params, ClipTable(data), AudioReader(params["rate"])
        self._augment = AudioAugmenter(AugmentSettings(**params["settings"]), params["rate"])
        self.notes = self._reader.notes

    def __call__(self, key: str) -> Outputs:
        params = self._params
        samples = change_speed(self._reader.read(self._clips[key]), params["settings"]["speeds"][0])
        if not len(samples):
            raise DataError("it has no samples")
        samples = unclipped(self._augment(samples, seeded_by(params["prefix"] + key, params["seed"])))
        return {"wav.scp": Wave(params["rate"], samples), "utt2dur": f"{len(samples) / params['rate']:.10g}"}


def augment_data(
    data: DataDir, out: Path, settings: AugmentSettings, jobs: JobOptions, *, rate: int, prefix: str | None, seed: int
) -> int:
    """Make `out`, with its audio in archives. At another speed its speakers are new."""
    speed = settings.speeds[0]
    effects = [
        name for name, on in (("reverb", settings.rirs), ("noise", settings.noise), ("babble", settings.babble)) if on
    ]
    if speed == 1 and not effects:
        raise SubtoolsError("nothing to do: give --speed, --rirs, --noise or --babble")
    if prefix is None:
        prefix = "".join(f"{name}-" for name in effects)
    prefix = speed_prefix(speed) + prefix
    if fields(prefix.strip()) != [prefix]:
        raise SubtoolsError(f"the prefix {prefix!r} must be one word")
    check_output(out, data.path)
    data.require("wav.scp", "augmentation changes audio")
    data.require("utt2spk", "write it with lines of `utterance speaker`")
    AudioAugmenter(settings, rate)  # refuses a missing folder before any job starts
    params = {"settings": recorded(settings), "rate": rate, "prefix": prefix, "seed": seed}
    with map_utterances(AugmentWorker, params, data, out, jobs, from_audio=True) as result:
        for name in ("wav.scp", "utt2dur"):
            table = read_table(result.tables / name)
            write_table(result.tables / name, {prefix + key: value for key, value in table.items()})
        void = {*FEATURE_FILES, "wav.scp", "segments", "utt2dur", "utt2channel", "utt2uniq"}
        void |= {
            name for name in data.files() if data.kind(name) == "recording" or (speed != 1 and name.endswith(".ctm"))
        }
        copy_tables(
            data, {result.tables: result.done}, leave_out=void, prefix=prefix, speaker_prefix=speed_prefix(speed)
        )
        originals = data.table("utt2uniq")
        write_table(result.tables / "utt2uniq", {prefix + key: originals.get(key, key) for key in result.done})
        install_tables(result.tables, out, remove=table_names(out))
    return len(result.done)
