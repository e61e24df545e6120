"""Another toolkit's tensors as the weights of one of our networks."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from torch import nn

from subtools.errors import SubtoolsError, first_few
from subtools.files import file_digest
from subtools.kaldi.tables import write_rows
from subtools.models import weights
from subtools.models.directory import ModelDir

_COUNTER = "num_batches_tracked"


def write_weights(
    network: nn.Module,
    directory: ModelDir,
    checkpoint: Path,
    tensors: weights.Weights,
    names: Mapping[str, str | None],
    fitting: str = "its settings",
) -> dict[str, str]:
    """Load a checkpoint's tensors into `network`, and save it as final.params. Returns the manifest's `content`.

    `names` has our name for each tensor, or None to leave it out. All must fit; `fitting` says what, in a refusal.
    """
    network.load_state_dict(_fitted(tensors, names, network.state_dict(), checkpoint, fitting))
    loaded = weights.weights_of(network)
    weights.save(loaded, directory.final)
    write_rows(directory.log / "import.txt", ((name, ours or "left out") for name, ours in names.items()))
    # The bytes of a torch file differ between versions of torch, and a model's identity must not.
    return {"file": file_digest(directory.final), "digest": _content_digest(loaded)}


def _fitted(
    tensors: weights.Weights, names: Mapping[str, str | None], wanted: weights.Weights, checkpoint: Path, fitting: str
) -> weights.Weights:
    """The tensors under our names and in our shapes. Each of `wanted` must be there, and no other."""
    # Checkpoints of old torch versions lack batch norm's counters.
    found = {name: value for name, value in wanted.items() if name.endswith(_COUNTER)}
    for theirs, ours in names.items():
        if ours is not None:
            value = tensors[theirs]
            same = ours in wanted and value.squeeze().shape == wanted[ours].squeeze().shape
            found[ours] = value.reshape(wanted[ours].shape) if same else value
    their_name = {ours: theirs for theirs, ours in names.items()}
    if faults := weights.mismatches(wanted, found):
        raise SubtoolsError(
            f"{checkpoint} does not fit {fitting}: "
            f"{first_few([f'{their_name.get(name, name)} {fault}' for name, fault in faults.items()])}"
        )
    for name, value in found.items():
        if name.endswith(_COUNTER):  # averaging makes them floats, which half precision may have overflowed
            found[name] = value.nan_to_num(0, 0, 0)
        elif not value.isfinite().all():
            raise SubtoolsError(f"{checkpoint} has NaN or infinite weights, in {their_name[name]}")
        elif name.endswith("running_var") and (value < 0).any():
            raise SubtoolsError(f"{checkpoint} is damaged: {their_name[name]} has a negative variance")
    return found


def _content_digest(tensors: weights.Weights) -> str:
    content = hashlib.sha256()
    for name in sorted(name for name in tensors if not name.endswith(_COUNTER)):
        content.update(f"{name} {list(tensors[name].shape)}".encode())
        content.update(tensors[name].numpy().astype("<f4").tobytes())
    return content.hexdigest()[:32]
