"""Tools that get data."""

from argparse import ArgumentTypeError
from typing import TYPE_CHECKING

from subtools.cli.parsing import Parser, boolean, experiment_of, natural, positive, share
from subtools.errors import counted
from subtools.files.text import LEGACY

if TYPE_CHECKING:
    from subtools.kaldi.datadir import DataDir


def describe(data: "DataDir") -> str:
    speakers = counted(len(set(data.utt2spk.values())), "speaker")
    return f"{data.path}: {counted(len(data.utt2spk), 'utterance')} of {speakers}"


def _headings(text: str) -> dict[str, str]:
    pairs = [[word.strip() for word in pair.split("=", 1)] for pair in text.split(",")]
    if not all(len(pair) == 2 and all(pair) for pair in pairs):
        raise ArgumentTypeError(f"expected pairs such as speaker=actor,path=clip, not {text!r}")
    return dict(pairs)


def import_corpus(argv: list[str]) -> None:
    """Make a data directory from a corpus.

    Layouts, and the parts that --part takes:
      folder       <speaker>/**/<audio>
      manifest     CSV, TSV or JSON lines, with path and speaker, and optionally
                   channel, start, end, recording, gender and text
      kaldi        a data directory, copied with absolute paths
      librispeech  train-clean-100, dev-clean, ... (several with commas)
      voxceleb     dev, test; for VoxCeleb1 and 2, with their trial lists
      cnceleb      dev, eval; for CN-Celeb1 and 2
      musan        noise, music, speech
      rirs         simulated, smallroom, mediumroom, largeroom, real, noise
      auto         any of the first six, by the look of it

    Example:
      subtools import-corpus folder ~/recordings data/all
    """
    from subtools.corpora import layouts
    from subtools.kaldi.skips import MAX_BAD

    parser = Parser(import_corpus)
    parser.positional("layout", "see above", str, choices=layouts.LAYOUTS)
    parser.input("corpus", "its folder, or the manifest")
    parser.output("data", "the data directory to write")
    parser.option("--part", "the part to import")
    parser.section("options for a manifest")
    parser.option("--encoding", "of a manifest that is not Unicode", default=LEGACY)
    parser.option(
        "--columns", "a manifest's own headings, as speaker=actor,path=clip", _headings, metavar="OURS=OWN,..."
    )
    parser.section()
    parser.option("--max-bad", "fail if more than this share of the files is missing or misplaced", share, MAX_BAD)
    args = parser.parse(argv)
    options = {name: getattr(args, name) for name in ("part", "encoding", "max_bad", "columns")}
    print(describe(layouts.import_corpus(args.layout, args.corpus, args.data, **options)))


def prepare_data(argv: list[str]) -> None:
    """Make train and test sets, with trials, from a corpus.

    It writes ROOT/train and ROOT/test, from any corpus that `import-corpus auto` takes.
    A corpus with train/ and test/ (and dev/ and trials) keeps its own division, and so do LibriSpeech, VoxCeleb and
    CN-Celeb. From any other, speakers are held out as the experiment's section `corpus` says.

    Example:
      subtools prepare-data --set corpus.test_speakers=20 ~/recordings data
    """

    parser = Parser(prepare_data)
    parser.input("corpus", "a folder, a manifest or a data directory")
    parser.output("root", "where the data directories go")
    parser.experiment_options()
    parser.input("--ignore", "a folder in the corpus that is no part of it; repeatable", default=[], action="append")
    args = parser.parse(argv)

    from subtools.tasks.speaker.data import preparation

    for data in preparation.prepare_data(args.corpus, args.root, experiment_of(args), args.ignore).values():
        print(describe(data))


def generate_corpus(argv: list[str]) -> None:
    """Synthesise the demo corpus.

    It writes ROOT/train, ROOT/dev and ROOT/test, with trials, phones (text) and their times (phones.ctm).
    The experiment's section `synthetic` sets the size, and its seed the voices.

    Example:
      subtools generate-corpus --set synthetic.train_speakers=40 data
    """

    parser = Parser(generate_corpus)
    parser.output("root", "where the data directories and the audio go")
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.tasks.speaker.data import preparation

    for data in preparation.generate_data(args.root, experiment_of(args)):
        print(describe(data) + ", synthetic speech")


def download_corpus(argv: list[str]) -> None:
    """Download Mini LibriSpeech.

    It is checked against its published checksums and unpacked, and its folder is printed.
    An interrupted download goes on from where it ended. Archives that you put in DIRECTORY are used as they are.

    Example:
      subtools download-corpus mini-librispeech downloads
    """
    from subtools.corpora import librispeech

    parser = Parser(download_corpus)
    parser.positional("name", "mini-librispeech (460 MB, CC BY 4.0)", str, choices=["mini-librispeech"])
    parser.output("directory", "where it goes")
    parser.option("--url", "the folder of the archives, for a mirror", default=librispeech.MINI_URL)
    args = parser.parse(argv)
    print(librispeech.download_mini(args.directory, args.url))


def make_trials(argv: list[str]) -> None:
    """Draw verification trials from a data directory.

    The trials are distinct, and at most half of them are targets.
    Pairs from one session (by utt2session, utt2uniq, or the recording of a segment) are left out. If no speaker
    has two sessions they are used, with a warning, unless --same-session is false.

    Example:
      subtools make-trials --max-trials 20000 --same-gender true data/test data/test/trials
    """
    from subtools.corpora import pairing

    parser = Parser(make_trials)
    parser.input("data", "a data directory")
    parser.output("trials", "the list to write, or -", str)
    parser.option("--max-trials", "the most trials to draw", positive, pairing.MAX_TRIALS)
    parser.option("--same-gender", "pair only speakers of one gender, by spk2gender", boolean, False)
    parser.section()
    parser.option("--same-session", "also pair utterances of one session", boolean)
    parser.option("--seed", "seed of the draw", natural, 1024)
    parser.input("--classes", "instead, hold each utterance against each class of this spk2utt", metavar="FILE")
    args = parser.parse(argv)
    if args.max_trials < 2:
        parser.error("--max-trials must be 2 or more")

    from subtools.kaldi.datadir import DataDir
    from subtools.kaldi.trials import write_trials

    options = {name: getattr(args, name) for name in ("max_trials", "same_gender", "same_session", "seed")}
    data = DataDir(args.data)
    trials = pairing.class_trials(data, args.classes) if args.classes else pairing.make_trials(data, **options)
    write_trials(args.trials, trials)
    if args.trials != "-" and trials.values is not None:
        print(f"{args.trials}: {counted(len(trials), 'trial')}, {counted(int(trials.values.sum()), 'target')}")
