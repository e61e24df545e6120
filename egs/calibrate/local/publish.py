"""Put a back end into the package, so that imports of its model come with it: `publish.py BACKEND NAME`."""

import sys
from pathlib import Path

from subtools.backend.backend import Backend
from subtools.tasks.speaker.model.shipped import CALIBRATIONS, manifest_digest

backend, folder = Backend.load(Path(sys.argv[1])), CALIBRATIONS / sys.argv[2]
assert backend.calibration, "the back end is not calibrated"
assert not backend.cohort, "a cohort holds people's voices, and must not be published"
backend.calibration = backend.calibration._replace(fitted_on=backend.calibration.fitted_on[:0])  # about 1 MB
earlier = manifest_digest(folder) if folder.exists() else None
backend.save(folder)
if earlier and earlier != manifest_digest(folder):  # users' copies of it then give way to the new one
    with folder.with_name(f"{folder.name}.retired").open("a") as retired:
        retired.write(f"{earlier}\n")
