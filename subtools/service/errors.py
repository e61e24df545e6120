"""From an exception to the status and the message that a client gets."""

import logging
import re

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from subtools.audio.recording import TooLongError
from subtools.errors import SubtoolsError
from subtools.reports.paths import without_folders

log = logging.getLogger(__name__)

# The library words its messages for the command line.
_REWORDED = {
    r"\brecording 0\b": "the recording",
    r"\. If FILE is raw PCM.*|; `subtools list-store`.*|--channel, or | in Python": "",
    r"--([a-z]+)-(speakers|channel)": r"\1_\2",
    r"--(channel|encoding|far|threshold)\b": r"\1",
}


def reworded(message: str) -> str:
    """A message of the library for a client, who must not learn the server's folders."""
    message = without_folders(message).replace(".../", "")
    for pattern, replacement in _REWORDED.items():
        message = re.sub(pattern, replacement, message)
    return message


def status_and_message(error: BaseException) -> tuple[int, str]:
    """What is not the client's fault is told only in the log."""
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, SubtoolsError):
        return 413 if isinstance(error, TooLongError) else 400, reworded(str(error))
    log.error("a request failed: %s", error, exc_info=None if isinstance(error, OSError) else error)
    return 503 if isinstance(error, OSError | MemoryError) else 500, "the service has failed; its log says why"


async def error_response(request: Request, error: Exception) -> JSONResponse:
    status, message = status_and_message(error)
    kind = "invalid_request_error" if status < 500 else "server_error"
    in_openai_form = {"message": message, "type": kind, "param": None, "code": None}
    body = {"error": in_openai_form if request.scope["path"].startswith("/v1/") else message}
    return JSONResponse(body, status, getattr(error, "headers", None))
