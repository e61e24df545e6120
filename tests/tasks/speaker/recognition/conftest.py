import os
from pathlib import Path

import pytest

import subtools
from tests.support import ROOT, missing, run_tool, table


@pytest.fixture(scope="session")
def files(tiny):
    """Four recordings each of generated speakers, speaker by speaker."""
    return list(table(tiny / "test/wav.scp").values())


@pytest.fixture(scope="session")
def loaded(model):
    """A model without a back end."""
    return subtools.load_model(model)


@pytest.fixture(scope="session")
def calibrated():
    return subtools.load_model(ROOT / "tests/fixtures/format1/exported")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The real CAM++, with its shipped calibration."""
    weights = Path(os.environ.get("SUBTOOLS_TEST_WEIGHTS", ""), "campplus_cn_en_common.pt")
    if not weights.is_file():
        missing("SUBTOOLS_TEST_WEIGHTS does not name a folder with the trained CAM++")
    run_tool("import-model", "auto", weights, folder := tmp_path_factory.mktemp("campplus") / "model")
    return subtools.load_model(folder)


@pytest.fixture(scope="session")
def callers(shared):
    """The clips of each telephone speaker."""
    return [sorted(folder.iterdir()) for folder in sorted((shared / "data/voices/telephone").glob("*/"))]
