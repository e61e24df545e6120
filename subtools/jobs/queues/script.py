"""The script that a scheduler runs for each task of an array. A scheduler's exit status proves nothing."""

import os
import shlex
from collections.abc import Sequence

from subtools.files import absolute
from subtools.jobs.job_array import ArrayTask, inert
from subtools.kaldi.streams import ALLOW_PIPES

_BODY = r"""
for _ in {1..60}; do [[ -d ${log%/*} ]] && break; sleep 1; done # a shared file system may lag
exec >>"$log" 2>&1 </dev/null # appended, as a pre-empted task starts again
rm -f "$record"
printf '# %s\n# Started on %s at %s\n#\n' "$command" "$HOSTNAME" "$(date)"
trap : TERM USR1 USR2 XCPU # the command gets these too; stay to write how it ended
SECONDS=0
cd "$directory" && bash -c "$command"
status=$?
echo "# Ended (code $status) at $(date), elapsed time $SECONDS seconds"
echo "$mark $status" >"$record.$$" && mv "$record.$$" "$record"
exit $((status != 0)) # Grid Engine gives 99 and 100 meanings of its own
"""


def array_script(tasks: Sequence[ArrayTask], index_variable: str, threads: int) -> str:
    """A bash script that runs the task that `index_variable` names. Index 1 is the first of `tasks`."""
    lines = ["#!/bin/bash", f"directory={inert(os.getcwd())}"]
    lines.append(f"export OMP_NUM_THREADS=${{OMP_NUM_THREADS:-{threads}}}")
    if ALLOW_PIPES in os.environ:  # a conf file may keep the rest of the environment back
        lines.append(f"export {ALLOW_PIPES}={inert(os.environ[ALLOW_PIPES])}")
    lines.append(f"case ${index_variable} in")
    for index, task in enumerate(tasks, 1):
        log, record = _one_line(str(absolute(task.log))), _one_line(str(absolute(task.record)))
        lines.append(f"{index}) log={log} record={record} mark={task.mark} command={_one_line(task.command)} ;;")
    return "\n".join([*lines, "*) exit 1 ;;", "esac"]) + _BODY


def _one_line(text: str) -> str:
    """Schedulers read options from a script's lines, so a user's text must not start one."""
    return shlex.quote(text) if text.isprintable() else inert(text)
