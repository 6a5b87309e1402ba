"""Long-lived worker processes. A crash, a hang or running out of memory costs one cell."""

import contextlib
import importlib
import logging
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from datamodules.errors import InputError
from datamodules.storage import write_text
from ope_bench.runner.cell import Cell
from ope_bench.runner.suite import EXPERIMENTS

JOBS_PER_GPU = 3


def attempt(cell: Cell) -> str | None:
    """Run a cell and write its rows. Returns why it failed, if it did."""
    experiment = importlib.import_module(EXPERIMENTS[cell.experiment])
    try:
        cell.write_config()
        cell.write_rows(experiment.run_cell(cell), is_done=True)
        (cell.folder / "error.txt").unlink(missing_ok=True)
    except InputError as error:
        return str(error)
    except Exception as error:
        with contextlib.suppress(OSError):
            write_text(cell.folder / "error.txt", traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    return None


def run_locally(cells: Sequence[Cell], count: int, timeout: float) -> Iterator[tuple[Cell, str | None]]:
    """Yield each cell as it ends, with why it failed if it did. A `count` of 0 fills the machine."""
    gpus, cores = (
        _gpus(),
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
    )
    count = min(
        count or (min(JOBS_PER_GPU * len(gpus), max(cores, len(gpus))) if gpus else cores), len(cells)
    )
    waiting, workers = (
        list(reversed(cells)),
        [Worker(gpus[index % len(gpus)] if gpus else None) for index in range(count)],
    )
    try:
        while waiting or any(worker.cell for worker in workers):
            for worker in workers:
                if waiting and not worker.cell:
                    worker.begin(waiting.pop())
            wait([worker.pipe for worker in workers if worker.cell], timeout=1)
            for worker in workers:
                if worker.cell and (ended := worker.end(timeout)):
                    yield ended
    finally:
        for worker in workers:
            worker.stop()


class Worker:
    """It has one thread, so that no result depends on how many workers there are."""

    def __init__(self, gpu: str | None) -> None:
        self.environment = {"PYTHONSAFEPATH": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        self.environment |= {"OPENBLAS_NUM_THREADS": "1"} | ({"CUDA_VISIBLE_DEVICES": gpu} if gpu else {})
        self.process: Any = None
        self.cell: Cell | None = None

    def begin(self, cell: Cell) -> None:
        if self.process is None or not self.process.is_alive():
            context = multiprocessing.get_context("spawn")
            self.pipe, its_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(its_end, self.environment))
            self.process.start()
            its_end.close()
        self.cell, self.began = cell, time.monotonic()
        self.pipe.send(cell)

    def end(self, timeout: float) -> tuple[Cell, str | None] | None:
        """Its cell and why that failed, once there is news."""
        assert self.cell
        try:
            if self.pipe.poll():
                reason = self.pipe.recv()
            elif time.monotonic() - self.began > timeout:
                reason = f"It took more than {timeout:g} seconds. Raise the suite's key 'timeout'."
            else:
                return None
        except (EOFError, OSError):
            self.process.join(5)
            hint = " It may have run out of memory." if self.process.exitcode == -9 else ""
            reason = f"Its worker died with exit code {self.process.exitcode}.{hint}"
        if reason:  # a failure may have left the process in any state
            self.stop()
        ended, self.cell = self.cell, None
        return ended, reason

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None


def _serve(pipe: Connection, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # stdout is the leaderboard's
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run stops its workers itself
    logging.getLogger("ope_bench").setLevel(logging.WARNING)
    threading.Thread(target=_die_with_the_run, daemon=True).start()
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(attempt(pipe.recv()))


def _die_with_the_run() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _gpus() -> list[str]:
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
