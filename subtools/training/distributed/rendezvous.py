"""Meeting the other training processes, by DDP or by Horovod."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from subtools.system.ranks import Place
from subtools.training.group import Group


@contextmanager
def joined(place: Place, device: torch.device) -> Iterator[Group]:
    """The group of all the processes that a launcher has started. They leave the block together."""
    if place.size == 1:
        yield Group()
        return
    if place.launcher == "horovod":
        from subtools.training.distributed.hvd import connected
    else:
        from subtools.training.distributed.ddp import connected
    with connected(place, device) as group:
        yield group
