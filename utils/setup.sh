#!/usr/bin/env bash
# Prints the folder that holds the `subtools` command, after installing it into .venv if need be.
# usage: setup.sh [EXTRA,...]
set -euo pipefail
root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
extras=${1:-}

fail() {
  echo "set-up: error: $*" >&2
  exit 1
}

if active=$(command -v subtools) && [[ ! $active -ef $venv/bin/subtools ]]; then
  # An environment of the user's is never changed; one that lacks an extra is passed over.
  if [[ -z $extras ]] || "${active%/*}/python" "$root/utils/has_extras.py" "$extras" 2>/dev/null; then
    echo "${active%/*}"
    exit
  fi
fi

# A moved checkout or a changed dependency makes the installation out of date.
stamp=$({ echo "$root" && cat "$root/pyproject.toml" "$root/utils/constraints.txt"; } | cksum)
is_installed() {
  local extra
  for extra in base ${extras//,/ }; do
    [[ -x $venv/bin/python && $(cat "$venv/installed-$extra" 2>/dev/null) == "$stamp" ]] || return
  done
}

find_python() {
  local python
  for python in ${PYTHON:-python3 python3.11 python3.12 python3.13 python3.14 python}; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo "$python" && return
  done
  fail "Python 3.11 or later is needed, and none is on PATH; install one, or name it with PYTHON=/path/to/python"
}

install() {
  local python extra log=$venv/install.log
  echo "set-up: installing into $venv; this takes a few minutes, once" >&2
  if [[ ! -x $venv/bin/python || $(cat "$venv/checkout" 2>/dev/null) != "$root" ]]; then
    python=$(find_python)
    "$python" -m venv --clear "$venv" >&2 || fail "cannot make $venv; on Debian and Ubuntu, install python3-venv"
    echo "$root" >"$venv/checkout"
  fi
  # Relative names, since pip takes brackets and spaces in a path for syntax.
  if ! (cd "$root" && "$venv/bin/python" -m pip install -c utils/constraints.txt torch -e ".${extras:+[$extras]}") >"$log" 2>&1; then
    tail -n 8 "$log" >&2
    fail "pip failed; its whole output is in $log. Check the network and run again"
  fi
  "$venv/bin/python" -m compileall -q "$root/subtools" >&2 || true # for where Python may not write bytecode by itself
  for extra in base ${extras//,/ }; do echo "$stamp" >"$venv/installed-$extra"; done
}

if ! is_installed; then
  # Two first runs at once must not both install. The lock is a link to its owner's process id.
  until ln -s $$ "$venv.lock" 2>/dev/null; do
    owner=$(readlink "$venv.lock") || [[ -w $root ]] || fail "cannot write in $root; install with pip and activate that environment"
    if kill -0 "$owner" 2>/dev/null; then sleep 1; else rm -f "$venv.lock"; fi
  done
  trap 'rm -f "$venv.lock"' EXIT
  is_installed || install
fi
echo "$venv/bin"
