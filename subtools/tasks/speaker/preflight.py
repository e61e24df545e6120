"""The checks before a speaker recipe's first stage. See `training.preflight`."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from subtools.audio.reader import AudioReader, Clip, ClipTable
from subtools.corpora.corpus import audio_files
from subtools.corpora.layouts import detect_layout, sound_clips
from subtools.errors import DataError, SubtoolsError
from subtools.kaldi.datadir import DataDir, is_data_dir
from subtools.kaldi.streams import Location
from subtools.models.directory import ModelDir
from subtools.settings import recorded
from subtools.tasks.speaker.data.teacher import open_teacher
from subtools.tasks.speaker.experiment import Experiment
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.training.preflight import Check, RunPlan, is_resumed

log = logging.getLogger(__name__)

_STRETCH, _LAST_WORD = 1.2, 1.5  # a generated utterance has at most this many times synthetic.seconds, and these more


def _front_end(experiment: Experiment, plan: RunPlan) -> None:
    """Run the front end once: it builds its filters and loads a detector's packages only then."""
    frontend = experiment.features.frontend(with_vad=bool(experiment.features.vad))
    samples = np.zeros(frontend.num_samples(10), np.float32)
    frames = frontend.extract([samples])
    if frontend.vad:
        frontend.detect(frames, lambda: [samples])


def _rate(experiment: Experiment, plan: RunPlan) -> None:
    options = experiment.frontend().options
    if False not in (options.allow_upsample, options.allow_downsample):
        return
    refused = set()
    for _, _, rate in _recordings(experiment, plan):
        may_resample = options.allow_downsample if rate > options.rate else options.allow_upsample
        if rate in (options.rate, 0) or may_resample is not False:
            return
        refused.add(rate)
    if refused:
        raise SubtoolsError(
            f"{plan.corpus} is at {min(refused)} Hz, the features are for {options.rate} Hz, and their options forbid "
            "resampling; use a features.config for that rate, or allow it"
        )


def _chunks(experiment: Experiment, plan: RunPlan) -> None:
    """Check that some speaker would pass the filter. It stops at the first, so it reads few headers."""
    frontend, settings = experiment.frontend(), experiment.egs
    chunk = frontend.num_samples(settings.chunk_size) / frontend.rate
    longest, usable = 0.0, Counter[str]()
    for speaker, seconds, _ in _recordings(experiment, plan):
        longest = max(longest, seconds)
        usable[speaker] += seconds >= chunk - frontend.frame_seconds
        if usable[speaker] >= max(settings.limit_utts, 1):
            return
    corpus = plan.corpus or "the generated corpus"
    if most := max(usable.values(), default=0):
        raise SubtoolsError(
            f"no speaker of {corpus} has egs.limit_utts={settings.limit_utts} recordings of {chunk:.2f} s or more "
            f"(the most is {most}); lower that, or egs.chunk_size"
        )
    if usable:
        raise SubtoolsError(
            f"egs.chunk_size={settings.chunk_size} is {chunk:.2f} s, and the longest recording of {corpus} has at most "
            f"{longest:.2f} s; lower it"
        )


def _recordings(experiment: Experiment, plan: RunPlan) -> Iterator[tuple[str, float, int]]:
    """(Speaker, seconds, rate) of a corpus that is yet to be imported. What cannot be told at once is (inf, 0)."""
    if plan.generates:
        longest = experiment.synthetic.seconds * _STRETCH + _LAST_WORD
        yield from [("", longest, 0)] * experiment.synthetic.utts_per_speaker
    if not (plan.corpus and plan.first < 0):
        return
    with AudioReader() as reader:
        for speaker, clip in _clips(plan.corpus, [plan.data, plan.data.with_name("exp")]):
            try:
                if Location.parse(clip.location).is_pipe:
                    yield speaker, np.inf, 0
                else:
                    yield speaker, reader.seconds(clip), reader.recording(clip.location).rate
            except DataError:  # stage 0 lists it
                continue


def _clips(corpus: Path, ignore: list[Path]) -> Iterator[tuple[str, Clip]]:
    """The corpus's clips by speaker, erring towards more and longer ones, so that no usable corpus is refused."""
    if corpus.is_file():
        return
    if is_data_dir(corpus):
        data = DataDir(corpus)
        if data.has("wav.scp") and data.has("utt2spk"):
            clips = ClipTable(data)
            yield from ((speaker, clips[key]) for key, speaker in data.utt2spk.items())
    elif not any(is_data_dir(folder) for folder in corpus.iterdir()):
        by_folder = detect_layout(corpus, ignore) == "folder"
        yield from (
            (names[0] if by_folder else "", Clip(path)) for names, path in audio_files(corpus, ignore) if names[1:]
        )


def _augmentation(experiment: Experiment, plan: RunPlan) -> None:
    if experiment.augment.changes_audio and not experiment.egs.from_audio:
        raise SubtoolsError(
            "augment.speeds, noise, babble, rirs and telephone_prob change audio, so they need egs.type=wav"
        )


def _sounds(experiment: Experiment, plan: RunPlan) -> None:
    augment = experiment.augment
    for path in map(Path, (*augment.noise, *augment.babble, *augment.rirs)):
        if path.exists() and not path.is_relative_to(plan.data):
            sound_clips(path)


def _teacher(experiment: Experiment, plan: RunPlan) -> None:
    open_teacher(experiment)


def _development(experiment: Experiment, plan: RunPlan) -> None:
    for name, path in recorded(experiment.dev).items():
        if path and not Path(path).exists() and not Path(path).is_relative_to(plan.data):
            raise SubtoolsError(f"dev.{name} needs {path}, which does not exist")


def _network(experiment: Experiment, plan: RunPlan) -> None:
    blueprints = [Path(part.blueprint) for part in (experiment.model, experiment.loss) if part.blueprint]
    if not plan.will_wait_for_training or is_resumed(plan) or not all(path.exists() for path in blueprints):
        return
    if plan.corpus and (plan.corpus / "feats.scp").exists() and not (plan.corpus / "wav.scp").exists():
        return  # the experiment does not say what those features are
    from subtools.tasks.speaker.training.dry_run import dry_run

    dry_run(experiment)


def _extracted_epochs(experiment: Experiment, plan: RunPlan) -> None:
    train, kept = experiment.train, ModelDir(plan.model_dir).epochs()
    for epoch in (epoch for epoch in experiment.extract.epochs if epoch not in kept):
        if epoch > train.epochs:
            raise SubtoolsError(f"extract.epochs has {epoch}, and train.epochs is {train.epochs}")
        if epoch % train.save_every and epoch <= train.epochs - train.average_last:
            raise SubtoolsError(f"extract.epochs has {epoch}, which train.save_every={train.save_every} does not keep")


def _backends(experiment: Experiment, plan: RunPlan) -> None:
    """Check the back ends' sizes and development data. Only a fault of the first would stop stage 5."""
    has_model = plan.first > 3 and ModelDir(plan.model_dir).experiment.is_file()
    width = (ModelDescription(plan.model_dir).settings if has_model else experiment.model).embd_dim
    backends = {f"score.backends.{name}": backend for name, backend in experiment.score.backends.items() if backend}
    for at, (name, backend) in enumerate(backends.items()):
        dim, faults = width, []
        for step in backend.transforms:
            if step == "lda" and backend.lda_dim > dim:
                log.warning("%s.lda_dim is %d, more than the embedding's %d, and is capped", name, backend.lda_dim, dim)
            elif step == "lda":
                dim = backend.lda_dim
            elif step == "nap" and backend.nap_dim >= dim:
                faults.append(f"{name}.nap_dim={backend.nap_dim} leaves nothing of {dim} dimensions; lower it")
        if (backend.adaptation != "none" or backend.measures) and _lacks_dev(experiment, plan):
            faults.append(f"{name} needs a development set, data/dev with trials, and this run has none")
        if faults and not at:
            raise SubtoolsError(faults[0])
        for fault in faults:
            log.warning("%s", fault)


def _lacks_dev(experiment: Experiment, plan: RunPlan) -> bool:
    if (plan.data / "dev" / "trials").is_file():
        return False
    if plan.first >= 0:
        return True
    if plan.corpus is None:
        return plan.generates and not experiment.synthetic.dev_speakers
    has_own = plan.corpus.is_dir() and any(p.name.lower().startswith(("dev", "val")) for p in plan.corpus.iterdir())
    return experiment.corpus.dev_speakers == 0 and not has_own


CHECKS = (
    Check(0, _front_end),
    Check(0, _rate),
    Check(1, _chunks),
    Check(1, _augmentation),
    Check(2, _teacher),
    Check(3, _augmentation),
    Check(3, _sounds),
    Check(3, _development),
    Check(3, _network),
    Check(4, _extracted_epochs),
    Check(5, _backends),
)
