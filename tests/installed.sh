#!/usr/bin/env bash
# Installs the committed code from its git URL, as a wheel, in a new environment. Runs the quickstart from there, then
# the README's examples on its results.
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

python - "$root/README.md" <<'PYTHON'
import json, os, re, subprocess, sys

eer = json.load(open("egs/quickstart/exp/results.json"))["eer"]
if eer > 12:
    sys.exit(f"the quickstart's EER is {eer:.1f}%; a trained model stays under 12%")
blocks = re.findall(r"(?s)```(\w+)\n(.*?)```", open(sys.argv[1]).read())
(shell,) = [text for _, text in blocks if text.startswith(". ./path.sh")]
subprocess.run(["bash", "-euc", shell], check=True)
os.chdir("egs/quickstart")
(code,) = [text for language, text in blocks if language == "python"]
exec(code)
PYTHON

if subtools export egs/quickstart/exp/model onnx 2>said || ! grep 'pip install onnx' said; then
  echo "installed.sh: export should have named the packages that it lacks" >&2
  exit 1
fi
