import json

import numpy as np

from subtools.diarization.turns import Turn
from subtools.tasks.speaker.diarizing.result import Diarization
from tests.support import ROOT


def test_the_json_keeps_its_format():
    turns = [Turn(0.0, 2.0, "Ann"), Turn(1.5, 3.0, "speaker1")]
    embeddings = dict(zip(["Ann", "speaker1"], np.eye(2, dtype=np.float32), strict=True))
    result = Diarization(turns, embeddings, enrolled={"Ann": 4.5}, channels={"Ann": 0, "speaker1": 1})
    expected = json.loads((ROOT / "tests/fixtures/diarization/result.json").read_text())
    assert json.loads(json.dumps(result.to_json())).items() >= expected.items()
