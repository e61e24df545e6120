#!/usr/bin/env bash
# Runs a recipe from egs/: `bash run.sh [--recipe NAME] [options]`. The other options are the recipe's; see --help.
set -euo pipefail
root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)

recipe=quickstart
options=()
while (($#)); do
  case $1 in
    --recipe=*) recipe=${1#*=} ;;
    --recipe) recipe=${2:-} && shift $(($# > 1)) ;;
    *) options+=("$1") ;;
  esac
  shift
done

if [[ ! -f $root/egs/$recipe/run.sh ]]; then
  echo "run.sh: error: there is no recipe '$recipe'; choose from: $(cd "$root/egs" && echo *)" >&2
  exit 2
fi
exec bash "$root/egs/$recipe/run.sh" ${options[@]+"${options[@]}"}
