#!/usr/bin/env bash
# Installs the committed code from its git URL, as a wheel, in a new environment. Runs the quickstart from there, then
# the README's examples, then a model in an environment without torch. SUBTOOLS_TEST_WEIGHTS has the trained CAM++.
# usage: installed.sh EMPTY_DIR
set -euo pipefail
root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
cd -- "$1"

python3 -m venv environment
export PATH=$PWD/environment/bin:/usr/bin:/bin
pip wheel -q --no-deps --wheel-dir wheels "git+file://$root"
pip install -q -c "$root/utils/constraints.txt" wheels/subtools-*.whl
subtools --version
subtools doctor

subtools new-recipe egs/quickstart
(cd egs/quickstart && time bash run.sh)
cp egs/quickstart/path.sh .

export SUBTOOLS_CACHE=$PWD/cache SUBTOOLS_OFFLINE=true
subtools import-model auto "$SUBTOOLS_TEST_WEIGHTS/campplus_cn_en_common.pt" by-hand # which makes its name work
cp egs/quickstart/data/audio/test/test0000/test0000-000.wav a.wav
cp egs/quickstart/data/audio/test/test0000/test0000-001.wav b.wav

python - "$root/README.md" <<'PYTHON'
import json, re, subprocess, sys

eer = json.load(open("egs/quickstart/exp/results.json"))["eer"]
if eer > 12:
    sys.exit(f"the quickstart's EER is {eer:.1f}%; a trained model stays under 12%")
blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", open(sys.argv[1]).read())
published, own = [text for _, text in blocks if text.startswith(". ./path.sh")]
for shell in (published, own):
    subprocess.run(["bash", "-euc", shell], check=True)
(code,) = [text for language, text in blocks if language == "python"]
exec(code)
PYTHON

if subtools export egs/quickstart/exp/model onnx 2>said || ! grep 'pip install onnxscript' said; then
  echo "installed.sh: export should have named the packages that it lacks" >&2
  exit 1
fi

python3 -m venv light
read -ra packages < <(sed -n 's/^pip install \(numpy .*\)/\1/p' "$root/docs/using.md")
light/bin/pip install -q -c "$root/utils/constraints.txt" "${packages[@]}"
light/bin/pip install -q -c "$root/utils/constraints.txt" --no-deps silero-vad wheels/subtools-*.whl
cp -r "$root/tests/fixtures/format1/exported" .
light/bin/python -c 'import importlib.util as u; assert not any(map(u.find_spec, ["torch", "kaldiio"]))'
light/bin/subtools verify exported a.wav b.wav | grep -E '^(same|different) speaker'
light/bin/subtools enroll exported own_speakers Ann a.wav
light/bin/subtools identify exported own_speakers b.wav
light/bin/subtools extract --source audio exported egs/quickstart/data/test vectors
light/bin/subtools score egs/quickstart/data/test/trials vectors vectors scores
light/bin/subtools metrics egs/quickstart/data/test/trials scores
