import numpy as np
import pytest
import soundfile

from subtools.features.extractors import EXTRACTORS
from subtools.features.frontend import Frontend
from subtools.features.trimming import frames_with_sound
from tests.support import arrays, audio_dir, noise, run_tool, table, write_audio


@pytest.mark.parametrize("name", EXTRACTORS)
def test_padding_is_found_in_the_features_of_any_extractor(name):
    frontend, samples = Frontend(EXTRACTORS[name]()), noise().astype(np.float32)
    kept = frames_with_sound(frontend.apply(np.pad(samples, (8000, 16000))), frontend.frame_seconds)
    assert np.flatnonzero(kept)[[0, -1]] == pytest.approx([50, 148], abs=3)
    assert frames_with_sound(frontend.apply(samples), frontend.frame_seconds).all()


@pytest.mark.parametrize("compress", ["false", "true"])
def test_zeros_padded_on_before_make_features_do_not_shift_the_embedding(tiny, model, speech, compress):
    samples = soundfile.read(next(iter(table(speech / "wav.scp").values())), dtype="int16")[0]
    data = audio_dir("data", {"u": write_audio("u.wav", np.pad(samples, (16037, 48000)))})
    run_tool("make-features", "--config", tiny / "tiny.yaml", "--compress", compress, "--nj", 1, data)

    def embedding(*options):
        run_tool("extract", "--nj", 1, *options, model, data, "out")
        return arrays("out/xvector.scp")["u"]

    from_audio, with_zeros = embedding("--source=audio"), embedding("--detect-speech=false")
    np.testing.assert_allclose(embedding(), from_audio, atol=1e-6)
    (data / "wav.scp").unlink()
    assert np.linalg.norm(embedding() - from_audio) < np.linalg.norm(with_zeros - from_audio) / 2
