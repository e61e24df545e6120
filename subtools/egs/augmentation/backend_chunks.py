"""Chunks of a training set as a data directory, so that a back end can learn how one speaker's vectors vary."""

from dataclasses import replace
from pathlib import Path

from subtools.audio.reader import ClipTable
from subtools.egs.augmentation.augmented_data import augment_data
from subtools.egs.settings import AugmentSettings
from subtools.features.sources import seeded_by
from subtools.files.atomic import scratch_directory
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import DataDir, group_by_speaker, new_data_dir, write_speakers
from subtools.kaldi.tables import write_table

_LEAST = 4  # pieces of each speaker


def cut_pieces(
    data: DataDir,
    out: Path,
    augment: AugmentSettings,
    jobs: JobOptions,
    *,
    seconds: float,
    count: int,
    rate: int,
    seed: int,
) -> None:
    """Make `out`, with about `count` random pieces, equally many of each speaker, augmented at their own speed."""
    data.require("utt2dur", f"run `subtools compute-durations {data.path}`")
    if not (augment.rirs or augment.noise or augment.babble):
        with new_data_dir(out, data.path) as target:
            _write_segments(data, target, seconds, count, seed)
        return
    with scratch_directory(out.with_name(f"{out.name}-source")) as source:
        _write_segments(data, source, seconds, count, seed)
        plain_speed = replace(augment, speeds=(1.0,))
        augment_data(DataDir(source), out, plain_speed, jobs, rate=rate, prefix=None, seed=seed)


def _write_segments(data: DataDir, out: Path, seconds: float, count: int, seed: int) -> None:
    clips, durations, recordings = ClipTable(data), data.numbers("utt2dur"), data.utt2reco()
    speakers = group_by_speaker({key: speaker for key, speaker in data.utt2spk.items() if key in durations})
    segments, utt2spk = {}, {}
    for speaker, keys in speakers.items():
        rng = seeded_by(speaker, seed)
        rng.shuffle(keys)
        for number in range(max(count // len(speakers), _LEAST)):
            key = keys[number % len(keys)]
            clip, length = clips[key], min(seconds, durations[key])
            start = clip.start + rng.uniform(0, durations[key] - length)
            channel = "" if clip.channel is None else f" {clip.channel}"
            segments[f"{key}-{number}"] = f"{recordings.get(key, key)} {start:.3f} {start + length:.3f}{channel}"
            utt2spk[f"{key}-{number}"] = speaker
    write_speakers(out, utt2spk)
    write_table(out / "segments", segments)
    write_table(out / "wav.scp", data.table("wav.scp"))
