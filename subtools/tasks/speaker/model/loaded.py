"""A speaker model in memory, as recognition and diarization use it. `api.SpeakerModel` is its public face."""

import os
from pathlib import Path

from subtools.backend.backend import Backend
from subtools.errors import SubtoolsError
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.embedding import RecordingEmbedder
from subtools.tasks.speaker.model.runtime import open_embedder
from subtools.tasks.speaker.model.shipped import own_backend


class LoadedModel:
    """The front end, network and back end of a model directory. Threads may share it.

    The options are those of `api.load_model`.
    """

    def __init__(
        self,
        directory: Path,
        *,
        backend: str | os.PathLike[str] | bool = True,
        device: str = "auto",
        precision: str = "auto",
        trust_blueprint: bool = False,
        detect_speech: bool = True,
        detect_second_voice: bool = True,
    ) -> None:
        description = ModelDescription(directory)
        kind, _, number = str(device).partition(":")  # a torch.device will do too
        if kind not in ("auto", "cpu", "cuda") or not (number or "0").isdecimal():
            raise SubtoolsError(f"the device is auto, cpu, cuda or cuda:N, not {device!r}")
        if not description.frontend.takes_audio:
            raise SubtoolsError(
                f"{description.directory.path} was trained on features with no record, so it cannot start from audio; "
                "use `subtools extract` on such features"
            )
        position = description.position(None)
        self.detect_speech = detect_speech
        self.detect_second_voice = detect_speech and detect_second_voice and description.knows_many_voices
        self.frontend, self.device = description.frontend, str(device)
        self.sample_rate = self.frontend.rate
        self.dim = description.settings.embd_dim
        self.identity = description.identity("final", position)  # marks its embeddings, in a store or a back end
        folder = backend_folder(description.directory.path, backend)
        self._backend = Backend.load(folder) if folder else Backend()
        use_gpu, gpu_id = {"cpu": False, "cuda": True}.get(kind), int(number) if number else None
        network = open_embedder(
            description, "final", position, use_gpu, gpu_id, trusted=trust_blueprint, precision=precision
        )
        self.embed = RecordingEmbedder(self.frontend, network, self.dim, self.identity, detect_speech)

    @property
    def backend_fits(self) -> bool:
        """False if the model has been trained on since its back end was fitted. It then still embeds and enrols."""
        return self._backend.model in (None, self.identity)

    @property
    def backend(self) -> Backend:
        if not self.backend_fits:
            raise SubtoolsError(
                f"{self._backend.name} was fitted to other weights than this model's. Run the recipe's stages 4 and 5 "
                "again, or go without it: --backend none, or backend=False"
            )
        return self._backend


def backend_folder(model: Path, choice: bool | str | os.PathLike[str]) -> Path | None:
    """The directory that `load_model`'s `backend` stands for; None for plain cosine scores."""
    if isinstance(choice, str | os.PathLike):
        return Path(choice)
    return own_backend(model) if choice else None
