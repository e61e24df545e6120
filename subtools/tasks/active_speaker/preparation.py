"""Stage -1: a data directory of face tracks for each split, by way of the prepared layout."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from subtools.corpora.leakage import Overlap, keep_apart
from subtools.errors import SubtoolsError
from subtools.files import absolute, digest, file_digest
from subtools.files.atomic import write_text
from subtools.files.guard import move_aside
from subtools.files.records import read_json
from subtools.jobs.utterance_jobs import JobOptions, map_utterances
from subtools.kaldi.datadir import SYNTHETIC, DataDir, check_generated_output, new_data_dir, retire, write_speakers
from subtools.kaldi.tables import write_table
from subtools.tasks.active_speaker import annotations, grid
from subtools.tasks.active_speaker.annotations import COMPOSED, TRUTH, Track, stamp
from subtools.tasks.active_speaker.experiment import Experiment
from subtools.tasks.active_speaker.scenes import write_scenes
from subtools.tasks.active_speaker.videos import VIDEO_SUFFIXES, CutWorker

log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
_AVA_VAL = "ava_activespeaker_test_v1.0"  # the folder that AVA's archive of val unpacks into


def prepare(corpus: Path | None, root: Path, experiment: Experiment, jobs: JobOptions) -> dict[str, int]:
    """Make the splits under `root`, from drawn scenes if there is no corpus. Returns each one's number of tracks."""
    if corpus and not corpus.is_dir():
        raise SubtoolsError(f"the corpus {corpus} is not a folder; give one with AVA's annotations and the videos")
    root, marks, counts = absolute(root), {}, {}
    clips = grid.find_clips(corpus) if corpus and not _is_prepared(corpus) else []
    if corpus is None or clips:
        source, marks = root / "scenes", _compose(clips, root, experiment)
    else:
        source = absolute(corpus)
    prepared = source if _is_prepared(source) else root / "prepared"
    in_place = prepared == source
    splits = _read_splits(source, root, in_place, experiment.allow_overlap)
    folder = Path(experiment.corpus.videos or source)
    found = {} if in_place else _videos_in(folder, root)
    for split, tracks in splits.items():
        videos = {track.video: found.get(track.video, folder / track.video) for track in tracks.values()}
        places = [prepared / "clips_videos" / split / video for video in videos] if in_place else videos.values()
        if split == "test" and "val" in splits and not any(map(Path.exists, places)):
            log.warning("test is left out, as none of its videos is there")
            continue
        if not in_place:
            tracks = _cut(tracks, split, videos, prepared, jobs)
        indexes = prepared / "csv"
        if not (in_place and all((indexes / f"{split}_{kind}.json").is_file() for kind in ("entity", "ts"))):
            indexes = root / "prepared" / "csv"  # the user's folder is not written in
            if _is_prepared(root / "prepared"):
                _make_way(root / "prepared", split, f"csv/{split}_entity.json", f"csv/{split}_ts.json")
            annotations.write_indexes(indexes, split, tracks)
        _write_split(root / split, prepared, tracks, indexes / f"{split}_entity.json", marks)
        counts[split] = len(tracks)
    for split in set(SPLITS) - set(counts):
        retire(root / split)
    return counts


def _make_way(prepared: Path, split: str, *names: str) -> None:
    """Move these files of root/prepared to a backup, unless videos/<split> shows that `_cut` wrote them."""
    if not (prepared / "videos" / split).is_dir():
        for path in filter(Path.exists, (prepared / name for name in names)):
            move_aside([path], "prepare-faces has no record of writing it")


def _is_prepared(corpus: Path) -> bool:
    return (corpus / "clips_videos").is_dir()


def _read_splits(source: Path, root: Path, is_prepared: bool, allow: Overlap) -> dict[str, dict[str, Track]]:
    """The annotated tracks of each split. A video that is both trained and evaluated on is refused."""
    if is_prepared:
        files = {split: [path] for split in SPLITS if (path := source / "csv" / f"{split}_orig.csv").is_file()}
    else:
        files = _annotation_files(source, root)
    if not files:
        raise SubtoolsError(
            f"{source} has no CSV file with train, val or test in its name or its folder's name, and is not the "
            "prepared layout with csv/<split>_orig.csv. For videos without face boxes, use `subtools mark-speakers`"
        )
    splits = {split: annotations.read_tracks(paths) for split, paths in files.items()}
    keep_apart({split: [track.video for track in own.values()] for split, own in splits.items()}, "video", allow)
    return splits


def _compose(clips: list[tuple[Path, Path]], root: Path, experiment: Experiment) -> dict[str, str]:
    """Write root/scenes from GRID's clips, or draw them. Returns marker files, by name, that say which."""
    if clips:
        casts, marks = grid.casts(clips, experiment.seed), {COMPOSED: "These scenes are composed from GRID, not AVA.\n"}
    else:
        from subtools.tasks.active_speaker.drawing import drawn_cast  # scipy is slow to import

        for split in SPLITS:
            check_generated_output(root / split)
        casts, marks = dict.fromkeys(SPLITS, drawn_cast), {SYNTHETIC: "These faces are drawn, and the speech made.\n"}
    for split in SPLITS:
        if not any((root / split / mark).exists() for mark in (SYNTHETIC, COMPOSED)):
            for pattern in (f"scenes/{split}.csv", f"scenes/videos/{split}0*.mkv"):
                move_aside(sorted(root.glob(pattern)), "the new scenes take these names")
        (root / "scenes" / f"{split}.csv").unlink(missing_ok=True)
        if count := getattr(experiment.scenes, split):
            write_scenes(root / "scenes", split, count, casts[split], experiment.seed)
    return marks


def _files(top: Path, ignore: Path) -> Iterator[Path]:
    """Walk a corpus, following links once, and leaving out hidden files and the recipe's data/ and exp/."""
    skipped = {ignore.resolve(), ignore.with_name("exp").resolve()}
    for folder, folders, names in os.walk(top, followlinks=True):
        skipped.add(Path(folder).resolve())
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(folder, name).resolve() not in skipped)
        yield from (Path(folder, name) for name in sorted(names) if name[0] != ".")


def _annotation_files(source: Path, root: Path) -> dict[str, list[Path]]:
    """The CSV files of each split, told by `train`, `val` or `test` in their names or their folders' names."""
    files: dict[str, list[Path]] = {}
    for path in _files(source, root):
        if path.suffix.lower() == ".csv" and not path.stem.endswith("_loader"):
            # The innermost name counts, but not a video's id, which may spell anything.
            named = path.parent if path.stem.endswith("-activespeaker") else path
            name = str(named.relative_to(source))
            if words := re.findall(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])", name.lower()):
                files.setdefault(words[-1], []).append(path)
    if misnamed := [path for path in files.get("test", ()) if path.parent.name == _AVA_VAL and "val" not in files]:
        files["val"], files["test"] = misnamed, [path for path in files["test"] if path not in misnamed]
    # <split>_orig.csv is the others joined.
    joined = {split: [path for path in paths if path.stem.endswith("_orig")] for split, paths in files.items()}
    return {split: joined[split] or files[split] for split in SPLITS if files.get(split)}


def _videos_in(folder: Path, root: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise SubtoolsError(f"corpus.videos, {folder}, is not a folder")
    return {path.stem: path for path in _files(folder, root) if path.suffix.lower() in VIDEO_SUFFIXES}


def _cut(
    tracks: dict[str, Track], split: str, videos: Mapping[str, Path], prepared: Path, jobs: JobOptions
) -> dict[str, Track]:
    """Write a split of the prepared layout. Returns the tracks of the videos that could be read."""
    by_video: dict[str, dict[str, Track]] = {}
    for entity, track in tracks.items():
        by_video.setdefault(track.video, {})[entity] = track
    tables = (f"csv/{split}_{name}" for name in ("orig.csv", "loader.csv", "entity.json", "ts.json"))
    _make_way(prepared, split, *tables, f"clips_videos/{split}", f"clips_audios/{split}")
    work = prepared / "videos" / split
    for video, own in by_video.items():
        annotations.write_tracks(work / "annotations" / f"{video}.csv", own)
    write_table(work / "wav.scp", {video: videos[video] for video in by_video})
    marks = [file_digest(work / "annotations" / f"{video}.csv") for video in by_video]
    params = {"annotations": str(work / "annotations"), "content": digest(marks)}
    params |= {"faces": str(prepared / "clips_videos" / split), "sounds": str(prepared / "clips_audios" / split)}
    with map_utterances(CutWorker, params, DataDir(work), work, jobs, from_audio=True) as result:
        kept = {entity: track for video in result.done for entity, track in by_video[video].items()}
    shutil.rmtree(work / "annotations")
    annotations.write_tracks(prepared / "csv" / f"{split}_orig.csv", kept, prepared=True)
    annotations.write_loader(prepared / "csv" / f"{split}_loader.csv", kept)
    return kept


def _write_split(out: Path, prepared: Path, tracks: dict[str, Track], index: Path, marks: Mapping[str, str]) -> None:
    """Write a data directory in which a track is an utterance, and its video is the speaker."""
    split, indexed = out.name, read_json(index)
    loader = prepared / "csv" / f"{split}_loader.csv"
    rates = annotations.read_loader(loader, tracks) if loader.is_file() else {}
    tables: dict[str, dict[str, str]] = {}
    for entity, track in tracks.items():
        if sorted(indexed.get(track.video, {}).get(entity, {}).values()) != sorted(track.audible):
            raise SubtoolsError(f"{index} and the annotations disagree on {entity}; remove it, and it is made anew")
        row = {
            "wav.scp": f"{prepared / 'clips_audios' / split / track.video / entity}.wav",
            "utt2faces": str(prepared / "clips_videos" / split / track.video / entity),
            "utt2times": " ".join(map(stamp, track.times)),
            "utt2labels": " ".join(map(str, track.audible)),
            "utt2fps": f"{rates.get(entity, track.fps):.6g}",
        }
        for name, value in row.items():
            tables.setdefault(name, {})[entity] = value
    with new_data_dir(out, prepared) as target:
        write_speakers(target, {entity: track.video for entity, track in tracks.items()})
        annotations.write_tracks(target / TRUTH, tracks)
        for name, table in tables.items():
            write_table(target / name, table)
        for name, text in marks.items():
            write_text(target / name, text)
