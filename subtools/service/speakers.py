"""The routes that enrol, verify, identify and diarize."""

import io
from dataclasses import asdict
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import APIRouter, Depends, HTTPException, Path
from pydantic import BaseModel, ConfigDict, Field, Json, WithJsonSchema
from starlette.datastructures import UploadFile

from subtools.errors import DataError, excerpt
from subtools.service.docs import upload_schema
from subtools.service.engine import Engine
from subtools.service.errors import reworded
from subtools.service.jobs import Jobs, Progress
from subtools.service.uploads import Audio, Upload
from subtools.tasks.speaker.recognition.store import speaker_name

_LARGEST_TRANSCRIPT = 20 * 10**6  # bytes; it is parsed in memory


class _Options(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    channel: int | None = Field(None, ge=0, description="the channel to read, from 0")


class _Turn(BaseModel):
    start: float = Field(ge=0, le=1e6)
    end: float = Field(ge=0, le=1e6)
    speaker: str


class _Enrolment(_Options):
    replace: bool = Field(False, description="drop the speaker's earlier recordings")
    turns: Annotated[Json[list[_Turn]] | None, WithJsonSchema({"type": "string"})] = Field(
        None, description="for a recording of several people: the `turns` of /diarize, as JSON"
    )
    label: str | None = Field(None, description="with `turns`: whose clean turns to enrol")


class _Decision(_Options):
    far: float | None = Field(None, gt=0, lt=1, description="the share of strangers that may pass, such as 0.001")
    threshold: float | Literal["eer", "far", "none"] | None = Field(None, description="in place of `far`")


class _Search(_Decision):
    top_k: int = Field(3, ge=1, description="the number of speakers in `top`")


class _Diarizing(_Options):
    num_speakers: int | None = Field(None, ge=1, le=100, description="by default it is found")
    min_speakers: int | None = Field(None, ge=1, le=100, description="the fewest speakers")
    max_speakers: int | None = Field(None, ge=1, description="the most speakers")
    per_channel: bool = Field(False, description="take each channel as one party, as in a call")
    far: float | None = Field(None, gt=0, lt=1, description="the share of strangers that may get a name")
    transcript: Annotated[UploadFile | None, WithJsonSchema({"type": "string", "format": "binary"})] = Field(
        None, description="a file with the words: .srt, .vtt, .ctm or Whisper's .json"
    )
    encoding: str | None = Field(None, description="that of the transcript, if it is not Unicode, such as cp1251")
    language: str | None = Field(None, description="for the service's recogniser, such as en")
    transcribe: bool = Field(True, description="false leaves the recogniser out")
    stream: bool = Field(False, description="send events with `step` and `fraction`, then one with `result` or `error`")


async def _name(name: Annotated[str, Path(description="any line of text, percent-encoded")]) -> str:
    try:
        return speaker_name(unquote(name, errors="strict"))  # see `raw_paths`
    except UnicodeDecodeError:
        raise HTTPException(400, "a name must be UTF-8") from None


Name = Annotated[str, Depends(_name)]


def speaker_routes(engine: Engine, jobs: Jobs) -> APIRouter:
    router, store, uploaded = APIRouter(), engine.store, Depends(jobs.upload)

    def enrolled(name: Name) -> str:
        if name not in engine.speakers():
            raise HTTPException(404, f"nobody is enrolled as {excerpt(name)}")
        return name

    @router.get("/speakers")
    def list_speakers() -> Any:
        """Who is enrolled: `speakers` has each name's number of recordings."""
        return {"speakers": engine.speakers()}

    @router.post("/speakers/{name}", openapi_extra=upload_schema(_Enrolment))
    async def enroll(name: Name, upload: Annotated[Upload, uploaded]) -> Any:
        """Add a recording of one person. Gives `enrolled`, their name, and their number of `recordings`."""
        options = upload.options(_Enrolment)
        if (options.turns is None) != (options.label is None):
            raise HTTPException(400, "`turns` and `label` go together")

        def add(audio: bytes) -> dict[str, Any]:
            engine.speakers()  # a damaged store is not the client's fault
            shared = options.model_dump(include={"channel", "replace"})
            if options.label is None:
                store.enroll(name, audio, **shared)
            else:
                turns = [(turn.start, turn.end, turn.speaker) for turn in options.turns or ()]
                store.enroll_label(name, audio, turns=turns, label=options.label, **shared)
            return {"enrolled": name, "recordings": engine.speakers().get(name, 0)}

        return await jobs.run(upload, add)

    @router.delete("/speakers/{name}")
    def remove(name: Annotated[str, Depends(enrolled)]) -> Any:
        """Forget a speaker's voice. Gives `removed`, their name."""
        store.remove(name)
        return {"removed": name}

    @router.post("/speakers/{name}/verify", openapi_extra=upload_schema(_Decision))
    async def verify(name: Annotated[str, Depends(enrolled)], upload: Annotated[Upload, uploaded]) -> Any:
        """Whether a recording is of this speaker. Gives `same_speaker`, `score`, `llr`, `threshold`, `speech_a` and
        `speech_b`. Where there is no decision, `same_speaker` is null and `reason` says why."""
        options = upload.options(_Decision).model_dump()
        return _worded(asdict(await jobs.run(upload, lambda audio: store.verify(name, audio, **options))))

    @router.post("/identify", openapi_extra=upload_schema(_Search))
    async def identify(upload: Annotated[Upload, uploaded]) -> Any:
        """Which enrolled speaker a recording is of. Gives `speaker`, which is null for a stranger, `top`, `threshold`,
        `speech`, `expected_misses` and, where there is no decision, `reason`."""
        options = upload.options(_Search).model_dump()

        def search(audio: bytes) -> dict[str, Any]:
            if not engine.speakers():
                raise HTTPException(409, "nobody is enrolled yet")
            result = store.identify(audio, **options)
            if result.speech is None:
                raise DataError(result.reason)
            return _worded(asdict(result))

        return await jobs.run(upload, search)

    @router.post("/diarize", openapi_extra=upload_schema(_Diarizing))
    async def diarize(upload: Annotated[Upload, uploaded]) -> Any:
        """Who said what, with the names of enrolled speakers. Gives `segments`, `turns`, `speakers`, `duration` and
        `warnings`. The words come from `transcript`, or from the service's recogniser if it has one."""
        options = upload.options(_Diarizing)
        given = options.model_dump(exclude={"transcript", "transcribe", "stream"}, exclude_none=True)
        if options.transcript and (options.transcript.size or 0) > _LARGEST_TRANSCRIPT:
            raise HTTPException(413, f"the transcript is larger than the limit of {_LARGEST_TRANSCRIPT // 10**6} MB")
        asr = engine.asr if options.transcribe and not options.transcript else None

        def work(audio: Audio, progress: Progress) -> dict[str, Any]:
            transcript = options.transcript and _named(options.transcript)
            result = engine.diarize(audio, progress, None, transcript=transcript, asr=asr, **given)
            return result.to_json(embeddings=False)

        job = await jobs.start(upload, work)
        if options.stream:
            return job.stream(lambda result: [{"result": result}], with_progress=True)
        return await job.result()

    return router


def _named(upload: UploadFile) -> io.BytesIO:
    """The upload as a file with the client's name for it, whose suffix tells the format."""
    file = io.BytesIO(upload.file.read())
    file.name = upload.filename or "the transcript"
    return file


def _worded(answer: dict[str, Any]) -> dict[str, Any]:
    return answer | {"reason": answer["reason"] and reworded(answer["reason"])}
