"""Tools from vectors to scores."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from subtools.cli.parsing import Arguments, Parser, boolean, positive, probability, specifier
from subtools.errors import SubtoolsError, counted

if TYPE_CHECKING:
    from subtools.backend.backend import Backend
    from subtools.backend.vectors import Vectors

log = logging.getLogger(__name__)

_VECTORS = "an scp, an archive, or a directory that `extract` wrote"


def _adaptation_options(parser: Parser) -> None:
    parser.option("--mean-diff-scale", "aplda: weight of the mean's shift in the covariance (default: 1)", float)
    parser.option("--within-covar-scale", "aplda: within-speaker share of excess variance (default: 0.7)", float)
    parser.option("--between-covar-scale", "aplda: its between-speaker share (default: 0.3)", float)


def _refuse_idle_options(parser: Parser, args: Arguments) -> None:
    """Refuse an option of `train-backend` that would have no effect without another."""
    normalized = args.score_norm in ("snorm", "asnorm") or (args.cohort and not args.score_norm)
    for needed, is_there, names in (
        ("--dev", args.dev, "dev_trials dev_enroll_map quality degrade calibration_prior far c_fa"),
        ("--degrade", args.degrade, "noise rirs"),
        ("--adapt", args.adapt, "adaptation mean_diff_scale within_covar_scale between_covar_scale"),
        ("--score-norm snorm or asnorm", normalized, "cohort top_n cross_select cohort_type cohort_size"),
        ("--scorer plda", args.scorer == "plda", "plda_iterations"),
        ("lda in --transforms", "lda" in (args.transforms or ""), "lda_dim"),
        ("nap in --transforms", "nap" in (args.transforms or ""), "nap_dim"),
    ):
        given = [name for name in names.split() if getattr(args, name) is not None]
        if given and not is_there:
            parser.error(f"--{given[0].replace('_', '-')} has no effect without {needed}")


def train_backend(argv: list[str]) -> None:
    """Fit a back end, such as PLDA, to x-vectors.

    Its steps are transforms, then cosine or PLDA, then score normalisation, then calibration and thresholds.
    --adapt, --cohort and --dev take vectors, or a data directory, which is embedded with the same model.
    For a threshold that also holds on short, noisy and telephone audio, add --degrade 8.

    Example:
      subtools train-backend --scorer plda exp/train data/train/utt2spk exp/backend
      subtools train-backend --transforms submean-lda-norm --scorer plda --cohort data/train --dev data/dev \\
        exp/xvectors/train/xvector.scp data/train/utt2spk exp/backend
    """

    parser = Parser(train_backend)
    parser.input("xvectors", _VECTORS, specifier)
    parser.input("utt2spk", "their speakers")
    parser.output("backend", "the directory to write")
    parser.option(
        "--transforms",
        "none, or a-b-c of submean (the default), lda, nap, wccn, telephone, whiten, pca, norm, sqrtnorm",
    )
    parser.option("--scorer", "what compares two vectors (default: cosine)", choices=["cosine", "plda"])
    parser.option("--lda-dim", "dimensions that LDA keeps (default: 150)", positive)
    parser.option("--nap-dim", "directions that NAP removes (default: 16)", positive)
    parser.option("--plda-iterations", "of EM (default: 10)", positive)
    parser.section("adaptation")
    parser.input("--adapt", "unlabelled vectors of the target domain", specifier, metavar="VECTORS")
    parser.option("--adaptation", "how to use them (default: aplda for PLDA, else coral)", choices=["aplda", "coral"])
    _adaptation_options(parser)
    parser.section("score normalisation")
    parser.input(
        "--cohort", "the cohort; implies AS-norm (default: the training vectors)", specifier, metavar="VECTORS"
    )
    parser.option("--score-norm", "the kind (default: none)", choices=["none", "snorm", "asnorm"])
    parser.option("--top-n", "cohort scores that AS-norm keeps for each side (default: 300)", positive)
    parser.option("--cross-select", "choose them by the other side's ranking", boolean)
    parser.option("--cohort-type", "means, or single vectors (default: speakers)", choices=["speakers", "utterances"])
    parser.option("--cohort-size", "a larger cohort is sampled down to this (default: 6000)", positive)
    parser.section("calibration and thresholds")
    parser.input("--dev", "development vectors, for calibration and thresholds", specifier, metavar="VECTORS")
    parser.input("--dev-trials", "their trials (default: the file `trials` in --dev)")
    parser.input("--dev-enroll-map", "models of several utterances in those trials")
    measures = "also calibrate by duration, norm, cohort or conditions, with commas"
    parser.option("--quality", measures, lambda text: text.split(","))
    parser.option("--degrade", "calibrate by conditions, on N degraded copies of each in --dev", positive, metavar="N")
    parser.input("--noise", "a folder or data directory of noises for those (default: generated ones)")
    parser.input("--rirs", "the same, of room impulse responses")
    parser.option("--calibration-prior", "the weight of targets in the fit (default: 0.5)", probability)
    parser.option("--far", "decide at this false-accept rate (default: at the EER, and identify at 0.01)", probability)
    parser.option("--c-fa", "or decide as if a false accept cost this many misses", float)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.backend.settings import BackendSettings
    from subtools.settings import setting_types, validated
    from subtools.tasks.speaker.evaluation import train_backend as fitting

    _refuse_idle_options(parser, args)
    if args.dev and not args.dev_trials and not Path(args.dev, "trials").is_file():
        parser.error(f"{args.dev} has no file `trials`; name the development trials with --dev-trials")
    implied = {"score_norm": "asnorm"} if args.cohort else {}
    if args.adapt:
        implied["adaptation"] = "aplda" if args.scorer == "plda" else "coral"
    given = {name: value for name in setting_types(BackendSettings) if (value := getattr(args, name)) is not None}
    settings = validated(BackendSettings, implied | given, "options")
    dev = None
    if args.dev:
        trials = args.dev_trials or Path(args.dev, "trials")
        dev = fitting.Development(args.dev, trials, args.dev_enroll_map, args.noise, args.rirs, bool(args.far))
    backend, count = fitting.train_backend(
        args.xvectors, args.utt2spk, args.backend, settings, adapt=args.adapt, cohort=args.cohort, dev=dev
    )
    parts = [*settings.transforms, settings.scorer, settings.score_norm, "calibration" if dev else "none"]
    described = ", ".join(part for part in parts if part != "none")
    print(f"{args.backend}: {described}, from {counted(count, 'vector')}")
    if marks := backend.thresholds:
        print(f"thresholds: {marks['eer']:.3f} at the EER, {marks['far']:.3f} at {marks['far_rate']:.2%} false accepts")


def adapt_plda(argv: list[str]) -> None:
    """Adapt a PLDA model to another domain.

    The model is a file, which may be Kaldi's, or a back end, whose transforms are then applied to the vectors.
    aplda is the method of ivector-adapt-plda, whose default shares are 0.3 and 0.7. It needs no labels, nor do coral
    and coral+. The others blend the model with an in-domain one: give --utt2spk or --in-domain-plda.

    Example:
      subtools adapt-plda exp/plda ark:in_domain.ark exp/plda_adapted
      subtools adapt-plda --method lip --utt2spk data/calls/utt2spk exp/backend exp/calls exp/backend_calls
    """

    parser = Parser(adapt_plda)
    parser.input("plda", "a PLDA file, or a directory from train-backend")
    parser.input("vectors", "of the new domain; for a file, after the transforms that it was trained behind", specifier)
    parser.output("out", "the file or directory to write")
    methods = ["aplda", "coral", "coral+", "lip", "lip-reg", "cip", "cip-reg"]
    parser.option("--method", "how to adapt", str.lower, "aplda", choices=methods)
    parser.input("--utt2spk", "the speakers of the vectors, or of some, to train the in-domain model on")
    parser.input("--in-domain-plda", "or that model's file; lip and lip-reg then take nothing from the vectors")
    parser.option("--weight", "w in the method's formula (default: coral 1, coral+ 0.8, lip 0.4, cip 0.5)", float)
    _adaptation_options(parser)
    parser.pipes_option()
    args = parser.parse(argv)

    from subtools.backend import adapt_plda as adapting
    from subtools.backend.plda_adaptation import METHODS
    from subtools.backend.settings import BackendSettings
    from subtools.settings import validated

    names = ("mean_diff_scale", "within_covar_scale", "between_covar_scale")
    method, labelled = METHODS.get(args.method), ("utt2spk", "in_domain_plda")
    is_supervised = method and method.supervised
    for name in (*(names if method else ["weight"]), *(() if is_supervised else labelled)):
        if getattr(args, name) is not None:
            parser.error(f"--{name.replace('_', '-')} has no effect with --method {args.method}")
    if is_supervised and bool(args.utt2spk) == bool(args.in_domain_plda):
        parser.error(f"--method {args.method} needs either --utt2spk or --in-domain-plda")
    if method and args.weight is not None:
        if not 0 <= args.weight <= 1:
            parser.error(f"--weight is {args.weight:g}, but should lie from 0 to 1")
        method = method._replace(weight=args.weight)
    given = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    settings = validated(BackendSettings, given, "options")
    scales = [getattr(settings, name) for name in names]
    adapting.adapt_plda(
        args.plda, args.vectors, args.out, method, scales, utt2spk=args.utt2spk, in_domain=args.in_domain_plda
    )
    print(args.out)


def _scoring_options(parser: Parser) -> None:
    parser.input("enroll", _VECTORS, specifier)
    parser.input("test", "the same", specifier)
    parser.input("--backend", "a directory from train-backend, or a model that has a back end, such as campplus")
    parser.input("--enroll-map", "lines of `model utterance ...`, one or several for each model")
    parser.section("options for Kaldi's files, in place of --backend")
    parser.input("--plda", "a PLDA file")
    parser.input("--mean", "first subtract this vector, such as mean.vec")
    parser.input("--transform", "then apply this matrix, such as transform.mat")
    parser.option(
        "--length-norm", "then scale to length 1, or to sqrt(dim) as Kaldi does", choices=["norm", "sqrtnorm"]
    )
    parser.section("options")
    parser.pipes_option()


def _scoring_inputs(args: Arguments, *, allow_missing: bool = False) -> "tuple[Backend, Vectors, Vectors]":
    from subtools.backend.backend import Backend
    from subtools.backend.kaldi_files import backend_of_files
    from subtools.backend.scoring import enrolled
    from subtools.backend.vectors import read_vectors
    from subtools.kaldi.enrollment import read_enrollment
    from subtools.tasks.speaker.published import resolve_backend

    if args.backend and (args.plda or args.mean or args.transform or args.length_norm):
        raise SubtoolsError("a --backend has its own PLDA and transforms; give either it or those files")
    if args.backend:
        backend = Backend.load(resolve_backend(args.backend))
    else:
        backend = backend_of_files(args.mean, args.transform, args.length_norm, args.plda)
    enroll = read_vectors(args.enroll)
    test = enroll if args.test == args.enroll else read_vectors(args.test)
    if args.enroll_map:
        enroll = enrolled(enroll, read_enrollment(args.enroll_map), str(args.enroll_map), allow_missing=allow_missing)
    return backend, enroll, test


def score(argv: list[str]) -> None:
    """Score trials, by cosine or with a back end.

    It writes `enroll test score` for each trial.

    Example:
      subtools score data/test/trials exp/test exp/test exp/scores
      subtools score --backend exp/backend data/test/trials test/xvector.scp test/xvector.scp exp/scores
      subtools score --plda plda --mean mean.vec --transform transform.mat --length-norm sqrtnorm trials a.scp b.scp -
    """
    parser = Parser(score)
    parser.input("trials", "pairs of ids, with or without labels")
    _scoring_options(parser)
    parser.output("scores", "the list to write, or -", str)
    parser.option("--calibrated", "give log-likelihood ratios, if the back end is calibrated", boolean, True)
    parser.option("--allow-missing", "leave out trials whose vectors are missing", boolean, False)
    args = parser.parse(argv)

    from subtools.backend.scoring import score_trials
    from subtools.kaldi.trials import read_trials, write_scores
    from subtools.system.processes import reuse_freed_memory

    reuse_freed_memory()
    trials = read_trials(args.trials)
    backend, enroll, test = _scoring_inputs(args, allow_missing=args.allow_missing)
    options = {"calibrated": args.calibrated, "allow_missing": args.allow_missing}
    trials, scores = score_trials(backend, trials, enroll, test, **options)
    write_scores(args.scores, replace(trials, values=scores))
    log.info("scored %s", counted(len(trials), "trial"))


def rank_speakers(argv: list[str]) -> None:
    """Find the best enrolled speakers for each test vector.

    It prints `test decision best score second score ...`, with <unknown> below the threshold.
    By default, the back end's false-accept rate holds for a stranger's tries at all the enrolled speakers together.

    Example:
      subtools rank-speakers --backend exp/backend --enroll-map data/enroll/spk2utt --top-k 3 enroll.scp test.scp
    """
    parser = Parser(rank_speakers)
    _scoring_options(parser)
    parser.option("--top-k", "speakers to list", positive, 5)
    parser.option("--threshold", "for each comparison: a number, eer or far; none always names the best")
    parser.json_option()
    args = parser.parse(argv)

    from subtools.backend.scoring import Scorer, best_matches, ranking_threshold

    backend, enroll, test = _scoring_inputs(args)
    threshold = ranking_threshold(backend, args.threshold, len(enroll))
    for key, (rows, scores) in zip(test.keys, best_matches(Scorer(backend, enroll, test), args.top_k), strict=True):
        top = [(enroll.keys[row], value) for row, value in zip(rows.tolist(), scores.tolist(), strict=True)]
        decision = top[0][0] if top[0][1] >= threshold else None
        if args.json:
            print(json.dumps({"test": key, "speaker": decision, "top": [{"speaker": k, "score": v} for k, v in top]}))
        else:
            print(key, decision or "<unknown>", *(f"{name} {value:.7g}" for name, value in top))


def train_fusion(argv: list[str]) -> None:
    """Fit a fusion or a calibration of score lists.

    Its weights turn one or more systems' scores into a log-likelihood ratio. Fit it on development trials.

    Example:
      subtools train-fusion data/dev/trials dev_ecapa.scores dev_resnet.scores exp/fusion
    """
    parser = Parser(train_fusion)
    parser.input("trials", "development trials, with labels")
    parser.input("scores", "each system's scores for them", nargs="+")
    parser.output("fusion", "the directory to write")
    parser.option("--calibration-prior", "the weight of targets in the fit", probability, 0.5)
    args = parser.parse(argv)

    from subtools.backend import fusion
    from subtools.kaldi.trials import read_trials

    fitted = fusion.train_fusion(read_trials(args.trials), args.scores, args.fusion, args.calibration_prior)
    terms = [f"{weight:+.4g} * {path}" for weight, path in zip(fitted.weights, args.scores, strict=True)]
    print(f"{args.fusion}: {fitted.offset:.4g}", *terms)


def fuse_scores(argv: list[str]) -> None:
    """Apply a fusion to the scores of other trials.

    Give the systems in the order in which the fusion was trained.

    Example:
      subtools fuse-scores exp/fusion test_ecapa.scores test_resnet.scores fused.scores
    """
    parser = Parser(fuse_scores)
    parser.input("fusion", "a directory from train-fusion")
    parser.input("scores", "each system's scores", nargs="+")
    parser.output("out", "the list to write, or -", str)
    args = parser.parse(argv)

    from subtools.backend import fusion
    from subtools.kaldi.trials import write_scores

    write_scores(args.out, fusion.fuse(args.fusion, args.scores))
