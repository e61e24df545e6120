"""Letting any process that has used subtools fork, as `multiprocessing` does, without its child hanging.

A child gets none of its parent's threads, so it must never wait for them. ONNX Runtime's are seen to in
`onnx_session`, and locks in `files.locks`.
"""

import gc
import os
import sys
import threading

from subtools.system.threads import gnu_openmp

_SOFT_PAUSE = 1  # OpenMP's omp_pause_soft
_forking = threading.local()


def register() -> None:
    os.register_at_fork(before=_before, after_in_parent=_resume_collection, after_in_child=_in_child)


def _before() -> None:
    _forking.was_collecting = gc.isenabled()
    gc.disable()  # until the child has frozen its garbage
    for library in gnu_openmp():
        if hasattr(library.dynlib, "omp_pause_resource_all"):
            library.dynlib.omp_pause_resource_all(_SOFT_PAUSE)  # ends its threads; both sides start new ones


def _in_child() -> None:
    gc.freeze()  # an FFmpeg object among the garbage would wait for its threads when it is collected
    _resume_collection()
    if any(not hasattr(library.dynlib, "omp_pause_resource_all") for library in gnu_openmp()):  # before GCC 9
        sys.modules["torch"].set_num_threads(1)


def _resume_collection() -> None:
    if _forking.was_collecting:
        gc.enable()
