"""`ope-bench`: finds the command, and turns its end into an exit status. It imports nothing heavy."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

from datamodules.errors import InputError, unknown
from datamodules.progress import progress

COMMANDS = {
    "run": "run a benchmark suite, then rank its estimators",
    "leaderboard": "merge result folders and rank again",
    "evaluate": "estimate your own policies' values from your own log",
    "learn": "learn policies from your own log, and choose one with no simulator",
    "inspect": "say what a log holds, and what looks wrong in it",
    "list": "list the suites, tasks and estimators",
    "collect": "generate a task's log",
    "train-policies": "train a task's target policies again",
}
LIGHTNING_COMMANDS = {
    "fit": "train one estimator on one task, with Lightning's CLI",
    "validate": "score a checkpoint, as val/*",
    "test": "score a checkpoint against the true values, as test/*",
    "predict": "print a checkpoint's estimates",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(20_000, 20, 100)  # or importing Lightning spends over a second on looking for garbage
    atexit.register(gc.freeze)  # and the exit almost another
    progress.handlers, progress.propagate = [logging.StreamHandler()], False
    progress.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows has no Greek letters, for one
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        print(f"ope-bench: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # such as a full disk
        print(f"ope-bench: {error}. Remove the cause, and run the same command again.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("ope-bench: interrupted.", file=sys.stderr)
        return 130


def _dispatch(argv: list[str]) -> int:
    if not argv:
        raise InputError(f"Name a command.\n{_usage()}")
    command, *arguments = argv
    if command in ("-h", "--help"):
        print(_usage())
        return 0
    if command == "--version":
        print(importlib.import_module("importlib.metadata").version("ope-bench"))
        return 0
    if command in LIGHTNING_COMMANDS:
        return importlib.import_module("ope_bench.cli.lightning").main(argv)
    if command not in COMMANDS:
        raise unknown("command", command, COMMANDS | LIGHTNING_COMMANDS)
    module = importlib.import_module(f"ope_bench.cli.{command.replace('-', '_')}")
    parser = Parser(prog=f"ope-bench {command}", description=COMMANDS[command], allow_abbrev=False)
    module.add_arguments(parser)
    return module.main(parser.parse_intermixed_args(arguments))


def _usage() -> str:
    lines = [f"  {name:<16}{summary}" for name, summary in (COMMANDS | LIGHTNING_COMMANDS).items()]
    return "\n".join(["usage: ope-bench COMMAND [--help] ...", "", *lines])
