import json
from pathlib import Path

import pytest

from subtools.files.text import printable, read_text
from tests.support import make_dir, refusal, run_tool, table, write_audio

WORDS = "привет мир"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_unicode_is_read_whatever_legacy_encoding_is_named(encoding):
    Path("t").write_text(f"a: {WORDS}", encoding)
    assert read_text(Path("t"), "cp1251") == f"a: {WORDS}"


def test_bytes_that_passed_through_a_table():
    assert printable("é \udce9") == "é \\xe9"


@pytest.mark.parametrize("kind", ["list", "data directory", "captions"])
def test_legacy_words_are_refused_until_their_encoding_is_named(kind):
    paths = [write_audio(f"{number}.wav") for number in range(6)]
    if kind == "list":
        Path("corpus").write_text("".join(f"{path}|{WORDS}\n" for path in paths), "cp1251")
    elif kind == "captions":
        Path("corpus").write_text("path,caption\n" + "".join(f"{path},{WORDS}\n" for path in paths), "cp1251")
    else:
        make_dir("corpus", wav_scp=[f"{path} {path}" for path in paths], utt2spk=[f"{path} s" for path in paths])
        Path("corpus/text").write_text("".join(f"{path} {WORDS}\n" for path in paths), "cp1251")
    tool = "prepare-audio-text" if kind == "captions" else "prepare-asr"
    call = tool, "--corpus", Path("corpus").rename("corpus.csv"), "data"
    assert "corpus.encoding=" in refusal(*call)
    run_tool(*call, "--set", "corpus.encoding=cp1251")
    if kind == "captions":
        assert {json.loads(record)["text"][0] for record in table("data/train/utt2json").values()} == {WORDS}
    else:
        assert set(table("data/train/text").values()) == {WORDS}
