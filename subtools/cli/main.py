"""`subtools TOOL`: finds the tool, imports only what it needs, and prints a user's mistake without a traceback."""

import atexit
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from subtools import __version__
from subtools.errors import SubtoolsError, describe, suggestion
from subtools.files.guard import guarding
from subtools.system.memory import memory_errors

# By module: a heading, and each tool's summary. A tool is the module's function of the same name.
TOOLS = {
    "setup": (
        "Getting started",
        {"new-recipe": "make a recipe folder of your own", "doctor": "report devices, codecs, extras and schedulers"},
    ),
    "corpora": (
        "Getting data",
        {
            "import-corpus": "make a data directory from a folder, a manifest or a known corpus",
            "prepare-data": "make train and test directories, with trials, from any corpus",
            "generate-corpus": "synthesise the demo corpus",
            "download-corpus": "fetch Mini LibriSpeech",
            "make-trials": "draw verification trials",
        },
    ),
    "data": (
        "Data directories",
        {
            "validate-data": "name every fault",
            "fix-data": "repair, with a backup",
            "summarize-data": "show speakers, hours, durations and rates",
            "subset-data": "keep some utterances or speakers",
            "combine-data": "join directories",
            "split-data": "cut into parts of equal length",
            "split-speakers": "cut into train and test by speaker",
            "prefix-data": "add a prefix to the ids",
            "relocate-data": "change the paths after files have moved",
        },
    ),
    "features": (
        "Features",
        {
            "make-features": "compute fbank, MFCC or other features",
            "declare-features": "record how Kaldi made a directory's features",
            "make-spectrograms": "compute mel spectrograms, as the other tasks take them",
            "compute-vad": "find the voiced frames",
            "normalize-features": "apply sliding CMN and drop unvoiced frames",
            "segment-speech": "cut a data directory's audio at its pauses",
            "compute-durations": "decode the audio and write utt2dur",
        },
    ),
    "archives": (
        "Archives",
        {
            "copy-archive": "copy, and convert between text, binary and compressed",
            "show-archive": "list entries with their shapes",
            "plot-features": "draw a feature matrix and its VAD",
        },
    ),
    "egs": (
        "Examples",
        {
            "augment-data": "write a copy with noise, reverberation or another speed",
            "filter-data": "drop short utterances and small speakers",
            "make-egs": "cut training chunks",
        },
    ),
    "development": (
        "Development sets",
        {
            "hold-out-dev": "move some training speakers to a development set",
            "degrade-data": "write short, noisy, reverberant and telephone copies, with trials",
        },
    ),
    "training": ("Training", {"train": "train or resume a model, on one device or many"}),
    "models": (
        "Models",
        {
            "average-checkpoints": "average the weights of several epochs",
            "extract": "compute x-vectors",
            "test-model": "measure any model on any corpus, with a report",
            "check-labels": "find wrong labels, duplicates, and speakers who are one person",
            "info": "check and describe a model",
            "export": "write a model as ONNX",
        },
    ),
    "adaptation": (
        "Adapting a model",
        {
            "cut-pieces": "write augmented chunks of a training set, to fit back ends to",
            "choose-adaptation": "choose a network and a back end on development speakers, and test them",
        },
    ),
    "published": (
        "Published models",
        {"list-models": "list those that work by name", "import-model": "take in another toolkit's model"},
    ),
    "speakers": (
        "Using a model",
        {
            "verify": "say whether two recordings are of one speaker",
            "enroll": "add speakers to a store",
            "list-store": "list a store's speakers",
            "identify": "name the enrolled speaker of a recording",
        },
    ),
    "diarization": (
        "Who spoke when",
        {
            "diarize": "label each speaker's turns in recordings",
            "score-diarization": "DER with its parts, and JER",
            "tune-diarization": "choose the thresholds on development recordings",
            "cluster-segments": "diarize from x-vectors and their segments",
            "cluster-speakers": "group unlabelled recordings by speaker",
            "prepare-conversations": "make data directories from audio and RTTM files",
        },
    ),
    "scoring": (
        "Scoring",
        {
            "train-backend": "fit transforms, PLDA, a cohort, calibration and thresholds",
            "adapt-plda": "adapt a PLDA file to unlabelled vectors",
            "score": "score trials",
            "rank-speakers": "find the best enrolled speakers for each test vector",
            "train-fusion": "fit a fusion, or the calibration of one system, on score lists",
            "fuse-scores": "apply it",
        },
    ),
    "results": (
        "Results",
        {
            "metrics": "EER, DCF, Cllr, Cavg and confidence intervals",
            "evaluate": "try an experiment's back ends, and write results.json and a report",
            "compare-runs": "say whether runs really differ, and in which settings",
            "show-results": "print results.json as a table",
        },
    ),
    "asr": (
        "Phoneme recognition",
        {
            "prepare-asr": "make data directories from transcribed speech",
            "filter-asr": "drop utterances that cannot be trained on",
            "make-asr-egs": "turn transcripts into symbols",
            "decode-asr": "write posteriors, hypotheses and alignments",
            "score-asr": "count substitutions, deletions and insertions",
            "transcribe": "write a recording's phones or words, as CTM and TextGrid",
            "align": "find the times of a transcript's words and phones",
        },
    ),
    "audio_text": (
        "Audio and text",
        {
            "prepare-audio-text": "make data from shards, caption tables or labelled sounds",
            "filter-audio-text": "drop clips without a caption or readable audio",
            "pack-audio-text": "write a data directory as WebDataset shards",
            "make-audio-text-egs": "gather the examples and the tokenizer",
            "embed-audio-text": "embed sounds, captions and class prompts",
            "score-audio-text": "R@k, mAP@10 and zero-shot accuracy",
            "search-sounds": "find the sounds that a sentence describes",
            "label-sounds": "give each sound one of a list of classes",
            "import-clap": "take in a published CLAP",
        },
    ),
    "active_speaker": (
        "Active speaker detection",
        {
            "prepare-faces": "make face tracks from videos with AVA's annotations",
            "pack-faces": "store each track's faces as a matrix",
            "filter-faces": "drop short and unreadable tracks",
            "make-face-egs": "cut tracks into windows",
            "detect-speakers": "score each face in each frame",
            "score-faces": "AVA's mAP, and pictures of the scores",
            "mark-speakers": "find the faces of a video, and show who is speaking",
        },
    ),
    "vision_language": (
        "Vision and language",
        {
            "prepare-regions": "convert region features and annotations",
            "find-hard-negatives": "list each training image's nearest",
            "filter-regions": "drop the test images from training",
            "make-region-egs": "gather the tasks and the tokenizer",
            "inspect-regions": "print four samples' shapes, and plot their masks",
            "predict-regions": "ground phrases, or score images for captions",
            "score-regions": "grounding accuracy and retrieval R@k",
        },
    ),
    "recipes": (
        "Recipes and jobs",
        {
            "show-config": "print an experiment with all its defaults",
            "repeat-run": "run again what a folder has on record",
            "submit": "run a job array here, on Slurm or on Grid Engine",
            "stage": "",
            "was-trained-on": "",
            "run-job": "",
        },
    ),
}


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return super().format(record).replace("{level}", level, 1)


def _overview() -> str:
    lines = ["usage: subtools TOOL [options] ...", "`subtools TOOL --help` explains a tool, with an example."]
    for heading, tools in TOOLS.values():
        lines += ["", heading, *(f"  {name:<23}{summary}" for name, summary in tools.items() if summary)]
    return "\n".join(lines)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if len(arguments) > 1 and arguments[0].replace("_", "-").startswith("--local-rank="):
        arguments[:2] = arguments[1], arguments[0]  # torch.distributed.launch puts it before the tool
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        print(_overview(), file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    if arguments[0] == "--version":
        print(f"subtools {__version__}")
        return 0
    tool = arguments[0].replace("_", "-")
    modules = {name: module for module, (_, tools) in TOOLS.items() for name in tools}
    if tool not in modules:
        print(f"subtools: error: unknown tool {arguments[0]}; {suggestion(tool, modules)}", file=sys.stderr)
        return 2
    handler, logger = logging.StreamHandler(), logging.getLogger("subtools")
    handler.setFormatter(_Formatter(f"{tool}: {{level}}%(message)s"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    if argv is None:
        _own_process(uses_blas=modules[tool] in ("scoring", "results"))
    try:
        command = getattr(importlib.import_module(f"subtools.cli.{modules[tool]}"), tool.replace("-", "_"))
        # A stage's record is named, read and rewritten by design.
        with guarding(tool, [] if modules[tool] == "recipes" else arguments[1:]), memory_errors():
            status = command(arguments[1:]) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        logger.error("interrupted")
        return 128 + signal.SIGINT
    except (SubtoolsError, OSError) as error:
        if os.environ.get("SUBTOOLS_TRACEBACK"):
            raise
        logger.error("%s", describe(error))
        return 1


def _own_process(*, uses_blas: bool) -> None:
    """Settings for the whole process, which a program that calls `main` makes for itself."""
    if not uses_blas:  # numpy's threads would only spin against those of torch and of other jobs
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Full collections find little, and walking over torch's objects would take a fifth of its import and of the exit.
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are removed
    sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    if os.environ.get("SUBTOOLS_RECIPE_PID") == str(os.getppid()):
        from subtools.system.processes import end_with_parent

        end_with_parent(signal.SIGTERM)
