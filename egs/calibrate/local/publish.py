"""Put a back end into the package, so that imports of its model come with it: `publish.py BACKEND NAME`."""

import sys
from pathlib import Path

from subtools.backend.backend import Backend
from subtools.tasks.speaker.model.shipped import CALIBRATIONS

backend = Backend.load(Path(sys.argv[1]))
assert backend.calibration, "the back end is not calibrated"
backend.calibration = backend.calibration._replace(fitted_on=backend.calibration.fitted_on[:0])  # about 1 MB
backend.save(CALIBRATIONS / sys.argv[2])
