"""Tools for archives."""

import logging
from itertools import islice
from pathlib import Path

import numpy as np

from subtools.arrays import Array
from subtools.cli.parsing import Parser, positive, share, specifier
from subtools.errors import DataError, SubtoolsError, counted
from subtools.features.frontend import Frontend
from subtools.kaldi.archives import Specifier, read_entries, read_entry
from subtools.kaldi.datadir import FRONTEND, DataDir
from subtools.kaldi.matrices import parse_ranges, select
from subtools.kaldi.skips import MAX_BAD, report_skips
from subtools.kaldi.tables import read_table
from subtools.kaldi.writer import COMPRESSION, open_writer

log = logging.getLogger(__name__)

_SOURCE = "ark:FILE, scp:FILE, ark:- or 'ark:command |'; a bare name is an scp if it ends in .scp"
_FLOATS = {"float": np.float32, "double": np.float64}


def copy_archive(argv: list[str]) -> None:
    """Copy an archive, as text, binary or compressed.

    It does the work of Kaldi's copy-feats and copy-vector.
    With `scp,p:`, unreadable entries are skipped and listed in <output>.skipped; otherwise one is an error.

    Example:
      subtools copy-archive --format CM scp:data/train/feats.scp ark,scp:small.ark,small.scp
      copy-feats scp:feats.scp ark:- | subtools copy-archive --range :,0:12 ark:- ark,t:-
    """
    parser = Parser(copy_archive)
    parser.input("source", _SOURCE, specifier)
    parser.output("target", "ark:FILE, ark,t:FILE (text), ark,scp:ARK,SCP, ark:- or 'ark:| command'", specifier)
    formats = "how to store the values; auto is Kaldi's usual compression (default: as they are, uncompressed)"
    parser.option("--format", formats, choices=[*_FLOATS, *COMPRESSION])
    parser.option("--range", "keep these rows, or rows and columns, with inclusive ends", metavar="A:B[,C:D]")
    parser.option("--max-bad", "with scp,p: fail if more than this share is unreadable", share, MAX_BAD)
    parser.pipes_option()
    args = parser.parse(argv)
    rows, columns = parse_ranges(args.range)
    skipped: dict[str, str] = {}

    def skip(key: str, error: DataError) -> None:
        skipped[key] = str(error)

    with open_writer(args.target, compression=args.format if args.format in COMPRESSION else None) as writer:
        for key, array in read_entries(args.source, skip if "p" in Specifier.parse(args.source).flags else None):
            dtype = _FLOATS.get(args.format, array.dtype)
            try:
                writer.write(key, select(array, rows, columns).astype(dtype, copy=False))
            except DataError as error:
                raise DataError(f"{key}: {error}") from error
        if skipped:
            name = Specifier.parse(args.target).ark or "-"
            listing = Path(("copy-archive" if name == "-" or name.startswith("|") else name) + ".skipped")
            report_skips(listing, skipped, len(writer.index) + len(skipped), args.max_bad)
    log.info("copied %s", counted(len(writer.index), "array"))


def show_archive(argv: list[str]) -> None:
    """List an archive's keys, shapes and ranges of values.

    For the values themselves, use `copy-archive SOURCE ark,t:-`.

    Example:
      subtools show-archive --head 3 data/train/feats.scp
    """
    parser = Parser(show_archive)
    parser.input("source", _SOURCE, specifier)
    parser.option("--head", "show only the first entries", positive)
    parser.pipes_option()
    args = parser.parse(argv)
    for key, array in islice(read_entries(args.source), args.head):
        line = f"{key} {'x'.join(map(str, array.shape))} {array.dtype}"
        if array.size:
            with np.errstate(all="ignore"):
                line += f" min {array.min():.6g} mean {array.mean(dtype=float):.6g} max {array.max():.6g}"
        print(line)


def plot_features(argv: list[str]) -> None:
    """Draw an utterance's features and its VAD.

    Example:
      subtools plot-features data/train 103-1240-0000 features.png
    """
    from subtools.reports.feature_plot import draw_features  # matplotlib is slow to import

    parser = Parser(plot_features)
    parser.input("source", "a data directory, or " + _SOURCE, specifier)
    parser.positional("key", "the utterance", str)
    parser.output("picture", "a .png, .svg or .pdf file")
    parser.input("--vad", "the VAD decisions (default: a data directory's vad.scp)", specifier, metavar="SOURCE")
    parser.pipes_option()
    args = parser.parse(argv)
    if args.picture.suffix not in (".png", ".svg", ".pdf"):
        parser.error("the picture's name must end in .png, .svg or .pdf")
    source, vad, frontend = args.source, args.vad, None
    if Path(source).is_dir():
        data = DataDir(Path(source))
        data.require("feats.scp", f"run `subtools make-features {source}`")
        source, vad = f"scp:{data.path}/feats.scp", vad or (data.has("vad.scp") and f"scp:{data.path}/vad.scp")
        frontend = Frontend.load(data.path) if data.has(FRONTEND) else None
    features = _find(source, args.key)
    if features.ndim != 2 or not features.size:
        raise SubtoolsError(f"{args.key} has the shape {features.shape}; only a matrix can be drawn")
    draw_features(args.picture, args.key, features, _find(vad, args.key).ravel() if vad else None, frontend)
    print(args.picture)


def _find(source: str, key: str) -> Array:
    scp = Specifier.parse(source).scp
    if scp and Path(scp).is_file():
        found = [read_entry(location) for name, location in read_table(Path(scp)).items() if name == key]
    else:
        found = list(islice((array for name, array in read_entries(source) if name == key), 1))
    if not found:
        raise SubtoolsError(f"{source} has no {key}; `subtools show-archive` lists its keys")
    return found[0]
