"""The corpora for augmentation: MUSAN and RIRS_NOISES. Each file is its own speaker, as in Kaldi."""

import re
from pathlib import Path

from subtools.corpora.corpus import Corpus, audio_files, distinct_ids, nothing_found, stem
from subtools.errors import SubtoolsError, suggestion

# For each part, a pattern for its files' paths. Real responses and isotropic noises differ only in their names.
_MUSAN_PARTS = {part: f"/{part}/" for part in ("noise", "music", "speech")}
_RIRS_PARTS = {
    "simulated": "/simulated_rirs/",
    **{size: f"/{size}/" for size in ("smallroom", "mediumroom", "largeroom")},
    "real": "/real_rirs_isotropic_noises/(?!.*_noise_)",
    "noise": "/pointsource_noises/|/real_rirs_isotropic_noises/.*_noise_",
}


def read_musan(root: Path, part: str | None) -> Corpus:
    """Read the parts noise, music and speech, named with commas; all by default."""
    return _read(root, part or "noise,music,speech", _MUSAN_PARTS, "{noise,music,speech}/<source>/*.wav")


def read_rirs(root: Path, part: str | None) -> Corpus:
    """Read the parts simulated (or one size of room), real and noise, named with commas; all responses by default."""
    return _read(root, part or "simulated,real", _RIRS_PARTS, "simulated_rirs/<size>/<room>/*.wav")


def _read(root: Path, part: str, parts: dict[str, str], layout: str) -> Corpus:
    for name in part.split(","):
        if name not in parts:
            raise SubtoolsError(f"unknown part {name}; {suggestion(name, parts)}")
    wanted = re.compile("|".join(parts[name] for name in part.split(",")))
    files = {names: path for names, path in audio_files(root) if wanted.search("/".join(("", root.name, *names)))}
    if not files:
        raise nothing_found(root, f"{layout}, in the part {part}")
    # Simulated rooms of every size have the same file names.
    size = {names: "".join(f"{name}-" for name in names[:-1] if name.endswith("room")) for names in files}
    keys = distinct_ids({"/".join(names): size[names] + stem(names[-1]) for names in files})
    corpus = Corpus()
    for key, path in zip(keys.values(), files.values(), strict=True):
        corpus.add(key, key, path)
    return corpus
