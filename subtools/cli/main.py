"""`subtools TOOL`: finds the tool, imports only what it needs, and prints a user's mistake without a traceback."""

import atexit
import gc
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from subtools import __version__
from subtools.cli.help import help_page, unknown_tool
from subtools.cli.topics import MODULES
from subtools.errors import SubtoolsError, describe
from subtools.files.guard import guarding
from subtools.system.memory import memory_errors
from subtools.system.threads import set_up_tool

_LONG_RUNNING = ("train", "serve")


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        return super().format(record).replace("{level}", level, 1)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if len(arguments) > 1 and arguments[0].replace("_", "-").startswith("--local-rank="):
        arguments[:2] = arguments[1], arguments[0]  # torch.distributed.launch puts it before the tool
    if arguments[:1] == ["--version"]:
        print(f"subtools {__version__}")
        return 0
    if not arguments or arguments[0] in ("-h", "--help", "help"):
        subject = "".join(arguments[1:2]).replace("_", "-")
        if page := help_page(subject):
            print(page)
            return 0
        arguments = [subject, "--help"]
    tool = arguments[0].replace("_", "-")
    if tool not in MODULES:
        print(f"subtools: error: {unknown_tool(tool)}", file=sys.stderr)
        return 2
    handler, logger = logging.StreamHandler(), logging.getLogger("subtools")
    handler.setFormatter(_Formatter(f"{tool}: {{level}}%(message)s"))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    if argv is None:
        set_up_tool(uses_blas=MODULES[tool] in ("scoring.backends", "scoring.results"), runs_long=tool in _LONG_RUNNING)
        _own_process()
    try:
        command = getattr(importlib.import_module(f"subtools.cli.{MODULES[tool]}"), tool.replace("-", "_"))
        with guarding(tool), memory_errors():
            status = command(arguments[1:]) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        logger.error("interrupted")
        return 128 + signal.SIGINT
    except (SubtoolsError, OSError) as error:
        if os.environ.get("SUBTOOLS_TRACEBACK"):
            raise
        logger.error("%s", describe(error))
        return 1


def _own_process() -> None:
    """Settings for the whole process, which a program that calls `main` makes for itself."""
    # Full collections find little, and walking over torch's objects would take a fifth of its import and of the exit.
    gc.set_threshold(2000, 10, 100)
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that temporary files are removed
    sys.stdout.reconfigure(errors="surrogateescape")  # type: ignore[union-attr]
    if os.environ.get("SUBTOOLS_RECIPE_PID") == str(os.getppid()):
        from subtools.system.processes import end_with_parent

        end_with_parent(signal.SIGTERM)
