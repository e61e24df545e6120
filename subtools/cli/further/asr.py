"""The tools of the recognition recipe."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.cli.further.printing import print_counts, print_egs, print_results
from subtools.cli.parsing import Arguments, Parser, jobs_of, model_use, task_experiment
from subtools.files.text import printable, read_text
from subtools.tasks import require_extra

if TYPE_CHECKING:
    from subtools.tasks.asr.transcription import Transcriber, Transcript


def prepare_asr(argv: list[str]) -> None:
    """Make data directories from transcribed speech.

    It writes ROOT/train, ROOT/dev and ROOT/test. Without --corpus, the speech is synthetic.

    Example:
      subtools prepare-asr --corpus Data/train_list.txt data
    """
    parser = Parser(prepare_asr)
    parser.output("root", "the folder for the data directories")
    parser.experiment_options()
    meaning = "LibriSpeech, LJSpeech, spoken digits, path|transcript|speaker lists, or Kaldi data with `text`"
    parser.input("--corpus", meaning)
    args = parser.parse(argv)

    from subtools.tasks.asr import corpora
    from subtools.tasks.asr.experiment import Experiment

    experiment = task_experiment(args, Experiment)
    parts = corpora.prepare(args.corpus, args.root, experiment)
    print_counts({data.path: len(data.utterances) for data in parts}, "utterance")


def filter_asr(argv: list[str]) -> None:
    """Drop the utterances that cannot be trained on.

    OUT keeps those that have features and a transcript, and last at most egs.max_seconds.

    Example:
      subtools filter-asr data/train data/train_filtered
    """
    source = "a data directory with spectrograms and text"
    parser = Parser(filter_asr)
    parser.input("data", source)
    parser.output("out", "the data directory to make")
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.asr.egs import filter_utterances
    from subtools.tasks.asr.experiment import Experiment

    kept = filter_utterances(DataDir(args.data), args.out, task_experiment(args, Experiment))
    print_counts({args.out: kept}, "utterance")


def make_asr_egs(argv: list[str]) -> None:
    """Turn transcripts into symbols, and write the egs.

    EGS/log/guessed lists the words that no dictionary had.

    Example:
      subtools make-asr-egs --config egs/asr/conf/english.yaml --valid data/dev data/train_filtered exp/egs
    """
    parser = Parser(make_asr_egs)
    parser.egs_arguments("a data directory with spectrograms and text")
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.asr.egs import make_egs
    from subtools.tasks.asr.experiment import Experiment

    valid = DataDir(args.valid) if args.valid else None
    print_egs(args.egs, make_egs(DataDir(args.data), valid, args.egs, task_experiment(args, Experiment)))


def decode_asr(argv: list[str]) -> None:
    """Recognise the utterances of a data directory.

    It writes OUT/posteriors.scp and OUT/hyp, and for transcribed utterances OUT/ref and OUT/alignment.ctm.

    Example:
      subtools decode-asr --nj 4 exp/model data/test exp/model/test
    """
    parser = Parser(decode_asr)
    parser.model_arguments("a data directory with audio or spectrograms")
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.asr.decoding import decode
    from subtools.tasks.asr.experiment import Experiment

    require_extra("asr")
    use = model_use(args)
    done = decode(use, DataDir(args.data), args.out, jobs_of(args, use.experiment(Experiment)))
    print_counts({args.out / "hyp": done}, "utterance")


def score_asr(argv: list[str]) -> None:
    """Count substitutions, deletions and insertions.

    The error rate is counted as by Kaldi's compute-wer.
    For the folders of decode-asr, words are scored too if the units are characters, and alignments if the data has
    phones.ctm.

    Example:
      subtools score-asr --results exp/results.json exp/model/test
      subtools score-asr --reference data/test/text my_hypotheses
    """
    parser = Parser(score_asr)
    parser.input("decoded", "a folder that decode-asr wrote, or with --reference a table of hypotheses", nargs="+")
    parser.input("--reference", "a table of `utterance token ...`")
    parser.results_options()
    args = parser.parse(argv)

    from subtools.tasks.asr import scoring

    if args.reference:
        results = {str(path): scoring.error_rates(args.reference, path) for path in args.decoded}
    else:
        results = {path.name: scoring.score_folder(path) for path in args.decoded}
    note = "Rates and shares are in percent. error_rate is over the symbols, without spaces."
    print_results(args, "asr", results, note, [] if args.reference else args.decoded)


def transcribe(argv: list[str]) -> None:
    """Print a recording's phones or words.

    Their times go to OUT/<name>.ctm and OUT/<name>.TextGrid.
    A model of phones gives phones. One of characters also gives words, in OUT/<name>.words.ctm.

    Example:
      subtools transcribe exp/model interview.m4a out
    """
    args = _recording_parser(transcribe).parse(argv)
    _print_each(args, lambda model, audio: model.transcribe(audio))


def align(argv: list[str]) -> None:
    """Find when each word and phone of a transcript is said.

    It writes OUT/<name>.TextGrid, <name>.ctm and <name>.words.ctm.
    By default, the transcript is the .txt or .lab file with the recording's name.

    Example:
      subtools align --text "seven three one" exp/model digits.wav out
      subtools align exp/model recordings out
    """
    parser = _recording_parser(align)
    parser.option("--text", "the transcript itself")
    parser.input("--transcript", "a text file with the transcript")
    args = parser.parse(argv)
    if args.text is not None and args.transcript:
        parser.error("give either --text or --transcript")

    from subtools.tasks.asr.transcription import text_beside

    text = read_text(args.transcript) if args.transcript else args.text
    if text is not None and args.audio.is_dir():
        parser.error("for a folder, put each transcript in a .txt file beside its recording")

    _print_each(args, lambda model, audio: model.align(audio, text_beside(audio) if text is None else text))


def _recording_parser(tool: Callable[..., object]) -> Parser:
    parser = Parser(tool)
    parser.input("model", "a model directory of the asr recipe")
    parser.input("audio", "an audio or video file of any length, or a folder of audio files")
    parser.output("out", "the folder for the results")
    parser.option("--epoch", "the weights to use", default="final")
    parser.device_options("the GPU")
    return parser


def _print_each(args: Arguments, run: Callable[["Transcriber", Path], "Transcript"]) -> None:
    from subtools.inference.workers import ModelUse
    from subtools.tasks.asr.transcription import write_each

    require_extra("asr")
    use = ModelUse(args.model, args.epoch, use_gpu=args.use_gpu, gpu_id=args.gpu_id)
    for name, transcript in write_each(use, args.audio, args.out, run):
        print(printable(" ".join([name, *(interval.label for interval in transcript.words or transcript.symbols)])))
