"""Data tools on a directory of VoxCeleb2's size, and on a tenth of it."""

import math
import subprocess
import tempfile
import time
from pathlib import Path

import kaldiio
import numpy as np

from tests.bench.measuring import ENVIRONMENT, in_child, measure

UTTERANCES, SPEAKERS = 1_100_000, 6000
TOOLS = {
    "validate-data": "subtools validate-data data",
    "filter-data": "subtools filter-data data filtered",
    "make-egs": "subtools make-egs filtered egs",
    "make-egs, speaker_balance": "subtools make-egs --sample-type speaker_balance filtered balanced",
}


def generate(folder, count):
    """Ids and lengths as in VoxCeleb2, with a real file behind every path. Utterances share 200 matrices."""
    rng, data = np.random.default_rng(0), folder / "data"
    data.mkdir()
    lengths = [150, 180, *(380 + rng.exponential(400, 198)).astype(int)]
    matrices = {str(n): rng.standard_normal((length, 80), np.float32) for n, length in enumerate(lengths)}
    kaldiio.save_ark(str(folder / "feats.ark"), matrices, scp=str(folder / "feats.scp"))
    places = [line.split()[1] for line in (folder / "feats.scp").read_text().splitlines()]
    speakers = np.sort(rng.integers(SPEAKERS * count // UTTERANCES, size=count)).tolist()
    names = [f"id{speaker:05d}/video{n // 8:06d}-{n:07d}" for n, speaker in enumerate(speakers)]
    keys, which, groups = [name.replace("/", "-") for name in names], rng.integers(200, size=count).tolist(), {}
    for key, name in zip(keys, names, strict=True):
        if not groups.setdefault(key[:7], []):
            (folder / "voxceleb2/dev/aac" / key[:7]).mkdir(parents=True)
        groups[key[:7]].append(key)
        open(f"{folder}/voxceleb2/dev/aac/{name}.m4a", "x").close()
    columns = {
        "utt2spk": (key[:7] for key in keys),
        "wav.scp": (f"{folder}/voxceleb2/dev/aac/{name}.m4a" for name in names),
        "feats.scp": (places[n] for n in which),
        "utt2num_frames": (lengths[n] for n in which),
        "utt2dur": (lengths[n] / 100 for n in which),
    }
    for name, values in columns.items():
        (data / name).write_text("".join(f"{key} {value}\n" for key, value in zip(keys, values, strict=True)))
    (data / "spk2utt").write_text("".join(f"{speaker} {' '.join(group)}\n" for speaker, group in groups.items()))


def private_gigabytes(pid):
    """The memory that a process and its children do not share or could give back."""
    pids = [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    rows = (line.split() for one in pids for line in Path(f"/proc/{one}/smaps_rollup").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0] == "Pss_Anon:") / 1e6


def watch_training(folder, options, steps):
    """Seconds from the start until the first step begins, and the memory after each of `steps`."""
    log, started, sizes = folder / "model/log/train.csv", time.perf_counter(), []
    command = ["subtools", "train", *options, "--force-clear=true", "egs", "model"]
    log.unlink(missing_ok=True)
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
        for step in steps:
            while not log.exists() or len(rows := log.read_text().splitlines()) <= step:
                assert process.poll() is None
                time.sleep(0.05)
            if not sizes:
                seconds = time.perf_counter() - started - float(rows[1].split(",")[-2])
            sizes.append(private_gigabytes(process.pid))
        process.terminate()
    return seconds, sizes


def run(*_):
    results = {}
    for count in (UTTERANCES // 10, UTTERANCES):
        with tempfile.TemporaryDirectory() as name:
            in_child(generate, folder := Path(name), count)
            results[count] = {tool: measure(line, folder) for tool, line in TOOLS.items()}
            if count == UTTERANCES:
                with open(folder / "egs/train.egs.csv") as table:
                    chunks = sum(1 for _ in table) - 1
                (folder / "egs/valid.egs.csv").unlink()  # or the first row of the log would wait for a validation
                start, _ = watch_training(folder, [], [1])
                # A million short chunks of two classes and a tiny network, so that three epochs take minutes.
                cut = "head -n 1000001 egs/train.egs.csv | awk 'NR > 1 {$4 = $3 + 1; $5 %= 2} 1' > short"
                measure(
                    f"{cut}; mv short egs/train.egs.csv; echo 2 > egs/info/num_targets; rm egs/info/classes", folder
                )
                small = [
                    "model={encoder: xvector, channels: 2, embd_dim: 2}",
                    "loader={num_workers: 4, batch_size: 2000}",
                ]
                _, sizes = watch_training(folder, [f"--set={change}" for change in small], [50, 450, 950, 1450])
    print("| Tool | 110,000 utterances | 1,100,000 | Growth | Peak memory |\n|-|-|-|-|-|")
    for tool in TOOLS:
        (tenth, _), (seconds, memory) = (results[count][tool] for count in results)
        print(f"| {tool} | {tenth:.1f} s | {seconds:.1f} s | {seconds / tenth:.1f}x | {memory:.2f} GB |")
    print(f"n log n grows {10 * math.log(UTTERANCES) / math.log(UTTERANCES // 10):.1f}x.")
    print(f"ECAPA-512 on the {chunks:,} chunks begins its first step after {start:.1f} s.")
    print(
        "A million egs, 4 workers: memory at the start and near the end of epochs 1 to 3:",
        ", ".join(f"{size:.2f} GB" for size in sizes),
    )
