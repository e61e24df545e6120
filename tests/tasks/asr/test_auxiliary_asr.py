"""AuxiliaryASR's and StyleTTS's checkpoints: importing, using, fine-tuning and exporting them."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from scipy.fft import dct
from transformers import audio_utils

from subtools.features.frontend import Frontend
from subtools.models.stored import StoredModel
from subtools.tasks import load_any_experiment, run_of
from subtools.tasks.asr.experiment import Experiment
from subtools.tasks.asr.model import Recognizer
from subtools.tasks.asr.spelling import Speller
from subtools.tasks.asr.symbols import ENGLISH, STYLETTS, Symbols
from subtools.training.group import Group
from tests.support import (
    ROOT,
    arrays,
    audio_dir,
    lines,
    log_rows,
    needs,
    noise,
    refusal,
    run_tool,
    table,
    write_audio,
    write_lines,
)
from tests.tasks.publishers import Reference, assert_close, save
from tests.tasks.stages import make_egs, options, untrained

DCT = {"to_mfcc.dct_mat": torch.tensor(dct(np.eye(80), norm="ortho")[:, :40]).float()}
SMALL = "model={hidden_dim: 16, blocks: 1, token_embedding_dim: 16}"
BRIEF = "loader={batch_size: 4, num_workers: 0}", "train.epochs=1"


@pytest.fixture
def record(shared):
    return json.loads((shared / "checkpoints/auxiliaryasr.json").read_text())


@pytest.fixture
def small(record):
    """Makes the tensors of a narrow network of one block, with any number of symbols."""

    def tensors(count=80):
        sizes = {256: 16, 128: 8, 512: 32, 384: 24, 80: count}
        names = [name for name in record["shapes"] if not name.startswith("cnns") or name.startswith("cnns.0")]
        torch.manual_seed(0)
        return DCT | {
            name: torch.randn([sizes.get(size, size) for size in record["shapes"][name]]) / 5 for name in names
        }

    return tensors


def imported(tensors, model="aligner"):
    return run_tool("import-model", "auto", save({"model": tensors}, "theirs/epoch_00080.pth"), model).out


def assert_exports(model, tensors):
    run_tool("export", model, "out")
    torch.testing.assert_close(torch.load("out/aligner.pth")["model"], tensors, rtol=0, atol=0)


def corpus(*texts):
    for name, numbers in (("train", range(8)), ("val", range(8, 10))):
        files = [write_audio(f"{n}.wav", noise(0.6, seed=n)).name for n in numbers]
        write_lines(f"Data/{name}_list.txt", [f"{file}|{texts[n % len(texts)]}|0" for n, file in enumerate(files)])
    return "Data"


def test_an_import_gives_the_originals_outputs_and_is_written_back_unchanged(shared):
    reference = Reference(shared, "auxiliaryasr")
    record, tensors = reference.record, reference.weights | DCT
    imported(tensors)
    model, symbols = StoredModel(Path("aligner")), Symbols.load(Path("aligner/config"))
    assert list(symbols.names) == record["symbols"]
    assert symbols.blank == 4
    network = model.load(Recognizer(80, 80, model.experiment(Experiment).model), model.params()).requires_grad_(False)
    memory, mask = network.encoder(torch.tensor(reference.features).float()[None], torch.tensor([96]))
    logits, attention = network.decoder(memory, mask, torch.tensor([record["tokens"]]))
    assert_close(network.ctc(memory)[0, [0, -1]].numpy(), record["ctc_logits"])
    assert_close(logits[0].numpy(), record["s2s_logits"])
    assert_close(attention[0].numpy(), record["s2s_attention"])
    assert_exports("aligner", tensors)
    assert yaml.safe_load(Path("out/config.yml").read_text()) == {"model_params": record["config"]}


def test_the_front_end_has_the_filters_of_16_khz(small):
    imported(small())
    frontend, samples = Frontend.load(Path("aligner/config")), noise(0.51, 24000)
    window = torch.hann_window(1200, dtype=torch.float64)
    power = torch.stft(torch.tensor(samples / 32768).double(), 2048, 300, 1200, window, return_complex=True).abs() ** 2
    mel = power.numpy().T @ audio_utils.mel_filter_bank(1025, 80, 0, 8000, 16000)
    assert frontend.rate == 24000
    assert_close(frontend.apply(samples), (np.log(mel + 1e-5) + 4) / 4)


def test_text_becomes_the_tokens_that_styletts_makes(small, record):
    write_lines(
        "word_index_dict.txt", [f'"{name}",{at}' for at, name in enumerate(ENGLISH)]
    )  # as in AuxiliaryASR's root
    imported(small(178))
    symbols, spell = Symbols.load(Path("aligner/config")), Speller.load(Path("aligner/config"))
    assert list(symbols.names) == record["styletts2"]["symbols"]
    assert symbols.blank == 16
    ids = {name: at for at, name in enumerate(record["styletts2"]["symbols"])}
    text = '"sˈɜːʔn̩ - (ðə) mˈæn\'s-a\u0303 ;  —"'  # noqa: RUF001
    assert symbols.encode(spell(text)) == [0, *(ids[name] for name in text if name in ids), 0]

    needs("phonemizer", "espeakng_loader")
    # As it stands in StyleTTS's list for LibriTTS.
    listed = "ˌaʊɾəv ðə hˈɑːɹt ʌv wˈʌn ʌvðə nˈuː lˈaɪts,"  # noqa: RUF001
    assert "".join(spell("OUT OF THE HEART OF ONE OF THE NEW LIGHTS,")) == listed
    assert [word for word, _ in spell.words("One of the new lights,")] == ["One", "of_the", "new", "lights"]


def test_english_becomes_the_tokens_that_auxiliaryasr_makes(small):
    imported(small())
    symbols, spell = Symbols.load(Path("aligner/config")), Speller.load(Path("aligner/config"))
    tokens = symbols.encode(spell("No: well-known, he said."))
    assert "".join(ENGLISH[token] for token in tokens) == " NOW1 WEH1L NOW1N , HHIY1 SEH1D . "


@pytest.mark.parametrize(
    ("count", "text", "phones", "words"),
    [(80, "No, he!", ["N", "OW1", "HH", "IY1"], ["no", "he"]), (178, "ðə, (mæn)", [*"ðəmæn"], ["ðə,", "(mæn)"])],
)
def test_an_import_aligns_and_hears_nothing_in_its_blank(small, count, text, phones, words):
    needs("praatio")
    tensors = small(count)
    tensors["ctc_linear.2.linear_layer.bias"][4 if count == 80 else 16] = 50
    imported(tensors)
    audio = write_audio("a.wav", noise(1))
    assert run_tool("transcribe", "aligner", audio, "heard").out.split() == ["a"]
    assert run_tool("align", "--text", text, "aligner", audio, "times").out.split() == ["a", *words]
    rows = [line.split() for line in lines("times/a.ctm")]
    assert [row[4] for row in rows] == phones


def test_a_schedule_with_a_pickled_method_is_read_and_other_code_is_not_run(small):
    optimizer = torch.optim.AdamW([weight := torch.nn.Parameter(torch.ones(2))])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-4, total_steps=10)
    weight.sum().backward()
    optimizer.step()
    schedule.anneal_func = schedule._annealing_cos  # as torch 1 had it
    state = {"optimizer": optimizer.state_dict(), "scheduler": schedule.state_dict(), "steps": 0, "epochs": 0}
    save(state | {"model": small(178)}, "ASR/epoch_00080.pth")
    save({}, "ASR/epoch_00010.pth")
    run_tool("import-model", "auto", "ASR", "aligner")
    assert_exports("aligner", small(178))

    class Code:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    assert "its weights alone" in refusal(
        "import-model", "auto", save({"model": small(), "scheduler": Code()}, "a.pth"), "no"
    )
    assert not Path("ran").exists()


def test_a_table_of_ones_own_comes_from_beside_the_checkpoint(small):
    file = save({"model": small(7)}, "Checkpoint/epoch_00010.pth")
    assert "Put its word_index_dict.txt beside it" in refusal("import-model", "auxiliaryasr", file, "aligner")
    write_lines("word_index_dict.txt", ['"<pad>",0', '"zh",1', '" ",2', '"ang",5'])
    assert "text.units: phones" in run_tool("import-model", "auxiliaryasr", file, "aligner").out
    assert Symbols.load(Path("aligner/config")).encode(["zh", "ang"]) == [2, 1, 5, 2]
    assert "not StyleTTS's" in run_tool("export", "aligner", "out").err
    assert "has 7 symbols" in refusal("import-model", "auto", save({"model": small(6)}, "out/six.pth"), "no")


def test_another_design_or_other_features_are_not_imported(small):
    other = small() | {"asr_s2s.gate.weight": torch.ones(1)}
    assert "asr_s2s.gate.weight is unexpected" in refusal("import-model", "auto", save({"model": other}, "a.pth"), "no")
    write_lines("config.yml", ["preprocess_parasm: {sr: 22050, spect_params: {n_fft: 2048}}"])
    assert "has sr: 22050," in refusal("import-model", "auto", save({"model": small()}, "a.pth"), "no")
    assert not Path("no").exists()


def test_fine_tuning_keeps_the_symbols_the_blank_and_the_features(small):
    imported(tensors := small(178))
    changes = "transfer.exist_model=aligner", *BRIEF, "optimizer.learn_rate=0.05", "train.epochs=6"
    make_egs("asr", *changes, corpus=corpus("ðə mæn", "ɐ dʌk ."), config="finetune.yaml")
    given = options("asr", *changes, config="finetune.yaml")
    run_tool("train", *given, "egs", "model")
    for name in ("word_index_dict.txt", "blank", "units"):
        assert lines(f"model/config/{name}") == lines(f"aligner/config/{name}")
    assert Frontend.load(Path("model/config")) == Frontend.load(Path("aligner/config"))
    losses = [float(row["train_loss"]) for row in log_rows("model") if row["train_loss"]]
    assert losses[-1] < 0.8 * losses[0]
    run_tool("decode-asr", "--nj", 1, "model", "data/test", "decoded")
    assert table("decoded/ref")["0-8"] == "ð ə m æ n"
    assert [line.split()[4] for line in lines("decoded/alignment.ctm") if line.startswith("0-8 ")] == [*"ðəmæn"]
    assert arrays("decoded/posteriors.scp")["0-8"].shape == (24, 178)
    run_tool("export", "model", "out")
    written = torch.load("out/aligner.pth")["model"]
    assert [name for name in tensors if torch.equal(written[name], tensors[name])] == [*DCT]

    task = run_of(load_any_experiment(str(given[1]), changes), Path("egs")).task(torch.device("cpu"), Group())
    batch, network = next(task.valid_loader.batches()), task.model.eval()
    mels, frames, tokens = (batch.tensors[name] for name in ("mels", "mels_lengths", "tokens"))
    emitted = tokens[tokens != 16][None]
    ctc = F.ctc_loss(network(mels, frames).transpose(0, 1), emitted, frames // 2, torch.tensor([emitted.numel()]), 16)
    s2s = F.cross_entropy(network.decoder(*network.encoder(mels, frames), tokens)[0][0, :-1], tokens[0])
    assert task.loss(batch)[0].item() == pytest.approx((ctc + s2s).item(), rel=1e-5)


def test_fine_tuning_on_anything_else_is_refused(small):
    imported(small())
    assert "finetune.yaml" in refusal("prepare-asr", *options("asr", "transfer.exist_model=aligner"), "data")
    assert "import-model" in refusal("prepare-asr", *options("asr", "transfer.exist_model=theirs"), "data")
    make_egs("asr", corpus=corpus("no"), config="published.yaml")
    given = options("asr", "transfer.exist_model=aligner", *BRIEF, config="finetune.yaml")
    assert "has other features" in refusal("train", *given, "egs", "model")
    run_tool("train", *given, "--set", "transfer.on_mismatch=partial", "egs", "model")


def test_a_model_from_scratch_is_written_for_styletts(small):
    make_egs("asr", corpus=corpus("ðə mæn"), config="styletts.yaml")
    run_tool("train", *options("asr", SMALL, *BRIEF, config="styletts.yaml"), "egs", "model")
    result = run_tool("export", "model", "out")
    assert yaml.safe_load(result.out) == {"ASR_config": "out/config.yml", "ASR_path": "out/aligner.pth"}
    sizes = {"input_dim": 80, "hidden_dim": 16, "n_token": 178, "token_embedding_dim": 16, "n_layers": 1}
    assert yaml.safe_load(Path("out/config.yml").read_text()) == {"model_params": sizes}
    written = torch.load("out/aligner.pth")["model"]
    assert {name: value.shape for name, value in written.items()} == {n: value.shape for n, value in small(178).items()}
    assert_close(written["to_mfcc.dct_mat"].numpy(), DCT["to_mfcc.dct_mat"].numpy())
    run_tool("import-model", "auto", "out", "again")
    assert Symbols.load(Path("again/config")).names == STYLETTS


def test_a_stored_import_gives_what_the_original_gave():
    stored = ROOT / "tests/fixtures/aligner"
    audio_dir("data", {"a": write_audio("a.wav", noise(0.1, 24000), 24000)})
    run_tool("decode-asr", "--nj", 1, stored, "data", "out")
    assert_close(arrays("out/posteriors.scp")["a"][:, :20], json.loads((stored / "expected.json").read_text()))
    assert Symbols.load(stored / "config").blank == 16


@pytest.mark.parametrize("cause", ["other features", "model.cepstra", "other symbols", "blank", "styletts.yaml"])
def test_a_model_that_styletts_would_misread_is_not_written(cause):
    assert cause in refusal("export", untrained("asr"), "out")
    assert not Path("out").exists()
