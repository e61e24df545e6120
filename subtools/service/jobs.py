"""Running requests in threads. Short recordings have threads of their own, so that a long one never holds them up."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import aclosing, suppress
from typing import Any

from fastapi import HTTPException, Request
from fastapi.responses import StreamingResponse

from subtools.audio.recording import TooLongError
from subtools.service.errors import status_and_message
from subtools.service.uploads import Audio, Limits, Upload, receive_upload

Progress = Callable[[str, float], None]
Work = Callable[[Audio, Progress], Any]

_SHORT_SECONDS, _SHORT_BYTES = 120, 32 * 10**6
_SHORT_THREADS, _LONG_THREADS = 4, 2  # only these hold an upload in memory
_TICK = 0.25  # seconds between looks at a job and its client


class Job:
    """The work of one request. It ends early if the client goes away."""

    def __init__(self, upload: Upload, work: Work, most_seconds: float, threads: ThreadPoolExecutor) -> None:
        self._request, self._is_abandoned = upload.request, False
        self._progress = {"step": "waiting", "fraction": 0.0}

        def run() -> Any:
            self._report("decoding", 0)
            return work(upload.audio(most_seconds), self._report)

        self.future = threads.submit(run)

    def _report(self, step: str, fraction: float) -> None:
        if self._is_abandoned:
            raise CancelledError
        self._progress = {"step": step, "fraction": round(float(fraction), 3)}

    async def _ticks(self) -> Any:
        """Yields now and then, until the work is done."""
        waited = asyncio.wrap_future(self.future)
        try:
            while (await asyncio.wait([waited], timeout=_TICK))[1]:
                yield
            waited.exception()  # or asyncio would log it
        finally:
            self._is_abandoned = True
            waited.cancel()

    async def result(self) -> Any:
        async with aclosing(self._ticks()) as ticks:
            async for _ in ticks:
                if await self._request.is_disconnected():
                    raise HTTPException(408, "the client has gone")
        return self.future.result()

    def stream(self, events_of: Callable[[Any], Iterable[object]], *, with_progress: bool) -> StreamingResponse:
        """Server-sent events: the progress while the job runs, and then those of its result, or one with `error`."""

        async def texts() -> AsyncIterator[str]:
            async with aclosing(self._ticks()) as ticks:
                async for _ in ticks:
                    yield _event(self._progress) if with_progress else ":\n"  # a comment keeps proxies waiting
            error = self.future.exception()
            for event in [{"error": status_and_message(error)[1]}] if error else events_of(self.future.result()):
                yield _event(event)

        return StreamingResponse(texts(), media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})


def _event(data: object) -> str:
    return f"data: {json.dumps(data)}\n\n"


class Jobs:
    """Admits requests up to the limit, of which long recordings may take half. Call it only from the event loop."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self._admitted, self._long_jobs = limits, 0, set[Future[Any]]()
        self._short, self._long = ThreadPoolExecutor(_SHORT_THREADS), ThreadPoolExecutor(_LONG_THREADS)

    async def upload(self, request: Request) -> AsyncIterator[Upload]:
        """The routes' dependency. A request that is one too many is refused before its body is read."""
        if self._admitted >= self.limits.requests:
            raise _busy("requests")
        self._admitted += 1
        try:
            async with receive_upload(request, self.limits) as upload:
                yield upload
        finally:
            self._admitted -= 1

    async def start(self, upload: Upload, work: Work) -> Job:
        most_seconds = 60 * self.limits.minutes
        if upload.size <= _SHORT_BYTES:
            with suppress(TooLongError):
                await asyncio.to_thread(upload.audio, min(_SHORT_SECONDS, most_seconds))
                return Job(upload, work, most_seconds, self._short)
        if len(self._long_jobs) >= max(self.limits.requests // 2, 1):
            raise _busy("long recordings")
        job = Job(upload, work, most_seconds, self._long)
        self._long_jobs.add(job.future)
        job.future.add_done_callback(self._long_jobs.discard)
        return job

    async def run(self, upload: Upload, work: Callable[[bytes], Any]) -> Any:
        """The result of work that tells no progress."""
        job = await self.start(upload, lambda audio, _: work(audio.content))
        return await job.result()


def _busy(what: str) -> HTTPException:
    return HTTPException(429, f"too many {what} are under way; try again shortly", {"Retry-After": "2"})
