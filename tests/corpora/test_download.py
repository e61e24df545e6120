import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from subtools.corpora import librispeech
from subtools.errors import SubtoolsError
from subtools.files import fetching
from tests.support import lines, noise, refusal, run_tool, table, write_audio


def packed(entries):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, data in entries.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, data = self.server, self.server.files[self.path[1:]]
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.starts.append(start)
        start = start if server.ranges else 0
        if server.allowance == 0:
            self.send_error(503)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(data) - start))
        self.end_headers()
        self.wfile.write(data[start:][: server.allowance])
        server.allowance = server.allowance and 0

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    audio = write_audio("a.flac", noise(1)).read_bytes()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.ranges, server.allowance = {}, [], True, None
        for part, speakers in (("train-clean-5", (1, 2)), ("dev-clean-2", (3, 4))):
            entries = {f"LibriSpeech/{part}/{s}/{c}/{s}-{c}-0000.flac": audio for s in speakers for c in (7, 8)}
            server.files[f"{part}.tar.gz"] = data = packed(
                entries | {"LibriSpeech/SPEAKERS.TXT": b"3 | F | x\n4 | M | x\n"}
            )
            monkeypatch.setitem(librispeech.MINI_PARTS, part, hashlib.md5(data).hexdigest())
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.command = "download-corpus", "--url", server.url, "mini-librispeech", "dl"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes_and_the_parts_become_data(server, ranges):
    server.allowance, server.ranges = 5000, ranges
    assert "put it at dl/train-clean-5.tar.gz" in refusal(*server.command).replace(f"{Path.cwd()}/", "")
    server.allowance = None
    corpus = run_tool(*server.command).out.strip()
    run_tool(*server.command)
    assert server.starts == [0, 5000, 5000, 0]
    run_tool("prepare-data", corpus, "data")
    assert list(table("data/train/spk2utt")) == ["1", "2"]
    assert lines("data/test/spk2gender") == ["3 f", "4 m"]
    assert "3-7-0000 3-8-0000 target" in lines("data/test/trials")


def test_a_wrong_checksum_is_refused(server):
    server.files["train-clean-5.tar.gz"] += b"x"
    assert "checksum" in refusal(*server.command)
    assert not list(Path("dl").glob("[!.]*"))


def test_an_archive_cannot_write_outside_its_folder(server, monkeypatch):
    server.files["train-clean-5.tar.gz"] = data = packed({"../../escaped": b"x"})
    monkeypatch.setitem(librispeech.MINI_PARTS, "train-clean-5", hashlib.md5(data).hexdigest())
    assert "outside its folder" in refusal(*server.command)
    assert not Path("escaped").exists()


def test_a_sha256_and_a_zip_archive(server):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("folder/a.txt", "words")
    server.files["a.zip"] = data = buffer.getvalue()
    fetching.fetch(f"{server.url}/a.zip", hashlib.sha256(data).hexdigest(), Path("a.zip"))
    fetching.unpack(Path("a.zip"), Path("out"))
    assert Path("out/folder/a.txt").read_text() == "words"
    Path("a.zip").write_bytes(data[:-30])
    with pytest.raises(SubtoolsError, match="damaged"):
        fetching.unpack(Path("a.zip"), Path("out"))
