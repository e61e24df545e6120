"""The Python API for speakers: a model that embeds, compares and diarizes, and a store of enrolled speakers."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from subtools.backend.scoring import Scorer
from subtools.backend.vectors import Vectors
from subtools.diarization.turns import Turn
from subtools.errors import SubtoolsError
from subtools.files.text import LEGACY
from subtools.system.threads import one_blas_thread
from subtools.tasks.speaker.diarizing.by_label import enroll_label
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.model import recordings
from subtools.tasks.speaker.model.embedding import speech_seconds
from subtools.tasks.speaker.model.loaded import LoadedModel
from subtools.tasks.speaker.model.recordings import Audio
from subtools.tasks.speaker.published import resolve_backend, resolve_model
from subtools.tasks.speaker.recognition import enrollment, store, verification
from subtools.tasks.speaker.recognition.gallery import OpenStore
from subtools.tasks.speaker.recognition.identification import Identification, Identifier
from subtools.tasks.speaker.recognition.screening import screen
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

    @property
    def calibrated(self) -> bool:
        """Whether decisions are made on log-likelihood ratios, and not on plain scores."""
        return self._model.backend.calibration is not None

    @one_blas_thread()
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

    @one_blas_thread()
    def features(
        self, audio: Audio, sample_rate: int | None = None, *, channel: int | None = None
    ) -> NDArray[np.float32]:
        """The [frames, bins] that the network gets for a recording, after every step of the front end."""
        return self._model.embed.features(audio, sample_rate, channel)

    @one_blas_thread()
    def score(self, a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
        """The back end's score, as in `Comparison.score`, of each embedding of `a` against each of `b`.

        Each is [dim] or [embeddings, dim], so the result has no, one or two axes.

        >>> model.score(model.embed("ann1.wav"), model.embed(["ann2.wav", "bob.wav"])).shape
        (2,)
        """
        first, second = _vectors(self._model, "a", a), _vectors(self._model, "b", b)
        rows, columns = np.divmod(np.arange(len(first) * len(second)), max(len(second), 1))
        scores = Scorer(self._model.backend, first, second).scores(rows, columns, calibrated=False)
        return scores.reshape(np.shape(a)[:-1] + np.shape(b)[:-1])

    @one_blas_thread()
    def compare(
        self,
        a: Audio,
        b: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        far: float | None = None,
    ) -> Comparison:
        """Whether two recordings are of one speaker. With too little speech or a second voice, there is no decision.

        `far` is the share of strangers that may pass, such as 0.001. In its place, `threshold` is a number, or one that
        the back end has saved: "eer" or "far". The default is the back end's own.

        >>> result = model.compare("ann1.wav", "bob.wav")
        >>> result.same_speaker, result.llr < result.threshold
        (False, True)
        """
        return verification.compare(self._model, [(a, b)], sample_rate, channel, threshold, far, strict=True)[0]

    @one_blas_thread()
    def compare_pairs(
        self,
        pairs: Iterable[tuple[Audio, Audio]],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        far: float | None = None,
    ) -> list[Comparison]:
        """`compare` for many pairs, with each recording embedded once. One that cannot be read gives no decision.

        >>> [result.same_speaker for result in model.compare_pairs([("ann1.wav", "ann2.wav"), ("ann1.wav", "bob.wav")])]
        [True, False]
        """
        listed = list(pairs)
        if not all(recordings.is_list(pair) and len(pair) == 2 for pair in listed):
            raise SubtoolsError("compare_pairs takes a list of pairs, such as [('a.wav', 'b.wav')]")
        return verification.compare(self._model, listed, sample_rate, channel, threshold, far, strict=False)

    @one_blas_thread()
    def diarize(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        store: "SpeakerStore | str | os.PathLike[str] | None" = None,
        transcript: str | os.PathLike[str] | IO[Any] | Mapping[str, Any] | None = None,
        asr: str | os.PathLike[str] | None = None,
        language: str | None = None,
        encoding: str = LEGACY,
        progress: Callable[[str, float], object] | None = None,
        **options: object,
    ) -> Diarization:
        """Who spoke when in one recording. With a `store`, a SpeakerStore or its path, enrolled speakers are named.

        The result's `segments` get their words from a `transcript`, which is a file or Whisper's result, or from the
        recogniser `asr`, such as "whisper-base". `progress` is called with each step's name and how far it is, from
        0 to 1; what it raises ends the work. The `options` are those of `subtools diarize`, such as `num_speakers`.

        >>> model.diarize("ann1.wav", num_speakers=1, segmentation="windows").speakers
        ['speaker1']
        """
        from subtools.tasks.speaker.diarizing.diarizer import diarize_audio  # SciPy is slow to import
        from subtools.tasks.speaker.diarizing.transcribing import word_source

        speakers = store._store if isinstance(store, SpeakerStore) else Path(store) if store else None
        words = word_source(transcript, asr, language, encoding)
        return diarize_audio(self._model, audio, sample_rate, speakers, options, words, progress)


class SpeakerStore:
    """Enrolled speakers, in a directory that the first enrolment makes, or in memory if `path` is None.

    Threads may share a store, and processes its directory.

    >>> speakers = SpeakerStore("speakers", model)
    >>> speakers.enroll("Ann", "ann1.wav")
    >>> speakers.identify("ann2.wav", threshold="eer").speaker
    'Ann'
    >>> speakers.verify("Ann", "bob.wav").same_speaker
    False
    """

    def __init__(self, path: str | os.PathLike[str] | None, model: SpeakerModel) -> None:
        if not isinstance(model, SpeakerModel):
            raise SubtoolsError(f"a store takes the result of subtools.load_model, not {model!r}")
        self._store = OpenStore(model._model, None if path is None else Path(path))

    def speakers(self) -> dict[str, int]:
        """Each speaker's number of recordings."""
        return {name: len(rows) for name, rows in self._store.contents().speakers.items()}

    def __contains__(self, speaker: str) -> bool:
        return store.speaker_name(speaker) in self._store.contents().speakers

    @one_blas_thread()
    def enroll(
        self,
        speaker: str,
        audio: Audio | Sequence[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        replace: bool = False,
    ) -> None:
        """Add one recording or several. If any is unusable, has too little speech or a second voice, none is added.

        `replace` drops the speaker's earlier recordings. One that seems to be of someone else draws a warning.
        """
        enrollment.enroll(self._store, speaker, recordings.listed(audio), sample_rate, channel, replace)

    @one_blas_thread()
    def enroll_label(
        self,
        speaker: str,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        turns: Diarization | Sequence[tuple[float, float, str]],
        label: str,
        channel: int | None = None,
        replace: bool = False,
    ) -> None:
        """Add whoever has `label` in a diarized recording, from the longest turns in which nobody else talks.

        `turns` is the result of `SpeakerModel.diarize`, or a list of (start, end, label).

        >>> speakers = SpeakerStore(None, model)
        >>> speakers.enroll_label("Ann", "ann1.wav", turns=[(0.0, 1.5, "speaker1")], label="speaker1")
        """
        if isinstance(turns, Diarization):
            channel = turns.channels.get(label, channel)
            turns = turns.turns
        listed = [Turn(*turn) for turn in turns]
        enroll_label(self._store, speaker, audio, sample_rate, listed, label, channel, replace)

    @one_blas_thread()
    def enroll_corpus(
        self,
        corpus: str | os.PathLike[str],
        *,
        channel: int | None = None,
        encoding: str = LEGACY,
        replace: bool = False,
    ) -> dict[str, str]:
        """Add everyone in a folder of `<speaker>/<audio>`, a manifest, a data or x-vector directory, or another store.

        The recordings of another model's store are embedded again. `encoding` is for names that are not Unicode.
        Unusable recordings are left out, with a warning. Returns the reason for each of those.
        """
        return enrollment.enroll_corpus(self._store, Path(corpus), channel, encoding, replace)

    @one_blas_thread()
    def enroll_embeddings(self, speaker: str | Sequence[str], embeddings: ArrayLike, *, replace: bool = False) -> None:
        """Add this model's embeddings, [dim] or [embeddings, dim]: all to one speaker, or each to its own in a list.

        Their recordings are taken to be of the usual length and quality, and to hold one voice.

        >>> speakers = SpeakerStore(None, model)
        >>> speakers.enroll_embeddings(["Ann", "Bob"], model.embed(["ann1.wav", "bob.wav"]))
        >>> speakers.speakers()
        {'Ann': 1, 'Bob': 1}
        """
        vectors = _vectors(self._store.model, "embeddings", embeddings)
        names = (
            list(speaker)
            if isinstance(speaker, Iterable) and not isinstance(speaker, str)
            else [speaker] * len(vectors)
        )
        if not names or len(names) != len(vectors):
            raise SubtoolsError(f"there are {len(names)} names for {len(vectors)} embeddings; give one for each")
        if not vectors.matrix.any(1).all():
            raise SubtoolsError("an embedding of zeros is of nobody's voice")
        enrollment.enroll_vectors(self._store, names, vectors, replace)

    def remove(self, speaker: str) -> None:
        store.known_name(self._store.contents(), speaker)  # so that no directory is made for a refusal
        self._store.update(lambda contents: store.without_speaker(contents, speaker))

    @one_blas_thread()
    def verify(
        self,
        speaker: str,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        far: float | None = None,
    ) -> Comparison:
        """Whether a recording is of this enrolled speaker. The options are those of `SpeakerModel.compare`."""
        return verification.verify(self._store, speaker, audio, sample_rate, channel, threshold, far)

    def identify(
        self,
        audio: Audio,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        far: float | None = None,
        top_k: int = 3,
    ) -> Identification:
        """The enrolled speaker of a recording. For one that is unusable, `reason` says why there is no decision.

        `far` is the share of strangers that may get a name, whatever the store's size. In its place, `threshold` is a
        number, or the back end's "far" (the default) or "eer", raised for the number of speakers.
        """
        return self.identify_each([audio], sample_rate, channel=channel, threshold=threshold, far=far, top_k=top_k)[0]

    @one_blas_thread()
    def identify_each(
        self,
        audio: Sequence[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        threshold: float | str | None = None,
        far: float | None = None,
        top_k: int = 3,
    ) -> list[Identification]:
        """`identify` for a list of recordings, which are embedded side by side."""
        identify = Identifier(self._store, threshold, far, top_k)
        return identify(*screen(self._store.model, recordings.listed(audio), sample_rate, channel))


def _vectors(model: LoadedModel, name: str, embeddings: ArrayLike) -> Vectors:
    if recordings.is_path(embeddings):
        raise SubtoolsError(f"{name} must be embeddings, and is a file's name; embed it first")
    matrix = np.atleast_2d(recordings.as_array(embeddings)).astype(np.float32, order="C")
    if matrix.shape[1:] != (model.dim,) or not np.isfinite(matrix).all():
        raise SubtoolsError(f"{name} must be finite embeddings of {model.dim} numbers; its shape is {matrix.shape}")
    return Vectors(name, [str(at) for at in range(len(matrix))], matrix, model.identity)


@one_blas_thread()
def load_model(
    path: str | os.PathLike[str],
    *,
    backend: str | os.PathLike[str] | bool = True,
    device: str = "auto",
    precision: str = "auto",
    trust_blueprint: bool = False,
    detect_speech: bool = True,
    detect_second_voice: bool = True,
) -> SpeakerModel:
    """Load a published model by its name, such as "campplus", or a model directory. An exported one needs no torch.

    `backend` is True for the one that a recipe has left with the model, if any; False for plain cosine scores; or a
    directory from `subtools train-backend`. `device` is auto, cpu, cuda or cuda:N. `precision` is fp32, or auto for the
    fastest that keeps a cosine of 0.999 to it. Someone else's model with its own Python code needs `trust_blueprint`.
    Without `detect_second_voice`, a recording is taken to hold one voice. Without `detect_speech`, all its audio is
    embedded too, and counts as speech. Here and in the model's methods, bad input raises SubtoolsError.

    >>> model = load_model("exp/model", backend=False, device="cpu")
    >>> print(model.compare("ann1.wav", "ann1.wav"))
    score 1.000; no decision, as there is no threshold
    """
    return SpeakerModel(
        LoadedModel(
            resolve_model(path),
            backend=resolve_backend(backend) if isinstance(backend, str | os.PathLike) else backend,
            device=device,
            precision=precision,
            trust_blueprint=trust_blueprint,
            detect_speech=detect_speech,
            detect_second_voice=detect_second_voice,
        )
    )
