"""The Python API: load a model, embed recordings, compare two."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subtools.backend.backend import MANIFEST, Backend
from subtools.backend.scoring import Scorer
from subtools.backend.vectors import Vectors
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.embedding import RecordingEmbedder, speech_seconds
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.model.runtime import open_embedder
from subtools.tasks.speaker.published import resolve_model

if TYPE_CHECKING:
    from subtools.tasks.speaker.recognition.enrollment import SpeakerStore

log = logging.getLogger(__name__)

NO_THRESHOLD = "there is no threshold"


@dataclass(frozen=True)
class Comparison:
    """The answer of `SpeakerModel.compare`. Printed, it is a line for people."""

    score: float  # the back end's, before calibration; without a back end, the cosine
    llr: float | None  # the natural log of the likelihood ratio; None without calibration
    threshold: float | None  # on `llr`, or on `score` where that is None
    same_speaker: bool | None  # None: there is no decision
    reason: str | None = None  # why there is none
    speech_a: float | None = None  # seconds of speech in each recording
    speech_b: float | None = None

    def __str__(self) -> str:
        text = f"score {self.score:.3f}" + ("" if self.llr is None else f", log-likelihood ratio {self.llr:.2f}")
        if self.same_speaker is None:
            return f"{text}; no decision, as {self.reason or NO_THRESHOLD}"
        answer = "same speaker" if self.same_speaker else "different speakers"
        speech = "" if self.speech_a is None else f"; {self.speech_a:.1f} and {self.speech_b:.1f} s of speech"
        return f"{answer}: {text}, threshold {self.threshold:.2f}{speech}"

    def __bool__(self) -> bool:
        raise TypeError("a comparison is neither true nor false; test its same_speaker")


class SpeakerModel:
    """A network with its front end and back end. `load_model` makes one. Threads may share it."""

    def __init__(
        self,
        description: ModelDescription,
        backend: Path | None,
        device: str,
        trusted: bool,
        detect_speech: bool = True,
    ) -> None:
        kind, _, number = str(device).partition(":")  # a torch.device will do too
        if kind not in ("auto", "cpu", "cuda") or not (number or "0").isdecimal():
            raise SubtoolsError(f"the device is auto, cpu, cuda or cuda:N, not {device!r}")
        if not description.frontend.takes_audio:
            raise SubtoolsError(
                f"{description.directory.path} was trained on features with no record, so it cannot start from audio; "
                "use `subtools extract` on such features"
            )
        position, self._frontend = description.position(None), description.frontend
        self._dim = description.settings.embd_dim
        self._identity = description.identity("final", position)
        self._backend = Backend.load(backend) if backend else Backend()
        use_gpu, gpu_id = {"cpu": False, "cuda": True}.get(kind), int(number) if number else None
        embedder = open_embedder(description, "final", position, use_gpu, gpu_id, trusted=trusted)
        self._embed = RecordingEmbedder(self._frontend, embedder, self._dim, self._identity, detect_speech)

    @property
    def sample_rate(self) -> int:
        """In Hz. Audio at another rate is resampled."""
        return self._frontend.rate

    @property
    def dim(self) -> int:
        """The length of an embedding."""
        return self._dim

    def embed(
        self, audio: Audio | Sequence[Audio], sample_rate: int | None = None, *, channel: int | None = None
    ) -> NDArray[np.float32]:
        """The embedding [dim] of one recording, or those of a list as [recordings, dim]. They are not normalised.

        A recording is a file, by its name, as bytes or as an open file. Or it is an array or a tensor of [samples] or
        [samples, channels] with their `sample_rate`: floats from -1 to 1, or integers. Of several channels, `channel`
        is read; by default 0, with a warning. Long pauses are cut out, and a recording without speech draws a warning.

        >>> model.embed("ann1.wav").shape == (model.dim,)
        True
        >>> samples, rate = soundfile.read("ann2.wav")
        >>> len(model.embed([samples, "bob.wav"], rate))
        2
        """
        found = self._embed(recordings.listed(audio), sample_rate, channel)
        for name, seconds in zip(found.keys, speech_seconds(found), strict=True):
            if not seconds:
                log.warning("no speech was found in %s, so its embedding means little", name)
        return found.matrix if recordings.is_list(audio) else found.matrix[0]

    def features(
        self, audio: Audio, sample_rate: int | None = None, *, channel: int | None = None
    ) -> NDArray[np.float32]:
        """The [frames, bins] that the network gets for a recording, after every step of the front end."""
        return self._embed.features(audio, sample_rate, channel)

    def score(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
        """The back end's score, as in `Comparison.score`, of each embedding of `a` against each of `b`.

        Each is [dim] or [embeddings, dim], so the result has no, one or two axes.

        >>> model.score(model.embed("ann1.wav"), model.embed(["ann2.wav", "bob.wav"])).shape
        (2,)
        """
        first, second = self._vectors("a", a), self._vectors("b", b)
        rows, columns = np.divmod(np.arange(len(first) * len(second)), max(len(second), 1))
        scores = Scorer(backend_of(self), first, second).scores(rows, columns, calibrated=False)
        return scores.reshape(np.shape(a)[:-1] + np.shape(b)[:-1])

    def _vectors(self, name: str, embeddings: ArrayLike) -> Vectors:
        if recordings.is_path(embeddings):
            raise SubtoolsError(f"score takes embeddings, and {name} is a file's name; use embed, or compare")
        matrix = np.atleast_2d(recordings.as_array(embeddings)).astype(np.float32)
        if matrix.shape[1:] != (self.dim,) or not np.isfinite(matrix).all():
            raise SubtoolsError(f"{name} must be finite embeddings of {self.dim} numbers; its shape is {matrix.shape}")
        return Vectors(name, [str(at) for at in range(len(matrix))], matrix, self._identity)

    def compare(
        self,
        a: Audio,
        b: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
    ) -> Comparison:
        """Whether two recordings are of one speaker. If either has too little speech, there is no decision.

        `threshold` is a number, or one that the back end has saved: "eer" makes both errors equally likely on its
        development trials, and "far" makes false accepts rare. The default is the back end's own, or else "eer".

        >>> result = model.compare("ann1.wav", "bob.wav")
        >>> result.same_speaker, result.llr < result.threshold
        (False, True)
        """
        backend = backend_of(self)
        limit = backend.threshold(threshold, usual="eer")
        both = self._embed([a, b], sample_rate, channel)
        scorer, first, second = Scorer(backend, both, both), np.array([0]), np.array([1])
        score, seconds = float(scorer.scores(first, second, calibrated=False)[0]), speech_seconds(both)
        if reasons := [reason for reason in self._embed.shortfalls(both) if reason]:
            return Comparison(score, None, limit, None, ", and ".join(reasons), *seconds)
        llr = float(scorer.scores(first, second)[0]) if backend.calibration else None
        if limit is None:
            return Comparison(score, llr, None, None, NO_THRESHOLD, *seconds)
        return Comparison(score, llr, limit, (score if llr is None else llr) >= limit, None, *seconds)

    def diarize(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        store: "SpeakerStore | str | os.PathLike[str] | None" = None,
        **options: object,
    ) -> Diarization:
        """Who spoke when in one recording. With a `store`, a SpeakerStore or its path, enrolled speakers are named.

        The `options` are those of `subtools diarize`, such as `num_speakers`, `max_speakers` and `per_channel`.

        >>> model.diarize("ann1.wav", num_speakers=1, segmentation="windows").speakers
        ['speaker1']
        """
        from subtools.tasks.speaker.diarizing.diarizer import diarize_audio  # SciPy is slow to import

        return diarize_audio(self, audio, sample_rate, store, options)


def load_model(
    path: str | os.PathLike[str],
    *,
    backend: str | os.PathLike[str] | bool = True,
    device: str = "auto",
    trust_blueprint: bool = False,
    detect_speech: bool = True,
) -> SpeakerModel:
    """Load a published model by its name, such as "campplus", or a model directory. An exported one needs no torch.

    `backend` is True for the one that a recipe has left with the model, if any; False for plain cosine scores; or a
    directory from `subtools train-backend`. `device` is auto, cpu, cuda or cuda:N. Someone else's model with its own
    Python code needs `trust_blueprint`. Without `detect_speech`, all the audio is embedded and counts as speech.
    Here and in the model's methods, bad input raises SubtoolsError.

    >>> model = load_model("exp/model", backend=False, device="cpu")
    >>> print(model.compare("ann1.wav", "ann1.wav"))
    score 1.000; no decision, as there is no threshold
    """
    description = ModelDescription(resolve_model(path))
    folder = backend_folder(description.directory.path, backend)
    return SpeakerModel(description, folder, device, trust_blueprint, detect_speech)


def backend_folder(model: Path, choice: bool | str | os.PathLike[str]) -> Path | None:
    """The directory that `load_model`'s `backend` stands for; None for plain cosine scores."""
    if isinstance(choice, str | os.PathLike):
        return Path(choice)
    return model / "backend" if choice and (model / "backend" / MANIFEST).exists() else None


# The toolkit's other modules reach a model's parts through these functions. As attributes they would be public API.


def backend_of(model: SpeakerModel, fallback: Backend | None = None) -> Backend:
    """The model's back end. One that was fitted to other weights gives way to `fallback`, or else is an error.

    It is checked only now, so that a model which has been trained on still embeds.
    """
    if model._backend.model in (None, model._identity):
        return model._backend
    if fallback is None:
        raise SubtoolsError(
            f"{model._backend.name} was fitted to other weights than this model's. Run the recipe's stages 4 and 5 "
            "again, or go without it: --backend none, or backend=False"
        )
    return fallback


def identity_of(model: SpeakerModel) -> str:
    """What marks its embeddings, in a store or a back end."""
    return model._identity


def embedder_of(model: SpeakerModel) -> RecordingEmbedder:
    return model._embed


def embed_all(model: SpeakerModel, items: Sequence[Audio], sample_rate: int | None, channel: int | None) -> Vectors:
    return model._embed(items, sample_rate, channel)
