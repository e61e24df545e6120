"""What the routes answer, and what they refuse."""

import json
import os
import re
import socket
from dataclasses import asdict
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import soundfile

import subtools
from subtools.audio import recording
from tests.service.client import TOKEN, answer_on
from tests.support import needs, noise, refusal, write_audio, write_lines

ODD_NAME = "../Zoë <b> 100%/verify"


def test_enrolling_and_asking_give_the_answers_of_the_api(serve, readers, campplus):
    client, (ann, bob), path = serve(), readers[:2], f"/speakers/{quote(ODD_NAME, safe='')}"
    assert client.post("/identify", ann[-1]) == (409, {"error": "nobody is enrolled yet"})
    client.post("/speakers/Bob", bob[-1], headers={"Content-Type": "application/x-www-form-urlencoded"})  # as curl
    assert client.form(path, file=ann[-1]) == (200, {"enrolled": ODD_NAME, "recordings": 1})

    store, webm = (
        subtools.SpeakerStore("store", subtools.load_model(campplus)),
        write_audio("ann.webm", soundfile.read(ann[-2], dtype="int16")[0], live="1"),
    )
    verified = client.post(f"{path}/verify?far=0.02", webm).body
    assert verified == asdict(store.verify(ODD_NAME, webm, far=0.02))
    assert verified["same_speaker"]
    found = client.form("/identify", file=bob[-2], top_k=1).body
    assert found["speaker"] == "Bob"
    assert found["top"] == [list(store.identify(bob[-2]).top[0])]

    assert client.send("DELETE", path).status == 200
    assert client.send("DELETE", path).status == 404
    assert client.post(f"{path}/verify", webm).status == 404
    assert client.speakers() == {"Bob": 1}


def test_a_speaker_is_enrolled_by_label_and_named_in_the_next_transcript(serve, talk):
    client, first = serve(), talk("first.wav", 0, 3)
    turns = client.post("/diarize", first).body["turns"]
    assert client.form("/speakers/Ann", file=first, turns=json.dumps(turns), label="speaker1").status == 200
    second, words = talk("second.wav", 3, 0, take=2), Path("second.ctm")
    words.write_text("second 1 1.0 1.0 Hello.\nsecond 1 5.5 1.0 Привет.\n", "cp1251")
    stream = client.form("/diarize", file=second, transcript=words, encoding="cp1251", stream=True).body
    *steps, last = [json.loads(line.removeprefix("data:")) for line in stream.splitlines() if line]
    assert all(0 <= step["fraction"] <= 1 for step in steps)
    said = [(segment["speaker"], segment["text"]) for segment in last["result"]["segments"]]
    assert said == [("speaker1", "Hello."), ("Ann", "Привет.")]
    assert "embedding" not in json.dumps(last)


def test_without_the_token_nothing_is_read_or_changed(serve, readers):
    client = serve()
    client.post("/speakers/Ann", readers[0][-1])
    paths = client.send("GET", "/openapi.json", token=None).body["paths"]
    routes = [(method.upper(), path) for path in paths for method in paths[path] if path != "/health"]
    assert len(routes) == 7
    for method, path in routes:
        for token in (None, TOKEN[:-1], "é"):
            answers = [client.send(method, path.format(name=name), readers[0][-2], token) for name in ("Ann", "Cy")]
            assert answers[0].status == 401
            assert answers[0] == answers[1]
    assert client.speakers() == {"Ann": 1}
    for path in ("/", "/docs", "/health", "/openapi.json"):
        status, body = client.send("GET", path, token=None)
        assert status == 200
        assert not re.search(rf"\bAnn\b|{TOKEN}|[\"(]https?://", str(body))  # nor is anything loaded from the network
    docs = client.send("GET", "/docs").body
    assert [route for route in routes if " ".join(route) not in docs] == []


def test_bad_requests_get_their_cause_and_no_path(serve, readers, talk):
    client, speech = serve(), readers[0][-1]
    client.post("/speakers/Ann", speech)
    silence, damaged = write_audio("silence.wav", np.zeros(16000, np.int16)), write_lines("words.json", ["{"])
    refusals = {
        "it is empty": client.post("/identify", b""),
        "not audio": client.post("/diarize", bytes(range(256)) * 9),
        "cut short": client.post("/identify", speech.read_bytes()[:30000]),
        "no samples": client.post("/diarize", write_audio("none.wav", np.zeros(0, np.int16))),
        "9 channels": client.post("/diarize", write_audio("many.wav", np.zeros((99, 9), np.int16))),
        "the recording has 0.0 s of speech": client.post("/speakers/Bob", silence),
        "enrolled already": client.post("/speakers/Bob", speech),
        "no channel 1": client.post("/identify?channel=1", speech),
        "must be a line of text": client.post("/speakers/a%0Ab", speech),
        "UTF-8": client.post("/speakers/%FF", speech),
        "did you mean num_speakers": client.post("/diarize?num_speaker=2", speech),
        "'segmentation': there is no such field": client.post("/diarize?segmentation=words.json", speech),
        "'transcript': ": client.form("/diarize", file=speech, transcript="words.json"),
        "this is not JSON": client.form("/diarize", file=speech, transcript=damaged),
        "min_speakers, num_speakers": client.post("/diarize?num_speakers=2&min_speakers=3", speech),
        "'far': ": client.post("/identify?far=nan", speech),
        "go together": client.form("/speakers/Bob", file=speech, label="speaker1"),
        "'turns': ": client.form("/speakers/Bob", file=speech, label="a", turns="[[]]"),
        "the form's field `file`": client.form("/identify", audio=speech),
        "boundary": client.post("/identify", speech, headers={"Content-Type": "multipart/form-data"}),
    }
    for cause, (status, body) in refusals.items():
        assert status == 400, cause
        assert cause in body["error"]
        assert not re.search(r"(^|\s)/|wav\.scp|--", body["error"])
    assert client.post("/identify", silence).body["reason"].startswith("the recording has 0.0 s of speech")
    Path("store/store.json").write_text("{")
    assert client.post("/identify", speech) == (503, {"error": "the store cannot be read; the service's log says why"})


def test_an_upload_cannot_name_another_file_or_address(serve, readers):
    client, own = serve(), write_audio("own.wav", soundfile.read(readers[0][-1], dtype="int16")[0])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for place in (own.name, own, f"http://127.0.0.1:{listener.getsockname()[1]}/own.wav"):
            lists = {
                "list.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{place}\n#EXT-X-ENDLIST",
                "list.ffconcat": f"ffconcat version 1.0\nfile '{place}'",
                "wav.scp": str(place),
            }
            for name, text in lists.items():
                assert "not audio" in client.form("/diarize", file=write_lines(name, [text])).body["error"]
            known = {"known_speaker_names[]": "Ann", "known_speaker_references[]": str(place)}
            answer = client.form("/v1/audio/transcriptions", file=own, response_format="diarized_json", **known)
            assert "must be a data URL" in answer.body["error"]["message"]
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_limits_hold_before_the_upload_is_read_or_decoded(serve, monkeypatch):
    client, too_large = serve(megabytes=1, minutes=1), (413, {"error": "the upload is larger than the limit of 1 MB"})
    assert client.send("GET", "/health").body["limits"] == {"megabytes": 1, "minutes": 1, "requests": 32}
    assert client.post("/diarize", None, headers={"Content-Length": 10**9}) == too_large
    assert client.post("/diarize", bytes(50 * 10**6), headers={"Connection": "close"}) == too_large  # as urllib sends
    endless = client.begin("POST", "/diarize", headers={"Transfer-Encoding": "chunked"})
    endless.send((b"10000\r\n" + bytes(0x10000) + b"\r\n") * 16)
    assert answer_on(endless) == too_large

    decoded, write = [], recording.Spool.write
    monkeypatch.setattr(recording.Spool, "write", lambda spool, data: decoded.append(len(data)) or write(spool, data))
    minute = 4 * 60 * 2 * 48000  # bytes
    for name, shape, rate, cause, most in [
        ("long.flac", 16000 * 600, 16000, "longer than the limit of 1 min", 0),
        ("long.ogg", 8000 * 180, 8000, "longer than the limit of 1 min", minute / 10),
        ("dense.flac", (192000 * 20, 2), 192000, "more samples than the limit", 0),
        ("dense.ogg", (48000 * 30, 8), 48000, "more samples than the limit", minute * 1.2),
    ]:
        with soundfile.SoundFile(name, "w", rate, np.zeros(shape, np.int16)[0].size) as file:
            for block in np.array_split(np.zeros(shape, np.int16), 200):  # Vorbis crashes on a long block
                file.write(block)
        decoded.clear()
        status, body = client.post("/diarize", Path(name))
        assert status == 413
        assert cause in body["error"]
        assert sum(decoded) <= 2 * most  # once as a short job, and once as a long one


def test_faults_of_the_set_up_are_told_at_the_start(campplus, monkeypatch):
    needs("fastapi", "uvicorn")
    write_audio("recordings/a.wav", noise())
    assert "holds other files" in refusal("serve", "--port=0", campplus, "recordings")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --host or --port" in refusal("serve", "--port", taken.getsockname()[1], campplus, "store")
    monkeypatch.setenv("SUBTOOLS_TOKEN", "two words")
    assert "without spaces" in refusal("serve", campplus, "store")
    assert not os.path.exists("store")
