"""The tool that runs the web service."""

import os
import re
import secrets

from subtools.cli.parsing import MODEL, Parser, boolean, natural, positive
from subtools.errors import SubtoolsError
from subtools.system.installation import EXTRAS, require


def serve(argv: list[str]) -> None:
    """Run a web service, with a page for transcripts.

    It enrols, verifies, identifies and diarizes, and answers OpenAI's /v1/audio/transcriptions. /docs lists the routes.
    Clients need the token in SUBTOOLS_TOKEN; without that, one is made and printed. No upload is kept.

    Example:
      subtools serve --asr whisper-base campplus speakers
    """
    parser = Parser(serve)
    parser.input("model", MODEL)
    parser.output("store", "the directory of the speaker store; the first enrolment makes it")
    parser.input("--asr", "a recogniser for the words, such as whisper-base (default: none)", str)
    parser.option("--host", "the address to listen on; 0.0.0.0 admits other machines", default="127.0.0.1")
    parser.option("--port", "0 takes any free one", natural, 8000)
    parser.section()
    parser.option("--max-megabytes", "the size of an upload", positive, 500)
    parser.option("--max-minutes", "the length of a recording", positive, 180)
    parser.option("--max-requests", "uploads under way at once; long recordings may take half", positive, 32)
    parser.option("--device", "auto, cpu, cuda or cuda:N", default="auto")
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)
    args = parser.parse(argv)
    require("the service", *EXTRAS["serve"])
    given = os.environ.get("SUBTOOLS_TOKEN", "").strip()
    if not re.fullmatch("[!-~]*", given):
        raise SubtoolsError("SUBTOOLS_TOKEN travels in a header, so it must be ASCII without spaces")
    from subtools.service import app
    from subtools.service.engine import load_engine
    from subtools.service.uploads import Limits

    token, limits = given or secrets.token_urlsafe(24), Limits(args.max_megabytes, args.max_minutes, args.max_requests)
    listener, url = app.listen(args.host, args.port)
    with listener:
        engine = load_engine(args.model, args.store, args.asr, args.device, args.trust_blueprint)
        server = app.make_server(app.make_app(engine, token, limits))
        print(f"Serving at {url}" + ("" if given else f"#token={token}"))
        print("The token is that of SUBTOOLS_TOKEN" if given else f"SUBTOOLS_TOKEN={token}", flush=True)
        server.run([listener])
