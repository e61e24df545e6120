"""Sizes that the machine cannot hold are refused in one line."""

import numpy as np
import pytest
import torch

from subtools.errors import SubtoolsError
from subtools.system.memory import memory_errors
from subtools.training.safeguards import model_size
from subtools.training.safeguards.model_size import trainable_size
from tests.support import refusal, sets


@pytest.mark.parametrize(
    "setting", ["model.channels=100000000000", "model.embd_dim=1000000000000", "loss.sub_centers=10000000000"]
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


def test_endless_layers_are_stopped(monkeypatch):
    monkeypatch.setattr(model_size, "_MOST_TENSORS", 100)
    with pytest.raises(SubtoolsError, match="limit of 100 weight tensors; fewer"), trainable_size("fewer"):
        torch.nn.ModuleList(torch.nn.Linear(4, 4) for _ in range(10**12))


def test_a_weight_that_is_too_large_is_never_filled(monkeypatch):
    monkeypatch.setattr(model_size, "memory_limit", lambda: 3000)
    filled = []
    with pytest.raises(SubtoolsError, match="of weights that the memory here can train"), trainable_size(""):
        filled.append(torch.empty(300).uniform_())
    assert not filled


@pytest.mark.parametrize("allocate", [np.zeros, torch.zeros])
@pytest.mark.parametrize("count", [2**55, 2**62])
def test_failed_allocations_become_one_line_and_other_errors_do_not(allocate, count):
    with pytest.raises(SubtoolsError, match=r"^out of memory.*; ask for less$"), memory_errors("ask for less"):
        allocate(count)
    with pytest.raises((ValueError, RuntimeError)), memory_errors():
        allocate(-1)
