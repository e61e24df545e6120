"""The tools that work on a trained model."""

import json
import logging
from typing import TYPE_CHECKING, Any

from subtools.cli.parsing import (
    MODEL,
    Arguments,
    Parser,
    boolean,
    experiment_if_given,
    experiment_of,
    first_given,
    jobs_of,
    positive,
    share,
)
from subtools.errors import counted, first_few
from subtools.files import absolute

if TYPE_CHECKING:  # using a model loads no settings of training
    from subtools.tasks.speaker.experiment import Experiment
    from subtools.tasks.speaker.model import extraction

log = logging.getLogger(__name__)


def _choice_options(parser: Parser) -> None:
    parser.section()
    parser.option("--epoch", "use <epoch>.params", default="final")
    parser.option("--position", "the layer to read (default: the model's own)", choices=["near", "near_affine", "far"])
    parser.option("--trust-blueprint", "run the Python code in someone else's model", boolean, False)


def _extraction_options(parser: Parser, source: str, experiment: str) -> None:
    """The options of a tool that extracts x-vectors. Declare them last, as they begin the rare ones."""
    _choice_options(parser)
    parser.experiment_options(f"an experiment's YAML file, for its {experiment}")
    parser.option("--source", source, default="auto", choices=["auto", "feats", "audio"])
    unrecorded = "what features with no frontend.json have been through: nothing, or the model's CMN and VAD"
    parser.option("--unrecorded", unrecorded, default="raw", choices=["raw", "normalized"])
    parser.option("--detect-speech", "cut long pauses and digital silence out of audio (default: true)", boolean)
    parser.precision_option()
    parser.device_options("the GPUs that the jobs take in turn")
    parser.job_options()


def _extraction_of(args: Arguments, experiment: "Experiment | None") -> "extraction.ExtractOptions":
    from subtools.tasks.speaker.model import extraction

    names = ("epoch", "position", "source", "unrecorded", "use_gpu", "gpu_id", "trust_blueprint", "precision")
    detect = first_given(args.detect_speech, experiment is None or experiment.extract.detect_speech)
    return extraction.ExtractOptions(**{name: getattr(args, name) for name in names}, detect_speech=detect)


def average_checkpoints(argv: list[str]) -> None:
    """Average the weights of several epochs.

    It writes MODEL/<name>.params, which `extract --epoch <name>` uses.

    Example:
      subtools average-checkpoints --last 5 exp/model
    """
    parser = Parser(average_checkpoints)
    parser.input("model", "a model directory")
    parser.option("--last", "average the last epochs", positive)
    parser.option("--epochs", "or those listed with commas", metavar="A,B,...")
    parser.option("--name", "of the result", default="average")
    args = parser.parse(argv)
    if bool(args.last) == bool(args.epochs):
        parser.error("give either --last or --epochs")

    from subtools.tasks.speaker.model import averaging
    from subtools.tasks.speaker.model.description import ModelDescription

    model = ModelDescription(args.model)
    epochs = args.epochs.split(",") if args.epochs else averaging.last_epochs(model, args.last)
    print(f"{averaging.average_epochs(model, epochs, args.name)}: the mean of epochs {first_few(epochs, 20)}")


def extract(argv: list[str]) -> None:
    """Compute an x-vector for each utterance.

    It writes OUT/xvector.scp. A file's id is its path below the folder, without the suffix. Of a data directory, the
    features are used if there are any; only the front-end steps that they lack are applied.
    An utterance of over 10,000 frames, or a Conformer's 300, is cut into equal pieces, whose embeddings are averaged.

    Example:
      subtools extract campplus ~/recordings exp/xvectors
      subtools extract --nj 4 exp/model data/test exp/xvectors/test
    """
    parser = Parser(extract)
    parser.input("model", MODEL)
    parser.input("data", "a folder of audio, one audio file, or a data directory")
    parser.output("out", "the directory to write")
    _extraction_options(parser, "auto is feats.scp if there is one", "max_bad and extract.detect_speech")
    args = parser.parse(argv)

    from subtools.tasks.speaker.model import extraction
    from subtools.tasks.speaker.published import resolve_model

    experiment = experiment_if_given(args)
    options, jobs = _extraction_of(args, experiment), jobs_of(args, experiment)
    done = extraction.extract(resolve_model(args.model), args.data, args.out, options, jobs)
    print(f"{args.out / 'xvector.scp'}: {counted(done, 'vector')}")


def test_model(argv: list[str]) -> None:
    """Measure a model's error rates on your recordings.

    It writes OUT/results.json and OUT/report.html. Nothing is trained or fitted.
    Of a corpus with a test part, that part is used; of any other, every speaker. The trials are the corpus's own, or
    else are drawn. They are scored with the model's own back end, if it has one, and by plain cosine.

    Example:
      subtools test-model campplus ~/recordings exp/campplus
      subtools test-model --trials my.trials --backend exp/backend exp/model data/test exp/tested
    """

    parser = Parser(test_model)
    parser.input("model", MODEL)
    parser.input("corpus", "a folder of <speaker>/<audio>, a manifest, a data directory or a known corpus")
    parser.output("out", "the directory to write")
    parser.input("--trials", "a list with labels, whose ids are utterances or the ends of their paths")
    meaning = "a directory from train-backend, a model that has a back end, or `none` for plain cosine; repeatable"
    parser.input("--backend", meaning, str, default=[], action="append", metavar="DIR")
    parser.json_option()
    _extraction_options(parser, "auto is the audio if there is any", "section `corpus` and the metrics of `score`")
    args = parser.parse(argv)

    from subtools.backend.backend import Backend
    from subtools.corpora.corpus import safe_id
    from subtools.recipes.run_records import RunRecord, corpus_facts
    from subtools.reports.tables import speaker_results_text
    from subtools.tasks.speaker.evaluation.test_model import measure_model
    from subtools.tasks.speaker.model.description import ModelDescription
    from subtools.tasks.speaker.published import resolve_backend, resolve_model

    backends = {}
    for name in args.backend:
        if name == "none":
            backends["cosine"] = Backend()
        else:
            backends[safe_id(absolute(name).name)] = Backend.load(resolve_backend(name))
    if len(backends) < len(args.backend):
        parser.error("results go by the back ends' last names, and two of those are the same; rename a folder")
    if any(change.startswith("score.backends") for change in args.set):
        log.warning("score.backends is passed over, as nothing is fitted; see train-backend and --backend")
    experiment = experiment_of(args, max_bad=args.max_bad)
    options, jobs = _extraction_of(args, experiment), jobs_of(args, experiment)
    model = resolve_model(args.model)
    record = measure_model(
        model, args.corpus, args.out, experiment, trials=args.trials, backends=backends, options=options, jobs=jobs
    )
    facts = {"corpus": corpus_facts(args.corpus, [args.out]), "model": ModelDescription(model).identity(args.epoch)}
    RunRecord.new_in(args.out).begin(["subtools", "test-model", *argv], experiment, args.out, **facts)
    print(json.dumps(record, indent=2) if args.json else speaker_results_text(record, args.out / "results.json"))


def check_labels(argv: list[str]) -> None:
    """Find wrong speaker labels and duplicates in a corpus.

    It also lists recordings with a second voice, and speakers who are probably one person.
    Likeness is on the corpus's own scale: 0 is usual between two speakers, and 1 within one. The lists also go to
    OUT/findings.json. A second call reuses the x-vectors, so other limits are quick to try.

    Example:
      subtools check-labels --clean data/train_clean campplus ~/recordings exp/labels
    """
    from subtools.backend.label_checks import Limits

    parser, usual = Parser(check_labels), Limits()
    parser.input("model", MODEL + "; best one that was not trained on these labels")
    parser.input("corpus", "a folder of <speaker>/<audio>, a manifest, a data directory or a known corpus")
    parser.output("out", "the directory to write")
    parser.output("--clean", "also write this data directory, without those recordings and with people joined")
    parser.option("--misfit", "a recording that is less like its speaker is mislabelled", share, usual.misfit)
    parser.option("--lead", "and so is one that another speaker fits better by this much", share, usual.lead)
    parser.option("--same", "two speakers who are this alike are one person", share, usual.same)
    parser.json_option()
    _extraction_options(parser, "auto is the audio if there is any", "section `corpus`")
    args = parser.parse(argv)

    from subtools.tasks.speaker.data.check_labels import findings_text
    from subtools.tasks.speaker.evaluation.check_corpus import check_corpus
    from subtools.tasks.speaker.model.description import ModelDescription
    from subtools.tasks.speaker.published import resolve_model

    experiment, model = experiment_of(args, max_bad=args.max_bad), ModelDescription(resolve_model(args.model))
    options, jobs = _extraction_of(args, experiment), jobs_of(args, experiment)
    limits = Limits(args.misfit, args.lead, args.same)
    findings, data = check_corpus(model, args.corpus, args.out, experiment, options, jobs, limits, args.clean)
    print(json.dumps(findings, indent=2) if args.json else findings_text(findings, data))


def info(argv: list[str]) -> None:
    """Check a model, and describe it.

    It shows the network, the front end, the back end and the thresholds.

    Example:
      subtools info campplus
    """

    parser = Parser(info)
    parser.input("model", MODEL)
    parser.json_option()
    args = parser.parse(argv)

    from subtools.tasks.speaker.model import summary
    from subtools.tasks.speaker.published import resolve_model

    facts = summary.summarize(resolve_model(args.model))
    print(json.dumps(facts, indent=2) if args.json else summary.summary_text(facts))


def export(argv: list[str]) -> None:
    """Write a model as ONNX, or an aligner for StyleTTS.

    For a speaker model, OUT gets model.onnx, with the front end and back end beside it, and works like MODEL without
    torch. The graph takes features [batch, frames, bins], and is checked against PyTorch at ten other shapes.

    For a model of the asr recipe, OUT gets aligner.pth and config.yml, in the format of AuxiliaryASR.

    Example:
      subtools export campplus exp/onnx
      subtools export --int8 true --data data/dev exp/model exp/int8
      subtools export exp/aligner StyleTTS2/Utils/mine
    """
    parser = Parser(export)
    parser.input("model", MODEL)
    parser.output("out", "the directory to make")
    parser.option("--int8", "smaller and faster, and approximate", boolean, False)
    parser.input("--data", "speech to check on, and to set a ResNet's int8 ranges (default: synthetic)")
    parser.json_option()
    _choice_options(parser)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.models.directory import ModelDir
    from subtools.tasks.speaker.published import resolve_model

    model = resolve_model(args.model)
    if ModelDir(model).manifest().get("task") == "asr":
        if args.int8 or args.data or args.position:
            parser.error("--int8, --data and --position are for speaker models")
        from subtools.tasks.asr import auxiliary_asr

        paths = auxiliary_asr.export(model, args.out, args.epoch)
        print(json.dumps(paths) if args.json else "\n".join(f"{name}: {path}" for name, path in paths.items()))
        return

    from subtools.tasks.speaker.model.export import export as export_model

    data = DataDir(args.data) if args.data else None
    options = {"epoch": args.epoch, "position": args.position, "int8": args.int8, "trusted": args.trust_blueprint}
    record: dict[str, Any] = export_model(model, args.out, data=data, **options)
    lines = [f"{args.out / 'model.onnx'}: in float32, within {record['error']:.1e} of PyTorch"]
    if drift := record.get("int8_cosine"):
        lines += [f"cosine of int8 to float32, on {drift['on']}: mean {drift['mean']:.4f}, least {drift['least']:.4f}"]
        if drift["mean"] < 0.99:
            log.warning("int8 moves this model's embeddings far; measure its error rate before using it")
    print(json.dumps(record) if args.json else "\n".join(lines))
