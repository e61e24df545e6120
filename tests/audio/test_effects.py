from pathlib import Path

import numpy as np
import pytest

from subtools.audio.effects import SoundBank, change_speed, mix, reverberate
from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError
from tests.support import arrays, lines, noise, refusal, run_tool, table, tone, write_audio


def test_speed_moves_pitch_and_length():
    faster = change_speed(tone(2.2), 1.1)
    np.testing.assert_allclose(faster[200:-200], tone(2, hertz=484)[200:-200], atol=2e-3)


def test_mixing_gives_the_snr():
    added = mix(tone(), noise().astype(np.float32), 7) - tone()
    assert 20 * np.log10(np.linalg.norm(tone()) / np.linalg.norm(added)) == pytest.approx(7, abs=1e-3)


def test_reverberation_is_kaldis(kaldi):
    response = (noise(0.1, seed=1) * np.exp(-np.arange(1600) / 200) / 4).astype(np.int16)
    response[30] = 20000
    write_audio("rir.wav", response), write_audio("dry.wav", noise())
    kaldi("wav-reverberate --shift-output=true --impulse-response=rir.wav dry.wav wet.wav")
    with AudioReader() as reader:
        theirs = reader.read(Clip("wet.wav"))
    ours = reverberate(noise().astype(np.float32), response.astype(np.float32))
    assert np.corrcoef(ours, theirs)[0, 1] > 0.9999
    assert ours.std() == pytest.approx(noise().std(), rel=1e-3)  # Kaldi's level also counts the tail that it cuts off


def test_sounds_are_looped_or_cut_and_never_silent():
    silent, short, long = write_audio("0.wav", np.zeros(800)), write_audio("s.wav"), write_audio("l.wav", noise(20))
    bank = SoundBank([Clip(str(path)) for path in (silent, short, long)], 16000)
    for seed in range(20):
        sound = bank.sound(np.random.default_rng(seed), 16000)
        assert len(sound) == 16000
        assert sound[-100:].any()
    with pytest.raises(DataError, match="only silence"):
        SoundBank([Clip(str(silent))], 16000).sound(np.random.default_rng(0), 100)


@pytest.mark.parametrize("seconds", [0.5, 3, 20])
def test_a_plain_wav_gives_the_same_sounds_as_flac(seconds, monkeypatch):
    monkeypatch.setattr(SoundBank, "BUDGET", 0)
    wav, flac = (SoundBank([Clip(str(write_audio(name, noise(seconds))))], 16000) for name in ("a.wav", "a.flac"))
    for seed in range(10):
        np.testing.assert_array_equal(*(bank.sound(np.random.default_rng(seed), 16000) for bank in (wav, flac)))
        np.testing.assert_array_equal(*(bank.impulse_response(np.random.default_rng(seed)) for bank in (wav, flac)))


def test_an_augmented_copy(tiny, kaldi):
    write_audio("noises/n.wav", noise(3))
    for nj in (1, 2):
        run_tool("augment-data", "--noise", "noises", "--noise-snr", 10, 10, "--nj", nj, tiny / "test", f"noisy{nj}")
        kaldi(f"wav-copy scp:noisy{nj}/wav.scp ark:copy{nj}.ark")
    assert Path("copy1.ark").read_bytes() == Path("copy2.ark").read_bytes()
    key, path = lines(tiny / "test" / "wav.scp")[0].split()
    with AudioReader() as reader:
        clean = reader.read(Clip(path))
    added = arrays("copy1.ark")[f"noise-{key}"][1] - clean
    assert 20 * np.log10(np.linalg.norm(clean) / np.linalg.norm(added)) == pytest.approx(10, abs=0.05)
    run_tool("augment-data", "--speed", 0.9, "--nj", 1, "noisy1", "slow")
    assert table("noisy1/utt2spk")[f"noise-{key}"] == "test0000"
    assert table("slow/utt2spk")[f"sp0.9-noise-{key}"] == "sp0.9-test0000"
    assert table("slow/utt2uniq")[f"sp0.9-noise-{key}"] == key
    assert float(table("slow/utt2dur")[f"sp0.9-noise-{key}"]) == pytest.approx(len(clean) / 16000 / 0.9, abs=1e-3)
    run_tool("validate-data", "--decode-audio", "slow")
    assert "nothing to do" in refusal("augment-data", tiny / "test", "same")
