"""Who said what: the share of true words that get the right speaker, and the cpWER from audio alone.

    python -m tests.bench.transcripts WORK [--part dev] [--asr NAME]

It needs the extra `whisper`, and meeteval. Settings are chosen on `dev`; `test` has other readers, and the meeting.
WORK keeps the slow results. Delete its *.turns after a change to diarization, and *.heard too for the recogniser.
"""

import argparse
import math
import os
import pickle
import re
from collections import Counter
from difflib import SequenceMatcher
from itertools import permutations
from pathlib import Path

import numpy as np
import soundfile
from scipy.optimize import linear_sum_assignment

import subtools
from subtools.audio.reader import AudioReader, Clip
from subtools.diarization.turns import union
from subtools.errors import DataError
from subtools.tasks.speaker.diarizing.streams import Stream
from subtools.tasks.speaker.diarizing.transcribing import add_words
from subtools.tasks.speaker.diarizing.whisper import Whisper
from subtools.tasks.speaker.published.whisper import resolve_whisper
from subtools.transcripts.reading import Cue, Transcript
from subtools.transcripts.segments import Word
from subtools.transcripts.timing import check_fit

RATE, SECONDS = 16000, 120
SPEAKERS = {"dev": (2, 3, 4), "test": (2, 3, 4, 5)}  # of each conversation


def write_conversation(path, readers, rng):
    """Readers take turns, from 0.3 s too early to 0.6 s late. Gives (start, end, reader, words) for each turn."""
    texts = dict(
        line.split(" ", 1) for own in readers for file in own.rglob("*.txt") for line in file.read_text().splitlines()
    )
    # Short turns are the hard ones, so they come first, more or less.
    unused = [sorted(own.rglob("*.flac"), key=lambda file: -file.stat().st_size) for own in readers]
    mixture, turns, now, reader = rng.normal(0, 0.001, (SECONDS + 40) * RATE), [], 0.5, 0
    while now < SECONDS and unused[reader]:
        file = unused[reader].pop(-1 - rng.integers(min(len(unused[reader]), 6)))
        samples = soundfile.read(file)[0]
        levels = samples[: len(samples) // 160 * 160].reshape(-1, 160).std(1)
        first, last = np.flatnonzero(levels > levels.max() / 20)[[0, -1]]
        samples = samples[max(first - 5, 0) * 160 : (last + 6) * 160]
        mixture[round(now * RATE) :][: len(samples)] += samples * 0.04 / samples.std()
        turns.append((now, now + len(samples) / RATE, readers[reader].name, texts[file.stem].lower().split()))
        now, reader = turns[-1][1] + rng.uniform(-0.3, 0.6), (reader + rng.integers(1, len(readers))) % len(readers)
    soundfile.write(path, mixture[: round((now + 1) * RATE)].clip(-1, 1), RATE)
    return turns


def true_words(turns, heard):
    """Each turn's words, with the times of the recogniser's where it got them right, and between those otherwise."""
    for start, end, _, words in turns:
        near = [word for word in heard.words if start - 0.5 < (word.start + word.end) / 2 < end + 0.5]
        spelled, spans = [re.sub(r"[^\w']", "", word.word.lower()) for word in near], np.full((len(words), 2), np.nan)
        for a, b, size in SequenceMatcher(None, words, spelled).get_matching_blocks():
            spans[a : a + size] = np.reshape([word[:2] for word in near[b : b + size]], (-1, 2))
        edges, places = np.array([start, *spans.ravel(), end]), np.arange(2 * len(words) + 2) // 2
        edges = np.interp(places, places[np.isfinite(edges)], edges[np.isfinite(edges)])[1:-1].reshape(-1, 2)
        known = np.where(np.isfinite(spans), spans, edges).tolist()
        yield [Word(first, last, word) for (first, last), word in zip(known, words, strict=True)]


def kinds_of_transcript(turns):
    """The same words, as users may have them. A turn is one sentence, and cues of ten words ignore the turns."""
    bare = [word for turn in turns for word in turn]
    stopped = [word._replace(word=word.word + "." * (word is turn[-1])) for turn in turns for word in turn]

    def cues(groups):
        return [Cue(group[0].start, group[-1].end, " ".join(word.word for word in group)) for group in groups]

    def tens(words):
        return cues(words[at : at + 10] for at in range(0, len(words), 10))

    def shifted(words):
        return [Word(start + 0.3, end + 0.3, word) for start, end, word in words]

    return {
        "word times and full stops": Transcript(tens(stopped), stopped),
        "word times, no punctuation (CTM)": Transcript(cues([bare]), bare),
        "word times 0.3 s late, and full stops": Transcript(tens(shifted(stopped)), shifted(stopped)),
        "word times 0.3 s late, no punctuation": Transcript(cues([shifted(bare)]), shifted(bare)),
        "a cue for each turn": Transcript(cues(turns), []),
        "cues of ten words, with full stops": Transcript(tens(stopped), []),
        "cues of ten words, no punctuation": Transcript(tens(bare), []),
    }


def words_right(truth, found):
    """With the best match of labels to speakers."""
    counts = np.zeros((len(set(truth)), len(set(found))), int)
    np.add.at(counts, (np.unique(truth, return_inverse=True)[1], np.unique(found, return_inverse=True)[1]), 1)
    return counts[linear_sum_assignment(counts, maximize=True)].sum()


def by_overlap(words, turns):
    """The usual rule, for comparison: each word goes to the turn that it overlaps most, or else to the nearest."""
    return [max(turns, key=lambda turn: min(turn.end, end) - max(turn.start, start)).speaker for start, end, _ in words]


def word_errors(reference, segments):
    """Counts of words and errors. `reference` and `segments` are (speaker, text)."""
    from meeteval.wer import cp_word_error_rate, siso_word_error_rate
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    normalize = EnglishTextNormalizer({})

    def by_speaker(lines):
        return {name: normalize(" ".join(text for own, text in lines if own == name)) for name, _ in lines}

    said, heard = (normalize(" ".join(text for _, text in lines)) for lines in (reference, segments))
    named = cp_word_error_rate(by_speaker(reference), by_speaker(segments))
    return Counter(
        words=len(said.split()),
        plain=siso_word_error_rate(said, heard).errors,
        named=named.errors,
        named_words=named.length,
    )


def cached(path, compute):
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


class Recording:
    """One recording's turns and recognised words: the two steps of `diarize --asr`, kept apart to be cached."""

    def __init__(self, audio, model, options):
        self.model, self.stream, work = model, Stream(AudioReader(), Clip(str(audio))), options.work / audio.name
        self.result = cached(work.with_suffix(".turns"), lambda: model.diarize(audio))
        self.speech = union(turn[:2] for turn in self.result.turns)
        self.heard = cached(
            work.with_suffix(".heard"),
            lambda: Whisper(resolve_whisper(options.asr), None, "cpu")(self.stream, self.speech),
        )

    def segments(self, transcript):
        return add_words(self.result, transcript, self.stream, self.model._model).segments

    def errors(self, reference, start=0):
        lines = [(one.speaker, one.text) for one in self.segments(self.heard) if one.end > start]
        return word_errors(reference, lines)

    def refuses(self, transcript):
        """Of another recording, only the part within this one's length, so that its length does not give it away."""
        cues, words = ([one for one in timed if one.end < self.stream.seconds] for timed in transcript[:2])
        cues = cues or [Cue(math.nan, math.nan, " ".join(word.word for word in words))]
        try:
            check_fit(Transcript(cues, words), self.speech, self.stream.seconds)
        except DataError:
            return True
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--part", default="test", choices=SPEAKERS)
    parser.add_argument("--asr", default="whisper-base")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    data, model = Path(os.environ["SUBTOOLS_TEST_DATA"], "data"), subtools.load_model("campplus")
    readers = sorted((data / "librispeech/test").iterdir())[options.part == "test" :: 2]

    right, refused, errors, kept = Counter(), Counter(), {"LibriSpeech": Counter()}, []
    for number, count in enumerate(SPEAKERS[options.part]):
        audio, rng = options.work / f"{options.part}{number}.wav", np.random.default_rng(number)
        turns = write_conversation(audio, rng.choice(readers, count, replace=False), rng)
        recording = Recording(audio, model, options)
        print(f"{audio.name}: {len(turns)} turns of {count} speakers; found {len(recording.result.speakers)}")
        truth = [reader for _, _, reader, words in turns for _ in words]
        kinds = kinds_of_transcript(list(true_words(turns, recording.heard)))
        right["words"] += len(truth)
        for kind, transcript in kinds.items():
            segments = recording.segments(transcript)
            right[kind] += words_right(truth, [one.speaker for one in segments for _ in one.words])
            if transcript.words:
                right[kind, "usual"] += words_right(truth, by_overlap(transcript.words, recording.result.turns))
        kept.append((recording, kinds))
        errors["LibriSpeech"] += recording.errors([(reader, " ".join(words)) for *_, reader, words in turns])
    for (recording, _), (_, kinds) in permutations(kept, 2):
        refused.update(kind for kind, transcript in kinds.items() if recording.refuses(transcript))

    print(f"\n| Transcript, of {right['words']} words | Right % | By overlap alone | Others' refused |\n|-|-|-|-|")
    for kind in kinds:
        ours, usual = (
            f"{100 * right[key] / right['words']:.1f}" if key in right else "" for key in (kind, (kind, "usual"))
        )
        print(f"| {kind} | {ours} | {usual} | {refused[kind]} of {len(kept) * (len(kept) - 1)} |")
    if options.part == "test":
        meeting = data / "diarization/meeting/ES2002a.m4a"
        reference = re.findall(r"\[Speaker (\w)\] (.*)", meeting.with_suffix(".txt").read_text())
        start = float(meeting.with_suffix(".uem").read_text().split()[2])
        errors["AMI meeting"] = Recording(meeting, model, options).errors(reference, start)
    print("\n| Audio | Words | WER, without speakers | cpWER |\n|-|-|-|-|")
    for name, own in errors.items():
        rates = own["plain"] / own["words"], own["named"] / own["named_words"]
        print(f"| {name} | {own['words']} |", " | ".join(f"{100 * rate:.1f}" for rate in rates), "|")


if __name__ == "__main__":
    main()
