"""Many clients, long jobs, and a kill."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pytest

import subtools
from tests.service.client import Client, answer_on
from tests.support import wait_until, write_audio


def test_long_jobs_hold_up_no_short_one_and_end_with_their_clients(serve, readers, monkeypatch):
    client, running, real = serve(requests=6), [], subtools.SpeakerModel.diarize

    def endless_if_long(model, audio, progress, **options):
        if audio != long.read_bytes():
            return real(model, audio, progress=progress, **options)
        running.append(threading.get_ident())
        try:
            wait_until(lambda: progress("embedding", 0.5))
        finally:
            running.remove(threading.get_ident())

    monkeypatch.setattr(subtools.SpeakerModel, "diarize", endless_if_long)
    long = write_audio("long.flac", np.zeros(16000 * 200, np.int16))
    waiting = [client.begin("POST", "/diarize", long) for _ in range(2)]
    wait_until(lambda: len(running) == 2)
    waiting.append(client.begin("POST", "/diarize?stream=true", long).getresponse())
    assert b'"waiting"' in waiting[-1].readline()
    assert client.post("/diarize", long) == (
        429,
        {"error": "too many long recordings are under way; try again shortly"},
    )
    assert client.post("/speakers/Ann", readers[0][-1]).status == 200
    assert client.post("/diarize", readers[0][-2]).body["speakers"][0]["speaker"] == "Ann"
    assert len(running) == 2
    for connection in reversed(waiting):
        connection.close()
    wait_until(lambda: not running)


def test_one_upload_too_many_is_refused_unread(serve):
    client, unsent = serve(requests=2), {"Content-Length": 4}
    slow = [client.begin("POST", "/identify", headers=unsent) for _ in range(2)]
    wait_until(lambda: client.post("/identify", b"").status == 429)
    assert client.post("/identify", None, headers=unsent).status == 429
    assert client.send("GET", "/health").status == 200
    slow[0].close()
    wait_until(lambda: client.post("/identify", b"").status == 400)
    slow[1].send(b"text")
    assert answer_on(slow[1]).status == 400


@pytest.mark.slow
def test_sixteen_clients_at_once_lose_nothing(serve, readers):
    client = serve()

    def visit(number):
        assert client.post(f"/speakers/s{number}", readers[number][-1]).status == 200
        return client.post("/identify", readers[number][-2]).body["top"][0][0]

    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(visit, range(16))) == [f"s{number}" for number in range(16)]
    assert client.speakers() == {f"s{number}": 1 for number in range(16)}


@pytest.mark.slow
def test_a_kill_in_mid_enrolment_loses_nothing_and_leaves_no_upload(launch, readers):
    process, url = launch()
    confirmed = set()

    def enrol(number):
        with suppress(OSError, HTTPException):
            confirmed.add(Client(url).post(f"/speakers/s{number}", readers[number][-1]).body["enrolled"])

    with ThreadPoolExecutor(4) as clients:
        clients.map(enrol, range(16))
        wait_until(lambda: len(confirmed) >= 2, process)
        while not os.path.exists("store/.update"):  # the store is being written
            assert len(confirmed) < 16
        process.kill()
    assert len(confirmed) < 16
    assert [path for path in Path("temporary").rglob("*") if path.is_file() and path.stat().st_size > 999] == []

    client = Client(launch()[1])
    assert confirmed <= set(client.speakers())
    assert client.post("/speakers/later", readers[15][-2]).status == 200
    name = min(confirmed)
    assert client.post("/identify", readers[int(name[1:])][-2]).body["speaker"] == name
