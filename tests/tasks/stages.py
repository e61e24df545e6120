"""Tiny experiments of the four further tasks, and their stages as calls of the tools."""

import shutil
from pathlib import Path

from subtools.tasks import load_any_experiment
from tests.support import ROOT, run_tool, sets

TINY = {
    "asr": [
        "synthetic={train_speakers: 4, dev_speakers: 1, test_speakers: 2, utts_per_speaker: 4, seconds: 0.6}",
        "model.hidden_dim=16",
        "loader.batch_size=2",
    ],
    "audio_text": [
        "synthetic={train_clips: 16, dev_clips: 5, test_clips: 6}",
        "model={embd_dim: 8, text_width: 8, encoder: {channels: 8, embd_dim: 8}}",
        "audio={seconds: 1, truncation: fusion}",
        "egs={type: shards, shard_size: 5}",
        "loader.batch_size=2",
    ],
    "active_speaker": [
        "scenes={train: 3, val: 1, test: 2}",
        "model={width: 8, audio_channels: 1, video_channels: 2, context_blocks: 1, dropout: 0.1}",
        "faces.size=16",
        "egs.clip_length=30",
        "loader.batch_size=2",
    ],
    "vision_language": [
        "synthetic={train_images: 10, val_images: 4}",
        "corpus.changes={TASK7: {batch_size: 4}, TASK9: {batch_size: 6}}",
        "model={text_width: 8, text_hidden: 8, image_width: 12, image_hidden: 8, dropout: 0.1}",
    ],
}


def tiny_changes(task):
    return [*TINY[task], "train.epochs=2", "loader.num_workers=0", "optimizer.name=adamW"]


def options(task, *changes, config="experiment.yaml"):
    given = tiny_changes(task) if config == "experiment.yaml" else []
    return ["--config", ROOT / "egs" / task / "conf" / config, *sets(*given, *changes)]


def experiment(task, *changes):
    return load_any_experiment(str(ROOT / "egs" / task / "conf/experiment.yaml"), [*tiny_changes(task), *changes])


def make_egs(task, *changes, corpus=None, config="experiment.yaml"):
    """Stages -1 to 2, into data/ and egs/. Returns all that the tools said."""
    given, source, one = options(task, *changes, config=config), ["--corpus", corpus] * bool(corpus), ["--nj", 1]
    said = []

    def tool(name, *arguments):
        said.extend(run_tool(name, *given, *arguments))

    def present(*names):
        return [name for name in names if any(Path("data", name).glob("[!.]*"))]

    if task == "asr":
        tool("prepare-asr", *source, "data")
        for name in present("train", "dev", "test"):
            tool("make-spectrograms", *one, f"data/{name}")
        tool("filter-asr", "data/train", "data/kept")
        tool("make-asr-egs", *["--valid=data/dev" for _ in present("dev")], "data/kept", "egs")
    elif task == "audio_text":
        tool("prepare-audio-text", *source, "data")
        if Path("data/train/wav.scp").exists():
            tool("compute-durations", *one, "data/train")
        tool("filter-audio-text", "data/train", "data/kept")
        tool("make-audio-text-egs", *one, *["--valid=data/dev" for _ in present("dev")], "data/kept", "egs")
    elif task == "active_speaker":
        tool("prepare-faces", *source, *one, "data")
        for name in present("train", "val", "test"):
            tool("pack-faces", *one, f"data/{name}")
        tool("filter-faces", "data/train", "data/kept")
        tool("make-face-egs", *["--valid=data/val" for _ in present("val")], "data/kept", "egs")
    else:
        tool("prepare-regions", *source, *one, "data")
        tool("find-hard-negatives", "data")
        tool("filter-regions", "data")
        tool("make-region-egs", "data", "egs")
    return "".join(said)


def train(task, *changes, model="model", **more):
    return run_tool("train", *options(task, *changes), "egs", model, **more).err


def untrained(task):
    """A tiny model directory whose weights are seeded noise."""
    import torch

    model = shutil.copytree(ROOT / "tests/fixtures/format1" / task / "model", Path("untrained"), dirs_exist_ok=True)
    weights, generator = torch.load(model / "final.params"), torch.Generator().manual_seed(0)
    for weight in weights.values():
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5, generator=generator)
    torch.save(weights, model / "final.params")
    return model


def task_of(task, *changes):
    import torch

    from subtools.tasks import run_of
    from subtools.training.group import Group

    torch.manual_seed(0)
    return run_of(experiment(task, *changes), Path("egs")).task(torch.device("cpu"), Group())
