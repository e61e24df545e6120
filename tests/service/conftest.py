import os
import re
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.service.client import TOKEN, Client
from tests.support import needs, write_audio


@pytest.fixture(autouse=True)
def one_cache(isolated, tmp_path_factory, monkeypatch):
    """So that the network's graph is built once."""
    monkeypatch.setenv("SUBTOOLS_CACHE", str(tmp_path_factory.getbasetemp() / "service-cache"))


@pytest.fixture(scope="session")
def readers(shared):
    """For each of 16 people, their recordings from the longest to the shortest."""
    folders = sorted((shared / "data/librispeech/test").iterdir())
    return [sorted(folder.rglob("*.flac"), key=lambda file: -file.stat().st_size) for folder in folders]


@pytest.fixture
def talk(readers):
    """Writes a recording in which the readers of these numbers speak in turn, 4 s each."""

    def write(name, *speakers, take=0):
        turns = [soundfile.read(readers[one][take + at], dtype="int16")[0] for at, one in enumerate(speakers)]
        return write_audio(name, np.concatenate([np.resize(turn, 64000) for turn in turns]))

    return write


@pytest.fixture
def serve(campplus):
    """Starts a service in a thread of this process, on the store `store`, and gives its client."""
    needs("fastapi", "uvicorn")
    from subtools.service import app, engine, uploads

    def start(asr=None, megabytes=20, minutes=10, requests=32):
        listener, url = app.listen("127.0.0.1", 0)
        loaded = engine.load_engine(campplus, Path("store"), asr, "cpu", False)
        server = app.make_server(app.make_app(loaded, TOKEN, uploads.Limits(megabytes, minutes, requests)))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        return Client(url)

    with ExitStack() as stack:
        yield start


@pytest.fixture
def launch(campplus):
    """Starts `subtools serve`, with `temporary` for its temporary files. Gives the process and the link it prints."""
    needs("fastapi", "uvicorn")
    Path("temporary").mkdir()

    def start(token=TOKEN):
        command = [sys.executable, "-m", "subtools", "serve", "--port=0", campplus, "store"]
        environment = os.environ | {"SUBTOOLS_TOKEN": token, "TMPDIR": os.path.abspath("temporary")}
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
        stack.callback(process.kill)
        return process, re.search(r"http\S+", process.stdout.readline())[0]

    with ExitStack() as stack:
        yield start
