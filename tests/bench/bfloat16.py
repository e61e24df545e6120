"""What bfloat16 does to CAM++'s answers, by emulation: `python -m tests.bench.bfloat16 campplus SPEAKERS...`.

Each SPEAKERS is a folder of `<speaker>/<audio>`. All pairs are tried among the first 6 s of some speakers' clips.
"""

import io
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import soundfile

import subtools
from subtools.inference import engines
from subtools.inference.onnx_runner import OnnxEmbedder
from subtools.tasks.speaker.model.description import ModelDescription
from subtools.tasks.speaker.model.graphs import CachedGraphs
from subtools.tasks.speaker.model.inputs import synthetic_features
from subtools.tasks.speaker.published import resolve_model
from tests.nnet.bfloat16 import with_rounding

SPEAKERS, CLIPS, SECONDS = 24, 4, 6


class Recorded(engines.ByLength):
    """It keeps the embeddings of the long pieces, and computes nothing twice."""

    def __init__(self, short, long, known):
        super().__init__(short, long)
        self.found, self._known = [], known

    def _run(self, pieces):
        (piece,) = pieces
        if len(piece) >= engines.LONG:
            self.found.append(super()._run(pieces))
            return self.found[-1]
        if piece.tobytes() not in self._known:
            self._known[piece.tobytes()] = super()._run(pieces)
        return self._known[piece.tobytes()]


def cosines(a, b):
    return np.vecdot(a, b) / (np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1))


def main(name, *folders):
    model = subtools.load_model(name, precision="fp32", detect_second_voice=False)
    description = ModelDescription(resolve_model(name))
    graph = CachedGraphs(description, "final", description.position(None))._graph("direct")
    exact, rounded = (OnnxEmbedder(Path(name), one) for one in (graph, with_rounding(graph)))
    probes = synthetic_features(description.frontend, description.feat_dim, 6)
    print(f"Synthetic speech: {cosines(rounded(probes), exact(probes)).round(5)}")
    for folder in map(Path, folders):
        files = [file for speaker in sorted(folder.glob("*/"))[:SPEAKERS] for file in sorted(speaker.iterdir())[:CLIPS]]
        clips = [as_wav(file) for file in files]
        same = np.array([a.parent == b.parent for a, b in combinations(files, 2)])
        found, decisions, known = [], [], {}
        for precision, long in (("float32", exact), ("bfloat16", rounded)):
            model._model.embed._embedder = embedder = Recorded(exact, long, known)
            results = model.compare_pairs(combinations(clips, 2))
            eer = subtools.compute_metrics(np.array([result.score for result in results]), same).eer
            found.append(np.concatenate(embedder.found))
            decisions.append(np.array([str(result.same_speaker) for result in results]))
            print(f"{folder.name} in {precision}: EER {eer:.2f}%")
        changed = f"{np.sum(decisions[0] != decisions[1])} of {len(same)} decisions change"
        print(f"{len(found[0])} of {len(files)} clips are long; least cosine {cosines(*found).min():.5f}; {changed}")


def as_wav(file):
    samples, rate = soundfile.read(file, dtype="float32")
    soundfile.write(stream := io.BytesIO(), samples[: SECONDS * rate], rate, format="WAV")
    return stream.getvalue()


if __name__ == "__main__":
    main(*sys.argv[1:])
