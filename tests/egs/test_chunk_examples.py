from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
import torch

from subtools.egs.chunk_examples import ChunkExamples
from subtools.egs.loader import Loader
from subtools.egs.settings import AugmentSettings, LoaderSettings
from subtools.egs.table import EgsDir
from subtools.errors import SubtoolsError
from subtools.features.extractors.kaldi import MelExtractor
from tests.support import audio_dir, noise, run_tool, sets, tone, write_audio


def loader(examples, **settings):
    return Loader(examples, LoaderSettings(**settings), 7, torch.device("cpu"), training=True)


def test_feature_chunks_are_the_stored_rows(tiny):
    egs = EgsDir(tiny / "egs")
    _, batch = ChunkExamples(egs, egs.train, 0).batch(np.array([5, 1]), 0)
    for row, chunk in zip((5, 1), batch["features"], strict=True):
        np.testing.assert_array_equal(chunk, kaldiio.load_mat(egs.train[row].location)[egs.train[row].span])


def test_wav_chunks_get_the_front_end(tiny):
    egs = EgsDir(tiny / "wav_egs")
    eg = egs.train[2]
    samples = soundfile.read(eg.location, dtype="int16")[0][eg.span].astype(np.float32)
    features = MelExtractor(egs.frontend.features)([samples]).features
    chunk = ChunkExamples(egs, egs.train, 0).batch(np.array([2]), 0)[1]["features"][0]
    assert chunk.shape == (50, 24)
    np.testing.assert_allclose(chunk, features - features.mean(0), atol=1e-4)


def test_speed_makes_new_speakers_and_chunks_stay_in_their_segment_and_channel():
    left = np.concatenate([tone(1, 44100, 3000), tone(1, 44100, 1000), tone(1, 44100, 3000)])
    call = write_audio("call.wav", np.stack([left, tone(3, 44100, 2000)], axis=1), 44100)
    data = audio_dir("data", {"call": call}, segments=["a call 1 2 0", "b call 0 -1 1"], utt2spk=["a a", "b b"])
    run_tool("compute-durations", "--nj", 1, data)
    run_tool("make-egs", "--type=wav", "--chunk-size=60", *sets("features.cmn=false", "egs.valid_utts=0"), data, "egs")
    egs = EgsDir(Path("egs"))
    examples = ChunkExamples(egs, egs.train, 0, AugmentSettings(speeds=[0.8, 1, 1.25]), random_offset=True)
    centres = 700 * np.expm1(np.linspace(*np.log1p(np.array([20, 7600]) / 700), 82)[1:-1])
    seen = set()
    for epoch in range(12):
        _, batch = examples.batch(np.arange(len(examples)), epoch)
        for chunk, label in zip(batch["features"], batch["labels"], strict=True):
            expected = [1000, 2000][label % 2] * [1, 0.8, 1.25][label // 2]
            np.testing.assert_allclose(centres[chunk.argmax(1)], expected, rtol=0.05)
            seen.add(label)
    assert seen == set(range(6))


def test_randomness_does_not_depend_on_the_workers(tiny):
    write_audio("noises/n.wav", noise(2))
    write_audio("rirs/r.wav", np.exp(-np.arange(800) / 99) * noise(0.05) / 9000)
    augment = AugmentSettings(aug="specaugment", speeds=[0.9, 1], noise="noises", rirs="rirs", babble_prob=0.3)
    egs = EgsDir(tiny / "wav_egs")

    def epoch(number, workers, batch_size=16):
        examples = ChunkExamples(egs, egs.train, 3, augment, random_offset=True)
        batches = loader(examples, batch_size=batch_size, num_workers=workers, drop_last=False).batches(number)
        return {key: x for batch in batches for key, x in zip(batch.keys, batch.tensors["features"], strict=True)}

    alone, other_epoch, shared_out = epoch(0, 0), epoch(1, 0), epoch(0, 2, batch_size=7)
    assert list(alone) == list(shared_out)
    assert all(torch.equal(alone[key], shared_out[key]) for key in alone)
    assert not any(torch.equal(alone[key], other_epoch[key]) for key in alone)


@pytest.mark.parametrize("effect", [{"noise": "sounds"}, {"rirs": "sounds"}, {"babble_prob": 1}])
def test_each_effect_is_applied_with_its_probability(tiny, effect):
    write_audio("sounds/n.wav")
    egs, rows = EgsDir(tiny / "wav_egs"), np.arange(100)
    clean = ChunkExamples(egs, egs.train, 0).batch(rows, 0)[1]["features"]
    settings = AugmentSettings(
        **effect | {"reverb_prob": 0.3, "noise_prob": 0.3, "babble_prob": 0.3 * ("babble_prob" in effect)}
    )
    changed = (ChunkExamples(egs, egs.train, 0, settings).batch(rows, 0)[1]["features"] != clean).any((1, 2))
    assert 18 <= changed.sum() <= 42


def test_audio_augmentation_of_feature_egs_is_an_error(tiny):
    egs = EgsDir(tiny / "egs")
    with pytest.raises(SubtoolsError, match=r"egs\.type=wav"):
        ChunkExamples(egs, egs.train, 0, AugmentSettings(speeds=[0.9, 1]))
