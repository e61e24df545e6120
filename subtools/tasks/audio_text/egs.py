"""Stages 1 and 2, and packing shards. A set is a data directory with utt2json, or a folder with a list of shards."""

import json
import math
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from subtools.egs.record import new_egs
from subtools.egs.shards import SIZES, Sample, ShardList, encoded_audio, read_shard, sample_key, write_shard
from subtools.egs.tokenizer import TOKENIZER, save_tokenizer
from subtools.errors import DataError, SubtoolsError
from subtools.features.frontend import Frontend
from subtools.files import absolute, digest, file_digest
from subtools.files.atomic import new_directory
from subtools.files.locks import locked
from subtools.files.records import write_json
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.jobs.worker import Outputs, Worker
from subtools.kaldi.datadir import DataDir, new_data_dir, table_names
from subtools.kaldi.dataops import subset
from subtools.kaldi.skips import known_skips, report_skips, skip_list
from subtools.kaldi.tables import read_table
from subtools.models.hub import from_hub
from subtools.settings import recorded
from subtools.tasks.audio_text.captions import CLASSES, LABELLED, RECORDS, Record, captions_of, parse_record, strings
from subtools.tasks.audio_text.experiment import Experiment, TextSettings
from subtools.tasks.audio_text.shard_lists import SHARDS, write_shard_list
from subtools.tasks.audio_text.sounds import HDF5, Sounds, open_hdf5

TEXT_ENCODER = "text_encoder"  # in config/: a pretrained one's design, so that a model opens without the hub
_SAMPLED = 20_000  # clips whose captions make the vocabulary
_PREPARE = "make the directory with `subtools prepare-audio-text`"


def filter_clips(source: Path, out: Path, max_bad: float) -> int:
    """Keep the clips that have a caption, and audio that stage 0 could read. Shards are checked as they are read."""
    if (source / SHARDS).is_file():
        with new_data_dir(out, source) as target:
            for name in table_names(source):
                shutil.copyfile(source / name, target / name)
        with locked(out):  # which marks the folder as ours, though it is no data directory
            return len(ShardList(out / SHARDS))
    data = DataDir(source)
    data.require(RECORDS, _PREPARE)
    records, readable, hdf5_rows = data.table(RECORDS), data.table("utt2dur"), data.table(HDF5)
    bad, count_rows = {}, cache(_count_rows)
    if readable:
        earlier = known_skips(source)
        bad = {key: earlier.get(key, "it is not in utt2dur") for key in data.utterances if key not in readable}
    for key in data.utterances:
        try:
            strings(captioned_record(records.get(key)), "tag")  # refuses tags that are no strings
            if hdf5_rows:
                row, _, path = hdf5_rows[key].partition(" ")
                if int(row) >= count_rows(path):
                    raise DataError(f"{path} has no row {row}")
        except DataError as error:
            bad[key] = str(error)
    report_skips(skip_list(source, "filter-audio-text"), bad, len(data.utterances), max_bad)
    kept = [key for key in data.utterances if key not in bad]
    subset(data, out, kept)
    return len(kept)


def _count_rows(path: str) -> int:
    with open_hdf5(path) as file:
        return len(file["waveform"])


def captioned_record(text: str | bytes | None) -> Record:
    """Parse a clip's JSON record. One without a caption raises a DataError."""
    record = parse_record(text)
    captions_of(record)
    return record


class PackWorker(Worker):
    """One job of `pack`. It holds a shard's clips until the table `groups` names the next shard."""

    name = "pack-audio-text"

    def __init__(self, data: DataDir, params: dict[str, Any]) -> None:
        super().__init__(data, params)
        self._out, self._rate, self._shards = Path(params["out"]), params["rate"], data.table("groups")
        self._sounds, self._records = Sounds(data, self._rate), DataDir(Path(params["data"])).table(RECORDS)
        self._shard, self._held = "", list[Sample]()

    def __call__(self, key: str) -> Outputs:
        if self._shards[key] != self._shard:
            self.finish()
            self._shard = self._shards[key]
        record = captioned_record(self._records.get(key))
        files = {"flac": encoded_audio(self._sounds[key].samples, self._rate), "json": json.dumps(record).encode()}
        self._held.append(Sample(sample_key(key), files))
        return {"packed": self._shard}

    def finish(self) -> None:
        if self._held:
            write_shard(self._out / self._shard, self._held)
        self._held = []


def pack(data: DataDir, out: Path, experiment: Experiment, jobs: JobOptions) -> dict[str, int]:
    """Write the clips in shuffled order to out/0.tar and so on, with sizes.json. Returns each shard's size."""
    data.require(RECORDS, _PREPARE)
    data.require("wav.scp", "shards are packed from audio files")
    keys = np.random.default_rng(experiment.seed).permutation(data.utterances).tolist()
    groups = {key: f"{at // experiment.egs.shard_size}.tar" for at, key in enumerate(keys)}
    with new_directory(out) as target:
        params = {"out": str(target), "rate": experiment.features.rate, "data": str(absolute(data.path))}
        with map_utterances(PackWorker, params, data, data.path, jobs, from_audio=True, groups=groups) as result:
            sizes = dict(sorted(Counter(read_table(result.tables / "packed").values()).items()))
        write_json(target / SIZES, sizes)
    return sizes


def make_egs(train: Path, valid: Path | None, out: Path, experiment: Experiment, jobs: JobOptions) -> dict[str, int]:
    """Write the tokenizer, and each part as a table or a list of shards. Returns the number of clips in each."""
    settings, config = experiment.text, out / "config"
    parts = {"train": train, "valid": valid} if valid else {"train": train}
    counts, fingerprints = {}, {}
    replaced = [config, out / "train", out / "valid"]
    _refuse_inputs_in(replaced, parts.values(), settings.pretrained)
    with new_egs(out, experiment.task) as record:
        for folder in replaced:
            shutil.rmtree(folder, ignore_errors=True)
        save_text_design(config, settings, _captions(train, experiment))
        Frontend(experiment.features).save(config)
        if (train / CLASSES).is_file():
            shutil.copyfile(train / CLASSES, config / CLASSES)
        for name, source in parts.items():
            counts[name], fingerprints[name] = _write_part(source, out / name, experiment, jobs)
        content = digest([list(fingerprints.values()), recorded(experiment.egs), file_digest(config / TOKENIZER)])
        record |= {"content": content, "examples": counts, "from_audio": True, "labelled": (train / LABELLED).exists()}
    return counts


def save_text_design(config: Path, settings: TextSettings, captions: Iterable[str]) -> None:
    """Save the tokenizer, and a pretrained text tower's design, which may be that inside a whole CLAP."""
    save_tokenizer(config, settings.pretrained, captions, settings.vocabulary)
    if settings.pretrained:
        with from_hub(settings.pretrained) as transformers:
            design = transformers.AutoConfig.from_pretrained(settings.pretrained)
            (design.text_config if design.model_type == "clap" else design).save_pretrained(config / TEXT_ENCODER)


def _refuse_inputs_in(folders: list[Path], sets: Collection[Path], pretrained: str | None) -> None:
    """Refuse to empty a folder that holds one of the sets, a shard that they list, or the pretrained model."""
    shards = [shard for path in sets if (path / SHARDS).is_file() for shard in ShardList(path / SHARDS).locations]
    emptied = {folder.resolve() for folder in folders}
    for name in (*sets, *shards, pretrained):
        if name and emptied & {Path(name).resolve(), *Path(name).resolve().parents}:
            raise SubtoolsError(f"{name} is also an input, and the new egs would replace it; give another directory")


def _write_part(source: Path, out: Path, experiment: Experiment, jobs: JobOptions) -> tuple[int, str]:
    """Write the train or valid part of the egs. Returns its number of clips, and a fingerprint of them."""
    if (source / SHARDS).is_file():
        shards = ShardList(source / SHARDS)
        write_shard_list(out, dict(zip(shards.locations, shards.sizes.tolist(), strict=True)))
        return int(shards.sizes.sum()), shards.fingerprint()
    data, fingerprint = DataDir(source), file_digest(source / RECORDS)
    if experiment.egs.type == "table":
        subset(data, out)
        return len(data.utterances), fingerprint
    sizes = pack(data, out, experiment, jobs)
    write_shard_list(out, sizes)
    return sum(sizes.values()), fingerprint


def _captions(source: Path, experiment: Experiment) -> Iterator[str]:
    """The captions of a sample of the clips, to make a vocabulary from."""
    texts: Iterator[str | bytes | None]
    if (source / SHARDS).is_file():
        texts = _shard_records(ShardList(source / SHARDS), experiment.seed)
    else:
        DataDir(source).require(RECORDS, _PREPARE)
        records = list(read_table(source / RECORDS).values())
        texts = iter(records[:: math.ceil(len(records) / _SAMPLED)])
    found = False
    for text in islice(texts, _SAMPLED):
        with suppress(DataError):  # named when it is trained on
            yield from captions_of(parse_record(text), experiment.text.mode)
            found = True
    if not found:
        raise SubtoolsError(f"found no caption in {source}; each clip needs a JSON record with `text`")


def _shard_records(shards: ShardList, seed: int) -> Iterator[bytes | None]:
    for at in np.random.default_rng(seed).permutation(len(shards.locations)):
        with suppress(DataError):
            yield from (sample.files.get("json") for sample in read_shard(shards.locations[at]))
