"""Holding development speakers out of a training set, so that the model can be calibrated."""

import logging
import random
from collections import Counter
from pathlib import Path

from subtools.corpora.pairing import sessions_of
from subtools.errors import SubtoolsError
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.dataops import hold_out_speakers, subsets
from subtools.tasks.speaker.experiment import Experiment

log = logging.getLogger(__name__)


def train_and_dev(whole: DataDir, root: Path, experiment: Experiment) -> dict[str, DataDir]:
    """Write root/train, and root/dev if `corpus.dev_speakers` asks for it or `whole` can spare the speakers."""
    wanted, keys = experiment.corpus.dev_speakers, {"train": whole.utterances}
    is_users = (root / "dev/utt2spk").exists() and not (root / "dev/.prepared").exists()
    if wanted:
        keys["train"], keys["dev"] = hold_out_speakers(whole, wanted, experiment.seed)
    elif wanted is None and not is_users:
        try:
            keys["train"], keys["dev"] = _spare_speakers(whole, experiment)
            log.info("development speakers are held out of the training set; corpus.dev_speakers=0 turns that off")
        except SubtoolsError as error:
            log.warning(
                "the corpus is too small to spare development speakers, so the model will give scores but no "
                "decision: %s. To hold some out all the same, set corpus.dev_speakers",
                error,
            )
    subsets(whole, {root / name: chosen for name, chosen in keys.items()})
    return {name: DataDir(root / name) for name in keys}


def _spare_speakers(train: DataDir, experiment: Experiment) -> tuple[list[str], list[str]]:
    """The utterances of (the rest, the speakers that training can spare). Those with several sessions come first.

    That is a tenth of the speakers, from 4 (or a quarter) to 40, and fewer if they have a tenth of the utterances.
    """
    utterances = Counter(train.utt2spk.values())
    sessions = Counter(speaker for speaker, _ in set(zip(train.utt2spk.values(), sessions_of(train), strict=True)))
    able = [speaker for speaker, count in utterances.items() if count > 1]  # only they give target trials
    least = min(len(utterances) // 4, len(able) // 2, 4)
    if least < 2:
        raise SubtoolsError(
            f"that needs 8 training speakers, 4 of them with two utterances; it has {len(utterances)} and {len(able)}"
        )
    random.Random(experiment.seed).shuffle(able)
    held: set[str] = set()
    for speaker in sorted(able, key=lambda name: sessions[name] < 2)[: min(len(able) // 2, 40)]:
        share = max(len(held) / len(utterances), sum(utterances[name] for name in held) / utterances.total())
        if len(held) >= least and share >= 0.1:
            break
        held.add(speaker)
    genders = train.table("spk2gender")
    if experiment.corpus.same_gender and len({genders.get(name) for name in held}) == len(held):
        raise SubtoolsError("no two of those that it could spare have one gender")
    return (
        [key for key, speaker in train.utt2spk.items() if speaker not in held],
        [key for key, speaker in train.utt2spk.items() if speaker in held],
    )
