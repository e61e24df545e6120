"""Contrastive learning as a task for the trainer."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from subtools.arrays import Array
from subtools.egs.loader import Batch
from subtools.egs.record import read_record
from subtools.egs.sampling import Balanced, BatchSource, TableSource
from subtools.egs.shards import ShardList
from subtools.egs.streaming import ShardSource
from subtools.egs.tokenizer import TextEncoder
from subtools.errors import SubtoolsError
from subtools.kaldi.datadir import DataDir
from subtools.models.hub import from_hub
from subtools.tasks.audio_text.egs import TEXT_ENCODER
from subtools.tasks.audio_text.embedding import embed_sentences
from subtools.tasks.audio_text.examples import Pairs, TablePairs
from subtools.tasks.audio_text.experiment import Experiment
from subtools.tasks.audio_text.model import MAX_LOG_SCALE, Clap
from subtools.tasks.audio_text.published import clap_weights
from subtools.tasks.audio_text.retrieval import retrieval
from subtools.tasks.audio_text.shard_lists import SHARDS
from subtools.training.group import Group
from subtools.training.runs import Run
from subtools.training.task import Progress, Task


class ContrastiveTask(Task):
    """What the trainer needs for audio and text: each clip must pick its caption out of the batch, and the reverse."""

    metrics = ("acc",)
    model: Clap

    def __init__(self, egs: Path, experiment: Experiment, device: torch.device, group: Group) -> None:
        record, settings, config = read_record(egs, experiment.task), experiment.loader, egs / "config"
        if bool(experiment.text.pretrained) != (config / TEXT_ENCODER).exists():
            raise SubtoolsError(f"{egs} was made with another text.pretrained; make the egs again")

        def examples(part: str) -> BatchSource:
            training = part == "train"
            pairs = Pairs(config, experiment, training=training, labelled=record["labelled"])
            if (egs / part / SHARDS).is_file():
                if settings.balanced:
                    raise SubtoolsError("loader.balanced needs `egs.type: table`; shards are read in order")
                return ShardSource(ShardList(egs / part / SHARDS), pairs, settings.shuffle_buffer)
            table = TablePairs(DataDir(egs / part), pairs, experiment)
            balanced = training and (record["labelled"] if settings.balanced is None else settings.balanced)
            return TableSource(table, Balanced(table.members(), len(table)) if balanced else None)

        self.open_loaders(examples, egs, experiment, device, group)
        self.evaluations = ("dev_map",) if self.valid_loader else ()
        self.model = Clap(config, experiment).to(device)
        self.skips_weights = experiment.audio.truncation == "fusion"  # a batch may have no long clip
        self._encode = TextEncoder(config, experiment.text.length)
        embed_audio = self.model.embed_audio
        self._embed_in_training = torch.compile(embed_audio) if experiment.train.compile else embed_audio

    def start_step(self, progress: Progress) -> None:
        super().start_step(progress)
        self.model.log_scale.detach().clamp_(0, MAX_LOG_SCALE)

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        embed_audio = self._embed_in_training if self.model.training else self.model.embed_audio
        audio = embed_audio(batch.tensors["mels"], batch.tensors["longer"])
        text = self.model.embed_text(batch.tensors["tokens"], batch.tensors["token_mask"])
        both = torch.cat([audio, text], 1)  # side by side, so that the ranks exchange them in one go
        # In validation a rank may have no last batch, so each keeps to its own.
        audio, text = (self.group.join_rows(both) if self.model.training else both).chunk(2, 1)
        with torch.autocast(audio.device.type, enabled=False):
            logits = self.model.log_scale.exp() * audio @ text.T
        pairs = torch.arange(len(logits), device=logits.device)
        loss = (F.cross_entropy(logits, pairs) + F.cross_entropy(logits.T, pairs)) / 2
        return loss, {"acc": 100 * (logits.argmax(1) == pairs).float().mean()}

    def evaluate(self) -> dict[str, float]:
        if not self.valid_loader:
            return {}
        clips: list[tuple[Array, Array]] = []
        for batch in self.valid_loader.batches():
            audio = self.model.embed_audio(batch.tensors["mels"], batch.tensors["longer"]).cpu().numpy()
            clips += zip(audio, embed_sentences(self.model, self._encode, batch.texts["captions"]), strict=True)
        vectors, captions = zip(*self.group.concatenate(clips), strict=True)
        return {"dev_map": retrieval(np.stack(vectors), captions)["text_to_audio_mAP@10"]}


class TaskRun(Run):
    """Stage 3 of the audio-text recipe. It starts the towers from pretrained models, if the settings name any."""

    experiment: Experiment

    def task(self, device: torch.device, group: Group) -> Task:
        return ContrastiveTask(self.path, self.experiment, device, group)

    def load_pretrained(self, task: Task, listing: Path) -> None:
        sources = {"text": self.experiment.text.pretrained, "audio": self.experiment.model.htsat_pretrained}
        for tower, name in sources.items():
            if not name:
                continue
            with from_hub(name) as transformers:
                loaded: nn.Module = transformers.AutoModel.from_pretrained(name)
            if sources["text"] == sources["audio"]:  # a whole CLAP, with its projections
                self.copy_weights(clap_weights(loaded), task.model, name, listing)
                return
            source = getattr(loaded, f"{tower}_model", loaded).state_dict()  # of a CLAP, only this tower
            part = task.model.get_submodule(f"{tower}.network")
            self.copy_weights(source, part, name, listing.with_suffix(f".{tower}.txt"))
