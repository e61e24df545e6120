"""The models and the store behind the service."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastapi import HTTPException

from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.service.jobs import Progress
from subtools.service.uploads import Audio
from subtools.tasks.speaker.api import SpeakerModel, SpeakerStore, load_model
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.tasks.speaker.diarizing.segmentation import find_segmentation
from subtools.tasks.speaker.diarizing.transcribing import WordSource
from subtools.tasks.speaker.recognition.store import check_place

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Engine:
    """The models and the store, which all requests share."""

    model: SpeakerModel
    store: SpeakerStore
    segmentation: str  # a file, or "windows"
    asr: str | None

    def speakers(self) -> dict[str, int]:
        try:
            return self.store.speakers()
        except (SubtoolsError, OSError) as error:
            log.error("%s", error)
            raise HTTPException(503, "the store cannot be read; the service's log says why") from None

    def diarize(self, audio: Audio, progress: Progress, store: SpeakerStore | None, **options: Any) -> Diarization:
        """Names come from `store`, or else from the service's own."""
        store = store or (self.store if self.speakers() else None)
        if not options["asr"]:  # clients send a language whether or not there is a recogniser
            options.pop("language", None)
        return self.model.diarize(
            audio.content, store=store, segmentation=self.segmentation, progress=progress, **options
        )


def load_engine(model: Path, store: Path, asr: str | None, device: str, trust_blueprint: bool) -> Engine:
    """Fetch and check everything now, so that no request waits for a download or meets a fault of the set-up."""
    check_place(store)
    loaded = load_model(model, device=device, trust_blueprint=trust_blueprint)
    speakers = SpeakerStore(absolute(store), loaded)
    speakers.speakers()  # refuses another model's store
    if not loaded.calibrated:
        log.warning("the model is not calibrated, so it may decide nothing and name nobody; run `subtools calibrate`")
    WordSource(asr=asr).load([], device)  # a process keeps its recogniser
    return Engine(loaded, speakers, find_segmentation("auto"), asr)
