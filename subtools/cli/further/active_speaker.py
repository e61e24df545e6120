"""The tools of the active-speaker recipe."""

from pathlib import Path

from subtools.cli.further.printing import print_counts, print_egs, print_results
from subtools.cli.parsing import Parser, jobs_of, model_use, share, task_experiment


def prepare_faces(argv: list[str]) -> None:
    """Make face tracks from videos with AVA's annotations.

    ROOT/train, ROOT/val and ROOT/test get a track for each utterance. Without --corpus, the faces are drawn.
    Faces and sounds that are cut out of videos, and the entity and timestamp indexes, go to ROOT/prepared.

    Example:
      subtools prepare-faces --corpus ava --set corpus.videos=films --nj 16 data
    """
    parser = Parser(prepare_faces)
    parser.output("root", "the folder for the data directories")
    parser.experiment_options()
    parser.input("--corpus", "AVA's annotations with their videos, the prepared layout, or GRID")
    parser.job_options()
    args = parser.parse(argv)

    from subtools.tasks.active_speaker.experiment import Experiment
    from subtools.tasks.active_speaker.preparation import prepare

    experiment = task_experiment(args, Experiment)
    counts = prepare(args.corpus, args.root, experiment, jobs_of(args, experiment))
    print_counts({args.root / split: count for split, count in counts.items()}, "track")


def pack_faces(argv: list[str]) -> None:
    """Store each track's faces as a matrix.

    DATA/feats.scp gets a row of grey pixels for each face. A track with a missing file is skipped and listed.

    Example:
      subtools pack-faces --set faces.size=112 --nj 16 data/train
    """
    parser = Parser(pack_faces)
    parser.input("data", "a data directory that prepare-faces made")
    parser.experiment_options()
    parser.job_options()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.active_speaker import egs
    from subtools.tasks.active_speaker.experiment import Experiment

    experiment = task_experiment(args, Experiment)
    done = egs.pack_faces(DataDir(args.data), experiment.faces, jobs_of(args, experiment))
    print_counts({args.data / "feats.scp": done}, "track")


def filter_faces(argv: list[str]) -> None:
    """Drop short and unreadable tracks.

    OUT keeps the tracks that were packed and have at least egs.min_frames.

    Example:
      subtools filter-faces data/train data/train_filtered
    """
    parser = Parser(filter_faces)
    parser.input("data", "a data directory with packed faces")
    parser.output("out", "the data directory to make")
    parser.experiment_options()
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.active_speaker.egs import filter_tracks
    from subtools.tasks.active_speaker.experiment import Experiment

    kept = filter_tracks(DataDir(args.data), args.out, task_experiment(args, Experiment).egs.min_frames)
    print_counts({args.out: kept}, "track")


def make_face_egs(argv: list[str]) -> None:
    """Cut face tracks into training windows.

    The windows have at most egs.clip_length frames, and cover every track whole.

    Example:
      subtools make-face-egs --valid data/val data/train_filtered exp/egs
    """
    parser = Parser(make_face_egs)
    parser.egs_arguments("a data directory with packed faces")
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.active_speaker.egs import make_egs
    from subtools.tasks.active_speaker.experiment import Experiment

    valid = DataDir(args.valid) if args.valid else None
    print_egs(args.egs, make_egs(DataDir(args.data), valid, args.egs, task_experiment(args, Experiment)))


def detect_speakers(argv: list[str]) -> None:
    """Score whether each face speaks, in each frame.

    It writes OUT/predictions.csv in AVA's format, and OUT/scores.scp with each head's scores.

    Example:
      subtools detect-speakers --batch-size 4 exp/model data/val exp/model/val
    """
    parser = Parser(detect_speakers)
    parser.model_arguments("a data directory with packed faces", batch_size=4)
    args = parser.parse(argv)

    from subtools.kaldi.datadir import DataDir
    from subtools.tasks.active_speaker.annotations import PREDICTIONS
    from subtools.tasks.active_speaker.detection import detect
    from subtools.tasks.active_speaker.experiment import Experiment

    use = model_use(args)
    done = detect(use, DataDir(args.data), args.out, jobs_of(args, use.experiment(Experiment)))
    print_counts({args.out / PREDICTIONS: done}, "track")


def score_faces(argv: list[str]) -> None:
    """Print AVA's mAP beside chance.

    For a folder of detect-speakers, it also scores each head and draws pictures there.

    Example:
      subtools score-faces --results exp/results.json exp/model/val
      subtools score-faces --truth val.csv predictions.csv
    """
    parser = Parser(score_faces)
    parser.input("found", "a folder that detect-speakers wrote, or with --truth a CSV of predictions", nargs="+")
    parser.input("--truth", "a CSV of annotations")
    parser.experiment_options("an experiment's YAML file, for its section `score`")
    parser.results_options()
    args = parser.parse(argv)

    from subtools.models.origin import read_origin
    from subtools.tasks.active_speaker import scoring
    from subtools.tasks.active_speaker.annotations import COMPOSED
    from subtools.tasks.active_speaker.experiment import Experiment

    settings = task_experiment(args, Experiment).score
    note = "In percent. Chance is the share of positive rows."
    if args.truth:
        results = {str(path): scoring.score_file(args.truth, path, settings) for path in args.found}
    else:
        results = {path.name: scoring.score_folder(path, settings) for path in args.found}
        note += f" Pictures: {args.found[0] / 'pictures'}"
        if any(Path(read_origin(path)["data"], COMPOSED).exists() for path in args.found):
            note += "\nThese scenes are composed from GRID's clips. This is not AVA."
    print_results(args, "active_speaker", results, note, [] if args.truth else args.found)


def mark_speakers(argv: list[str]) -> None:
    """Find the faces of a video, and show who is speaking.

    OUT/<name>.speakers.csv has the boxes, labels and scores in AVA's columns. OUT/<name>.speakers.mp4 shows them.

    Example:
      subtools import-model auto loconet_AVA.model loconet
      subtools mark-speakers loconet meeting.mp4 out
    """
    parser = Parser(mark_speakers)
    parser.input("model", "a model directory of the active_speaker recipe, or an imported LoCoNet")
    parser.input("video", "a video with sound")
    parser.output("out", "the folder for the results")
    parser.option("--threshold", "the score from which a face counts as speaking", share, 0.5)
    parser.option("--min-face", "the smallest face to look for, as a share of the picture's shorter side", share, 0.1)
    parser.option(
        "--part", "what the model sees of a face (default: what it was trained on)", choices=["face", "mouth"]
    )
    parser.option("--epoch", "the weights to use", default="final")
    parser.device_options("the GPU")
    args = parser.parse(argv)
    if not args.min_face:
        parser.error("--min-face must be above 0")

    from subtools.inference.workers import ModelUse
    from subtools.tasks.active_speaker import marking

    use = ModelUse(args.model, args.epoch, 4, args.use_gpu, args.gpu_id)
    choices = {"threshold": args.threshold, "least_face": args.min_face, "part": args.part}
    for key, track in marking.mark_speakers(use, args.video, args.out, **choices).items():
        start, end, speaking = track.times[0], track.end, sum(track.audible) / track.fps
        print(f"{key}: seen from {start:.2f} to {end:.2f} s, speaking for {speaking:.2f} s")
