"""A model's input: how a data directory's utterances reach its front end, and generated speech to check it on."""

import numpy as np
import soxr

from subtools.arrays import Array
from subtools.errors import DataError, SubtoolsError
from subtools.features.frontend import Frontend
from subtools.kaldi.archives import entry_shape
from subtools.kaldi.datadir import DataDir
from subtools.kaldi.tables import read_rows


def stored_frontend(
    data: DataDir, wanted: Frontend, dim: int, source: str = "auto", unrecorded: str = "raw"
) -> Frontend | None:
    """What the directory's features have been through, or None if the audio is to be used. Refuses a conflict."""
    if source == "audio" or (source == "auto" and not data.has("feats.scp")):
        data.require("wav.scp", "give a directory with audio or with features")
        if not wanted.takes_audio:
            raise SubtoolsError(
                "the model was trained on features with no record, so it cannot start from audio; make features "
                "the way its training features were made. Before training, `subtools declare-features` avoids this"
            )
        return None
    data.require("feats.scp", "run `subtools make-features`, or give --source audio")
    given = Frontend.of_features(data.path, unrecorded)
    if not given.takes_audio and unrecorded != "raw":
        given = Frontend(cmn=wanted.cmn, voiced_only=wanted.voiced_only)
    conflicts = wanted.conflicts(given)
    if (found := _dimension(data)) not in (dim, None):
        conflicts.insert(0, f"{found} columns, not {dim}")
    if conflicts:
        remedy = "Give --source audio, or make" if data.has("wav.scp") and wanted.takes_audio else "Make"
        raise SubtoolsError(
            f"the features of {data.path} ({given.describe()}) do not suit the model ({wanted.describe()}): "
            f"{'; '.join(conflicts)}. {remedy} them with the model's settings"
        )
    if given.dithers and source == "auto" and data.has("wav.scp") and wanted.takes_audio:
        return None  # extraction goes without dither
    return given


def _dimension(data: DataDir) -> int | None:
    for _, _, location in read_rows(data.path / "feats.scp"):
        try:
            return entry_shape(location)[-1] or None
        except DataError:  # the jobs will list it
            return None
    return None


def synthetic_features(frontend: Frontend, dim: int, count: int) -> list[Array]:
    """Of 3 s from each of `count` voices, as the network gets them. They are random if the front end is unknown."""
    from subtools.corpora import synthesis  # slow to import

    rng = np.random.default_rng(0)
    if not frontend.takes_audio:
        return [rng.standard_normal((300, dim), np.float32) for _ in range(count)]
    spoken = (synthesis.speak(synthesis.Voice.draw(rng), 3, rng)[0] for _ in range(count))
    audio = (soxr.resample(samples, synthesis.RATE, frontend.rate) for samples in spoken)
    return [frontend.normalize(frontend.extract([samples]).features) for samples in audio]
