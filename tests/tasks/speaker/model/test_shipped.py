"""The calibration that campplus comes with, on real voices."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from subtools.diarization.utterances import group_utterances
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.shipped import CALIBRATIONS, own_backend
from tests.bench import decisions
from tests.support import ROOT


@pytest.fixture(scope="module")
def trained(campplus):
    return LoadedModel(campplus)


def voices(shared, pattern):
    return [(path.parent.name, path.name, path) for path in sorted(shared.glob(f"data/voices/{pattern}"))]


@pytest.fixture(scope="module")
def calls(shared):
    return [(*names, soundfile.read(path, 5 * 8000)[0]) for *names, path in voices(shared, "telephone/*/*-[12].flac")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "most_misses", "most_cllr"),
    [("children/*/*-[012].*", 20, 0.3), ("emotions/*/*", 55, 0.6), ("languages/[c-f]*/*", 20, 0.3)],
)
def test_the_default_holds_on_each_kind_that_it_was_fitted_on(trained, shared, pattern, most_misses, most_cllr):
    clips = voices(shared, pattern)
    languages = [speaker.rpartition("_")[0] for speaker, *_ in clips]
    found = decisions.errors(trained, decisions.paired(trained, clips, Path, languages))
    assert found["false_accepts"][0] <= 2.5
    assert found["misses"][0] <= most_misses
    assert found["cllr"][0] <= most_cllr


@pytest.mark.slow
def test_the_default_holds_on_meetings_and_simulated_calls_that_no_fit_has_seen(trained, shared):
    meetings = decisions.talkers(shared.glob("data/diarization/conversations/ami_*.rttm"))
    for clips, change in ((meetings, decisions.wav), (decisions.readers(shared / "data"), decisions.mu_law)):
        found = decisions.errors(trained, decisions.paired(trained, clips, change))
        assert found["false_accepts"][0] <= 1.5
        assert found["misses"][0] <= 10


@pytest.mark.slow
@pytest.mark.parametrize("rate", [8000, 16000])
def test_callers_stay_apart_also_after_linear_upsampling(trained, calls, rate, caplog):
    def resampled(samples):
        places = np.arange(len(samples) * rate // 8000) * 8000 / rate
        return decisions.wav(np.interp(places, np.arange(len(samples)), samples), rate)

    pairs = decisions.paired(trained, calls, resampled)
    found, strangers = decisions.errors(trained, pairs), pairs.scores(trained.backend)[~pairs.is_target]
    assert found["false_accepts"][0] <= 1.5
    assert found["misses"][0] <= 10
    assert np.mean(strangers >= trained.backend.far_threshold(0.001)) <= 0.004
    assert "upper band" not in caplog.text
    clusters = group_utterances(pairs.vectors, trained.backend, None, 1, None)
    assert len(set(zip(clusters, pairs.speakers, strict=True))) - len(set(clusters)) <= 1  # strangers that were joined
    assert len(set(clusters)) < 60


def test_a_copy_of_the_released_calibration_gives_way_to_todays():
    shutil.copytree(ROOT / "tests/fixtures/campplus_backend", "model/backend")
    assert own_backend(Path("model")) == CALIBRATIONS / "campplus"
    manifest = Path("model/backend/backend.json")
    manifest.write_text(manifest.read_text().replace('"default": 1.9', '"default": 2.9'))
    assert own_backend(Path("model")) == Path("model/backend")
