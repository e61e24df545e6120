import numpy as np
import pytest
import torch

from subtools.audio.reader import AudioReader, Clip
from subtools.errors import DataError
from subtools.tasks.speaker.model.recordings import hold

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
