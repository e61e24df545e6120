import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch

import subtools
from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError
from subtools.tasks.speaker.model.recordings import hold
from tests.support import table, write_audio

RAMP = torch.arange(-64, 64) / 128  # exact in every float type


def samples_of(audio):
    with AudioReader() as reader:
        return reader.read(Clip(hold(reader, audio, 16000, "samples")))


@pytest.mark.parametrize(
    "tensor",
    [
        RAMP.clone().requires_grad_() * 1,
        torch.nn.Parameter(RAMP[None]),
        RAMP.bfloat16(),
        RAMP.half(),
        RAMP.to_sparse(),
        (RAMP * 32768).short(),
        torch.stack([RAMP, RAMP], 1)[:, 0],
    ],
)
def test_any_tensor_is_samples(tensor):
    np.testing.assert_array_equal(samples_of(tensor), np.arange(-64, 64) * 256)


@pytest.mark.parametrize("audio", [torch.zeros(9, device="meta"), [[0.0], [0.0, 0.0]]])
def test_what_is_no_array_is_refused(audio):
    with pytest.raises(DataError, match="cannot be read as an array"):
        samples_of(audio)


@pytest.fixture(scope="module")
def loaded(model):
    return subtools.load_model(model)


@pytest.fixture
def path(tiny):
    return Path(next(iter(table(tiny / "test/wav.scp").values())))


def test_every_form_of_a_recording_gives_one_embedding(loaded, path):
    expected, samples, content = loaded.embed(path), soundfile.read(path, dtype="int16")[0], path.read_bytes()
    floats = samples / 32768
    arrays = (samples, floats, floats.astype("f")[None], samples.astype(np.int32) << 16, np.c_[floats, 0 * floats])
    odd_names = [shutil.copy(path, name) for name in ("touch ran |", "take:12", "b[1:2]")]
    with open(path, "rb") as stream:
        for form in (*arrays, *odd_names, content, bytearray(content), io.BytesIO(content), stream, stream):
            np.testing.assert_array_equal(loaded.embed(form, 16000), expected)
    np.testing.assert_array_equal(loaded.embed(np.c_[0 * floats, floats], 16000, channel=1), expected)
    higher = soxr.resample(floats, 16000, 44100).astype("f")
    from_file = loaded.embed(write_audio("a.wav", higher, 44100, subtype="FLOAT"))
    np.testing.assert_array_equal(loaded.embed(higher, 44100), from_file)
    assert loaded.embed([]).shape == (0, loaded.dim)


def test_what_is_no_recording_is_refused(loaded, path):
    floats = soundfile.read(path)[0]
    with open(path) as text:
        for arguments, message in (
            ((floats,), "need their sample_rate"),
            ((floats * 32768, 16000), "divide them by 32768"),
            ((np.stack([floats] * 3), 16000), "as a list"),
            (([floats, floats * np.nan], 16000), "recording 1: it has NaN"),
            ((floats[:399], 16000), "too few for one frame"),
            ((0 * floats, 16000), "no voiced frame"),
            ((floats, 16), "sample rate is from"),
            ((None,), "expected a file's name"),
            (("touch ran |",), "No such file"),
            ((text,), "binary mode"),
            ((b"",), "empty"),
            ((b"no audio at all",), "recording 0"),
        ):
            with pytest.raises(subtools.SubtoolsError, match=message):
                loaded.embed(*arguments)
    assert not Path("ran").exists()
