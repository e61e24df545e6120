"""Conversations with their references, for the diarization recipe: a user's, or generated ones."""

import logging
from pathlib import Path

import numpy as np
import soundfile

from subtools.arrays import Array
from subtools.audio.effects import power
from subtools.audio.reader import Clip
from subtools.corpora.divisions import official_parts
from subtools.corpora.leakage import keep_data_apart
from subtools.corpora.synthesis import RATE, SILENCE, Voice, speak
from subtools.diarization.reference import Truth, read_reference
from subtools.diarization.rttm import NOSCORE, rttm_text
from subtools.diarization.turn_lists import files_below
from subtools.diarization.turns import Turn
from subtools.errors import SubtoolsError, counted, first_few
from subtools.files import absolute
from subtools.files.atomic import atomic_write, write_text
from subtools.kaldi.datadir import SYNTHETIC, DataDir, check_generated_output, new_data_dir, retire, write_speakers
from subtools.tasks.speaker.diarizing.batch import Source, read_source, write_recordings

log = logging.getLogger(__name__)

REFERENCE, REGIONS = "ref.rttm", "ref.uem"  # in a data directory of conversations
_GENERATED = {"dev": 3, "test": 4}  # conversations
_SECONDS = 40


def import_conversations(corpus: Path, root: Path) -> None:
    """Write root/test, from audio with turn lists and perhaps .uem files. Folders dev and test become two sets."""
    official = official_parts(path.name for path in corpus.glob("*") if path.is_dir() and path.name.isalpha())
    parts = {name: corpus / (name if name in own else own[0]) for name, own in official.items() if name != "train"}
    if "test" not in parts:
        parts = {"test": parts.get("dev", corpus)}
    if "dev" not in parts:
        retire(root / "dev")
    for name, folder in parts.items():
        clips = read_source(folder, use_segments=False).clips
        turns = folder / "rttm" if (folder / "rttm").exists() else folder  # Kaldi's name for it
        found = read_reference(turns, folder if files_below(folder, ".uem") else None).recordings
        reference = {key: truth for key, truth in found.items() if truth.turns}
        if not (both := [key for key in clips if key in reference]):
            raise SubtoolsError(
                f"the recordings of {folder} ({first_few(clips)}) are not those of its turn lists "
                f"({first_few(reference)}); a recording's id is its file's name without the suffix"
            )
        for keys, lack in ((clips.keys() - both, "reference"), (reference.keys() - both, "audio")):
            if keys:
                log.warning(
                    "left out %s without %s: %s", counted(len(keys), "recording"), lack, first_few(sorted(keys), 20)
                )
        with new_data_dir(root / name, folder) as target:
            _write(target, {key: clips[key] for key in both}, {key: reference[key] for key in both})
    keep_data_apart({name: DataDir(root / name) for name in parts})


def generate_conversations(root: Path, seed: int) -> None:
    """Write root/dev and root/test, in which two to four synthetic voices take turns and now and then overlap."""
    root = absolute(root)
    for part in _GENERATED:
        check_generated_output(root / part)
    for part, count in _GENERATED.items():
        clips, reference = {}, {}
        for number in range(count):
            key = f"{part}{number + 1}"
            samples, turns = conversation(2 + number % 3, _SECONDS, np.random.default_rng([seed, *key.encode()]))
            reference[key] = Truth(turns)
            with atomic_write(root / "audio" / f"{key}.wav", binary=True) as stream:
                soundfile.write(stream, samples, RATE, format="WAV")
            clips[key] = Clip(str(root / "audio" / f"{key}.wav"))
        with new_data_dir(root / part) as target:
            _write(target, clips, reference)
            write_text(target / SYNTHETIC, "This is synthetic speech, from `subtools prepare-conversations`.\n")


def conversation(speakers: int, seconds: float, rng: np.random.Generator) -> tuple[Array, list[Turn]]:
    """Samples as int16, and their turns."""
    voices, mixture = [Voice.draw(rng) for _ in range(speakers)], np.zeros(round((seconds + 10) * RATE))
    turns: list[Turn] = []
    now, speaker = 0.5, 0
    while now < seconds:
        samples, phones = speak(voices[speaker], rng.uniform(2, 5), rng)
        mixture[round(now * RATE) :][: len(samples)] += samples * 1500 / np.sqrt(power(samples))
        spoken = [(start, start + length) for phone, start, length in phones if phone != SILENCE]
        turns.append(Turn(now + spoken[0][0], now + spoken[-1][1], f"voice{speaker + 1}"))
        now = turns[-1].end + rng.uniform(-0.5, 0.8)
        speaker = len(turns) if len(turns) < speakers else (speaker + int(rng.integers(1, speakers))) % speakers
    return mixture[: round((now + 1) * RATE)].clip(-32768, 32767).astype(np.int16), turns


def _write(folder: Path, clips: dict[str, Clip], reference: dict[str, Truth]) -> None:
    write_recordings(folder, Source(clips))
    write_speakers(folder, {key: key for key in clips})
    turns = {key: truth.turns for key, truth in reference.items()}
    unscored = {key: [Turn(a, b, "<NA>") for a, b in (*one.excluded, *one.noises)] for key, one in reference.items()}
    write_text(folder / REFERENCE, rttm_text(turns) + rttm_text(unscored, NOSCORE))
    regions = {key: truth.regions for key, truth in reference.items() if truth.regions is not None}
    if lines := [f"{key} 1 {start} {end}\n" for key, own in regions.items() for start, end in own]:
        write_text(folder / REGIONS, "".join(lines))
