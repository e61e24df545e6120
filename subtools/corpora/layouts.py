"""The registry of corpus layouts, and telling which one a path has."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from subtools.audio.reader import Clip, ClipTable
from subtools.corpora import cnceleb, folder, librispeech, manifest, noises, voxceleb
from subtools.corpora.corpus import Corpus, audio_files
from subtools.errors import SubtoolsError
from subtools.files import absolute
from subtools.files.text import LEGACY
from subtools.kaldi.datadir import AUDIO_SUFFIXES, DataDir, is_data_dir
from subtools.kaldi.dataops import subset
from subtools.kaldi.skips import MAX_BAD
from subtools.kaldi.streams import check_commands

_WITH_PARTS: dict[str, Callable[[Path, str | None], Corpus]] = {
    "librispeech": librispeech.read,
    "voxceleb": voxceleb.read,
    "cnceleb": cnceleb.read,
    "musan": noises.read_musan,
    "rirs": noises.read_rirs,
}
LAYOUTS = ("auto", "folder", "manifest", "kaldi", *_WITH_PARTS)


def require_corpus(path: Path) -> None:
    if not path.exists():
        raise SubtoolsError(
            f"the corpus {path} does not exist. Give a folder of <speaker>/<audio files>, a CSV, TSV or JSON manifest, "
            "or a Kaldi data directory"
        )
    if path.is_file() and path.suffix.lower() in AUDIO_SUFFIXES:
        raise SubtoolsError(f"{path} is one recording; a corpus is a folder of <speaker>/<audio files>, or a manifest")


def detect_layout(path: Path, ignore: Iterable[Path] = ()) -> str:
    if path.is_file():
        return "manifest"
    if is_data_dir(path):
        return "kaldi"
    if cnceleb.find_releases(path):
        return "cnceleb"
    names, _ = next(audio_files(path, ignore), ((), ""))
    if names and librispeech.is_utterance(names):
        return "librispeech"
    return "voxceleb" if voxceleb.is_utterance(names) or voxceleb.is_corpus(path) else "folder"


def import_corpus(
    layout: str,
    path: Path,
    out: Path,
    *,
    part: str | None = None,
    encoding: str = LEGACY,
    max_bad: float = MAX_BAD,
    ignore: Iterable[Path] = (),
    columns: Mapping[str, str] | None = None,
) -> DataDir:
    """Make the data directory `out`. Folders in `ignore`, such as a work directory, are no part of the corpus.

    `encoding` and `columns` are a manifest's: see `manifest.read`.
    """
    require_corpus(path)
    is_inside = out.is_dir() and out.resolve().parent == path.resolve()
    if is_inside and not is_data_dir(out) and next(audio_files(out), None):
        raise SubtoolsError(f"{out} is a folder of the corpus; give a new directory for the output")
    path, ignore = absolute(path), [out, *ignore]
    layout = detect_layout(path, ignore) if layout == "auto" else layout
    if path.is_file() != (layout == "manifest"):
        raise SubtoolsError(f"the layout {layout} takes a {'file' if layout == 'manifest' else 'folder'}, not {path}")
    if part and layout not in _WITH_PARTS:
        raise SubtoolsError(f"the layout {layout} has no parts")
    if columns and layout != "manifest":
        raise SubtoolsError(f"{path} is no manifest, so it has no columns to name")
    if layout == "kaldi":
        subset(DataDir(path), out)
    elif layout == "manifest":
        manifest.read(path, encoding, columns).write(out, path, max_bad)
    elif layout == "folder":
        folder.read(path, ignore).write(out, path, max_bad)
    else:
        _WITH_PARTS[layout](path, part).write(out, path, max_bad)
    return DataDir(out)


def sound_clips(path: Path) -> list[Clip]:
    """The noises or impulse responses in a data directory, or at any depth of a folder."""
    if is_data_dir(path):
        data = DataDir(path)
        clips = ClipTable(data)
        sounds = [clips[key] for key in data.utterances]
        check_commands(clip.location for clip in sounds)  # now, and not when a loader first draws one
        return sounds
    if not path.is_dir():
        raise SubtoolsError(f"{path} is not a folder; give a folder of audio files, or a data directory")
    if (path / "simulated_rirs").is_dir() or all((path / part).is_dir() for part in ("noise", "music", "speech")):
        raise SubtoolsError(
            f"{path} holds sounds of several kinds; give one of its folders, or a part that "
            "`subtools import-corpus musan|rirs --part NAME` has made into a data directory"
        )
    if not (files := [Clip(file) for _, file in audio_files(absolute(path))]):
        raise SubtoolsError(f"found no audio files in {path}")
    return files
