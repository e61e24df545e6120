"""Follows docs/extending.md in a copy of the project, as a reader would."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from subtools.nnet.encoders import build_network
from subtools.nnet.settings import ModelSettings
from tests.support import ROOT


@pytest.mark.slow
def test_every_example_works_as_written():
    results = shutil.ignore_patterns("data", "exp", "downloads")
    for folder in ("subtools", "conf", "utils", "egs"):
        shutil.copytree(ROOT / folder, folder, ignore=results if folder == "egs" else None)
    shutil.copy(ROOT / "run.sh", ".")
    Path("path.sh").touch()  # the tools are on PATH already, and PYTHONPATH makes them run this copy
    network = build_network(20, ModelSettings(encoder="xvector", channels=8))
    torch.save({f"acme.{name}": value for name, value in network.state_dict().items()}, "acme.pt")
    for language, text in re.findall(r"(?s)```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text()):
        if language == "bash":
            subprocess.run(["bash", "-euc", text], check=True, env=os.environ | {"PYTHONPATH": os.getcwd()})
            continue
        heading, _, body = text.partition("\n")
        name, _, registry = heading.removeprefix("# ").partition(", in ")
        if registry:
            assert body.count("\n") == 1
            source = Path(name).read_text()
            start = re.search(rf"(?m)^{registry}\b.*\n(?:.*__name__,\n.*\n)?", source).end()
            body = source[:start] + body + source[start:]
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(body)
    frontend = json.loads(Path("mine/exp/model/config/frontend.json").read_text())
    assert (frontend["features"]["type"], frontend["vad"]) == ("spectrum", {"type": "peaks", "least_peak": 50})
    names = torch.load("mine/exp/model/final.params").keys()
    assert "units.1.conv.weight" in names
    assert "units.2.conv.weight" not in names
    assert Path("mine/exp/results.json").is_file()
    torch.testing.assert_close(torch.load("exp/acme/final.params"), dict(network.state_dict()))
    assert [value.item() for value in torch.load("exp/line/final.params").values()] == pytest.approx([2, 1], abs=0.01)
