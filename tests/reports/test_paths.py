import pytest

from subtools.reports.paths import without_folders


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/ann/Ann Lee (copy)/a b.wav", ".../a b.wav"),
        ("../../home/ann/a.wav, from 2 s", ".../a.wav, from 2 s"),
        ("exp/../../ann/model", ".../model"),
        ("~/clients/acme and ~ann/x/y", ".../acme and .../y"),
        ("sox '/mnt/a b/c.wav' --temp=/home/ann/tmp -", "sox '.../c.wav' --temp=.../tmp -"),
        (
            'noise: ["/data/x/a", "/data/x/b"]\nlist: test/trials',
            'noise: [".../a", ".../b"]\nlist: test/trials',
        ),
        ("file:///home/ann/mirror", "file:.../mirror"),
    ],
)
def test_only_the_last_name_of_a_path_is_kept(text, shown):
    assert without_folders(text) == shown


@pytest.mark.parametrize("text", ["test/trials", "id10270/x6uY/00001.wav", "../x", "<b>a</b> and/or 1 / 2", ""])
def test_text_that_names_no_outer_folder_is_unchanged(text):
    assert without_folders(text) == text
