#!/usr/bin/env bash
# Installs what is needed and runs the tests. Arguments go to pytest.
# Tests against real Kaldi find its programs in SUBTOOLS_KALDI or on PATH, and those on real recordings find
# them in SUBTOOLS_TEST_DATA. Without these they skip, unless SUBTOOLS_REQUIRE_ALL is set.
set -euo pipefail
cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.."
export SUBTOOLS_EXTRAS=test,asr,audio-text,vision-language,serve,whisper
. ./path.sh
exec "$(dirname -- "$(command -v subtools)")/python" -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal "$@"
