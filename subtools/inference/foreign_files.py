"""Keeps a user's files safe when a model's results are written into a folder that has files of the same names."""

from pathlib import Path

from subtools.errors import SubtoolsError
from subtools.files.guard import move_aside, refuse_pointed_into
from subtools.kaldi.datadir import DataDir
from subtools.models.origin import ORIGIN, read_origin


def make_way(out: Path, data: DataDir, *names: str) -> None:
    """Prepare `out` for results of these names, and for the jobs' archives of each that ends in .scp.

    An earlier run wrote its origin.json last. So a file is the user's if it is newer than that, or if there is none,
    and then it goes to the backup. An archive that `data` has its features in is refused.
    """
    parts = [f"{Path(name).stem}.[0-9]*.{end}" for name in names if name.endswith(".scp") for end in ("ark", "scp")]
    paths = [path for pattern in (*names, *parts, ORIGIN) for path in sorted(out.glob(pattern))]
    refuse_pointed_into(paths, [data.path / "feats.scp", data.path / "wav.scp"])
    try:
        finished = (out / ORIGIN).stat().st_mtime_ns if "model" in read_origin(out) else -1
    except SubtoolsError:
        finished = -1
    move_aside([path for path in paths if path.lstat().st_mtime_ns > finished], "no finished run of a model wrote it")
