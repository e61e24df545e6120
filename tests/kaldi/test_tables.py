import subprocess
from pathlib import Path

import pytest

from subtools.errors import SubtoolsError
from subtools.features.extractors.kaldi import FbankOptions
from subtools.files import text
from subtools.kaldi.options import load_options
from subtools.kaldi.tables import read_table, write_table

CLEAN = {"a": "x y", "b": "é", "c": "z"}
SAVED = {
    "bom": "\ufeffa x y\nb é\nc z\n".encode(),
    "joined boms": "\ufeffa x y\n\ufeffb é\nc z\n".encode(),
    "crlf": "a x y\r\nb é\r\nc z\r\n".encode(),
    "cr": "a x y\rb é\rc z\r".encode(),
    "tabs and blanks": "\n a\tx y \n\n  \nb \t é\nc z".encode(),
    "unsorted": "c z\nb é\na x y\n".encode(),
    "utf-16": "a x y\r\nb é\r\nc z\r\n".encode("utf-16"),
    "utf-16 without a mark": "a x y\nb é\nc z\n".encode("utf-16-be"),
    "utf-32": "a x y\nb é\nc z\n".encode("utf-32"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_as_the_clean_file_and_is_written_clean(form):
    Path("t").write_bytes(SAVED[form])
    assert read_table(Path("t")) == CLEAN
    write_table(Path("out"), read_table(Path("t")))
    assert Path("out").read_bytes() == "a x y\nb é\nc z\n".encode()


def test_other_encodings_pass_through_and_order_is_that_of_sort():
    data = "张 一\n".encode("gbk") + "é 1\nz 2\nZ 3\na\u00a0b 4\n中 5\n".encode() + b"\x80 6\n"
    Path("t").write_bytes(data)
    write_table(Path("out"), read_table(Path("t")))
    assert Path("out").read_bytes() == subprocess.check_output("LC_ALL=C sort t", shell=True)
    assert read_table(Path("t"))["a\u00a0b"] == "4"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a 1\n\nb 2\na 3\n", "a is on lines 1 and 4"),
        (b"a 1\nb\n", "t:2: 'b' has no value"),
        (b"a 1\nb \0\1\2\n", "t:2: binary data"),
        (b"PK\3\4....", "save the sheet as CSV"),
        (b"a " + b"x" * 200, "t:1: the line is longer than the limit"),
    ],
)
def test_refusals(data, message, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 100)
    Path("t").write_bytes(data)
    with pytest.raises(SubtoolsError, match=message):
        read_table(Path("t"))


def test_option_file():
    Path("c").write_bytes(
        b"\xef\xbb\xbf# mel\r\n--num_mel_bins=40 # few\r\n\r\n--use-energy\r\n--vtln-warp=1.0\r\n--low-freq=9"
    )
    expected = FbankOptions(num_mel_bins=40, use_energy=True, low_freq=60)
    assert load_options(FbankOptions, Path("c"), {"low-freq": 60}) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--num-mel-bin=4", "c:1: unknown option --num-mel-bin; did you mean --num-mel-bins"),
        ("--num-mel-bins=many", "should be a whole number"),
        ("num-mel-bins=40", "expected --name=value"),
        ("--vtln-warp=0.9", "VTLN is not supported"),
        ("--high-freq=9000", "must give a band in 0 to 8000 Hz"),
        ("--frame-length=0.025", "it is in milliseconds"),
    ],
)
def test_bad_option(line, message):
    Path("c").write_text(line)
    with pytest.raises(SubtoolsError, match=message):
        load_options(FbankOptions, Path("c"))
