"""Stages 4 and 5, and searching: embeddings of sounds and sentences, and what is measured on them."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.corpora.leakage import require_classes, require_rivals
from subtools.egs.tokenizer import TextEncoder
from subtools.errors import DataError, SubtoolsError
from subtools.inference.workers import ModelUse, ModelWorker, apply_model
from subtools.jobs.utterance_jobs import JobOptions
from subtools.jobs.worker import Outputs
from subtools.kaldi.archives import read_entries
from subtools.kaldi.datadir import DataDir
from subtools.models.origin import read_origin
from subtools.tasks.audio_text.captions import RECORDS, captions_of, classes_in, parse_record, sentence, strings
from subtools.tasks.audio_text.examples import Views
from subtools.tasks.audio_text.experiment import Experiment, with_slot
from subtools.tasks.audio_text.galleries import Gallery, galleries_in
from subtools.tasks.audio_text.retrieval import retrieval
from subtools.tasks.audio_text.sounds import Sounds

if TYPE_CHECKING:
    from subtools.tasks.audio_text.model import Clap


def embed_sentences(model: "Clap", encode: TextEncoder, groups: Sequence[Sequence[str]]) -> list[Array]:
    """Embed groups of sentences in one batch. Returns [sentences, dim] for each group."""
    from subtools.nnet.devices import tensors_for

    if not (sentences := [text for group in groups for text in group]):
        return [np.zeros((0, 0), np.float32)] * len(groups)
    tokens, mask = tensors_for(model, *encode(sentences))
    return np.split(model.embed_text(tokens, mask).cpu().numpy(), np.cumsum([*map(len, groups)])[:-1])


def embed_views(model: "Clap", mels: Sequence[Array], longer: Sequence[bool]) -> Array:
    """Embed what `Views` gave for some clips, in one batch. Returns [clips, dim]."""
    from subtools.nnet.devices import tensors_for

    return model.embed_audio(*tensors_for(model, np.stack(mels), np.array(longer))).cpu().numpy()


def open_model(use: ModelUse) -> tuple["Clap", TextEncoder]:
    from subtools.tasks.audio_text.model import Clap

    experiment, config = use.experiment(Experiment), use.model / "config"
    return use.loaded(Clap(config, experiment)), TextEncoder(config, experiment.text.length)


class _Clip(NamedTuple):
    mels: Array
    longer: bool
    captions: list[str]


class EmbedWorker(ModelWorker):
    """One job of `embed`. It embeds each clip and its captions, and compares the clip with each class's prompt."""

    name = "embed-audio-text"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        experiment, self._records = self.use.experiment(Experiment), self.whole.table(RECORDS)
        self._sounds, self._views = Sounds(data, experiment.features.rate), Views(experiment)
        self._model, self._encode = open_model(self.use)
        prompts = [sentence(params["prompt"], [name]) for name in classes_in(self.whole.path)]
        (self._prompts,) = embed_sentences(self._model, self._encode, [prompts])

    def read(self, key: str) -> _Clip:
        captions = captions_of(parse_record(self._records[key])) if key in self._records else []
        _, mels, longer = self._views(self._sounds[key].samples, None)
        return _Clip(mels, longer, captions)

    def apply(self, inputs: dict[str, _Clip]) -> list[Outputs]:
        mels, longer, captions = zip(*inputs.values(), strict=True)
        audio, outputs = embed_views(self._model, mels, longer), []
        for vector, text in zip(audio, embed_sentences(self._model, self._encode, captions), strict=True):
            scores = self._prompts @ vector if len(self._prompts) else self._prompts
            arrays = {"audio.scp": vector, "text.scp": text, "classes.scp": scores}
            outputs.append(Outputs((name, array) for name, array in arrays.items() if len(array)))
        return outputs


def embed(use: ModelUse, data: DataDir, out: Path, jobs: JobOptions, prompt: str | None) -> int:
    """Write audio.scp, and text.scp and classes.scp if the data has captions and classes. Returns the clips done."""
    prompt = with_slot(prompt or use.experiment(Experiment).score.prompt)
    data.require("wav.scp", "sounds are embedded from their audio")
    names = ("text.scp", "classes.scp")
    with apply_model(EmbedWorker, use, data, out, jobs, from_audio=True, results=names, prompt=prompt) as result:
        return len(result.done)


def score_sets(folder: Path) -> dict[str, dict[str, float]]:
    """The measures of retrieval, and of classifying by prompts, for each test set in a folder of embed-audio-text."""
    data, audio = DataDir(Path(read_origin(folder)["data"])), dict(read_entries(f"scp:{folder / 'audio.scp'}"))
    if not (folder / "text.scp").is_file():
        raise SubtoolsError(f"{data.path} had no captions in {RECORDS}, so {folder} cannot be scored")
    text = dict(read_entries(f"scp:{folder / 'text.scp'}"))
    if bad := [key for key in text if not (np.isfinite(audio[key]).all() and np.isfinite(text[key]).all())]:
        raise DataError(f"{folder} has NaN or infinite embeddings, as of {bad[0]}")
    cosines = dict(read_entries(f"scp:{folder / 'classes.scp'}")) if (folder / "classes.scp").is_file() else {}
    classes, records, results = classes_in(data.path), data.table(RECORDS), {}
    sets = {f"{folder.name}/{name}": gallery for name, gallery in galleries_in(data.path).items()}
    for name, gallery in (sets or {folder.name: Gallery(list(text), list(classes))}).items():
        keys = [key for key in gallery.clips if key in text]
        require_rivals(len(keys) - 1, name, "it has fewer than two clips")
        figures = {}
        if cosines and gallery.classes:
            scores = np.stack([cosines[key] for key in keys])[:, [classes[own] for own in gallery.classes]]
            tags = [strings(parse_record(records.get(key, "{}")), "tag") for key in keys]
            figures = _zero_shot(name, scores, tags, gallery.classes)
        figures |= retrieval(np.stack([audio[key] for key in keys]), [text[key] for key in keys])
        results[name] = figures | {"clips": len(keys), "captions": sum(len(text[key]) for key in keys)}
    return results


def _zero_shot(name: str, cosines: Array, tags: list[list[str]], classes: list[str]) -> dict[str, float]:
    """The share of clips whose nearest prompt is of one of their own tags. Clips of no known class do not count."""
    truth = np.array([np.isin(classes, own) for own in tags])
    if not (known := truth.any(1)).any():
        return {}
    require_classes(classes, name, "class")
    require_rivals(int((~truth[known]).sum()), name, "every clip is tagged with every class")
    hits = truth[np.arange(len(truth)), cosines.argmax(1)][known]
    return {"zero_shot_accuracy": 100 * float(hits.mean()), "classes": len(classes)}


def search(use: ModelUse, folder: Path, text: str, count: int) -> list[dict[str, Any]]:
    """The `count` sounds of a folder of embeddings that are nearest to a sentence."""
    origin = read_origin(folder)
    use.experiment(Experiment)  # refuses a model of another task
    if origin["model"] != use.identity():
        raise SubtoolsError(f"{folder} was embedded by other weights than {use.params()}; run embed-audio-text again")
    if not text.strip():
        raise SubtoolsError("the sentence is empty")
    keys, vectors = zip(*read_entries(f"scp:{folder / 'audio.scp'}"), strict=True)
    (query,) = embed_sentences(*open_model(use), [[text]])
    scores = np.stack(vectors) @ query[0]
    files = DataDir(Path(origin["data"])).table("wav.scp") if Path(origin["data"], "wav.scp").is_file() else {}
    best = np.argsort(-scores, kind="stable")[:count]
    return [{"clip": keys[at], "score": float(scores[at]), "file": files.get(keys[at], "")} for at in best]
