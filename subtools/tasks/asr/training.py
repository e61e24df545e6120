"""Recognition as a task for the trainer."""

from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from subtools.arrays import Array
from subtools.egs.loader import Batch
from subtools.egs.padding import padded
from subtools.egs.sampling import Bucketed, TableSource
from subtools.errors import SubtoolsError
from subtools.features.frontend import Frontend
from subtools.nnet.attention import length_mask
from subtools.tasks.asr.ctc import best_path
from subtools.tasks.asr.edits import count_edits, total
from subtools.tasks.asr.egs import Utterances
from subtools.tasks.asr.experiment import Experiment, aligner_config
from subtools.tasks.asr.model import Recognizer
from subtools.tasks.asr.symbols import EOS, Symbols
from subtools.training.group import Group
from subtools.training.runs import Run
from subtools.training.task import Task


class RecognitionTask(Task):
    """What the trainer needs for recognition: the loss is CTC's plus the attention decoder's cross-entropy."""

    metrics = ("ctc_loss", "s2s_loss", "acc")
    model: Recognizer

    def __init__(self, egs: Path, experiment: Experiment, device: torch.device, group: Group) -> None:
        bins, self._symbols = Frontend.load(egs / "config").dim, Symbols.load(egs / "config")

        def examples(part: str) -> TableSource:
            utterances = Utterances(egs / part, bins, self._symbols)
            return TableSource(utterances, Bucketed(utterances.lengths, experiment.loader.bucket_batches))

        self.open_loaders(examples, egs, experiment, device, group)
        self.evaluations = ("dev_wer",) if self.valid_loader else ()
        self.model = Recognizer(bins, len(self._symbols), experiment.model).to(device)
        encoder = self.model.encoder
        self._encode = torch.compile(encoder, dynamic=True) if experiment.train.compile else encoder

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        tokens, counts, lengths = (batch.tensors[name] for name in ("tokens", "tokens_lengths", "mels_lengths"))
        memory, mask = self._encode(batch.tensors["mels"], lengths)
        posteriors = self.model.ctc(memory).float().log_softmax(2).transpose(0, 1)
        # Three frames for a token may be too few where nearly all repeat; such an utterance then teaches nothing.
        emitted, numbers = batch.tensors["targets"], batch.tensors["targets_lengths"]
        ctc = F.ctc_loss(posteriors, emitted, lengths // 2, numbers, self._symbols.blank, zero_infinity=True)
        logits = self.model.decoder(memory, mask, tokens)[0].float()
        targets = F.pad(tokens, (0, 1)).scatter(1, counts[:, None], EOS)
        steps = counts if self._symbols.space_is_blank else counts + 1  # AuxiliaryASR's models never learn <eos>
        # Each utterance weighs the same, whatever its length.
        shares = length_mask(steps, targets.shape[1]) / (steps[:, None] * len(steps))
        s2s = (F.cross_entropy(logits.transpose(1, 2), targets, reduction="none") * shares).sum()
        accuracy = 100 * ((logits.argmax(2) == targets) * shares).sum()
        return ctc + s2s, {"ctc_loss": ctc, "s2s_loss": s2s, "acc": accuracy}

    def evaluate(self) -> dict[str, float]:
        if not self.valid_loader:
            return {}
        edits, spoken = [], self._symbols.spoken  # which drops spaces, padding and the like
        for batch in self.valid_loader.batches():
            lengths = batch.tensors["mels_lengths"]
            posteriors = self.model(batch.tensors["mels"], lengths).cpu().numpy()
            for rows, length, ids in zip(posteriors, lengths.tolist(), batch.tensors["tokens"].tolist(), strict=True):
                edits.append(count_edits(spoken(ids), spoken(best_path(rows[: length // 2], self._symbols.blank))))
        return {"dev_wer": total(self.group.gather(total(edits))).rate}

    def pictures(self) -> dict[str, Array]:
        """The attention of the first utterance of the first two batches: tokens down, and frames across."""
        arrays = []
        with closing((self.valid_loader or self.train_loader).batches()) as batches:
            for batch in islice(batches, 2):
                first = {name: values[:1] for name, values in batch.tensors.items()}
                memory, mask = self.model.encoder(first["mels"], first["mels_lengths"])
                _, attention = self.model.decoder(memory, mask, first["tokens"][:, : int(first["tokens_lengths"])])
                arrays.append(attention[0][:, mask[0]].cpu().numpy())
        return {"attention": _grey(*arrays).repeat(4, 0).repeat(4, 1)}


def _grey(*arrays: Array) -> Array:
    """Matrices one above the other, each scaled from its own extremes to 8 bits. A constant one is black."""
    scaled = [np.nan_to_num(array) - np.nan_to_num(array).min() for array in arrays]
    rows = [row for array in scaled for row in np.rint(array * (255 / (float(array.max()) or 1)))]
    return padded(rows).astype(np.uint8)


class TaskRun(Run):
    """Stage 3 of the recognition recipe."""

    experiment: Experiment

    def task(self, device: torch.device, group: Group) -> Task:
        return RecognitionTask(self.path, self.experiment, device, group)

    def transfer(self, task: Task, listing: Path) -> None:
        base, config = aligner_config(self.experiment.transfer), self.path / "config"
        if base and self.experiment.transfer.on_mismatch == "error":
            features = Frontend.load(base).conflicts(Frontend.load(config))
            if features or Symbols.load(base) != Symbols.load(config):
                raise SubtoolsError(
                    f"{self.path} has other {'features' if features else 'symbols'} than {base.parent}. Make the egs "
                    "with the same transfer.exist_model. To change them all the same, set transfer.on_mismatch=partial"
                )
        super().transfer(task, listing)
