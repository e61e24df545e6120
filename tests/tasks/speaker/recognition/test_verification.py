import csv
import json
import shutil
from pathlib import Path

import pytest
import soundfile

import subtools
from subtools.inference.embedder import EmbeddingQueue
from tests.support import ROOT, noise, refusal, run_tool, tone, write_audio, write_lines

CALIBRATED = ROOT / "tests/fixtures/format1/exported"


def test_what_is_no_speech_gets_no_decision_and_no_enrolment(model, loaded, files):
    voice = soundfile.read(files[0], dtype="int16")[0]
    for other in (noise(3), tone(3), voice[8000:8480], 0 * voice):
        result = loaded.compare(voice, other, 16000, threshold=0.5)
        assert result.same_speaker is None
        assert "no decision, as recording 1 has 0.0 s of speech" in str(result)
    hiss = write_audio("hiss.wav", noise(3))
    said = json.loads(run_tool("verify", "--json", "--threshold=-1", model, files[0], hiss).out)
    assert (said["same_speaker"], said["speech_b"]) == (None, 0)
    assert 0.5 < said["speech_a"] < len(voice) / 16000
    assert "hiss.wav has 0.0 s of speech" in refusal("enroll", model, "store", "Ann", files[0], hiss)
    assert not Path("store").exists()
    assert subtools.load_model(model, detect_speech=False).compare(hiss, hiss, threshold=0.5).same_speaker


def test_a_lower_false_accept_rate_raises_the_threshold(model, files):
    usual, strict = (run_tool("verify", "--json", "--far", far, CALIBRATED, *files[:2]).out for far in (0.01, 0.001))
    assert json.loads(strict)["threshold"] > json.loads(usual)["threshold"]
    assert "subtools calibrate" in refusal("verify", "--far=0.01", model, *files[:2])


def test_a_claim_against_one_enrolled_recording_is_a_comparison_with_it(calibrated, files):
    run_tool("enroll", CALIBRATED, "store", "Ann", files[0])
    run_tool("enroll", CALIBRATED, "store", "Bob", files[4])
    said = run_tool("verify", "--json", "--store", "store", CALIBRATED, "Ann", files[1]).out
    assert json.loads(said) == pytest.approx(vars(calibrated.compare(*files[:2])), abs=0.011)
    unknown = refusal("verify", "--store", "store", CALIBRATED, "Cy", files[1])
    assert "no speaker Cy" in unknown
    assert "Bob" not in unknown


def test_pairs_embed_each_file_once(calibrated, files, monkeypatch):
    pairs = [(a, Path(b)) for a in files[:3] for b in files[2:5]]
    wanted, embedded, add = [calibrated.compare(*pair) for pair in pairs], [], EmbeddingQueue.add
    monkeypatch.setattr(EmbeddingQueue, "add", lambda self, key, x: embedded.append(key) or add(self, key, x))
    for found, alone in zip(calibrated.compare_pairs(pairs), wanted, strict=True):
        assert vars(found) == pytest.approx(vars(alone), abs=1e-3)
    assert len(embedded) == 5


@pytest.mark.parametrize(
    "rows",
    [
        ["a.wav b.wav", "b.wav =1+1.wav"],
        ["1 a.wav b.wav", "0 b.wav =1+1.wav"],
        ["My pairs", "id;first file;second file;note", "7;a.wav;b.wav;a note", '8;b.wav;"=1+1.wav";'],
    ],
)
def test_a_list_of_pairs_gives_a_sheet_without_formulas(calibrated, files, rows):
    write_lines("in/pairs.txt", rows)
    for name, file in zip(("a.wav", "b.wav", "=1+1.wav"), files, strict=False):
        shutil.copy(file, Path("in", name))
    assert "has 2 pairs" in run_tool("verify", "--pairs", "in/pairs.txt", CALIBRATED, "out.csv").out
    first, second = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert float(first["llr"]) == pytest.approx(calibrated.compare(*files[:2]).llr, abs=1e-3)
    assert (second["a"], second["b"]) == ("b.wav", "'=1+1.wav")


def test_a_bad_pair_spoils_no_other_and_no_input_is_overwritten(files):
    write_lines("pairs.csv", [f"{shutil.copy(files[0], 'a.wav')},{other}" for other in ("gone.wav", files[1])])
    assert "gone.wav" in refusal("verify", "--pairs", "pairs.csv", CALIBRATED, "out.csv")
    bad, good = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert "gone.wav" in bad["reason"]
    assert good["same_speaker"] in ("true", "false")
    for taken in ("pairs.csv", "a.wav"):
        assert "also an input" in refusal("verify", "--pairs", "pairs.csv", CALIBRATED, taken)
