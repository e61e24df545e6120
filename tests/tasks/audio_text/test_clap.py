"""Published CLAP models, against transformers' own outputs on a tiny random one."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

from subtools.tasks import load_any_experiment, run_of
from subtools.training.distributed.ddp import DdpGroup
from subtools.training.group import Group
from tests.support import noise, refusal, run_tool, write_audio, write_lines

RATE, CLASSES = 16000, ["dog", "sea waves", "rain, light"]


def tiny_clap(fusion):
    torch.manual_seed(0)
    symbols = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "\u0120", *"abcdefghijklmnopqrstuvwxyzT.,"]
    tokenizer = transformers.RobertaTokenizer(vocab={symbol: at for at, symbol in enumerate(symbols)}, merges=[])
    extractor = transformers.ClapFeatureExtractor(
        sampling_rate=RATE,
        max_length_s=1,
        hop_length=320,
        frequency_min=50,
        frequency_max=7000,
        truncation="fusion" if fusion else "rand_trunc",
    )
    text = {"vocab_size": len(symbols), "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    audio = {"spec_size": 64, "patch_embeds_hidden_size": 8, "hidden_size": 16, "enable_fusion": fusion}
    audio |= {"depths": [1, 1], "num_attention_heads": [1, 2], "window_size": 4}
    config = transformers.ClapConfig(text_config=text | {"intermediate_size": 8}, audio_config=audio, projection_dim=24)
    clap = transformers.ClapModel(config).eval().requires_grad_(False)
    for weight in clap.parameters():  # larger than transformers' first weights, so that the input matters
        if weight.ndim > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
    for part in (clap, tokenizer, extractor):
        part.save_pretrained("published")
    return clap, tokenizer, extractor


@pytest.mark.parametrize("fusion", [False, True])
def test_a_clap_gives_what_transformers_gives_and_is_fine_tuned_whole(fusion, monkeypatch):
    clap, tokenizer, extractor = tiny_clap(fusion)
    # Three frames over a second leave one crop in each third of a long clip, once the last is held to its start.
    long = (noise(1.06 if fusion else 2, seed=1) * np.geomspace(0.01, 1, 16960 if fusion else 32000)).astype(np.int16)
    sounds = {"a short": noise(0.3), "b long": long}
    for name, samples in sounds.items():
        write_audio(f"sounds/{name}.wav", samples)
    write_lines("sounds/broken.wav", ["no audio"])
    monkeypatch.setattr(np.random, "choice", lambda starts: {0: 0, 2: 1, 3: 2}[starts[0]])
    clips = [sounds["a short"], *([long] if fusion else np.split(long, 2))]
    inputs = extractor([clip / 32768 for clip in clips], sampling_rate=RATE, return_tensors="pt")
    prompts = [f"This is a sound of {name}." for name in CLASSES]
    inputs["input_features"] = inputs["input_features"].float()
    expected = clap(**inputs, **tokenizer(prompts, padding=True, return_tensors="pt"))

    Path("classes.txt").write_text("\r\n".join(CLASSES), "utf-16")
    said = run_tool("label-sounds", "--json", "--classes", "classes.txt", "published", "sounds")
    shares = expected.logits_per_audio.softmax(1).numpy()
    found = [list(row["probabilities"].values()) for row in json.loads(said.out)]
    np.testing.assert_allclose(found, [shares[0], shares[1:].mean(0)], atol=2e-3)
    assert "broken.wav" in said.err

    run_tool("import-clap", "published", "clap")
    cosines = (expected.audio_embeds @ expected.text_embeds[0]).numpy()
    found = {
        row["clip"]: row for row in json.loads(run_tool("search-sounds", "--json", "clap", "sounds", prompts[0]).out)
    }
    scores = [found[name]["score"] for name in ("a_short", "b_long")]
    assert scores == pytest.approx([cosines[0], cosines[1:].max()], abs=1e-3)
    assert abs(scores[0] - scores[1]) > 0.01
    assert found["b_long"]["start"] == cosines[1:].argmax()

    write_lines("train/wav.scp", [f"{name[0]} {Path('sounds', name).absolute()}.wav" for name in sounds])
    write_lines("train/utt2json", [f'{name[0]} {{"text": "{name}"}}' for name in sounds])
    write_lines("train/utt2spk", ["a a", "b b"])
    run_tool("make-audio-text-egs", "--config", "clap/config/experiment.yaml", "train", "egs")
    experiment = load_any_experiment("clap/config/experiment.yaml", ["loader={batch_size: 2, num_workers: 0}"])
    run = run_of(experiment, Path("egs"))
    task = run.task(torch.device("cpu"), Group())
    run.transfer(task, Path("listing"))
    torch.testing.assert_close(dict(task.model.state_dict()), torch.load("clap/final.params"))
    batch = next(task.train_loader.batches())
    task.model.train()
    task.loss(batch)[0].backward()
    assert batch.tensors["longer"].sum() == 1  # which fusion's batch norm could not take
    assert all(weight.grad.isfinite().all() for weight in task.model.parameters())
    # A rank with no long clip must meet the others in every norm that is synchronised.
    DdpGroup().synchronize_norms(task.model)
    waiting = {norm for norm in task.model.modules() if isinstance(norm, torch.nn.SyncBatchNorm)}
    assert waiting
    for norm in waiting:
        norm.register_forward_pre_hook(lambda norm, _: waiting.remove(norm))
    task.model.embed_audio(batch.tensors["mels"], torch.zeros(2, dtype=torch.bool))
    assert not waiting


def test_what_is_no_clap_is_named():
    transformers.BertConfig().save_pretrained("bert")
    assert "of the type bert" in refusal("import-clap", "bert", "model")
    assert not Path("model").exists()
    assert "hf:owner/name" in refusal("import-clap", "laion/clap-htsat-unfused", "model")
