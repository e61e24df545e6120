"""The Python API: load a model, embed recordings, compare two."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subtools.backend.scoring import Scorer
from subtools.backend.vectors import Vectors
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.embedding import speech_seconds
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.published import resolve_backend, resolve_model
from subtools.tasks.speaker.recognition import enrollment, store, verification
from subtools.tasks.speaker.recognition.identification import Identification, identify_all
from subtools.tasks.speaker.recognition.verification import Comparison

log = logging.getLogger(__name__)


class SpeakerModel:
    """A network with its front end and back end. `load_model` makes one. Threads may share it."""

    def __init__(self, model: LoadedModel) -> None:
        self._model = model

    @property
    def sample_rate(self) -> int:
        """In Hz. Audio at another rate is resampled."""
        return self._model.sample_rate

    @property
    def dim(self) -> int:
        """The length of an embedding."""
        return self._model.dim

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
        found = self._model.embed(recordings.listed(audio), sample_rate, channel)
        for name, seconds in zip(found.keys, speech_seconds(found), strict=True):
            if not seconds:
                log.warning("no speech was found in %s, so its embedding means little", name)
        return found.matrix if recordings.is_list(audio) else found.matrix[0]

    def features(
        self, audio: Audio, sample_rate: int | None = None, *, channel: int | None = None
    ) -> NDArray[np.float32]:
        """The [frames, bins] that the network gets for a recording, after every step of the front end."""
        return self._model.embed.features(audio, sample_rate, channel)

    def score(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
        """The back end's score, as in `Comparison.score`, of each embedding of `a` against each of `b`.

        Each is [dim] or [embeddings, dim], so the result has no, one or two axes.

        >>> model.score(model.embed("ann1.wav"), model.embed(["ann2.wav", "bob.wav"])).shape
        (2,)
        """
        first, second = self._vectors("a", a), self._vectors("b", b)
        rows, columns = np.divmod(np.arange(len(first) * len(second)), max(len(second), 1))
        scores = Scorer(self._model.backend, first, second).scores(rows, columns, calibrated=False)
        return scores.reshape(np.shape(a)[:-1] + np.shape(b)[:-1])

    def _vectors(self, name: str, embeddings: ArrayLike) -> Vectors:
        if recordings.is_path(embeddings):
            raise SubtoolsError(f"score takes embeddings, and {name} is a file's name; use embed, or compare")
        matrix = np.atleast_2d(recordings.as_array(embeddings)).astype(np.float32)
        if matrix.shape[1:] != (self.dim,) or not np.isfinite(matrix).all():
            raise SubtoolsError(f"{name} must be finite embeddings of {self.dim} numbers; its shape is {matrix.shape}")
        return Vectors(name, [str(at) for at in range(len(matrix))], matrix, self._model.identity)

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
        return verification.compare(self._model, a, b, sample_rate, channel, threshold)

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

        path = store._path if isinstance(store, SpeakerStore) else Path(store) if store else None
        return diarize_audio(self._model, audio, sample_rate, path, options)


class SpeakerStore:
    """Enrolled speakers, kept in a directory that the first enrolment makes. Threads and processes may share it.

    >>> speakers = SpeakerStore("speakers", model)
    >>> speakers.enroll("Ann", "ann1.wav")
    >>> speakers.identify("ann2.wav", threshold="eer").speaker
    'Ann'
    """

    def __init__(self, path: str | os.PathLike[str], model: SpeakerModel) -> None:
        if not isinstance(model, SpeakerModel):
            raise SubtoolsError(f"a store takes the result of subtools.load_model, not {model!r}")
        self._path, self._model = Path(path), model._model

    def speakers(self) -> dict[str, int]:
        """Each speaker's number of recordings."""
        if not (self._path / store.MANIFEST).exists():
            return {}
        return {name: len(own) for name, own in store.list_speakers(self._path).items()}

    def enroll(
        self,
        speaker: str,
        audio: Audio | Sequence[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        replace: bool = False,
    ) -> None:
        """Add one recording or several. If any is unusable or has too little speech, none is added.

        `replace` drops the speaker's earlier recordings. One that seems to be of someone else draws a warning.
        """
        enrollment.enroll(self._model, self._path, speaker, audio, sample_rate, channel, replace)

    def enroll_corpus(
        self, corpus: str | os.PathLike[str], *, channel: int | None = None, replace: bool = False
    ) -> dict[str, str]:
        """Add everyone in a folder of `<speaker>/<audio>`, a manifest or a data directory.

        Unusable recordings are left out, with a warning. Returns the reason for each of those.
        """
        return enrollment.enroll_corpus(self._model, self._path, Path(corpus), channel, replace)

    def remove(self, speaker: str) -> None:
        store.remove(self._path, speaker, self._model.identity)

    def identify(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        top_k: int = 3,
    ) -> Identification:
        """The enrolled speaker of a recording. For one that is unusable, `reason` says why there is no decision.

        `threshold` is a number, or the back end's "far" (the default) or "eer", raised for the number of speakers.
        """
        return identify_all(self._model, self._path, [audio], sample_rate, channel, threshold, top_k)[0]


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
    return SpeakerModel(
        LoadedModel(
            resolve_model(path),
            backend=resolve_backend(backend) if isinstance(backend, str | os.PathLike) else backend,
            device=device,
            trust_blueprint=trust_blueprint,
            detect_speech=detect_speech,
        )
    )
