"""The trained CAM++ exported in int8: its speed and its errors, against the model as it runs by default."""

import json
import os
from unittest.mock import patch

from tests.bench.extraction import UTTERANCES, least_cosine, ours, real_campplus
from tests.bench.measuring import functions, measure, show


def run(folder, options):
    speech, models = options.data / "librispeech", (folder / "int8", real_campplus(folder))
    measure(f"subtools import-corpus librispeech {speech}/train ranges", folder)
    measure("subtools export --int8 true --data ranges CAM++ int8", folder)
    with patch.dict(os.environ, SUBTOOLS_CACHE=str(folder / "cache")):
        int8, usual = functions([(ours, model, options.data, UTTERANCES) for model in models], options.rounds)
    show("CAM++ extraction, exported in int8", "the default", int8, usual)
    notes = [f"The least cosine of int8 to the default is {least_cosine(int8.result, usual.result):.4f}."]
    for name in ("CAM++", "int8"):
        measure(f"SUBTOOLS_CACHE=cache subtools test-model {name} {speech}/test tested_{name}", folder)
        results = json.loads((folder / f"tested_{name}/results.json").read_text())["results"]
        notes.append(f"EER of {name}: " + ", ".join(f"{one['backend']} {one['eer']:.2f}%" for one in results) + ".")
    return notes
