"""Stages 1 and 2, and the examples that they give: an utterance's frames with its symbols."""

import logging
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.egs.padding import padded
from subtools.egs.record import new_egs
from subtools.errors import DataError, SubtoolsError, counted, first_few
from subtools.features.frontend import Frontend
from subtools.files import digest, file_digest
from subtools.files.records import write_json
from subtools.kaldi.archives import read_entry
from subtools.kaldi.datadir import FRONTEND, DataDir
from subtools.kaldi.dataops import subset
from subtools.kaldi.skips import known_skips, report_skips, skip_list
from subtools.kaldi.streams import absolute_location
from subtools.kaldi.tables import read_table, write_rows, write_table
from subtools.tasks.asr.experiment import Experiment, TextSettings
from subtools.tasks.asr.spelling import LEXICON, Speller
from subtools.tasks.asr.symbols import ENGLISH, SPECIAL, STYLETTS, Symbols

log = logging.getLogger(__name__)


def filter_utterances(data: DataDir, out: Path, experiment: Experiment) -> int:
    """Copy the utterances that have features and a transcript, and are not too long. Returns their number."""
    data.require("feats.scp", f"run `subtools make-spectrograms {data.path}`")
    data.require("text", "write it with lines of `utterance transcript`")
    features, text, seconds = data.table("feats.scp"), data.table("text"), data.numbers("utt2dur")
    earlier = known_skips(data.path)
    bad = {key: "it has no transcript in text" for key in data.utterances if not text.get(key)}
    bad |= {key: earlier.get(key, "it is not in feats.scp") for key in data.utterances if key not in features}
    report_skips(skip_list(data.path, "filter-asr"), bad, len(data.utterances), experiment.max_bad)
    usable = [key for key in data.utterances if key not in bad]
    kept = [key for key in usable if seconds.get(key, 0) <= experiment.egs.max_seconds]
    if len(kept) < len(usable):
        log.warning("left out %s longer than egs.max_seconds", counted(len(usable) - len(kept), "utterance"))
    subset(data, out, kept)
    return len(kept)


def make_egs(train: DataDir, valid: DataDir | None, out: Path, experiment: Experiment) -> dict[str, int]:
    """Spell the transcripts in symbols, and write the egs. Returns the number of utterances in each part."""
    settings, config = experiment.text, out / "config"
    lexicon = Path(settings.lexicon) if settings.lexicon else None
    speller = Speller(settings.units, lexicon, colons=settings.blank == "pad")
    parts = {"train": train, "valid": valid} if valid else {"train": train}
    frontend = Frontend(experiment.features)
    for data in parts.values():
        if not has_features(data, frontend):
            raise SubtoolsError(
                f"{data.path} has no spectrograms with these settings; run `subtools make-spectrograms`"
            )
    spelled = {name: _spelled(data, speller) for name, data in parts.items()}
    symbols = _symbols(settings, spelled["train"].values())
    with new_egs(out, experiment.task) as record:
        _tell_unknown(speller, symbols, [names for part in spelled.values() for names in part.values()], out)
        symbols.save(config)
        # Without the absent steps, as released egs have it: the file counts in the fingerprint below.
        write_json(config / FRONTEND, {name: step for name, step in frontend.to_json().items() if step})
        write_rows(config / "units", [(settings.units, "")])
        if settings.lexicon:
            with suppress(shutil.SameFileError):  # the settings may name the copy in these very egs
                shutil.copyfile(settings.lexicon, config / LEXICON)
        else:
            (config / LEXICON).unlink(missing_ok=True)
        for name, data in parts.items():
            locations, frames = data.table("feats.scp"), data.table("utt2num_frames")
            tokens = {key: " ".join(map(str, symbols.encode(names))) for key, names in spelled[name].items()}
            write_table(out / name / "feats.scp", {key: absolute_location(locations[key]) for key in tokens})
            write_table(out / name / "utt2num_frames", {key: frames[key] for key in tokens})
            write_table(out / name / "tokens", tokens)
        files = [out / name / table for name in parts for table in ("tokens", "utt2num_frames")]
        record["content"] = digest([file_digest(path) for path in (*files, *sorted(config.iterdir()))])
        record["examples"] = counts = {name: len(part) for name, part in spelled.items()}
    return counts


def _symbols(settings: TextSettings, transcripts: Iterable[Sequence[str]]) -> Symbols:
    space_is_blank = settings.blank == "space"
    if settings.symbols:
        return Symbols.read(Path(settings.symbols), space_is_blank=space_is_blank)
    used = {name for names in transcripts for name in names}
    names = {"english": ENGLISH, "ipa": STYLETTS}.get(settings.units) or (*SPECIAL, *sorted(used - set(SPECIAL)))
    return Symbols(names, space_is_blank=space_is_blank)


def has_features(data: DataDir, frontend: Frontend) -> bool:
    """Whether the directory's stored features are those that `frontend` gives."""
    return data.has("feats.scp") and data.has(FRONTEND) and Frontend.load(data.path) == frontend


def _spelled(data: DataDir, speller: Speller) -> dict[str, list[str]]:
    """The symbols of each utterance that has features and something to say."""
    text, features = data.table("text"), data.table("feats.scp")
    spelled = {key: speller(text.get(key, "")) for key in data.utterances if key in features}
    if empty := [key for key, names in spelled.items() if not names]:
        log.warning("left out %s with nothing to say: %s", counted(len(empty), "utterance"), first_few(empty))
    if len(empty) == len(spelled):
        raise SubtoolsError(f"{data.path} has no utterance with both features and a transcript")
    return {key: names for key, names in spelled.items() if names}


def _tell_unknown(speller: Speller, symbols: Symbols, transcripts: Sequence[Sequence[str]], out: Path) -> None:
    unknown = speller.unknown + Counter(name for names in transcripts for name in names if name not in symbols.ids)
    write_rows(out / "log" / "unknown", unknown.most_common())
    write_rows(out / "log" / "guessed", ((word, " ".join(phones)) for word, phones in sorted(speller.guessed.items())))
    if speller.guessed:
        words = counted(len(speller.guessed), "word")
        log.info("guessed the phones of %s, listed in %s; text.lexicon corrects them", words, out / "log" / "guessed")
    if speller.pronounced:
        log.info("%s had no IPA, so eSpeak pronounced them as English", counted(speller.pronounced, "transcript"))
    if unknown:
        log.warning(
            "%s of words or symbols %s: %s. They are counted in %s; see text.units and text.lexicon",
            counted(unknown.total(), "use"),
            "became <unk>" if "<unk>" in symbols.ids else "were left out",
            first_few([name for name, _ in unknown.most_common()], 5),
            out / "log" / "unknown",
        )


def fitted(frames: Array, tokens: int = 0) -> Array:
    """Make frames fit the model: stretch them to 3 * (tokens + 1) if fewer, for CTC, and cut to an even number."""
    if len(frames) < (wanted := 3 * (tokens + 1)):
        places = np.clip((np.arange(wanted) + 0.5) * len(frames) / wanted - 0.5, 0, len(frames) - 1)
        lower, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
        frames = frames[lower] * (1 - share) + frames[np.minimum(lower + 1, len(frames) - 1)] * share
    return frames[: len(frames) // 2 * 2]


def read_frames(location: str, bins: int) -> Array:
    frames = read_entry(location).astype(np.float32, copy=False)
    if frames.ndim != 2 or frames.shape[1] != bins or not len(frames):
        raise DataError(f"{location} has the shape {list(frames.shape)}, and the model takes frames of {bins} bins")
    return frames


class Utterances:
    """The examples of egs/train or egs/valid, for a loader: each utterance's frames, its tokens and CTC's targets."""

    is_costly = False

    def __init__(self, folder: Path, bins: int, symbols: Symbols) -> None:
        tokens, locations, frames = (read_table(folder / name) for name in ("tokens", "feats.scp", "utt2num_frames"))
        self._keys, self._bins, self._symbols = list(tokens), bins, symbols
        self._locations = [locations[key] for key in tokens]
        self.lengths = np.array([frames[key] for key in tokens], int)
        rows = [np.array(value.split(), np.int32) for value in tokens.values()]
        # One array for all, as an array for each utterance would take far more memory.
        self._tokens, self._ends = np.concatenate(rows), np.cumsum([0, *map(len, rows)])

    def __len__(self) -> int:
        return len(self._keys)

    def batch(self, rows: Array, epoch: int) -> tuple[list[str], dict[str, Array]]:
        tokens = [self._tokens[self._ends[row] : self._ends[row + 1]].astype(np.int64) for row in rows]
        frames = [read_frames(self._locations[row], self._bins) for row in rows]
        mels = [fitted(matrix, len(ids)) for matrix, ids in zip(frames, tokens, strict=True)]
        targets = [np.array(self._symbols.targets(ids), np.int64) for ids in tokens]
        arrays: dict[str, Array] = {}
        for name, parts in (("tokens", tokens), ("targets", targets), ("mels", mels)):
            arrays |= {name: padded(parts), f"{name}_lengths": np.array([*map(len, parts)])}
        return [self._keys[row] for row in rows], arrays
