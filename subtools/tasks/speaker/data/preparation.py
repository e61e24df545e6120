"""Stage -1 for any corpus: data directories train, dev and test that share no speaker, with trials."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from subtools.corpora import generated
from subtools.corpora.divisions import Source, celeb_parts, own_parts, part_to_test
from subtools.corpora.layouts import import_corpus, require_corpus
from subtools.corpora.leakage import keep_data_apart
from subtools.corpora.pairing import make_trials
from subtools.errors import SubtoolsError, counted, first_few
from subtools.files import absolute
from subtools.files.atomic import scratch_directory
from subtools.kaldi.datadir import DataDir, install_tables, is_data_dir, retire
from subtools.kaldi.dataops import hold_out_speakers, subsets, usual_test_size
from subtools.kaldi.enrollment import ENROLL_MAP, read_enrollment
from subtools.kaldi.trials import Pairs, read_trials, write_trials
from subtools.tasks.speaker.data.dev_speakers import split_off_dev
from subtools.tasks.speaker.experiment import Experiment

log = logging.getLogger(__name__)

PARTS = ("train", "dev", "test")
_TRIAL_LISTS = ("trials", "trials.txt", "trials.csv", "trials.tsv", "trials.lst")


def prepare_data(corpus: Path, root: Path, experiment: Experiment, ignore: Sequence[Path] = ()) -> dict[str, DataDir]:
    """Use the corpus's own parts and trials where it has them, and else hold out speakers and draw trials."""
    require_corpus(corpus)
    corpus = absolute(corpus)
    if corpus.resolve() in [(root / name).resolve() for name in ("", "all", *PARTS)]:
        raise SubtoolsError(f"the corpus {corpus} is where this stage writes; to use it as it is, give --stage 0")

    def imported(name: str, source: Source) -> DataDir:
        return _imported(source, root / name, experiment, [root, *ignore])

    sources = own_parts(corpus) or celeb_parts(corpus, [root, *ignore])
    if not sources:
        parts = _hold_out_test_and_dev(imported("all", Source(corpus)), root, experiment)
    elif "dev" in sources or experiment.corpus.dev_speakers == 0:
        parts = {name: imported(name, source) for name, source in sources.items()}
    else:
        parts = split_off_dev(imported("all", sources["train"]), root, experiment)
        parts["test"] = imported("test", sources["test"])
    keep_data_apart(parts, experiment.allow_overlap, speakers=True)
    listed = _trial_list(corpus) if sources else None
    for name, data in parts.items():
        if name == "test" and listed:
            _adopt_trials(listed, data)
        elif name != "train":
            _provide_trials(data, sources.get(name), experiment)
    retire_unused(root, list(parts))
    return parts


def generate_data(root: Path, experiment: Experiment) -> list[DataDir]:
    """Synthesise the parts of the demo corpus, in the sizes of the experiment's section `synthetic`."""
    size = experiment.synthetic
    speakers = {"train": size.train_speakers, "dev": size.dev_speakers, "test": size.test_speakers}
    speakers = {part: count for part, count in speakers.items() if count}
    generated.generate(
        root, speakers, utts_per_speaker=size.utts_per_speaker, seconds=size.seconds, seed=experiment.seed
    )
    retire_unused(root, list(speakers))
    return [DataDir(root / part) for part in speakers]


def prepare_test(
    corpus: Path, out: Path, experiment: Experiment, trials: Path | None = None, ignore: Sequence[Path] = ()
) -> tuple[DataDir, list[str]]:
    """Make the data directory `out` of a corpus's test part, or of all of it. Also returns its lists to test on.

    Those are `trials`, or else the corpus's own, or else drawn ones.
    """
    require_corpus(corpus)
    corpus = absolute(corpus)
    source = part_to_test(corpus, ignore)
    data = _imported(source, out, experiment, ignore)
    if trials is None and not is_data_dir(corpus):  # a data directory's lists have come with it
        trials = _trial_list(corpus) or _trial_list(source.path)
    if trials:
        _adopt_trials(trials, data)
        return data, ["trials"]
    lists = [name for name in data.files() if data.kind(name) == "trials"]
    if source.layout != "cnceleb" and not (source.path / "trials").is_file():  # then it is an earlier run's
        lists = [name for name in lists if name != "trials"]
    if not lists:
        log.info("the corpus has no list of trials, so they are drawn")
        _provide_trials(data, source, experiment)
    return data, sorted(lists, key=lambda name: name not in ("trials", "trials_o")) or ["trials"]


def prepare_whole(corpus: Path, out: Path, experiment: Experiment, ignore: Sequence[Path] = ()) -> DataDir:
    """Make the data directory `out` of a corpus that is one part, without trials."""
    require_corpus(corpus)
    if parts := own_parts(corpus):
        raise SubtoolsError(f"{corpus} has the parts {', '.join(parts)}; give the folder of one")
    return _imported(Source(corpus), out, experiment, ignore)


def _imported(source: Source, out: Path, experiment: Experiment, ignore: Sequence[Path]) -> DataDir:
    return import_corpus(
        source.layout,
        source.path,
        out,
        part=source.part,
        encoding=experiment.corpus.encoding,
        columns=experiment.corpus.columns,
        max_bad=experiment.max_bad,
        ignore=ignore,
    )


def _trial_list(folder: Path) -> Path | None:
    return next((path for name in _TRIAL_LISTS if (path := folder / name).is_file()), None)


def hold_out_dev(whole: DataDir, root: Path, experiment: Experiment) -> dict[str, DataDir]:
    """Make root/train, and root/dev with trials, for a recipe that imports its own parts."""
    with TemporaryDirectory() as scratch:  # `whole` may be root/train itself
        subsets(whole, {Path(scratch, "all"): None})
        parts = split_off_dev(DataDir(Path(scratch, "all")), root, experiment)
    if "dev" in parts:
        _provide_trials(parts["dev"], None, experiment)
    retire_unused(root, [*parts, "test"] if (root / "test").is_dir() else list(parts))
    return parts


def _provide_trials(data: DataDir, source: Source | None, experiment: Experiment) -> None:
    """Keep the trials that came with a part, or else draw them."""
    if source and data.has("trials") and (source.layout == "cnceleb" or (source.path / "trials").is_file()):
        return
    if source and data.has("trials_o"):
        log.info("the trials are VoxCeleb1-O")
        _install_trials(read_trials(data.path / "trials_o"), data, replaces=["trials_o"])
        return
    if source and source.layout == "voxceleb":
        log.warning(
            "trials are drawn, so the error rate cannot be compared with published ones; for those, put veri_test2.txt "
            "and all of VoxCeleb1's test set in %s",
            source.path,
        )
    settings = experiment.corpus
    trials = make_trials(data, max_trials=settings.max_trials, same_gender=settings.same_gender, seed=experiment.seed)
    _install_trials(trials, data)


def _install_trials(trials: Pairs, data: DataDir, replaces: Sequence[str] = ()) -> None:
    with scratch_directory(data.path / "trials") as target:
        write_trials(target / "trials", trials)
        install_tables(target, data.path, remove=replaces)


def retire_unused(root: Path, used: Sequence[str]) -> None:
    """Move the parts of an earlier corpus to their backups. One that the user made is not marked, and stays."""
    for name in PARTS:
        mark = root / name / ".prepared"
        if name in used:
            mark.touch()
        elif mark.exists():
            retire(mark.parent)
            mark.unlink()


def _hold_out_test_and_dev(whole: DataDir, root: Path, experiment: Experiment) -> dict[str, DataDir]:
    """Divide a corpus that has no parts of its own."""
    speakers = set(whole.utt2spk.values())
    tested = experiment.corpus.test_speakers or usual_test_size(whole)
    if len(speakers) < (held := tested + (experiment.corpus.dev_speakers or 0)) + 2:
        raise SubtoolsError(
            f"the corpus has {counted(len(speakers), 'speaker')} ({first_few(speakers)}). It needs {held} to hold out "
            "and 2 to train on; check that each top folder is a speaker"
        )
    return split_off_dev(whole, root, experiment, test=hold_out_speakers(whole, tested, experiment.seed)[1])


def _adopt_trials(path: Path, data: DataDir) -> None:
    """Install a corpus's own trial list. Its ids are utterances, or the ends of their paths, as in VoxCeleb's."""
    trials = read_trials(path)
    files = {} if data.has("segments") else data.table("wav.scp")
    ends: dict[str, list[str]] = {}
    for depth in {key.count("/") + 1 for key in trials.ids if key not in data.utt2spk}:
        for key, location in files.items():
            ends.setdefault("/".join(location.split("/")[-depth:]), []).append(key)
    trials = replace(trials, ids=[ends[key][0] if len(ends.get(key, ())) == 1 else key for key in trials.ids])
    models = read_enrollment(data.path / ENROLL_MAP) if data.has(ENROLL_MAP) else {}
    places = trials.positions_in([*data.utterances, *models])
    if unknown := [key for key, at in zip(trials.ids, places, strict=True) if at < 0]:
        raise SubtoolsError(
            f"{path} names {counted(len(unknown), 'utterance')} that {data.path} lacks: {first_few(unknown)}. "
            f"Its ids look like {data.utterances[0]}"
        )
    if trials.values is None:
        raise SubtoolsError(f"{path} has no labels; a line is `enroll test target` or `enroll test nontarget`")
    _install_trials(trials, data)
