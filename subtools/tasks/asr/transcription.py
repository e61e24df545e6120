"""Transcribing or aligning a whole recording, and writing its times as CTM and as a Praat TextGrid."""

import logging
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import numpy as np

from subtools.arrays import Array
from subtools.audio.reader import AudioReader, Clip
from subtools.corpora.recordings import named_recordings
from subtools.errors import DataError, SubtoolsError, counted, first_few
from subtools.features.frontend import Frontend
from subtools.files.atomic import atomic_write, write_text
from subtools.files.guard import note_input, protect
from subtools.files.text import read_text
from subtools.inference.workers import ModelUse
from subtools.system.installation import require
from subtools.tasks.asr import ctc
from subtools.tasks.asr.egs import fitted
from subtools.tasks.asr.experiment import Experiment
from subtools.tasks.asr.spelling import Speller
from subtools.tasks.asr.symbols import IPA_MARKS, MARKS, Symbols

log = logging.getLogger(__name__)

_PIECE = 20.0  # seconds that the network takes at a time, as it normalises over all that it is given
_QUIET = 0.2  # seconds over which a pause is looked for


class Interval(NamedTuple):
    start: float
    end: float
    label: str


class Transcript(NamedTuple):
    """A recording's symbols and words with their times. A model of phones hears no words, but it aligns them."""

    seconds: float
    symbols: list[Interval]
    words: list[Interval]


class Transcriber:
    """A trained model, opened to `transcribe` or `align` audio files of any length."""

    def __init__(self, use: ModelUse) -> None:
        settings, config = use.experiment(Experiment).model, use.model / "config"
        from subtools.tasks.asr.model import Recognizer

        self._symbols, self._speller = Symbols.load(config), Speller.load(config)
        self._frontend = Frontend.load(config)
        self._model = use.loaded(Recognizer(self._frontend.dim, len(self._symbols), settings))
        self._step = 2 * self._frontend.frame_seconds  # seconds for each row of posteriors
        self.units = self._speller.units
        marks = {"english": MARKS, "ipa": IPA_MARKS}.get(self.units, "")  # among phones, punctuation takes no time
        self._unspoken = {*self._symbols.silent, *marks}

    def transcribe(self, audio: Path) -> Transcript:
        posteriors, seconds = self._posteriors(audio)
        tokens, spans = ctc.best_spans(posteriors, self._symbols.blank)
        words = np.cumsum(tokens == self._symbols.ids[" "])  # the number of each token's word
        spoken = np.array([self._symbols.names[token] not in self._unspoken for token in tokens], bool)
        symbols = self._timed([self._symbols.names[token] for token in tokens[spoken]], spans[spoken], seconds)
        if self.units != "characters" or self._symbols.space_is_blank:
            return Transcript(seconds, symbols, [])
        groups = _grouped(symbols, words[spoken].tolist()).values()
        return Transcript(seconds, symbols, [_joined(own, "".join(one.label for one in own)) for own in groups])

    def align(self, audio: Path, text: str) -> Transcript:
        words, table = self._speller.words(text), self._symbols
        names: list[str] = []  # for each token that CTC emits, its symbol
        owners: list[int] = []  # and the number of its word
        for number, (_, own) in enumerate(words):
            between = [" "] if names and self.units != "phones" else []
            emitted = [name for name in (*between, *own) if table.id_of(name) not in (None, table.blank)]
            names += emitted
            owners += [number] * len(emitted)
        spoken = [at for at, name in enumerate(names) if name == "<unk>" or name not in self._unspoken]
        if not spoken:
            raise DataError("its transcript has no words in the model's symbols")
        if unknown := {word for word, own in words if "<unk>" in own or not table.ids.keys() >= set(own)}:
            log.warning("%s: the model has no symbols for %s, whose times are rough", audio, first_few(sorted(unknown)))
        posteriors, seconds = self._posteriors(audio)
        spans = ctc.align(posteriors, table.targets(table.encode(names)), table.blank)
        if table.edge != table.blank:
            spans = spans[1:-1]  # without the token that each end is given
        symbols = self._timed([names[at] for at in spoken], spans[spoken], seconds)
        groups = {} if self.units == "phones" else _grouped(symbols, [owners[at] for at in spoken])
        return Transcript(seconds, symbols, [_joined(own, words[number][0]) for number, own in groups.items()])

    def _posteriors(self, audio: Path) -> tuple[Array, float]:
        """Log posteriors [frames / 2, symbols], and the recording's seconds."""
        from subtools.nnet.devices import tensors_for
        from subtools.nnet.tf32 import exact_float32

        note_input(audio)
        with AudioReader(self._frontend.rate) as reader:
            reader.hold_file(str(audio))
            samples = reader.read_mixed(Clip(str(audio)))
        for note in reader.notes:
            log.info("%s: %s", audio, note.removeprefix("warning: "))
        if not samples.any():
            raise DataError("it has no sound")
        frames, rows = fitted(self._frontend.apply(samples)), []
        for piece in pieces(frames, round(_PIECE / self._step), round(_QUIET / self._step)):
            with exact_float32():
                found = self._model(*tensors_for(self._model, piece[None], np.array([len(piece)])))
            rows.append(found[0].cpu().numpy())
        return np.concatenate(rows), len(samples) / self._frontend.rate

    def _timed(self, names: Sequence[str], spans: Array, seconds: float) -> list[Interval]:
        times = ((ctc.widened(spans, ctc.REACH / self._step) - 0.5) * self._step).clip(0, seconds).round(3)
        times = np.minimum(times, seconds).tolist()
        return [Interval(start, end, name) for (start, end), name in zip(times, names, strict=True) if end > start]


def pieces(frames: Array, most: int, quiet: int) -> Iterator[Array]:
    """Cut an even number of frames into pieces of at most `most` pairs, where `quiet` pairs in a row are quietest."""
    loudness = np.convolve(frames.reshape(len(frames) // 2, -1).mean(1), np.ones(max(quiet, 1)), "same")
    cuts, count = [0], len(frames) // 2
    while count - cuts[-1] > most:
        first = cuts[-1] + most // 2
        cuts.append(first + int(loudness[first : min(cuts[-1] + most, count - most // 4)].argmin()))
    return (frames[2 * start : 2 * stop] for start, stop in pairwise([*cuts, count]))


def _grouped(symbols: Sequence[Interval], words: Sequence[int]) -> dict[int, list[Interval]]:
    pairs = zip(words, symbols, strict=False)  # a symbol past the recording's end has been dropped
    return {word: [symbol for _, symbol in own] for word, own in groupby(pairs, lambda pair: pair[0])}


def _joined(symbols: Sequence[Interval], label: str) -> Interval:
    return Interval(symbols[0].start, symbols[-1].end, label)


def text_beside(audio: Path) -> str:
    """The transcript in the .txt or .lab file of a recording's name."""
    for path in map(audio.with_suffix, (".txt", ".lab", ".TXT")):
        if path.is_file():
            return read_text(path)
    raise DataError(f"there is no {audio.with_suffix('.txt')}; write its transcript there, or give --text")


def write_transcript(transcript: Transcript, out: Path, name: str, units: str) -> None:
    """Write out/<name>.TextGrid and <name>.ctm, and <name>.words.ctm if there are words."""
    from praatio import textgrid

    if out.is_file():
        raise SubtoolsError(f"{out} is a file; give a folder for the results")
    tiers = {".words.ctm": ("words", transcript.words)} if transcript.words else {}
    tiers[".ctm"] = "characters" if units == "characters" else "phones", transcript.symbols
    grid = textgrid.Textgrid(0, transcript.seconds)
    for ending, (tier, intervals) in tiers.items():
        grid.addTier(textgrid.IntervalTier(tier, intervals, 0, transcript.seconds))
        protect(path := out / f"{name}{ending}")
        write_text(
            path, "".join(f"{name} 1 {start:.3f} {end - start:.3f} {label}\n" for start, end, label in intervals)
        )
    protect(path := out / f"{name}.TextGrid")  # which the user may have corrected in Praat
    with NamedTemporaryFile() as saved, atomic_write(path, binary=True) as stream:
        grid.save(saved.name, "long_textgrid", includeBlankSpaces=True)
        stream.write(saved.read())


def write_each(
    use: ModelUse, audio: Path, out: Path, run: Callable[[Transcriber, Path], Transcript]
) -> Iterator[tuple[str, Transcript]]:
    """Write and yield the transcript that `run` gives of a recording, or of each in a folder.

    A bad recording is named, and is an error once the others are written.
    """
    require("writing a TextGrid", "praatio")
    recordings, failed = named_recordings(audio), 0
    model = Transcriber(use)
    for name, path in recordings.items():
        try:
            transcript = run(model, path)
        except DataError as error:
            log.warning("%s: %s", path, str(error).removeprefix(f"{path}: "))
            failed += 1
            continue
        write_transcript(transcript, out, name, model.units)
        yield name, transcript
    if failed:
        raise SubtoolsError(f"{failed:,} of {counted(len(recordings), 'recording')} failed, as told above")
