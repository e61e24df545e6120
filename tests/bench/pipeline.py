"""From audio files to trained weights and to embeddings, against a plain model that is fed in the usual way.

The usual way: a DataLoader whose workers augment and compute features, and extraction of one file after another.
"""

import csv
import time
from itertools import islice

import numpy as np

from subtools.system.processes import core_count
from tests.bench.measuring import in_child, measure

# By device: the recordings of 8 s, a batch, and the steps that are timed after as many to warm up.
SIZES = {"cuda": (1024, 256, 40), "cpu": (16, 4, 4)}
ENCODERS = {"ECAPA-512": "ecapa-paper", "ResNet34": "resnet34"}
EXPERIMENT = """
egs: {{type: wav, valid_utts: 0, limit_utts: 1, overlap: 0.9}}
features: {{config: fbank80.conf, cmn_options: {{cmn_window: 0}}}}
loader: {{batch_size: {batch}, random_offset: true, on_device: true}}
augment: {{aug: specaugment, speeds: [0.9, 1, 1.1], rirs: {0}/rooms, noise: {0}/noises, reverb_prob: 1, noise_prob: 1}}
loss: {{method: aam}}
optimizer: {{name: adamW, learn_rate: 0.0001}}
train: {{epochs: 1, precision: {precision}}}
"""


def write_corpus(folder, count):
    """Speed does not depend on what is said, so it is noise."""
    from subtools.audio.effects import generated_room
    from tests.support import audio_dir, noise, write_audio, write_lines

    files = {f"u{at:04}": write_audio(folder / f"audio/{at}.wav", noise(8, seed=at)) for at in range(count)}
    audio_dir(folder / "data", files)
    write_lines(folder / "data/utt2spk", [f"{key} s{8 * at // count}" for at, key in enumerate(files)])
    (folder / "data/spk2utt").unlink(missing_ok=True)
    for at in range(16):
        room = generated_room(np.random.default_rng(at), 16000)
        write_audio(folder / f"rooms/{at}.wav", room / np.abs(room).max() / 2)
        write_audio(folder / f"noises/{at}.wav", noise(20, seed=count + at))


class UsualBatches:
    def __init__(self, folder, size):
        from subtools.egs.chunk_examples import ChunkExamples
        from subtools.egs.table import EgsDir
        from subtools.tasks.speaker.experiment import load_experiment

        egs, augment = EgsDir(folder / "egs"), load_experiment(folder / "bench.yaml").augment
        self._examples, self._size = ChunkExamples(egs, egs.train, 0, augment, random_offset=True), size

    def __len__(self):
        return len(self._examples) // self._size

    def __getitem__(self, step):
        return self._examples.batch(np.arange(step * self._size, (step + 1) * self._size), 0)[1]["features"]


def plain_training(folder, encoder, device, precision, batch, steps):
    """Examples a second, and the share of the time spent waiting for them."""
    import torch

    from tests.bench.training import stepper

    step = stepper("plain", encoder, device, precision, batch)
    workers = max(core_count() - 1, 1)
    loader = torch.utils.data.DataLoader(
        UsualBatches(folder, batch), None, num_workers=workers, pin_memory=device == "cuda"
    )
    waits, seconds, since = [], [], time.perf_counter()
    for features in islice(loader, 2 * steps):
        waits.append(time.perf_counter() - since)
        step(features.to(device, non_blocking=True).mT.contiguous())
        seconds.append(time.perf_counter() - since)
        since = time.perf_counter()
    return batch * steps / sum(seconds[steps:]), sum(waits[steps:]) / sum(seconds[steps:])


def our_training(folder, encoder, device, batch, steps):
    use_gpu = str(device == "cuda").lower()
    measure(
        f"subtools train --config bench.yaml --set model.encoder={encoder} --use-gpu {use_gpu} egs {encoder}", folder
    )
    with open(folder / encoder / "log/train.csv") as log:
        rows = list(csv.DictReader(log))[steps : 2 * steps]
    seconds, waits = (sum(float(row[name]) for row in rows) for name in ("seconds", "data_wait"))
    return batch * len(rows) / seconds, waits / seconds


def plain_extraction(folder, name, device):
    """What a whole program does, for `python -m tests.bench.pipeline`."""
    import soundfile
    import torch

    from subtools.tasks.speaker.model.description import ModelDescription
    from tests.bench.rivals import plain

    model = ModelDescription(folder / ENCODERS[name])
    weights = {key: x for key, x in torch.load(model.params()).items() if not key.startswith("loss.")}
    network = plain(name, weights).to(device)
    with torch.inference_mode():
        for file in sorted(folder.glob("audio/*.wav")):
            features = model.frontend.apply(soundfile.read(file, dtype="int16")[0].astype(np.float32))
            network(torch.from_numpy(features.T[None].copy()).to(device)).cpu()


def run(folder, options):
    from tests.support import ROOT

    folder, device, notes = folder / "pipeline", options.device, []
    (count, batch, steps), precision = SIZES[device], "bf16" if device == "cuda" else "fp32"
    in_child(write_corpus, folder, count)
    (folder / "bench.yaml").write_text(EXPERIMENT.format(folder, batch=batch, precision=precision))
    measure("subtools fix-data data && subtools compute-durations data", folder)
    measure("subtools make-egs --config bench.yaml data egs", folder)
    table = (folder / "egs/train.egs.csv").read_text().splitlines(keepends=True)
    (folder / "egs/train.egs.csv").write_text("".join(table[: 1 + batch * (2 * steps + 1)]))
    for name, encoder in ENCODERS.items():
        ours = our_training(folder, encoder, device, batch, steps)
        theirs = plain_training(folder, encoder, device, precision, batch, steps)
        notes.append(
            f"{name} trains on {ours[0]:,.0f} examples a second, with {ours[1]:.0%} waiting; the plain pipeline on "
            f"{theirs[0]:,.0f}, with {theirs[1]:.0%}. Ratio: {ours[0] / theirs[0]:.2f}."
        )
        flags = f"--use-gpu {str(device == 'cuda').lower()} --detect-speech false"
        fast = measure(f"subtools extract {flags} {encoder} data {encoder}/vectors", folder)[0]
        slow = measure(f"python -m tests.bench.pipeline {folder} {name} {device}", ROOT)[0]
        notes.append(
            f"It extracts {8 * count / 60:.0f} minutes of audio in {fast:.1f} s, the plain program in {slow:.1f} s, "
            f"each with its start. Ratio: {slow / fast:.2f}."
        )
    return notes


if __name__ == "__main__":
    import sys
    from pathlib import Path

    plain_extraction(Path(sys.argv[1]), *sys.argv[2:])
