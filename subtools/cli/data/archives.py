"""Tools for archives."""

import logging
from itertools import islice

from subtools.cli.parsing import Parser, positive, share, specifier
from subtools.errors import counted

log = logging.getLogger(__name__)

_SOURCE = "ark:FILE, scp:FILE, ark:- or 'ark:command |'; a bare name is an scp if it ends in .scp"


def copy_archive(argv: list[str]) -> None:
    """Copy an archive, as text, binary or compressed.

    It does the work of Kaldi's copy-feats and copy-vector.
    With `scp,p:`, unreadable entries are skipped and listed in <output>.skipped; otherwise one is an error.

    Example:
      subtools copy-archive --format CM scp:data/train/feats.scp ark,scp:small.ark,small.scp
      copy-feats scp:feats.scp ark:- | subtools copy-archive --range :,0:12 ark:- ark,t:-
    """
    from subtools.kaldi import api
    from subtools.kaldi.skips import MAX_BAD

    parser = Parser(copy_archive)
    parser.input("source", _SOURCE, specifier)
    parser.output("target", "ark:FILE, ark,t:FILE (text), ark,scp:ARK,SCP, ark:- or 'ark:| command'", specifier)
    formats = "how to store the values; auto is Kaldi's usual compression (default: as they are, uncompressed)"
    parser.option("--format", formats, choices=api.FORMATS)
    parser.option("--range", "keep these rows, or rows and columns, with inclusive ends", metavar="A:B[,C:D]")
    parser.option("--max-bad", "with scp,p: fail if more than this share is unreadable", share, MAX_BAD)
    parser.pipes_option()
    args = parser.parse(argv)
    copied = api.copy_archive(args.source, args.target, args.format, args.range, args.max_bad)
    log.info("copied %s", counted(copied, "array"))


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

    import numpy as np

    from subtools.kaldi.archives import read_entries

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

    parser = Parser(plot_features)
    parser.input("source", "a data directory, or " + _SOURCE, specifier)
    parser.positional("key", "the utterance", str)
    parser.output("picture", "a .png, .svg or .pdf file")
    parser.input("--vad", "the VAD decisions (default: a data directory's vad.scp)", specifier, metavar="SOURCE")
    parser.pipes_option()
    args = parser.parse(argv)
    if args.picture.suffix not in (".png", ".svg", ".pdf"):
        parser.error("the picture's name must end in .png, .svg or .pdf")

    from subtools.reports.feature_plot import plot_utterance

    plot_utterance(args.source, args.key, args.picture, args.vad)
    print(args.picture)
