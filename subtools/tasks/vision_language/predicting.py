"""Stages 4 and 5: each sentence's scores over regions or images, and what is measured on them."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from subtools.arrays import Array
from subtools.corpora.leakage import require_classes, require_rivals
from subtools.errors import DataError, SubtoolsError
from subtools.inference.workers import ModelUse, ModelWorker, apply_model
from subtools.jobs.utterance_jobs import JobOptions
from subtools.jobs.worker import Outputs
from subtools.kaldi.archives import read_entries
from subtools.kaldi.datadir import DataDir, group_by_speaker, is_data_dir
from subtools.kaldi.tables import read_rows, read_table, write_rows
from subtools.metrics.ranking import ranks_of, recalls
from subtools.models.origin import read_origin
from subtools.settings import recorded
from subtools.tasks.vision_language.examples import Grounding, Retrieval, feature_width, image_inputs
from subtools.tasks.vision_language.experiment import Experiment
from subtools.tasks.vision_language.preparation import CLEANED
from subtools.tasks.vision_language.regions import RegionReader, overlaps
from subtools.tasks.vision_language.task_file import TASKS, TaskEntry, read_tasks

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)


class PredictWorker(ModelWorker):
    """One job of `predict`. It scores a sentence against its image's regions, or for retrieval against all images."""

    name = "predict-regions"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        from subtools.tasks.vision_language.model import Vilbert

        super().__init__(data, params)
        config, self._entry = self.use.model / "config", TaskEntry(**params["entry"])
        self._model = self.use.loaded(Vilbert(config, self.use.experiment(Experiment).model))
        sources = self.whole, self._entry, config, RegionReader(feature_width(config))
        self._examples = Retrieval(*sources) if self._entry.is_retrieval else Grounding(*sources, training=False)

    def read(self, key: str) -> Array | None:
        return None if self._entry.is_retrieval else self._examples.regions(key)

    def apply(self, inputs: dict[str, Array]) -> list[Outputs]:
        if self._entry.is_retrieval:
            return [{"scores.scp": self._gallery_scores(key)} for key in inputs]
        batch = self._tensors(self._examples.inputs(list(inputs), list(inputs.values())))
        region_logits = self._model(batch, self._entry.task_id)[1].cpu().numpy()
        outputs: list[Outputs] = []
        for matrix, logits in zip(inputs.values(), region_logits, strict=True):
            scores = logits[1 : len(matrix)]  # row 0, the whole image, is no detection
            box = matrix[1 + scores.argmax(), :4]
            outputs.append({"scores.scp": scores, "boxes": " ".join(map(str, box.tolist()))})
        return outputs

    @cached_property
    def _gallery(self) -> list[tuple["Tensor", "Tensor"]]:
        """Each batch of images, embedded once for all captions, with its mask."""
        keys, size, batches = [own[0] for own in group_by_speaker(self.whole.utt2spk).values()], self.use.batch_size, []
        for first in range(0, len(keys), size):
            inputs = self._tensors(image_inputs([self._examples.regions(key) for key in keys[first : first + size]]))
            batches.append((self._model.embed_image(inputs), inputs["region_mask"]))
        return batches

    def _gallery_scores(self, key: str) -> Array:
        import torch

        text, mask = self._model.embed_text(self._tensors(self._examples.sentences([key])), self._entry.task_id)
        text, scores = self._model.read_alone(text, mask), []
        for images, region_mask in self._gallery:
            count = len(images)
            scores.append(
                self._model.compare(text.expand(count, -1, -1), images, mask.expand(count, -1), region_mask)[0]
            )
        return torch.cat(scores).cpu().numpy()

    def _tensors(self, arrays: dict[str, Array]) -> dict[str, "Tensor"]:
        from subtools.nnet.devices import tensors_for

        return dict(zip(arrays, tensors_for(self._model, *arrays.values()), strict=True))


def predict(
    use: ModelUse, root: Path, out: Path, jobs: JobOptions, *, chosen: str | None, split: str, clean: bool
) -> dict[Path, int]:
    """Write out/TASK<n> for each chosen task that has the split. A batch size of 0 is each task's own."""
    tasks, counts = read_tasks(root / TASKS, chosen), {}
    for key, entry in tasks.items():
        folder = root / key / (CLEANED if clean and split == "train" else split)
        if not is_data_dir(folder):
            known = ", ".join(sorted(path.name for path in (root / key).iterdir() if is_data_dir(path)))
            log.warning("%s has no split %s; it has %s", key, folder.name, known)
            continue
        data = DataDir(folder)
        sized = replace(use, batch_size=use.batch_size or entry.eval_batch_size or entry.batch_size)
        names = ("boxes", "gallery")
        with apply_model(PredictWorker, sized, data, out / key, jobs, results=names, entry=recorded(entry)) as result:
            if entry.is_retrieval:
                write_rows(result.tables / "gallery", ((image, "") for image in group_by_speaker(data.utt2spk)))
        counts[out / key] = len(result.done)
    if not counts:
        raise SubtoolsError(f"none of {', '.join(tasks)} has the split {split}")
    return counts


def score_folder(folder: Path) -> dict[str, float]:
    """The accuracy of grounding, or the recalls and ranks of retrieval, for one task's folder of predictions."""
    data = DataDir(Path(read_origin(folder)["data"]))
    scores = dict(read_entries(f"scp:{folder / 'scores.scp'}"))
    if bad := [key for key, row in scores.items() if key not in data.utt2spk or not np.isfinite(row).all()]:
        raise DataError(f"the scores of {bad[0]} are not finite, or {data.path} no longer has it")
    if data.has("utt2box"):
        require_rivals(max(map(len, scores.values())) - 1, folder, "no image has a second region to choose")
        truth, found = data.table("utt2box"), read_table(folder / "boxes")
        pairs = ((np.array([found[key].split()], float), np.array(truth[key].split(), float)) for key in found)
        hits = sum(float(overlaps(*pair)[0]) > 0.5 for pair in pairs)  # a sentence that was skipped is a miss
        regions = float(np.mean([*map(len, scores.values())]))
        return {"accuracy": 100 * hits / len(truth), "mean_regions": regions, "sentences": len(truth)}
    places = {image: at for at, (_, image, _) in enumerate(read_rows(folder / "gallery"))}
    require_classes(places, folder, "image")
    ranks = ranks_of(np.stack(list(scores.values())), np.array([places[data.utt2spk[key]] for key in scores]))
    middles = {"mean_rank": float(ranks.mean()), "median_rank": int(np.median(ranks))}
    figures = recalls(ranks, rivals=len(places) - 1) | middles
    return figures | {"chance_R@1": 100 / len(places), "captions": len(ranks), "images": len(places)}
