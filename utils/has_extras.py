"""Exits with 0 if this environment has subtools and the packages of the extras that are named, with commas."""

import re
import sys
from importlib import metadata

for requirement in metadata.requires("subtools") or []:
    match = re.fullmatch(r"([\w.-]+).*extra == ['\"](.+)['\"]", requirement)
    if match and match[2] in sys.argv[1].split(","):
        metadata.version(match[1])  # raises if it is missing
