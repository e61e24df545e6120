"""The generated demo corpus: synthetic speech in three data directories that share no speaker."""

from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from subtools.corpora.corpus import Corpus
from subtools.corpora.pairing import make_trials
from subtools.corpora.synthesis import RATE, SILENCE, Voice, speak
from subtools.files import absolute
from subtools.files.atomic import atomic_write
from subtools.kaldi.datadir import SYNTHETIC, DataDir, check_generated_output
from subtools.kaldi.trials import write_trials


def generate(
    root: Path, speakers: dict[str, int], *, utts_per_speaker: int, seconds: float, seed: int, trials: bool = True
) -> None:
    """Write root/<part> for each of `speakers`' parts, with `text` and `phones.ctm`, and the audio in root/audio."""
    root = absolute(root)
    for part in speakers:
        check_generated_output(root / part)
    with tqdm(total=sum(speakers.values()), desc="synthesis", unit="speaker", disable=None, leave=False) as bar:
        for part, count in speakers.items():
            corpus, ctm = Corpus(), []
            for number in range(count):
                speaker = f"{part}{number:04d}"
                rng = np.random.default_rng([seed, *speaker.encode()])
                voice = Voice.draw(rng)
                corpus.table("spk2gender")[speaker] = "f" if voice.female else "m"
                for key in (f"{speaker}-{take:03d}" for take in range(utts_per_speaker)):
                    samples, phones = speak(voice, seconds * rng.uniform(0.8, 1.2), rng)
                    path = root / "audio" / part / speaker / f"{key}.wav"
                    with atomic_write(path, binary=True) as stream:
                        soundfile.write(stream, samples.clip(-32768, 32767).astype(np.int16), RATE, format="WAV")
                    corpus.add(key, speaker, str(path))
                    corpus.table("text")[key] = " ".join(phone for phone, _, _ in phones if phone != SILENCE)
                    ctm += [f"{key} 1 {start:.2f} {length:.2f} {phone}\n" for phone, start, length in phones]
                bar.update()
            corpus.files[SYNTHETIC] = "This is synthetic speech, from `subtools generate-corpus`.\n"
            corpus.files["phones.ctm"] = "".join(ctm)
            corpus.write(root / part, root)
            if trials and part != "train":
                write_trials(root / part / "trials", make_trials(DataDir(root / part), seed=seed))
