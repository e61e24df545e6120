"""Holding development speakers out of a training set, so that the model can be calibrated."""

import logging
import random
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

from subtools.corpora.pairing import sessions_of
from subtools.errors import SubtoolsError
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.dataops import subsets
from subtools.tasks.speaker.experiment import Experiment

log = logging.getLogger(__name__)


def split_off_dev(whole: DataDir, root: Path, experiment: Experiment, test: Collection[str] = ()) -> dict[str, DataDir]:
    """Write root/train, root/test of the utterances `test`, and root/dev if speakers are asked for or can be spared."""
    tested = set(test)
    rest = {key: speaker for key, speaker in whole.utt2spk.items() if key not in tested}
    is_users = (root / "dev/utt2spk").exists() and not (root / "dev/.prepared").exists()
    held = set() if is_users and experiment.corpus.dev_speakers is None else _dev_speakers(whole, rest, experiment)
    parts = {
        "train": [key for key, speaker in rest.items() if speaker not in held],
        "dev": [key for key, speaker in rest.items() if speaker in held],
        "test": test,
    }
    subsets(whole, {root / name: keys for name, keys in parts.items() if keys})
    return {name: DataDir(root / name) for name, keys in parts.items() if keys}


def _dev_speakers(data: DataDir, utt2spk: Mapping[str, str], experiment: Experiment) -> set[str]:
    """Some speakers of `utt2spk`, at random. Those with several sessions come first, then those with two utterances."""
    utterances = Counter(utt2spk.values())
    sessions = Counter(speaker for speaker, _ in set(zip(data.utt2spk.values(), sessions_of(data), strict=True)))
    able = [speaker for speaker, count in utterances.items() if count > 1]  # only they give target trials
    random.Random(experiment.seed).shuffle(able)
    able.sort(key=lambda speaker: sessions[speaker] < 2)
    if (wanted := experiment.corpus.dev_speakers) is not None:
        if wanted and wanted >= len(utterances):
            raise SubtoolsError(f"cannot hold out {wanted} of {len(utterances)} speakers; lower corpus.dev_speakers")
        return set([*able, *(speaker for speaker, count in utterances.items() if count == 1)][:wanted])
    held = able[: _spare_count(able, utterances)]
    genders = data.table("spk2gender")
    if not held:
        lack = f"that needs 8 training speakers, 4 with two utterances; it has {len(utterances)} and {len(able)}"
    elif experiment.corpus.same_gender and len({genders.get(speaker) for speaker in held}) == len(held):
        lack = "no two of those that it could spare have one gender"
    else:
        log.info("development speakers are held out of the training set; corpus.dev_speakers=0 turns that off")
        return set(held)
    log.warning(
        "the corpus is too small to spare development speakers, so the model will give scores but no decision: %s. "
        "To hold some out all the same, set corpus.dev_speakers",
        lack,
    )
    return set()


def _spare_count(able: list[str], utterances: Counter[str]) -> int:
    """How many of `able` can be spared: a tenth of the speakers or utterances, from 4 (or a quarter) to 40."""
    least, most = min(len(utterances) // 4, len(able) // 2, 4), min(len(able) // 2, 40)
    if least < 2:
        return 0
    for count in range(least, most):
        held = sum(utterances[speaker] for speaker in able[:count])
        if max(count / len(utterances), held / utterances.total()) >= 0.1:
            return count
    return most
