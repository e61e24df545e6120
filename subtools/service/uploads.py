"""Receiving an upload within the limits. It lies in a file without a name, so not even a kill leaves it behind."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from subtools.audio.decoding import open_bytes
from subtools.audio.recording import check_samples, limited_length
from subtools.errors import DataError, excerpt, suggestion

Options = TypeVar("Options", bound=BaseModel)

_MOST_CHANNELS = 8
_MOST_FIELDS, _LARGEST_FIELD = 32, 3 * 2**20  # a field is held in memory; this fits a reference of 10 s
_LONGEST_STALL = 60  # seconds without a byte


class Limits(NamedTuple):
    """Of one upload, and of the requests that are under way at once."""

    megabytes: int
    minutes: int
    requests: int


class Audio(NamedTuple):
    """An upload that is known to be a recording within the limits."""

    content: bytes
    seconds: float


def checked_audio(content: bytes, most_seconds: float) -> Audio:
    """Decoding stops at the limit, as a small file may stand for days of sound."""
    with limited_length(most_seconds), ExitStack() as stack:
        try:
            recording = open_bytes(content, stack)
            if recording.channels > _MOST_CHANNELS:
                raise DataError(f"it has {recording.channels} channels, and the limit is {_MOST_CHANNELS}")
            if not recording.frames:
                raise DataError("it has no samples")
            check_samples(recording.frames * recording.channels)
        except DataError as error:
            raise type(error)(f"the recording is refused: {error}") from error
    return Audio(content, round(recording.frames / recording.rate, 3))


@dataclass(frozen=True)
class Upload:
    """A request's recording, and its other fields from the query and the form."""

    request: Request
    file: IO[bytes]
    size: int  # bytes
    fields: dict[str, Any]  # a name that ends in [] has a list

    def audio(self, most_seconds: float) -> Audio:
        self.file.seek(0)
        return checked_audio(self.file.read(), most_seconds)

    def options(self, kind: type[Options]) -> Options:
        try:
            return kind.model_validate(self.fields)
        except ValidationError as error:
            fault = error.errors()[0]
            name, cause = str(fault["loc"][0]), fault["msg"]
            if fault["type"] == "extra_forbidden":
                cause = f"there is no such field; {suggestion(name, kind.model_fields)}"
            raise HTTPException(400, f"{excerpt(name)}: {cause}") from None


@asynccontextmanager
async def receive_upload(request: Request, limits: Limits) -> AsyncIterator[Upload]:
    """The recording is the whole body, or the field `file` of a multipart form."""
    limited, items = _with_limit(request, limits.megabytes), list[tuple[str, Any]](request.query_params.multi_items())
    async with AsyncExitStack() as stack:
        try:
            if request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
                form = limited.form(max_files=2, max_fields=_MOST_FIELDS, max_part_size=_LARGEST_FIELD)
                items += (await stack.enter_async_context(form)).multi_items()
            else:
                body = UploadFile(stack.enter_context(tempfile.TemporaryFile()), size=0)  # noqa: SIM115
                async for chunk in limited.stream():
                    await body.write(chunk)
                items.append(("file", body))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "the upload has stalled") from None
        fields = _fields(items)
        if not isinstance(file := fields.pop("file", None), UploadFile):
            raise HTTPException(400, "send the recording as the body, or as a file in the form's field `file`")
        yield Upload(request, file.file, file.size or 0, fields)


def _with_limit(request: Request, megabytes: int) -> Request:
    """The request, with a body that is refused as soon as it is too large, whatever length it has declared."""
    size, most = 0, megabytes * 10**6
    too_large = HTTPException(413, f"the upload is larger than the limit of {megabytes} MB")
    if int(request.headers.get("Content-Length", 0)) > most:
        raise too_large

    async def receive() -> Message:
        nonlocal size
        async with asyncio.timeout(_LONGEST_STALL):
            message = await request.receive()
        size += len(message.get("body", b""))
        if size > most:
            raise too_large
        return message

    return Request(request.scope, receive)


def _fields(items: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in items:
        if name.endswith("[]"):
            fields.setdefault(name, []).append(value)
        elif name in fields:
            raise HTTPException(400, f"the field {excerpt(name)} is given twice")
        else:
            fields[name] = value
    return fields
