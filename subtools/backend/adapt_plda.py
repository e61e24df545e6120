"""`adapt-plda`: a PLDA file or a back end, adapted to the files of another domain."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from subtools.backend.backend import Backend
from subtools.backend.fitting import Labelled
from subtools.backend.plda import Plda, train_plda
from subtools.backend.plda_adaptation import Method, adapt
from subtools.backend.scatter import class_means
from subtools.backend.transforms import apply_steps
from subtools.backend.vectors import Vectors, check_same_model, read_vectors
from subtools.errors import SubtoolsError
from subtools.kaldi.objects import read_plda, write_plda
from subtools.kaldi.tables import read_table

log = logging.getLogger(__name__)

_MOST_SPREAD = 25  # times the model's variance, or that much less: more than a change of domain explains
_LEAST_F_RATIO = 1.2  # of the variance between speakers to that within; random labels give 1


def adapt_plda(
    source: Path,
    xvectors: str,
    out: Path,
    method: Method | None,
    scales: Sequence[float],
    *,
    utt2spk: Path | None = None,
    in_domain: Path | None = None,
) -> None:
    """Adapt by `method`, or without one by `Plda.adapted` with its `scales`. `out` is of the same kind as `source`.

    A supervised method needs the vectors' `utt2spk`, or the file of an `in_domain` model.
    """
    backend = Backend.load(source) if source.is_dir() else Backend(plda=Plda(*read_plda(source)))
    if not (plda := backend.plda):
        raise SubtoolsError(f"{source} scores by cosine, and has no PLDA to adapt; train one with --scorer plda")
    if out.exists() and out.samefile(source):
        raise SubtoolsError(f"{out} is also an input; give another name for the output")
    vectors = read_vectors(xvectors)
    check_same_model((backend.name, backend.model), (vectors.name, vectors.model))
    vectors = replace(vectors, matrix=apply_steps(backend.steps, vectors.matrix))
    _check_spread(plda, vectors)
    own = _trained(vectors, utt2spk) if utt2spk else None
    if in_domain:
        own = Plda(*read_plda(in_domain))
        if len(own.mean) != len(plda.mean):
            raise SubtoolsError(f"{in_domain} has {len(own.mean)} dimensions, and {source}'s PLDA {len(plda.mean)}")
    adapted = adapt(plda, vectors.matrix, method, own) if method else plda.adapted(vectors.matrix, *scales)
    if not source.is_dir():
        write_plda(out, *adapted)
        return
    if backend.calibration:
        log.warning("the calibration and thresholds of %s do not suit the new scores, and are left out", source)
    Backend(backend.steps, adapted, backend.cohort, dim=backend.dim, model=backend.model).save(out)


def _check_spread(plda: Plda, vectors: Vectors) -> None:
    """A PLDA file does not say which transforms it was trained behind, but vectors that lack them rarely fit it."""
    spread = np.trace(plda.moments(vectors.matrix)[1]) / np.trace(plda.covariances().sum(0))
    if not 1 / _MOST_SPREAD < spread < _MOST_SPREAD:
        log.warning(
            "%s has %.3g times the model's variance; check that it went through the same transforms",
            *(vectors.name, spread),
        )


def _trained(vectors: Vectors, utt2spk: Path) -> Plda:
    """The in-domain model, from those of the vectors that have a speaker."""
    labelled = Labelled.of(vectors, read_table(utt2spk, one_word=True), str(utt2spk))
    matrix, labels = labelled.vectors.matrix, labelled.labels
    try:
        plda = train_plda(matrix, labels)
    except SubtoolsError as error:
        raise SubtoolsError(f"{utt2spk}: {error}") from None
    means, counts = class_means(matrix, labels)
    between = counts @ np.square(means - matrix.mean(0)).sum(1) / (len(means) - 1)
    within = np.square(matrix - means[labels]).sum() / (len(matrix) - len(means))
    if between < _LEAST_F_RATIO * within:
        log.warning("the vectors of a speaker in %s are hardly more alike than others; check its labels", utt2spk)
    return plda
