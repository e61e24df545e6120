"""OpenAI's route for transcriptions, so that programs written for their service work with this one."""

import base64
import re
from collections.abc import Iterator
from itertools import count, product
from string import ascii_uppercase
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from subtools.errors import DataError, excerpt
from subtools.service.docs import upload_schema
from subtools.service.engine import Engine
from subtools.service.jobs import Jobs, Progress
from subtools.service.uploads import Audio, Upload, checked_audio
from subtools.tasks.speaker.api import SpeakerStore
from subtools.tasks.speaker.diarizing.result import Diarization
from subtools.transcripts.segments import Segment
from subtools.transcripts.words import joined
from subtools.transcripts.writing import WRITERS

_DATA_URL = re.compile(r"data:[^,]*;base64,([\w+/\s]*={0,2})", re.ASCII)
_LONGEST_REFERENCE = 60  # seconds
_NO_WORDS = "the service has no recogniser; for words, start it with --asr whisper-base"


class _Transcription(BaseModel):
    """Other fields, such as `model`, `prompt` and `chunking_strategy`, are taken and have no effect."""

    response_format: Literal["json", "diarized_json", "text", "srt", "vtt"] = Field(
        "json", description="diarized_json, srt and vtt have speakers; json and text only words"
    )
    language: str | None = Field(None, description="such as en; by default it is found")
    names: list[str] = Field([], alias="known_speaker_names[]", description="for this request, in place of the store")
    references: list[str] = Field([], alias="known_speaker_references[]", description="a data URL for each name")
    stream: bool = Field(False, description="send the result as events, once it is whole")


def transcription_routes(engine: Engine, jobs: Jobs) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/audio/transcriptions", openapi_extra=upload_schema(_Transcription))
    async def transcribe(upload: Annotated[Upload, Depends(jobs.upload)]) -> Any:
        """OpenAI's call. `diarized_json` gives `text`, `duration` and `segments`, whose speakers are enrolled or known
        names, and otherwise A, B and so on. Its `model`, `prompt`, `temperature` and chunking have no effect."""
        options = upload.options(_Transcription)
        kind = options.response_format
        if len(options.names) != len(options.references):
            raise HTTPException(400, "give one of known_speaker_references for each of known_speaker_names")
        if kind in ("json", "text") and not engine.asr:
            raise HTTPException(400, f"{_NO_WORDS}. For speakers alone, ask for diarized_json")

        def work(audio: Audio, progress: Progress) -> Any:
            known = _known_speakers(engine, options) if options.names else None
            result = engine.diarize(audio, progress, known, asr=engine.asr, language=options.language)
            segments = _lettered(result, options.names)
            if kind in ("srt", "vtt") and not options.stream:
                return PlainTextResponse(WRITERS[f".{kind}"](segments))
            text = joined([segment.text for segment in segments])
            if kind == "text" and not options.stream:
                return PlainTextResponse(text + "\n")
            answer = {"text": text, "usage": {"type": "duration", "seconds": audio.seconds}}
            if kind != "diarized_json":
                return answer
            records = [_record(number, segment) for number, segment in enumerate(segments)]
            warnings = result.warnings + ([] if engine.asr else [_NO_WORDS])
            return answer | {"task": "transcribe", "duration": audio.seconds, "segments": records, "warnings": warnings}

        job = await jobs.start(upload, work)
        return job.stream(_events, with_progress=False) if options.stream else await job.result()

    return router


def _known_speakers(engine: Engine, options: _Transcription) -> SpeakerStore:
    """A store in memory. A reference is only ever decoded, so no address in it is fetched."""
    store = SpeakerStore(None, engine.model)
    for name, reference in zip(options.names, options.references, strict=True):
        try:
            if not (match := _DATA_URL.fullmatch(reference)):
                raise DataError("it must be a data URL, such as data:audio/wav;base64,...")
            store.enroll(name, checked_audio(base64.b64decode(match[1]), _LONGEST_REFERENCE).content)
        except (DataError, ValueError) as error:
            raise DataError(f"the reference of {excerpt(name)}: {error}") from error
    return store


def _lettered(result: Diarization, taken: list[str]) -> list[Segment]:
    """The segments, with A, B and so on for the speakers who have no name."""
    letters = ("".join(word) for size in count(1) for word in product(ascii_uppercase, repeat=size))
    free = (label for label in letters if label not in result.enrolled and label not in taken)
    speakers = dict.fromkeys(segment.speaker for segment in result.segments)
    labels = {speaker: speaker if speaker in result.enrolled else next(free) for speaker in speakers}
    return [segment._replace(speaker=labels[segment.speaker]) for segment in result.segments]


def _record(number: int, segment: Segment) -> dict[str, Any]:
    return {"type": "transcript.text.segment", "id": f"seg_{number}"} | segment._replace(words=()).to_json()


def _events(answer: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from answer.get("segments", [{"type": "transcript.text.delta", "delta": answer["text"]}])
    yield {"type": "transcript.text.done", "text": answer["text"]}
