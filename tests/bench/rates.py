"""Figures with no baseline: how soon each tool starts, and what one core packs and loads."""

from pathlib import Path
from statistics import median

from subtools.cli.topics import MODULES
from tests.bench.measuring import functions, measure
from tests.bench.speech import HOURS, two_hours

EXAMPLES = 256


def loading(egs, data):
    import torch

    from subtools.egs.table import EgsDir
    from subtools.tasks.speaker.experiment import load_experiment
    from subtools.tasks.speaker.training.task import SpeakerTask

    changes = [
        f"loader={{num_workers: 0, batch_size: {EXAMPLES // 8}, random_offset: true}}",
        "augment.aug=specaugment",
    ]
    if data:
        changes += [f"augment.noise={data}/esc10", f"augment.rirs={data}/rirs", "augment.speeds=[0.9,1.0,1.1]"]
        changes += ["augment.noise_prob=1", "augment.reverb_prob=1"]
    task = SpeakerTask(EgsDir(egs), load_experiment(None, changes), torch.device("cpu"))
    batches = (batch for epoch in range(1000) for batch in task.train_loader.batches(epoch))
    return lambda: sum(len(next(batches).keys) for _ in range(8))


def run(folder, options):
    two_hours(folder, options)
    starts = {tool: median(measure(f"subtools {tool} --help", folder)[0] for _ in range(3)) for tool in MODULES}
    notes = [
        "Seconds to start and read the options: "
        + ", ".join(f"{k} {v:.2f}" for k, v in sorted(starts.items(), key=lambda pair: pair[1]))
    ]
    importing = measure("python -c 'import torch'", folder)[0]
    notes += [f"Importing torch, which the tools that run a network then do: {importing:.1f} s."]
    measure("subtools make-features --config fbank80.conf speech", folder)
    for kind in ("feats", "wav", "shards"):
        seconds = measure(f"subtools make-egs --type {kind} --valid-utts 0 --nj 1 speech egs_{kind}", folder, True)[0]
        (timing,) = functions([(loading, folder / f"egs_{kind}", kind != "feats" and options.data)], options.rounds)
        assert timing.result == EXAMPLES
        effects = "SpecAugment" if kind == "feats" else "speed, reverberation, noise and SpecAugment on each"
        notes += [f"One loader worker on {kind}, with {effects}: {EXAMPLES / median(timing.seconds):,.0f} examples/s."]
    size = sum(path.stat().st_size for path in Path(folder, "egs_shards/train").glob("*.tar"))
    return [
        *notes,
        f"One core packs {HOURS * 3600 / seconds:,.0f} times real time, at {size / HOURS / 1e6:.0f} MB an hour.",
    ]
