import pytest

import subtools
from tests.support import ROOT, table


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
def trained(campplus):
    return subtools.load_model(campplus)


@pytest.fixture(scope="session")
def callers(shared):
    """The clips of each telephone speaker."""
    return [sorted(folder.iterdir()) for folder in sorted((shared / "data/voices/telephone").glob("*/"))]
