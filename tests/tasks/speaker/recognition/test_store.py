import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import subtools
from tests.support import ROOT, arrays, refusal, run_tool


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def enroll(path, model, name):
    vector = np.random.default_rng(list(name.encode())).normal(size=model.dim)
    subtools.SpeakerStore(path, model).enroll_embeddings(name, vector)


def modes(folder):
    """The mode of the folder, and the set of its files' modes."""
    return stat.S_IMODE(Path(folder).stat().st_mode), {stat.S_IMODE(x.stat().st_mode) for x in Path(folder).iterdir()}


def chmod(folder, own, of_files):
    Path(folder).chmod(own)
    for file in Path(folder).iterdir():
        file.chmod(of_files)


@pytest.mark.parametrize("exists", [False, True])
def test_a_new_store_is_its_owners_alone(calibrated, exists):
    if exists:
        Path("store").mkdir()
    enroll("store", calibrated, "Ann")
    assert modes("store") == (0o700, {0o600})


@pytest.mark.parametrize(("own", "of_files"), [(0o750, 0o640), (0o755, 0o644), (0o755, 0o600), (0o770, 0o660)])
def test_updates_keep_the_modes_that_the_user_set(calibrated, own, of_files):
    enroll("store", calibrated, "Ann")
    chmod("store", own, of_files)
    enroll("store", calibrated, "Bob")
    subtools.SpeakerStore("store", calibrated).remove("Ann")
    assert modes("store") == (own, {of_files})


@pytest.mark.parametrize(
    ("before", "after"),
    [((0o755, 0o644), (0o700, 0o600)), ((0o755, 0o600), (0o755, 0o600)), ((0o750, 0o640), (0o750, 0o640))],
)
def test_a_released_store_is_closed_unless_its_owner_chose_a_mode(calibrated, before, after):
    chmod(shutil.copytree(ROOT / "tests/fixtures/format1/store", "store"), *before)
    enroll("store", calibrated, "Bob")
    assert modes("store") == (after[0], {after[1]})


def test_no_file_is_open_to_others_while_it_is_written(calibrated, monkeypatch):
    enroll("store", calibrated, "Ann")
    chmod("store", 0o755, 0o600)
    exposed, rename = [], Path.replace

    def watching(self, target):
        exposed.append(self.stat().st_mode & 0o044 and self.parent.stat().st_mode & 0o011)
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", watching)
    enroll("store", calibrated, "Bob")
    assert set(exposed) == {0}


def test_a_store_is_whole_after_a_failure_at_any_rename(calibrated, monkeypatch):
    enroll("first", calibrated, "Ann")
    rename, outcomes = Path.replace, []
    for fatal in range(14):
        calls, path = iter(range(99)), shutil.copytree("first", f"store{fatal}")

        def failing(self, target, calls=calls, fatal=fatal):
            if next(calls) == fatal:
                raise KeyboardInterrupt
            return rename(self, target)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Path, "replace", failing)
            enroll(path, calibrated, "Bob")
        outcomes.append(" ".join(subtools.SpeakerStore(path, calibrated).speakers()))
        assert arrays(f"{path}/xvector.scp")
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {"Ann", "Ann Bob"}


def test_another_model_another_folder_and_damage_are_refused(model, calibrated, files):
    enroll("store", calibrated, "Ann")
    assert "enroll --corpus store MODEL" in refusal("identify", model, "store", files[0])
    assert "another model" in refusal("enroll", model, "store", "Bob", files[0])
    assert "holds other files" in refusal("enroll", model, shutil.copytree(model, "other"), "Bob", files[0])
    assert "is not a speaker store" in refusal("identify", model, "nowhere", files[0])
    archive = Path("store", json.loads(Path("store/store.json").read_text())["archive"])
    archive.write_bytes(archive.read_bytes()[:-1] + b"\1")
    assert "is damaged" in refusal("list-store", "store")


def test_the_spellings_of_a_name_are_one_person(calibrated):
    for name in ("Zo\u00eb Lee", "Zoe\u0308 Lee", " Zo\u00eb\u00a0Lee", "Ali\u200creza"):
        enroll("store", calibrated, name)
    speakers = subtools.SpeakerStore("store", calibrated)
    assert speakers.speakers() == {"Ali\u200creza": 1, "Zo\u00eb Lee": 3}
    assert "Zoe\u0308\u00a0Lee" in speakers
    assert "is removed" in run_tool("enroll", "--remove", "true", "model", "store", "Zoe\u0308  Lee").out
    assert "is removed" in run_tool("enroll", "--remove", "true", "model", "store", "Ali\u200creza").out
    assert speakers.speakers() == {}


@pytest.mark.parametrize("name", [7, "two\nlines", " ", "bell\a"])
def test_what_is_no_line_of_text_is_no_name(calibrated, name):
    with pytest.raises(subtools.SubtoolsError, match="cannot be a speaker's name"):
        subtools.SpeakerStore(None, calibrated).enroll_embeddings(name, np.ones(calibrated.dim))


def test_a_released_store_with_several_spellings_opens_whole(calibrated):
    shutil.copytree(ROOT / "tests/fixtures/two_spellings", "store")
    before = [vector.tolist() for _, vector in subtools.read_archive(next(Path("store").glob("*.ark")))]
    speakers = subtools.SpeakerStore("store", calibrated)
    assert speakers.speakers() == {"Bob": 1, "Zo\u00eb Lee": 3}
    speakers.enroll_embeddings("Cy", np.ones(calibrated.dim))
    after = [vector.tolist() for vector in arrays("store/xvector.scp").values()]
    assert sorted(after) == sorted([*before, [1] * calibrated.dim])


@pytest.mark.parametrize("path", ["store", None])
def test_threads_enrol_and_identify_at_once(loaded, files, path):
    speakers = subtools.SpeakerStore(path, loaded)

    def work(number):
        speakers.enroll(f"s{number}", files[number])
        return speakers.identify(files[number], threshold=0.99).speaker

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [f"s{number}" for number in range(8)]
    assert len(speakers.speakers()) == 8
    assert Path("store").exists() == bool(path)
