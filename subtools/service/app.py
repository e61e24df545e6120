"""The service as a whole: its token, its routes, and the server that runs it."""

import ipaddress
import logging
import secrets
import socket
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.exceptions import HTTPException as StarletteHTTPException

from subtools import __version__
from subtools.errors import SubtoolsError
from subtools.reports.review import service_page
from subtools.service.docs import docs_page
from subtools.service.engine import Engine
from subtools.service.errors import error_response
from subtools.service.jobs import Jobs
from subtools.service.middleware import gentle_endings, raw_paths
from subtools.service.speakers import speaker_routes
from subtools.service.transcriptions import transcription_routes
from subtools.service.uploads import Limits

log = logging.getLogger(__name__)

_HEADERS = [("Cache-Control", "no-store"), ("X-Content-Type-Options", "nosniff"), ("X-Frame-Options", "DENY")]
_GRACE = 5  # seconds for requests to finish, after Ctrl-C or SIGTERM
_DESCRIPTION = (
    "Every route but /health needs the header `Authorization: Bearer TOKEN`. A recording is the whole body, with its "
    "options in the query, or the field `file` of a multipart form. It may have {megabytes} MB and {minutes} minutes, "
    "and is not kept. A refusal has its cause in `error`. Beyond {requests} uploads at once, the status is 429."
)


def make_app(engine: Engine, token: str, limits: Limits) -> FastAPI:
    description = _DESCRIPTION.format(**limits._asdict())
    app = FastAPI(title="subtools", version=__version__, description=description, docs_url=None, redoc_url=None)
    bearer, jobs, page = HTTPBearer(auto_error=False), Jobs(limits), service_page()

    async def check_token(given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)]) -> None:
        if not given or not secrets.compare_digest(given.credentials.encode(), token.encode()):
            message = "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    @app.get("/health")
    async def health() -> Any:
        """Whether the service is up. Gives `status`, `version`, its `limits`, and the name of its recogniser, `asr`."""
        asr = engine.asr and Path(engine.asr).name
        return {"status": "ok", "version": __version__, "limits": limits._asdict(), "asr": asr}

    @app.get("/", include_in_schema=False)
    async def root() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(docs_page(app.openapi()))

    for routes in (speaker_routes, transcription_routes):
        app.include_router(routes(engine, jobs), dependencies=[Depends(check_token)])
    for kind in (StarletteHTTPException, SubtoolsError, OSError, Exception):
        app.add_exception_handler(kind, error_response)
    app.add_middleware(raw_paths)
    app.add_middleware(gentle_endings)
    return app


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket, and its URL. The port 0 is any free one."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise SubtoolsError(f"cannot listen on {host}, port {port}: {error}. Give another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # or each answer would wait 40 ms
    address, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(address).is_loopback:
        log.warning("other machines can connect, and HTTP is not encrypted; put a proxy with TLS in front")
    return listener, f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def make_server(app: FastAPI) -> uvicorn.Server:
    """Its `run` serves until a signal comes. Requests are not logged, as their paths hold names."""
    config = uvicorn.Config(
        app,
        headers=_HEADERS,
        log_level="warning",
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_GRACE,
    )
    return uvicorn.Server(config)
