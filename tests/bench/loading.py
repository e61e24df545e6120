"""One loader worker: on the device path after AAC is decoded once, against one that does everything from the AAC."""

from statistics import median

import numpy as np
import soundfile

from tests.bench.measuring import Timing, functions, in_child, measure, show

UTTERANCES, SECONDS = 64, 8  # as long as VoxCeleb2's, on average
EVERY_EXAMPLE = (
    "{{aug: specaugment, speeds: [0.9, 1, 1.1], rirs: {0}/rooms, reverb_prob: 1, noise: {0}/sounds, noise_prob: 1}}"
)
BABBLE = "augment={{babble: {0}/voices, babble_prob: 1}}"
# By name: the options of make-egs, and whether the worker leaves the computing to the device.
SIDES = {
    "aac": ("--type wav --decode none --overlap 0", False),
    "decoded": ("--type wav --overlap 0.95", True),
    "decoded, in NumPy": ("--type wav --overlap 0", False),
    "shards of FLAC": ("--type shards", True),
    "shards of WAV": ("--type shards --decode all", True),
}


def write_corpus(folder, data):
    """Speech as AAC, and sounds as in MUSAN and RIRS_NOISES: 16-bit WAV, with long noises."""
    from tests.support import write_audio, write_lines

    def joined(files):
        return np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files])

    speech = joined(sorted((data / "librispeech/train").rglob("*.flac"))[:UTTERANCES])
    files = [
        write_audio(folder / f"aac/{at}.m4a", samples)
        for at, samples in enumerate(np.resize(speech, (UTTERANCES, SECONDS * 16000)))
    ]
    # A shard gives one chunk of each sample, so shards get each file many times.
    for name, count in (("few", UTTERANCES), ("many", 16 * UTTERANCES)):
        write_lines(folder / name / "wav.scp", [f"u{at:04} {files[at % UTTERANCES]}" for at in range(count)])
        write_lines(folder / name / "utt2spk", [f"u{at:04} s{8 * at // count}" for at in range(count)])
        write_lines(folder / name / "utt2dur", [f"u{at:04} {SECONDS}" for at in range(count)])
    for name, samples in (("sounds", joined(sorted((data / "esc10").glob("*/*"))[::4])), ("voices", speech)):
        for at, part in enumerate(np.array_split(samples, 8)):
            write_audio(folder / name / f"{at}.wav", part)
    for file in (data / "rirs").glob("*.flac"):
        write_audio(folder / "rooms" / f"{file.stem}.wav", joined([file]))


def worker(egs, on_device, changes):
    """An epoch through one worker process. It shares its core with the process that takes the batches."""
    import torch

    from subtools.audio.effects import SoundBank
    from subtools.egs.table import EgsDir
    from subtools.tasks.speaker.experiment import load_experiment
    from subtools.tasks.speaker.training.task import SpeakerTask

    SoundBank.BUDGET = 0  # few of a real corpus's 40,000 rooms would be in memory
    settings = f"loader={{num_workers: 1, random_offset: true, on_device: {on_device}}}"
    loader = SpeakerTask(EgsDir(egs), load_experiment(None, [settings, *changes]), torch.device("cpu")).train_loader
    loader._compute = None  # the device's part
    return lambda: sum(len(batch.keys) for batch in loader.batches())


def per_thousand(timing):
    return Timing([1000 * seconds / timing.result for seconds in timing.seconds], timing.gigabytes)


def run(folder, options):
    folder = folder / "loading"
    in_child(write_corpus, folder, options.data)
    egs, seconds = {name: folder / f"egs{at}" for at, name in enumerate(SIDES)}, {}
    for name, (given, _) in SIDES.items():
        data = "many" if "shards" in name else "few"
        seconds[name] = measure(f"subtools make-egs --valid-utts 0 --nj 1 {given} {data} {egs[name]}", folder, True)[0]
    usual, notes = [f"augment={EVERY_EXAMPLE.format(folder)}"], []
    for title, names, changes in (
        ("1,000 augmented examples in a worker, on the device path", list(SIDES), usual),
        ("the same, with babble of 3 to 7 voices too", ["aac", "decoded"], [*usual, BABBLE.format(folder)]),
    ):
        timings = functions([(worker, egs[name], SIDES[name][1], changes) for name in names], options.rounds)
        timings = dict(zip(names, map(per_thousand, timings), strict=True))
        show(title, "a worker that does everything, on the AAC", timings["decoded"], timings["aac"])
        rates = ", ".join(f"{name} {1000 / median(timing.seconds):,.0f}" for name, timing in timings.items())
        notes.append(f"Examples a second for `{title}`: {rates}.")
    packed = 16 * UTTERANCES * SECONDS / seconds["shards of WAV"]
    return [*notes, f"One core decodes and stores AAC at {packed:,.0f} times real time."]
