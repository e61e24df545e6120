"""The memory that ECAPA-512 needs for one long recording."""

import tempfile
from pathlib import Path

import numpy as np
import soundfile

from tests.bench.measuring import measure

SMALL = "synthetic={train_speakers: 2, dev_speakers: 0, test_speakers: 2, utts_per_speaker: 2}"


def run(*_):
    with tempfile.TemporaryDirectory() as name:
        folder, rng = Path(name), np.random.default_rng(0)
        measure(f"subtools generate-corpus --set '{SMALL}' .", folder)
        measure(
            "subtools make-features --config fbank80.conf --with-vad train",
            folder,
        )
        measure("subtools normalize-features train nosil && subtools make-egs nosil egs", folder)
        measure("subtools train --set train.epochs=1 egs model", folder)
        (folder / "long").mkdir()
        (folder / "long/wav.scp").write_text("long long.wav\n")
        print("| Audio | Time | Peak memory |\n|-|-|-|")
        for minutes in (5, 60):
            with soundfile.SoundFile(folder / "long.wav", "w", 16000, 1) as file:
                for _ in range(minutes):
                    file.write(rng.integers(-8000, 8000, 60 * 16000, np.int16))
            seconds, memory = measure("subtools extract model long out", folder)
            print(f"| {minutes} min | {seconds:.0f} s | {memory:.2f} GB |", flush=True)
