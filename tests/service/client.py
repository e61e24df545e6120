"""A client of the service, on the standard library."""

import json
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

TOKEN = "a-token-for-tests"


class Answer(NamedTuple):
    status: int
    body: Any


class Client:
    def __init__(self, url):
        self.url = url

    def begin(self, method, path, body=None, token=TOKEN, headers=()):
        """Sends a request, and gives the open connection."""
        connection = HTTPConnection(urlsplit(self.url).netloc, timeout=240)
        authorization = {"Authorization": f"Bearer {token}"} if token else {}
        content = body.read_bytes() if isinstance(body, Path) else body
        connection.request(method, path, content, authorization | dict(headers))
        return connection

    def send(self, *request, **options):
        return answer_on(self.begin(*request, **options))

    def post(self, path, body, **options):
        return self.send("POST", path, body, **options)

    def form(self, path, **fields):
        """A multipart form, in which a Path is a file."""
        body = b""
        for name, value in fields.items():
            filename = f'; filename="{value.name}"' if isinstance(value, Path) else ""
            body += f'--edge\r\nContent-Disposition: form-data; name="{name}"{filename}\r\n\r\n'.encode()
            body += (value.read_bytes() if filename else str(value).encode()) + b"\r\n"
        return self.post(path, body + b"--edge--\r\n", headers={"Content-Type": "multipart/form-data; boundary=edge"})

    def speakers(self):
        return self.send("GET", "/speakers").body["speakers"]


def answer_on(connection):
    with closing(connection):
        response = connection.getresponse()
        text = response.read().decode()
    return Answer(response.status, json.loads(text) if "json" in response.getheader("Content-Type") else text)
