"""Sizes that the machine cannot hold are refused in one line, and large ones that fit change nothing."""

import numpy as np
import pytest
import torch

from subtools.errors import SubtoolsError
from subtools.system.memory import memory_errors
from subtools.training.safeguards import model_size
from subtools.training.safeguards.model_size import built_if_it_fits
from tests.support import refusal, sets


@pytest.mark.parametrize(
    "setting", ["model.channels=1000000", "model.embd_dim=1000000000000", "loss.sub_centers=10000000000"]
)
def test_an_absurd_model_is_refused_by_the_name_of_its_setting(tiny, tmp_path, setting):
    said = refusal("train", "--config", tiny / "tiny.yaml", *sets(setting), tiny / "egs", "model")
    assert setting in said
    assert "memory" in said
    assert len(said.splitlines()) == 1
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "setting", ["egs.chunk_num=10000000000000", "egs.scale=1e+308", "egs.valid_chunk_num_every_utt=10000000000000"]
)
def test_absurd_numbers_of_chunks_are_refused(tiny, setting):
    options = sets("egs.sample_type=speaker_balance", setting)
    assert f"lower {setting}" in refusal("make-egs", "--config", tiny / "tiny.yaml", *options, tiny / "nosil", "egs")


def layers(count):
    def build(device):
        torch.manual_seed(1)
        return torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(count))).to(device)

    return build


def test_measuring_leaves_the_weights_and_the_random_numbers_alone(monkeypatch):
    cpu, devices = torch.device("cpu"), []
    plain = layers(9)(cpu).state_dict(), torch.get_rng_state()
    monkeypatch.setattr(model_size, "_SMALL", 200)
    model = built_if_it_fits(lambda device: devices.append(device.type) or layers(9)(device), cpu, "")
    torch.testing.assert_close((model.state_dict(), torch.get_rng_state()), plain, rtol=0, atol=0)
    assert devices == ["cpu", "meta", "cpu"]
    monkeypatch.setattr(model_size, "_MOST_TENSORS", 100)
    with pytest.raises(SubtoolsError, match="limit of 100 weight tensors; fewer"):
        built_if_it_fits(layers(10**12), cpu, "fewer")


def test_a_weight_that_is_too_large_is_never_filled(monkeypatch):
    monkeypatch.setattr(model_size, "_SMALL", 200)
    monkeypatch.setattr(model_size, "memory_limit", lambda: 3000)
    filled = []
    with pytest.raises(SubtoolsError, match="of weights that the memory here can train"):
        built_if_it_fits(lambda device: filled.append(torch.empty(300).uniform_()), torch.device("cpu"), "")
    assert not filled


@pytest.mark.parametrize("allocate", [np.zeros, torch.zeros])
@pytest.mark.parametrize("count", [2**55, 2**62])
def test_failed_allocations_become_one_line_and_other_errors_do_not(allocate, count):
    with pytest.raises(SubtoolsError, match=r"^out of memory.*; ask for less$"), memory_errors("ask for less"):
        allocate(count)
    with pytest.raises((ValueError, RuntimeError)), memory_errors():
        allocate(-1)
