"""The link from the page to its recording. tests/service/test_page.py opens the page in a browser."""

import json
import re
from pathlib import Path

import pytest

from subtools.reports.review import review_page


@pytest.mark.parametrize(
    ("audio", "out", "link"),
    [
        ("/home/ann/calls/a b#1.wav", "/home/ann/page.html", "calls/a%20b%231.wav"),
        ("/home/ann/calls/a.wav", "/home/ann/out/page.html", "../calls/a.wav"),
        ("/home/ann/https:a.wav", "/home/ann/page.html", "https%3Aa.wav"),
        ("/home/ann/calls/a.wav", "/home/shared/page.html", "a.wav"),
        ("/data/clients/a.wav", "/tmp/page.html", "a.wav"),
    ],
)
def test_the_link_is_relative_and_spells_out_neither_the_user_nor_the_whole_path(audio, out, link, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    page = review_page("<i>", {"speakers": []}, Path(audio), Path(out))
    assert json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["audio"] == link
    assert "<i>" not in page
