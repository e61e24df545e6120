"""Copying an archive into another form, as Kaldi's copy-feats and copy-vector do."""

from pathlib import Path

import numpy as np

from subtools.errors import DataError
from subtools.kaldi.archives import Specifier, read_entries
from subtools.kaldi.matrices import parse_ranges, select
from subtools.kaldi.skips import MAX_BAD, report_skips
from subtools.kaldi.writer import COMPRESSION, open_writer

_FLOATS = {"float": np.float32, "double": np.float64}
FORMATS = (*_FLOATS, *COMPRESSION)


def copy_archive(source: str, target: str, form: str = "", ranges: str | None = None, max_bad: float = MAX_BAD) -> int:
    """Copy between two specifiers, in one of FORMATS or else as the values are. Returns the number of arrays copied.

    With `scp,p:`, unreadable entries are skipped and listed in <target>.skipped.
    """
    rows, columns = parse_ranges(ranges)
    skipped: dict[str, str] = {}

    def skip(key: str, error: DataError) -> None:
        skipped[key] = str(error)

    with open_writer(target, compression=form if form in COMPRESSION else None) as writer:
        for key, array in read_entries(source, skip if "p" in Specifier.parse(source).flags else None):
            dtype = _FLOATS.get(form, array.dtype)
            try:
                writer.write(key, select(array, rows, columns).astype(dtype, copy=False))
            except DataError as error:
                raise DataError(f"{key}: {error}") from error
        if skipped:
            name = Specifier.parse(target).ark or "-"
            listing = Path(("copy-archive" if name == "-" or name.startswith("|") else name) + ".skipped")
            report_skips(listing, skipped, len(writer.index) + len(skipped), max_bad)
    return len(writer.index)
