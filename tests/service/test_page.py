"""The page in a real browser: as a file, and at the service's root."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from subtools import Diarization
from subtools.diarization.turns import Turn
from subtools.transcripts.segments import Segment, Word
from tests.support import missing, needs, noise, write_audio, write_lines

pytestmark = pytest.mark.slow

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "</script><img src=x onerror=alert(1)> --> =1+1 {\\an8} $title ../x"
LONG = " ".join(["a sentence that is too long for one subtitle"] * 3)


@pytest.fixture(scope="module")
def browser():
    needs("playwright")
    from playwright.sync_api import expect, sync_playwright

    if not shutil.which("chromium"):
        missing("chromium is not on PATH")
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        faults = []
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        context.on("request", lambda sent: re.match(r"http(?!://127)", sent.url) and faults.append(sent.url))
        yield context.new_page()
    assert faults == []


def expect(locator):
    from playwright import sync_api

    return sync_api.expect(locator)


@pytest.fixture
def result():
    """Three speakers. The first has two lines in one turn."""
    words = tuple(Word(6 + at / 10, 6.1 + at / 10, word) for at, word in enumerate(LONG.split()))
    turns = [Turn(0.0, 4.0, "speaker1"), Turn(4.0, 5.5, "<b>Bo</b>"), Turn(6.0, 9.0, "speaker3")]
    segments = [
        Segment(0.2, 1.8, "speaker1", "你好。"),
        Segment(2.2, 3.9, "speaker1", "再见。"),
        Segment(4.1, 5.4, "<b>Bo</b>", MARKUP),
        Segment(6.0, 8.7, "speaker3", LONG, words),
    ]
    prints = {turn.speaker: np.full(4, 0.123456, np.float32) for turn in turns}
    return Diarization(turns, prints, transcript=segments, audio=write_audio("sound/my talk #1.wav", noise(10)))


def open_file(page, result):
    result.save("page.html")
    page.goto(Path("page.html").absolute().as_uri())
    return page.locator("#lines li")


def saved(page, kind):
    page.get_by_role("button", name="Save").click()
    with page.expect_download() as download:
        page.get_by_role("button", name=kind).click()
    return Path(download.value.path()).read_text()


def assert_saves(page, result):
    """The page saves what the library would."""
    for kind, name in {"Text": "out.txt", "SRT": "out.srt", "RTTM": "out.rttm"}.items():
        result.save(name)
        assert saved(page, kind) == Path(name).read_text()


def rename(page, old, new):
    page.get_by_role("button", name=f"Rename {old}").click()
    page.get_by_role("combobox", name="Name").fill(new)
    page.keyboard.press("Enter")


def test_the_file_keeps_text_as_text_and_plays_by_a_relative_link(page, result, tmp_path):
    lines = open_file(page, result)
    assert not re.search(rf"{tmp_path.name}|0\.1234|base64", Path("page.html").read_text())
    expect(lines.locator("p")).to_have_text([segment.text for segment in result.segments])
    expect(page.locator("#speakers li")).to_contain_text(["0:04 · 47%", "<b>Bo</b>", "0:03 · 35%"])
    assert_saves(page, result)
    lines.nth(3).click()
    expect(page.locator("#now")).to_have_text(re.compile("0:(0[7-9]|10)"))
    assert page.evaluate("document.querySelector('audio').played.start(0)") == pytest.approx(6, abs=0.1)

    result.audio.rename("moved.wav")
    page.reload()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose the recording").click()
    chooser.value.set_files("moved.wav")
    lines.nth(1).click()
    expect(page.locator("#now")).to_have_text(re.compile("0:(0[3-9]|10)"))


def test_edits_by_keyboard_are_saved_undone_and_outlive_the_tab(page, result):
    open_file(page, result)
    for keys in ("ArrowDown ArrowDown 2", "ArrowUp r A n n Enter", "End m 1"):  # move, rename, and move by the dialog
        for key in keys.split():
            page.keyboard.press(key)
    rename(page, "<b>Bo</b>", "Bo Li")
    speakers = ["Ann", "Bo Li", "Bo Li", "Ann"]
    edited = replace(
        result,
        turns=[Turn(0, 2, "Ann"), Turn(2, 5.5, "Bo Li"), Turn(6, 9, "Ann")],
        transcript=[one._replace(speaker=name) for one, name in zip(result.segments, speakers, strict=True)],
    )
    context, url = page.context, page.url
    page.close()
    page = context.new_page()
    page.goto(url)
    expect(page.locator("#facts")).to_contain_text("not yet saved")
    assert_saves(page, edited)

    page.get_by_role("button", name="Rename Bo Li").click()
    page.get_by_role("dialog").get_by_role("button", name="Ann").click()  # merges them
    assert [line.split()[3:8:4] for line in saved(page, "RTTM").splitlines()] == [["0.000", "Ann"], ["6.000", "Ann"]]
    for key in ("Control+z", "Control+z"):
        page.keyboard.press(key)
    assert saved(page, "RTTM") == result.rttm(result.audio.stem)
    page.keyboard.press("Control+Shift+z")
    assert saved(page, "RTTM") == edited.rttm(result.audio.stem)


def test_a_browser_that_keeps_nothing_asks_before_edits_are_lost(page, result):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full') }")
    open_file(page, result)
    rename(page, "speaker1", "Ann")
    with page.expect_event("dialog") as asked:
        page.close(run_before_unload=True)
    assert asked.value.type == "beforeunload"
    asked.value.accept()


@pytest.mark.parametrize("changes", [{"transcript": None}, {"transcript": [], "turns": [], "embeddings": {}}, {}])
def test_a_phone_needs_no_sideways_scrolling_with_or_without_words(page, result, changes):
    page.set_viewport_size({"width": 340, "height": 640})
    shown = replace(result, audio=Path("a" * 90 + ".wav"), **changes)
    expect(open_file(page, shown)).to_have_count(len(shown.segments))
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_from_an_upload_to_a_name_that_comes_back(page, launch, talk):
    _, link = launch(token="")
    names = page.locator("#speakers .name")
    page.goto(link.partition("#")[0])
    expect(page.get_by_role("dialog")).to_contain_text("token")
    page.get_by_label("Token", exact=True).fill(link.partition("#token=")[2])
    page.keyboard.press("Enter")
    page.locator("#upload").set_input_files(write_lines("notes.wav", ["no audio"]))
    expect(page.get_by_role("alert")).to_contain_text("not audio")

    page.locator("#upload").set_input_files(talk("monday.wav", 0, 3))
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(names).to_have_text(["speaker1", "speaker2"])
    for old, new in (("speaker1", "Anm"), ("Anm", "../Ann <b>")):  # a slip is mended in the store too
        rename(page, old, new)
        expect(page.locator("#toast")).to_contain_text(f"{new} will be named")
    page.once("dialog", lambda dialog: dialog.accept())
    page.reload()
    expect(names).to_have_text(["../Ann <b>", "speaker2"])

    page = page.context.new_page()
    page.goto(link)
    words = write_lines("tuesday.srt", ["1", "00:00:00,500 --> 00:00:03,500", "Hello.", ""])
    words.write_text(words.read_text() + "2\n00:00:04,500 --> 00:00:07,500\nGood morning.\n")
    page.locator("#upload").set_input_files([talk("tuesday.wav", 3, 0, take=2), words])
    expect(page.locator("#lines li").last).to_contain_text(re.compile(r"\.\./Ann <b>.*Good morning", re.DOTALL))
    assert "token" not in page.url
    page.get_by_role("button", name="Voices").click()
    expect(page.locator("#voice-list bdi")).to_have_text(["../Ann <b>"])
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Forget").click()
    expect(page.locator("#voice-list bdi")).to_have_count(0)
