import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from subtools.diarization.turns import Turn, union
from subtools.errors import DataError
from subtools.transcripts.attribution import attribute
from subtools.transcripts.reading import Cue, Transcript
from subtools.transcripts.segments import Word
from subtools.transcripts.timing import check_fit, timed_words

TURNS = [Turn(0, 3, "A"), Turn(3, 6, "B")]


def spoken(*lines, timed=True):
    """A cue for each (start, end, text), whose words are equally long."""
    words = []
    for start, end, text in lines if timed else ():
        edges = np.linspace(start, end, len(text.split()) + 1)
        words += map(Word, edges, edges[1:], text.split())
    return Transcript([Cue(*line) for line in lines], words)


def said(transcript, turns=TURNS, voices=None):
    words = timed_words(transcript, union(turn[:2] for turn in turns), 20)
    return [(segment.speaker, segment.text) for segment in attribute(words, turns, voices)]


@pytest.mark.parametrize("change", [2.4, 3.6])
def test_a_word_just_over_the_boundary_stays_with_its_sentence(change):
    words = spoken((0, change, "We can meet on Monday."), (change, 6, "That suits me very well.")).words
    one_cue = Transcript([Cue(0, 6, " ".join(word.word for word in words))], words)
    assert said(one_cue) == [("A", "We can meet on Monday."), ("B", "That suits me very well.")]


def test_a_word_in_no_turn_goes_with_its_neighbours():
    turns = [Turn(0, 1.9, "A"), Turn(3.1, 6, "B")]
    assert said(spoken((0, 3, "It costs about twenty five euros.")), turns) == [
        ("A", "It costs about twenty five euros.")
    ]


@pytest.mark.parametrize("text", ["So we should go on with it now.", "so we should go on with it now"])
@pytest.mark.parametrize("turns", [[Turn(0, 4, "A")], [Turn(0, 2, "A"), Turn(2.5, 4, "A")]])
def test_a_yeah_does_not_cut_a_sentence_into_three(text, turns):
    assert said(spoken((0, 4, text)), [*turns, Turn(2, 2.5, "B")]) == [("A", text)]


def test_a_yeah_of_its_own_goes_to_whoever_said_it():
    transcript = spoken((0, 4, "So we should go on with it now."), (2, 2.5, "Yeah."), (4, 6, "Good."))
    assert [speaker for speaker, _ in said(transcript, [Turn(0, 6, "A"), Turn(2, 2.5, "B")])] == ["A", "B", "A"]


@pytest.mark.parametrize("timed", [True, False])
def test_a_sentence_is_split_where_the_voice_really_changes(timed):
    transcript = spoken((0, 6, "one two six ten red big old new hot wet dry far."), timed=timed)
    assert said(transcript) == [("A", "one two six ten red big"), ("B", "old new hot wet dry far.")]


@pytest.mark.parametrize(
    ("first", "between", "second"),
    [
        ("- Is Dr. Lee coming today?", " ", "- No, she is away until Monday."),
        ("Vous venez demain matin ?", " ", "Oui, je viens avec elle."),
        ("我们明天用Zoom开会。", "", "「好的」我会准时到。"),
    ],
)
def test_a_cue_of_two_people_is_split_between_their_sentences(first, between, second):
    assert said(spoken((0, 6, first + between + second), timed=False)) == [("A", first), ("B", second)]


def test_only_a_doubtful_sentence_is_settled_by_its_voice():
    transcript = spoken((0, 2.1, "This one is clear."), (2.2, 3.6, "This one is not."))

    def all_like_b(spans, speakers):
        return np.tile([0.7 if name == "B" else 0.1 for name in speakers], (len(spans), 1))

    assert [speaker for speaker, _ in said(transcript)] == ["A", "A"]
    assert [speaker for speaker, _ in said(transcript, voices=all_like_b)] == ["A", "B"]


TIMES = st.floats(0, 20) | st.just(math.nan)


@given(
    st.lists(st.tuples(TIMES, TIMES, st.text("ab .?-<字。「\u0e01\u0e34", min_size=1).filter(str.strip)), min_size=1)
)
def test_no_word_is_lost_or_changed(lines):
    segments = said(spoken(*lines, timed=False))
    assert "".join(text for _, text in segments).replace(" ", "") == "".join(line[2] for line in lines).replace(" ", "")
    assert all(any(text in line[2] for line in lines) for _, text in segments)


def talk(seed):
    """The regions of two minutes of speech with pauses, and a transcript that fits them."""
    speech = np.random.default_rng(seed).uniform([0.3, 1], [1.5, 6], (28, 2)).cumsum().reshape(-1, 2)
    return speech, spoken(*((start, end, "one two three four.") for start, end in speech))


def test_a_transcript_of_another_recording_is_refused():
    speech, own = talk(0)
    check_fit(own, speech, 150)
    check_fit(own, speech + 0.4, 150)
    with pytest.raises(DataError, match="its pauses"):
        check_fit(talk(1)[1], speech, 150)
    with pytest.raises(DataError, match="the recording ends at 60 s"):
        check_fit(own, speech.clip(0, 60), 60)
    with pytest.raises(DataError, match="is of 300 s of audio"):
        check_fit(own._replace(seconds=300), speech, 150)
    with pytest.raises(DataError, match=r"100% of its words"):
        check_fit(own, np.zeros((0, 2)), 150)
