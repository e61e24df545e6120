#!/usr/bin/env bash
# Builds Horovod against the torch of the active environment, and installs it there. Needs cmake and a C++20 compiler.
# The wheel is kept in ~/.cache/subtools, as the build takes minutes. For GPUs, set HOROVOD_GPU_OPERATIONS=NCCL.
set -euo pipefail
version=0.28.1
python=${PYTHON:-python}
level=${HOROVOD_OPTIMIZATION:-3} # 0 builds sooner, and is enough for tests

build=$("$python" -c 'import sys, torch; print(f"{sys.implementation.cache_tag}-torch{torch.__version__}")')
wheels=${XDG_CACHE_HOME:-$HOME/.cache}/subtools/horovod-$version-$build-O$level${HOROVOD_GPU_OPERATIONS:+-$HOROVOD_GPU_OPERATIONS}${HOROVOD_WITH_MPI:+-mpi}
export HOROVOD_WITH_PYTORCH=1 HOROVOD_WITH_GLOO=1 HOROVOD_WITHOUT_TENSORFLOW=1 HOROVOD_WITHOUT_MXNET=1
[[ -n ${HOROVOD_WITH_MPI:-} ]] || export HOROVOD_WITHOUT_MPI=1

if [[ ! -d $wheels ]]; then
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  # Its set-up needs pkg_resources. Kept apart, so that the environment's own setuptools stays as it is.
  "$python" -m pip install -q --target "$work/tools" wheel 'setuptools<80'
  (
    cd "$work"
    export PYTHONPATH=$work/tools MAKEFLAGS=${MAKEFLAGS:--j$(getconf _NPROCESSORS_ONLN)}
    "$python" -m pip download -q --no-deps --no-binary horovod --no-build-isolation "horovod==$version"
    tar xzf "horovod-$version.tar.gz"
    # torch's headers need a later C++ than Horovod's last release asks for.
    sed -i 's/CMAKE_CXX_STANDARD 14/CMAKE_CXX_STANDARD 20/' "horovod-$version"/{,horovod/torch/}CMakeLists.txt
    # Debugging symbols only slow the build down.
    sed -i "s/^string(REPLACE \"-O2\" \"-O3\"/string(REPLACE \"-O2 -g\" \"-O$level\"/" "horovod-$version/CMakeLists.txt"
    "$python" -m pip wheel -q --no-deps --no-build-isolation --wheel-dir built "./horovod-$version"
  )
  mkdir -p "${wheels%/*}"
  mv "$work/built" "$wheels"
fi
"$python" -m pip install -q --force-reinstall --no-deps "$wheels"/horovod-*.whl # every build has the same version
"$python" -m pip install -q "$wheels"/horovod-*.whl
