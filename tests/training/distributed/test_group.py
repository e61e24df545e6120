import copy

import pytest
import torch
from torch import nn

from subtools.errors import SubtoolsError
from subtools.training.distributed.ddp import DdpGroup
from subtools.training.group import lost_contact
from tests.support import missing


def test_the_last_error_of_nccl_is_kept():
    error = RuntimeError(
        "NCCL error in: NCCLUtils.cpp:77, unhandled system error (run with NCCL_DEBUG=INFO for details), NCCL version "
        "2.27.5\nncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error. \n"
        "Last error:\nError while creating shared memory segment /dev/shm/nccl-x (size 9637888)\nException raised from"
    )
    said = str(lost_contact(error))
    assert "Last error: Error while creating shared memory segment /dev/shm/nccl-x (size 9637888))" in said
    assert "unhandled system error" in said
    assert "\n" not in said


@pytest.mark.parametrize("solution", ["ddp", pytest.param("horovod", marks=pytest.mark.cluster)])
def test_synchronised_norms_keep_their_hooks_modes_and_frozen_weights(solution):
    group = DdpGroup()
    if solution == "horovod":
        try:
            from subtools.training.distributed.hvd import HorovodGroup
        except SubtoolsError:
            missing("Horovod is not installed; see utils/install_horovod.sh")
        group = HorovodGroup()

    class Halved(nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) / 2

    hooked, frozen = nn.BatchNorm1d(3, momentum=0.5), nn.BatchNorm1d(3, eps=0.1).requires_grad_(False).eval()
    hooked.register_forward_hook(lambda norm, _, output: output + 7 if norm.training else output - 1)
    frozen.register_forward_pre_hook(lambda _, inputs: 2 * inputs[0])
    model = nn.Sequential(hooked, nn.Sequential(frozen), Halved(3))
    plain, x = copy.deepcopy(model), torch.randn(5, 3)
    group.synchronize_norms(model)
    assert [type(norm).__name__ for norm in (model[0], model[1][0], model[2])] == ["SyncBatchNorm"] * 2 + ["Halved"]
    assert [part.training for part in model.modules()] == [part.training for part in plain.modules()]
    assert [weight.requires_grad for weight in model.parameters()] == [True, True, False, False, True, True]
    assert model[0]._forward_hooks
    assert model[1][0]._forward_pre_hooks
    assert model[0].weight is hooked.weight
    if solution == "ddp":  # Horovod's norm runs only on a GPU
        torch.testing.assert_close(model[:2](x), plain[:2](x))
        torch.testing.assert_close((model.eval()(x), model.state_dict()), (plain.eval()(x), plain.state_dict()))
