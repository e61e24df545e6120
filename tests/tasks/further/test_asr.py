import json
import re
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from scipy.fft import dct

from subtools.errors import SubtoolsError
from subtools.tasks.asr.corpora import read_list
from subtools.tasks.asr.ctc import align, best_path
from subtools.tasks.asr.egs import fitted
from subtools.tasks.asr.experiment import ModelSettings
from subtools.tasks.asr.model import MaskedGroupNorm, Recognizer
from subtools.tasks.asr.symbols import EOS, Speller, Symbols
from tests.support import arrays, lines, log_rows, refusal, run_tool, table, write_audio, write_lines
from tests.tasks.further.stages import make_egs, options, task_of, train


def scored(*arguments):
    return next(iter(json.loads(run_tool("score-asr", "--json", *arguments).out)["results"].values()))


def test_edits_are_counted_as_by_kaldi(kaldi):
    rng = np.random.default_rng(0)
    for name in ("ref", "hyp"):
        write_lines(name, [f"u{n:03d} " + " ".join(rng.choice(list("abc"), rng.integers(9))) for n in range(300)])
    found = re.search(
        r"(\S+) \[ \d+ / (\d+), (\d+) ins, (\d+) del, (\d+) sub", kaldi("compute-wer --text ark:ref ark:hyp")
    )
    ours = scored("--reference", "ref", "hyp")
    assert [ours[name] for name in ("reference", "insertions", "deletions", "substitutions")] == [
        *map(int, found.groups()[1:])
    ]
    assert ours["error_rate"] == pytest.approx(float(found[1]), abs=0.005)


def test_a_missing_hypothesis_is_deleted_and_reference_repeats_stay():
    write_lines("ref", ["a x x", "b y"])
    write_lines("hyp", ["a x"])
    assert scored("--reference", "ref", "hyp")["deletions"] == 2
    assert best_path(np.eye(8)[[0, 5, 5, 0, 5, 6, 6, 0]]) == [5, 5, 6]


@pytest.mark.parametrize("tokens", [[1], [1, 2], [2, 2], [1, 2, 1]])
def test_the_alignment_is_the_best_of_all_paths(tokens):
    posteriors = np.log(np.random.default_rng(len(tokens)).dirichlet(np.ones(3), 6))
    paths = [path for path in product(range(3), repeat=6) if [id for id, _ in groupby(path) if id] == tokens]
    found = np.zeros(6, int)
    for token, (first, stop) in zip(tokens, align(posteriors, tokens), strict=True):
        found[first:stop] = token
    assert tuple(found) == max(paths, key=lambda path: posteriors[range(6), path].sum())


def test_english_is_spelled_by_the_dictionary():
    speller = Speller("english", write_lines("lexicon", [";;; mine", "Kaldi K AE1 L D IY0"]))
    assert "".join(speller("Twenty-one, caf\u00e9!")) == "TWEH1NTIY0 WAH1N , KAH0FEY1 !"
    assert speller("21") == speller("twenty one") and speller("2nd") == speller("second")
    assert "".join(speller("kaldi\u2019s qzxv")) == "KAE1LDIY0Z <unk>" and speller.unknown == {"qzxv": 1}
    symbols = Symbols.english()
    assert len(symbols) == 80 and symbols.encode([",", "?", "AA0", "ZH", "nothing", "<pad>"]) == [
        4,
        5,
        9,
        10,
        79,
        3,
        3,
        4,
    ]
    symbols.write(Path("symbols"))
    assert lines("symbols")[4:6] == ['" ",4', '",",5'] and Symbols.read(Path("symbols")).names == symbols.names
    with pytest.raises(SubtoolsError, match="bad:2"):
        Symbols.read(write_lines("bad", ['"<pad>",0', '"<sos>"']))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lists_as_people_save_them(encoding):
    write_audio("wavs/a b.wav")
    Path("list").write_bytes('wavs\\a b.wav|Caf\u00e9, "no"|7\r\n\r\nwavs/c.wav|the last line'.encode(encoding))
    corpus = read_list(Path("list"))
    assert corpus.tables["text"] == {"7-a_b": 'Caf\u00e9, "no"', "0-c": "the last line"}
    assert Path(corpus.tables["wav.scp"]["7-a_b"]).is_file()


@pytest.mark.parametrize("text", ['a.wav|say "no"|7||\n||\n', '"a.wav"|"say ""no"""|"7"\n', '"a.wav|say ""no""|7"\n'])
def test_lists_saved_by_a_spreadsheet(text):
    write_audio("a.wav")
    Path("list").write_text(text)
    assert read_list(Path("list")).tables["text"] == {"7-a": 'say "no"'}


@pytest.mark.parametrize("line", ["a.wav", "a.wav||0", "a.wav|one|two|3", "a.wav|text|more text", "first.wav|other"])
def test_a_malformed_line_is_named(line):
    assert "list:2" in refusal("prepare-asr", "--corpus", write_lines("list", ["first.wav|fine", line]), "data")


def test_lists_with_characters_run_to_a_word_error_rate():
    for name, numbers in (("train", range(12)), ("val", range(12, 15))):
        write_lines(
            f"Data/{name}_list.txt", [f"{write_audio(f'{n}.wav').name}|well-known {'ab'[n % 2]}|1" for n in numbers]
        )
    Path("0.wav").unlink()
    changes = "text.units=characters", "max_bad=0.2"
    assert "0.wav" in make_egs("asr", *changes, corpus="Data")
    assert list(table("data/test/text")) == ["1-12", "1-13", "1-14"] and len(lines("data/dev/text")) == 1
    train("asr", *changes)
    Path("data/test/feats.scp").unlink()  # so that it starts from the audio
    run_tool("decode-asr", "--nj", 1, "model", "data/test", "out")
    assert table("out/ref.words")["1-12"] == "well known a" and table("out/ref")["1-12"] == "w e l l k n o w n a"
    np.testing.assert_allclose(arrays("out/posteriors.scp")["1-12"].sum(1), 1, atol=1e-5)
    assert "word_error_rate" in scored("out")
    rows = [line.split() for line in lines("out/alignment.ctm") if line.startswith("1-12 ")]
    assert "".join(row[4] for row in rows) == "wellknowna" and float(rows[-1][2]) + float(rows[-1][3]) < 0.32


def test_spoken_digits_keep_their_own_test_set(shared):
    run_tool("prepare-asr", "--corpus", shared / "data/fsdd.tar.gz", "data")
    takes = {name: {int(key.split("-")[2]) for key in table(f"data/{name}/text")} for name in ("train", "dev", "test")}
    assert takes["test"] == set(range(5)) and min(takes["train"] | takes["dev"]) == 5
    assert table("data/test/text")["theo-7-3"] == "seven"
    assert "--corpus that it came from" in refusal("prepare-asr", "data")


def test_layers_agree_with_torch_and_scipy():
    x, norm = torch.randn(2, 9, 16), MaskedGroupNorm(8, 16)
    mask = (torch.arange(9) < torch.tensor([[9], [5]]))[..., None].float()
    torch.testing.assert_close(norm(x, mask)[1, :5], F.group_norm(x[1:, :5].mT, 8).mT[0], atol=1e-4, rtol=0)
    model = Recognizer(80, 80, ModelSettings())
    assert round(sum(weight.numel() for weight in model.parameters()) / 1e6, 2) == 7.63
    np.testing.assert_allclose(model.encoder.cosines, dct(np.eye(80), norm="ortho")[:, :40], atol=1e-5)
    frames = np.random.default_rng(0).standard_normal((7, 3), np.float32)
    stretched = F.interpolate(torch.tensor(frames).T[None], 15, mode="linear")[0].T
    np.testing.assert_allclose(fitted(frames, 4), stretched[:14], atol=1e-5)


def test_a_batchs_losses_are_the_means_of_its_utterances_alone():
    make_egs("asr")
    task = task_of("asr", "loader.batch_size=4")
    batch, expected = next(task.valid_loader.batches()), []
    task.model.eval()
    for mels, frames, tokens, count in zip(
        *(batch.tensors[name] for name in ("mels", "mels_lengths", "tokens", "tokens_lengths")), strict=True
    ):
        memory, mask = task.model.encoder(mels[None, :frames], frames[None])
        ctc = F.ctc_loss(task.model.ctc(memory)[0].log_softmax(1), tokens[:count], frames // 2, count, reduction="sum")
        logits = task.model.decoder(memory, mask, tokens[None, :count])[0][0]
        expected.append([ctc.item() / count, F.cross_entropy(logits, F.pad(tokens[:count], (0, 1), value=EOS)).item()])
    loss, metrics = task.loss(batch)
    assert len(set(batch.tensors["mels_lengths"].tolist())) > 1
    assert [metrics["ctc_loss"].item(), metrics["s2s_loss"].item()] == pytest.approx(np.mean(expected, 0), rel=1e-4)
    assert loss.item() == pytest.approx(np.mean(expected, 0).sum(), rel=1e-4)


def test_logs_pictures_and_starting_from_another_model():
    make_egs("asr")
    train("asr", "train={epochs: 3, save_every: 2, log_grad_norm: true}")
    last = log_rows("model")[-1]
    assert all(float(last[name]) > 0 for name in ("train_ctc_loss", "valid_s2s_loss", "dev_wer", "grad_norm"))
    assert sorted(path.stem for path in Path("model").glob("*.params")) == ["2", "3", "final"]
    assert Image.open("model/log/attention/3.png").getextrema() == (0, 255)
    wider = "transfer.exist_model=model", "model.hidden_dim=24"
    assert "does not fit" in train("asr", *wider, model="wider", fails=True)
    assert "tensors copied in part" in train(
        "asr", *wider, "transfer={on_mismatch: partial, start_epoch: 1}", model="wider"
    )
    assert table("wider/log/transfer.txt")["encoder.first.bias"] == "copied in part: [16] of [24]"
    assert log_rows("wider")[0]["epoch"] == "2"
    train("asr", "transfer={exist_model: model, with_state: true}", "train.epochs=4", model="on")
    train("asr", "train.epochs=4")
    assert log_rows("on")[-1]["train_loss"] == log_rows("model")[-1]["train_loss"]
    assert "other settings" in refusal("make-asr-egs", *options("asr", "features.hop=100"), "data/kept", "other")


@pytest.mark.slow
def test_it_learns_phones_and_their_true_times():
    changes = "synthetic={train_speakers: 60, test_speakers: 5}", "model.hidden_dim=64", "loader.batch_size=8"
    changes += ("optimizer.name=muon", "train.epochs=12")
    make_egs("asr", *changes)
    train("asr", *changes)
    run_tool("decode-asr", "--nj", 1, "model", "data/test", "out")
    figures = scored("out")
    assert figures["error_rate"] < 25 and figures["middles_inside_true_phone"] > 75
