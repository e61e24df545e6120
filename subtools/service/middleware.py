"""Two wrappers around every request."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LONGEST_DRAIN = 30  # seconds


def raw_paths(app: ASGIApp) -> ASGIApp:
    """Route by the path as it was sent, so that an encoded slash stays a part of a speaker's name."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        await app({**scope, "path": scope["raw_path"].decode()}, receive, send)

    return wrapped


def gentle_endings(app: ASGIApp) -> ASGIApp:
    """After an early refusal, discard the rest of the upload before the connection may close.

    Most clients read no answer until they have sent everything, and would see only a broken pipe.
    """

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        is_read = False

        async def watched_receive() -> Message:
            nonlocal is_read
            message = await receive()
            is_read = not message.get("more_body")
            return message

        async def patient_send(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body") and not is_read:
                await send({**message, "more_body": True})
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LONGEST_DRAIN):
                        while not is_read:
                            await watched_receive()
                message = {"type": "http.response.body"}
            await send(message)

        with suppress(asyncio.CancelledError):  # the server is stopping, which needs no traceback
            await app(scope, watched_receive, patient_send)

    return wrapped
