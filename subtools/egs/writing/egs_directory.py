"""Writing an egs directory from a data directory."""

import logging
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.egs.settings import EgsSettings
from subtools.egs.table import FEATS_COLUMNS, FORMAT_VERSION, TRAIN_LISTS, WAV_COLUMNS
from subtools.egs.writing import chunks
from subtools.egs.writing.chunk_tables import audio_cells, feature_cells, write_chunk_table
from subtools.egs.writing.decoded_audio import decode_once
from subtools.egs.writing.filtering import Lengths, read_lengths
from subtools.egs.writing.shard_packing import Cuts, pack_shards
from subtools.errors import SubtoolsError, counted
from subtools.features.frontend import Frontend
from subtools.features.tools.segmentation import segment_speech
from subtools.files import digest
from subtools.files.atomic import scratch_directory, write_text
from subtools.files.guard import check_directory
from subtools.jobs.utterance_jobs import JobOptions
from subtools.kaldi.datadir import FRONTEND, DataDir, table_names
from subtools.kaldi.skips import write_skips
from subtools.kaldi.tables import c_sorted, write_rows

log = logging.getLogger(__name__)

_LISTS = (*TRAIN_LISTS, "valid.egs.csv", "valid.shards")
_SAMPLES = {"train": "training sample", "valid": "validation chunk"}


def make_egs(
    data: DataDir, out: Path, frontend: Frontend, settings: EgsSettings, seed: int, jobs: JobOptions | None = None
) -> str:
    """Write the egs directory `out`, and return a line that describes it."""
    _check_output(out)
    wav, jobs, everything = settings.from_audio, jobs or JobOptions(), settings.decode == "all"
    lengths = read_lengths(data, frontend, settings.chunk_size, wav=wav)
    lengths.require_chunk(data, settings.chunk_size)
    usable = lengths.values >= lengths.chunk
    short = {data.utterances[at]: f"it has no {settings.chunk_size} frames" for at in np.flatnonzero(~usable).tolist()}
    keys = [key for key in data.utterances if key not in short]
    speakers = {speaker: label for label, speaker in enumerate(c_sorted({data.utt2spk[key] for key in keys}))}
    if len(speakers) < 2:
        raise SubtoolsError(
            f"training needs two speakers or more, and {data.path} has one with utterances long enough. "
            "Add speakers, or lower egs.chunk_size or egs.limit_utts"
        )
    labels = np.array([speakers[data.utt2spk[key]] for key in keys])
    lengths = Lengths(lengths.values[usable], lengths.chunk, lengths.unit_seconds)
    rng = np.random.default_rng(seed)
    train, valid, is_valid = _place_chunks(labels, lengths, settings, rng)
    decoded = {}
    if settings.type == "wav" and settings.decode != "none":
        decoded = decode_once(data, keys, out / "decoded", frontend, jobs, everything=everything)
    cells, dim = audio_cells(data, frontend, decoded) if wav else feature_cells(data, frontend, keys, lengths.values)
    frames = lengths.values[~is_valid] * (lengths.unit_seconds / frontend.frame_seconds)
    info: dict[str, object] = {"feat_dim": dim, "num_targets": len(speakers), "num_frames": round(frames.sum())}
    with scratch_directory(out) as target:
        if settings.type == "shards":
            parts = _cuts(data, keys, lengths, valid, is_valid, settings.max_chunks_per_sample, rng)
            counts = pack_shards(
                data, out, parts, settings.shard_size, frontend.options, jobs, lambda: _withdraw(out), as_wav=everything
            )
            for name in [name for name, sizes in counts.items() if sum(sizes.values())]:
                write_text(target / f"{name}.shards", f"{name}/{{000000..{len(counts[name]) - 1:06}}}.tar\n")
            info |= {"chunk_size": settings.chunk_size, "content": digest(parts)}
            made = [counted(sum(counts[name].values()), noun) for name, noun in _SAMPLES.items()]
            made[0] += f" in {counted(len(counts['train']), 'shard')},"
        else:
            for name, part in (("train", train), ("valid", valid)):
                if len(part.start):
                    header = WAV_COLUMNS if wav else FEATS_COLUMNS
                    write_chunk_table(target / f"{name}.egs.csv", header, part, keys, labels, lengths, cells)
            made = [counted(len(train.start), "training chunk"), counted(len(valid.start), "validation chunk")]
        for name, number in (info | {"format_version": FORMAT_VERSION}).items():
            write_text(target / "info" / name, f"{number}\n")
        write_rows(target / "info" / "classes", speakers.items())
        frontend.save(target)
        _install(target, out)
    write_skips(out / "log" / "make-egs.dropped", short)
    if short:
        listing = out / "log" / "make-egs.dropped"
        log.warning("left out %s shorter than a chunk, listed in %s", counted(len(short), "utterance"), listing)
    return f"{out}: {made[0]} of {counted(len(speakers), 'speaker')} ({lengths.hours(~is_valid):.2f} h), {made[1]}"


def speech_of(data: DataDir, egs: Path, frontend: Frontend, jobs: JobOptions) -> DataDir:
    """The stretches of speech in `data`, as egs/speech. Chunks of audio cannot lose frames, so they are cut from it."""
    _check_output(egs)
    segment_speech(data, egs / "speech", frontend, jobs)
    return DataDir(egs / "speech")


def _check_output(out: Path) -> None:
    shards = [str(path.relative_to(out)) for name in _SAMPLES for path in (out / name).glob("*.tar")]
    tables = [name for name in table_names(out) if name != FRONTEND] if out.is_dir() else []
    check_directory(out, "info/format_version", ".new-shards", names=tables + shards)


def _withdraw(out: Path) -> None:
    for name in _LISTS:
        (out / name).unlink(missing_ok=True)


def _install(source: Path, out: Path) -> None:
    """Move the new files in. The training list is removed first and moved last, so it marks whole egs."""
    _withdraw(out)
    (out / "info").mkdir(parents=True, exist_ok=True)
    for path in sorted(filter(Path.is_file, source.rglob("*")), key=_install_order):
        path.replace(out / path.relative_to(source))


def _install_order(path: Path) -> tuple[bool, bool]:
    return path.name != "format_version", path.name in TRAIN_LISTS  # the first marks the directory as ours


def _cuts(
    data: DataDir,
    keys: list[str],
    lengths: Lengths,
    valid: chunks.Chunks,
    is_valid: Array,
    most: int,
    rng: np.random.Generator,
) -> dict[str, list[Cuts]]:
    """The shards' samples: shuffled utterances or equal pieces of them for training, and chunks for validation."""
    train = []
    for at in rng.permutation(np.flatnonzero(~is_valid)).tolist():
        length = int(lengths.values[at])
        count = -(-length // (most * lengths.chunk))
        spans = [(number * (length // count), length // count) for number in range(count)]
        train.append(Cuts(keys[at], data.utt2spk[keys[at]], spans))
    held: dict[str, list[tuple[int, int]]] = {}
    for at, start in zip(valid.utterance.tolist(), valid.start.tolist(), strict=True):
        held.setdefault(keys[at], []).append((start, lengths.chunk))
    return {"train": train, "valid": [Cuts(key, data.utt2spk[key], spans) for key, spans in held.items()]}


def _place_chunks(
    labels: Array, lengths: Lengths, settings: EgsSettings, rng: np.random.Generator
) -> tuple[chunks.Chunks, chunks.Chunks, Array]:
    values, size = lengths.values, lengths.chunk
    is_valid = chunks.choose_validation(labels, settings.valid_split_type, settings.valid_utts, rng)
    valid = chunks.at_random(np.flatnonzero(is_valid), values, size, settings.valid_chunk_num_every_utt, rng)
    train = chunks.sequential(np.flatnonzero(~is_valid), values, size, int(settings.overlap * size + 1e-9))
    if settings.sample_type == "speaker_balance":
        train = chunks.speaker_balance(train, labels, values, size, settings.chunk_num, settings.scale, rng)
    return train, valid, is_valid
