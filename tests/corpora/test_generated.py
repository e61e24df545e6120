from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from subtools.backend.transforms import unit_length
from subtools.features.sources import NetworkInput
from subtools.inference.torch_runner import TorchEmbedder
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.trials import read_trials
from subtools.metrics.roc import Roc
from subtools.nnet.encoders import build_network
from subtools.tasks.speaker.experiment import load_experiment
from tests.support import ROOT, lines, run_tool, table


def test_the_generated_corpus_is_seeded_and_its_phone_times_are_true(tiny):
    run_tool("generate-corpus", "--config", tiny / "tiny.yaml", "same")
    run_tool("generate-corpus", "--config", tiny / "tiny.yaml", "--set", "seed=1", "other")
    name = "audio/test/test0001/test0001-002.wav"
    assert (tiny / name).read_bytes() == Path("same", name).read_bytes() != Path("other", name).read_bytes()
    assert not table("same/train/spk2utt").keys() & table("same/test/spk2utt").keys()
    samples, rate = soundfile.read(tiny / name)
    phones = [line.split()[2:] for line in lines("same/test/phones.ctm") if line.startswith("test0001-002 ")]
    assert sum(float(length) for _, length, _ in phones) == pytest.approx(len(samples) / rate)
    assert [phone for *_, phone in phones if phone != "sil"] == table("same/test/text")["test0001-002"].split()
    levels = {
        phone: samples[int(float(start) * rate) :][: int(float(length) * rate)].std() for start, length, phone in phones
    }
    vowels = [level for phone, level in levels.items() if phone[0] in "aeiu"]
    assert np.min(vowels) > 2 * levels["sil"]


def test_an_untrained_network_does_badly_on_the_generated_speech():
    run_tool("generate-corpus", "--set", "synthetic={train_speakers: 2, dev_speakers: 0}", ".")
    experiment = load_experiment(ROOT / "egs/quickstart/conf/experiment.yaml")
    torch.manual_seed(0)
    network, trials = build_network(80, experiment.model).eval(), read_trials(Path("test/trials"))
    features = NetworkInput(DataDir(Path("test")), experiment.frontend(), None, Counter())
    vectors = TorchEmbedder(network, "near")([features(key) for key in trials.ids])
    vectors = unit_length(vectors - vectors.mean(0))
    eer = Roc(np.vecdot(vectors[trials.enroll], vectors[trials.test]), trials.values == 1).eer()
    print(f"untrained: {eer:.1f}%")
    assert eer > 25
