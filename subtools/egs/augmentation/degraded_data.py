"""Degraded copies of a development set, with trials, so that calibration meets the audio that users will bring."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from subtools.arrays import Array
from subtools.audio import effects
from subtools.audio.reader import AudioReader, ClipTable
from subtools.corpora.layouts import sound_clips
from subtools.errors import DataError, SubtoolsError, counted, first_few
from subtools.features.sources import seeded_by
from subtools.files.atomic import scratch_directory
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir, check_output, group_by_speaker, install_tables, table_names
from subtools.kaldi.enrollment import enrolled_keys
from subtools.kaldi.tables import write_table
from subtools.kaldi.trials import Pairs, write_trials
from subtools.kaldi.writer import Wave

_SECONDS = (0.7, 16.0)  # the range of a crop's length, which is drawn evenly on a log scale
_SNR = (0.0, 20.0)  # decibels
_REVERB, _NOISE, _TELEPHONE = 0.25, 0.3, 0.45  # the share of copies that get each
_STAYS_AT_8K = 0.3  # the share of the telephone copies
_DRAWS = 100_000  # of targets, and of non-targets


@dataclass(frozen=True)
class Degradation:
    """How to make the copies. Without folders of `noise` or `rirs`, those sounds are generated."""

    copies: int  # of each utterance; a quarter as many of one that is in no target trial
    noise: Sequence[str] = ()
    rirs: Sequence[str] = ()
    rate: int = 16000
    seed: int = 0

    def banks(self) -> list[effects.SoundBank | None]:
        """The noises, and the rooms."""
        clips = [[clip for path in paths for clip in sound_clips(Path(path))] for paths in (self.noise, self.rirs)]
        return [effects.SoundBank(some, self.rate) if some else None for some in clips]


class DegradeWorker(Worker):
    """Crops an utterance, then perhaps adds a room, noise and a telephone line, each drawn on its own."""

    name = "degrade-data"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._plan = Degradation(**params["plan"])
        self._clips, self._reader = ClipTable(data), AudioReader(self._plan.rate)
        self._reader.warns_of_upsampling = False
        self._noises, self._rooms = self._plan.banks()
        self.notes = self._reader.notes

    def __call__(self, key: str) -> Outputs:
        rng, rate, clip = seeded_by(key, self._plan.seed), self._plan.rate, self._clips[key]
        whole = self._reader.seconds(clip)
        seconds = min(float(np.exp(rng.uniform(*np.log(_SECONDS)))), whole)
        start = clip.start + rng.uniform(0, whole - seconds)
        samples = self._reader.read(clip._replace(start=start, end=start + seconds) if seconds < whole else clip)
        if not len(samples):
            raise DataError("it has no samples")
        if rng.random() < _REVERB:
            room = self._rooms.impulse_response(rng) if self._rooms else effects.generated_room(rng, rate)
            samples = effects.reverberate(samples, room)
        if rng.random() < _NOISE:
            sound = self._noises.sound if self._noises else effects.generated_noise
            samples = effects.mix(samples, sound(rng, len(samples)), rng.uniform(*_SNR))
        if rng.random() < _TELEPHONE:
            samples = effects.telephone(effects.unclipped(samples), rate, band_pass=rng.random() < 0.5)
            if rng.random() < _STAYS_AT_8K:
                rate = 8000
            else:
                samples = _upsampled(samples, rate, rng)
        return {"wav.scp": Wave(rate, effects.unclipped(samples))}


def _upsampled(samples: Array, rate: int, rng: np.random.Generator) -> Array:
    """Raise 8 kHz to `rate` in one of the usual ways. Networks hear what each leaves in the empty band."""
    places = np.arange(len(samples) * rate // 8000) * 8000 / rate
    match rng.choice(["sinc", "short filter", "linear", "nearest", "hiss"]):
        case "linear":
            return np.interp(places, np.arange(len(samples)), samples)
        case "nearest":
            return samples[places.astype(int)]
        case "hiss":
            wide = effects.upsampled(samples, 8000, rate, sharp=True)
            return effects.mix(wide, effects.generated_noise(rng, len(wide)), rng.uniform(15, 40))
        case way:
            return effects.upsampled(samples, 8000, rate, sharp=way == "sinc")


def degrade_data(
    data: DataDir, trials: Pairs, models: Mapping[str, str], out: Path, plan: Degradation, jobs: JobOptions
) -> None:
    """Make the data directory `out`, whose trials are `trials` with a random copy on each side.

    `models` has the utterances of any enrolled models that the trials name.
    """
    check_output(out, data.path)
    data.require("wav.scp", "degraded copies are made from audio")
    data.require("utt2spk", "write it with lines of `utterance speaker`")
    plan.banks()  # refuses a missing folder before any job starts
    if trials.values is None or len(np.unique(trials.values)) < 2:
        raise SubtoolsError("degraded copies need development trials with both targets and non-targets")
    groups = _utterances(data, trials, models)
    copies = _copy_names(groups, trials, plan.copies)
    originals = {copy: key for key, names in copies.items() for copy in names}
    with scratch_directory(out.with_name(f"{out.name}-source")) as source:
        _write_source(data, originals, source)
        with map_utterances(
            DegradeWorker, {"plan": asdict(plan)}, DataDir(source), out, jobs, from_audio=True
        ) as result:
            utt2spk = {copy: data.utt2spk[originals[copy]] for copy in result.done}
            spk2utt = {speaker: " ".join(keys) for speaker, keys in group_by_speaker(utt2spk).items()}
            write_table(result.tables / "utt2spk", utt2spk)
            write_table(result.tables / "spk2utt", spk2utt)
            write_table(result.tables / "utt2uniq", {copy: originals[copy] for copy in utt2spk})
            choices = [[copy for key in keys for copy in copies[key] if copy in utt2spk] for keys in groups]
            write_trials(result.tables / "trials", _copy_trials(trials, choices, plan.seed))
            install_tables(result.tables, out, remove=table_names(out))


def _utterances(data: DataDir, trials: Pairs, models: Mapping[str, str]) -> list[list[str]]:
    """For each id of the trials, the utterances behind it."""
    keys = data.utterances
    groups = [[keys[at]] if at >= 0 else [] for at in trials.positions_in(keys)]
    for at, name in enumerate(trials.ids):
        if name in models:
            groups[at] = [key for key in enrolled_keys(models[name], data.utt2spk) if key in data.utt2spk]
    if unknown := [name for name, group in zip(trials.ids, groups, strict=True) if not group]:
        raise SubtoolsError(
            f"the trials name {counted(len(unknown), 'id')} that {data.path} lacks: {first_few(unknown)}"
        )
    return groups


def _copy_names(groups: list[list[str]], trials: Pairs, count: int) -> dict[str, list[str]]:
    """Targets are scarce and non-targets plenty, so the utterances that give targets get most of the copies."""
    is_target = trials.values == 1
    counts = {key: -(-count // 4) for keys in groups for key in keys}
    counts |= {key: count for at in np.union1d(trials.enroll[is_target], trials.test[is_target]) for key in groups[at]}
    return {key: [f"{key}-copy{number}" for number in range(1, total + 1)] for key, total in counts.items()}


def _write_source(data: DataDir, originals: Mapping[str, str], out: Path) -> None:
    """A data directory in which each copy is still its original's audio."""
    for name in ("utt2spk", "utt2channel", "segments" if data.has("segments") else "wav.scp"):
        if table := data.table(name):
            write_table(out / name, {copy: table[key] for copy, key in originals.items() if key in table})
    if data.has("segments"):
        write_table(out / "wav.scp", data.table("wav.scp"))


def _copy_trials(trials: Pairs, choices: list[list[str]], seed: int) -> Pairs:
    """Draw trials, and for each side one of its id's `choices`."""
    rng, counts = np.random.default_rng(seed), np.array([len(names) for names in choices])
    ids, places = np.unique([name for names in choices for name in names], return_inverse=True)
    firsts, usable = np.cumsum(counts) - counts, (counts[trials.enroll] > 0) & (counts[trials.test] > 0)
    drawn = []
    for label in (0, 1):
        if len(rows := np.flatnonzero(usable & (trials.values == label))):
            rows = rng.choice(rows, _DRAWS)
            sides = [
                places[firsts[side] + rng.integers(counts[side])] for side in (trials.enroll[rows], trials.test[rows])
            ]
            drawn.append(np.stack([*sides, np.full(_DRAWS, label)]))
    enroll, test, labels = np.unique(np.concatenate(drawn, axis=1), axis=1)
    return Pairs(ids.tolist(), enroll, test, labels.astype(np.float64))
