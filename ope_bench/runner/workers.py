"""Long-lived worker processes. A crash, a hang or running out of memory costs one cell.

ProcessPoolExecutor fails every cell at one crash, and misses a crash while a worker's forked child lives.
"""

import contextlib
import ctypes
import faulthandler
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Generator, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

from datamodules.errors import InputError
from datamodules.files.storage import write_text
from datamodules.progress import progress
from ope_bench.runner.cell import Cell

WORKERS_PER_GPU = 3
PROGRESS_SECONDS = 300
PR_SET_PDEATHSIG = 1

# Each cell as it ends, with why it failed if it did.
EndedCells = Generator[tuple[Cell, str | None], None, None]


def attempt(cell: Cell) -> str | None:
    """Run a cell and write its rows. Return why it failed, if it did."""
    try:
        cell.write_config()
        cell.write_rows(cell.suite.import_experiment().run_cell(cell), is_done=True)
        (cell.folder / "error.txt").unlink(missing_ok=True)
    except InputError as error:
        return str(error)
    except Exception as error:
        with contextlib.suppress(OSError):
            write_text(cell.folder / "error.txt", traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    return None


def run_locally(cells: Sequence[Cell], count: int, timeout: float) -> EndedCells:
    """Run cells on `count` workers, and yield each as it ends. A `count` of 0 fills the machine."""
    waiting, last_report = list(reversed(cells)), time.monotonic()
    workers = [Worker(gpu, timeout) for gpu in assign_gpus(count)[: len(cells)]]
    try:
        while waiting or any(worker.cell for worker in workers):
            for worker in workers:
                if waiting and not worker.cell:
                    worker.begin(waiting.pop())
            busy = [worker for worker in workers if worker.cell]
            ready = wait([worker.pipe for worker in busy], timeout=1)  # a broken pipe counts as ready
            for worker in busy:
                if worker.pipe in ready or not worker.process.is_alive():
                    last_report = time.monotonic()
                    yield worker.finish()
            if time.monotonic() - last_report > PROGRESS_SECONDS:
                last_report = time.monotonic()
                for worker in busy:
                    progress.info("%s has run for %.0f min", worker.cell, (last_report - worker.began) / 60)
    finally:
        for worker in workers:
            worker.stop()


def assign_gpus(count: int) -> list[str | None]:
    """Return each worker's GPU, or None for each if there is no GPU."""
    gpus = _gpus()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not gpus:
        return [None] * (count or cores)
    count = count or min(WORKERS_PER_GPU * len(gpus), max(cores, len(gpus)))
    return [gpus[index % len(gpus)] for index in range(count)]


@contextlib.contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Make SIGTERM and a hang-up unwind as Ctrl-C does, so that workers and jobs are stopped."""
    with contextlib.ExitStack() as stack:
        for number in signal.Signals:
            if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:  # nohup
                before = signal.signal(number, lambda number, _: sys.exit(128 + number))
                stack.callback(signal.signal, number, before)
        yield


class Worker:
    """A process that runs one cell at a time, on one thread, so that no result depends on their number."""

    def __init__(self, gpu: str | None, timeout: float) -> None:
        self.gpu, self.timeout = gpu, timeout
        self.process: Any = None
        self.cell: Cell | None = None

    def begin(self, cell: Cell) -> None:
        if self.process is None or not self.process.is_alive():
            context = multiprocessing.get_context("spawn")
            self.pipe, its_end = context.Pipe()
            self.process = context.Process(target=_serve, args=(its_end, self.gpu, self.timeout))
            self.process.start()
            its_end.close()
        self.cell, self.began = cell, time.monotonic()
        with contextlib.suppress(OSError):  # it has just died, as `finish` will find
            self.pipe.send(cell)

    def finish(self) -> tuple[Cell, str | None]:
        """Return the cell, and why it failed if it did. The process must have answered or died."""
        assert self.cell
        try:
            reason = self.pipe.recv() if self.pipe.poll() else self._cause_of_death()
        except (EOFError, OSError):  # on Windows, even polling a dead process's pipe raises
            reason = self._cause_of_death()
        if reason:  # a failure may have left the process in any state
            self.stop()
        ended, self.cell = self.cell, None
        return ended, reason

    def _cause_of_death(self) -> str:
        self.process.join(5)
        code = self.process.exitcode
        if code == 1 and time.monotonic() - self.began > self.timeout:
            return f"It took more than {self.timeout:g} seconds. Raise the suite's key 'timeout'."
        hint = " It may have run out of memory." if code == -9 else ""
        return f"Its worker died with exit code {code}.{hint}"

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.pipe.close()
            self.process = None


def _serve(pipe: Connection, gpu: str | None, timeout: float) -> None:
    os.environ.update(PYTHONSAFEPATH="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    os.dup2(2, 1)  # stdout is the leaderboard's
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the run stops its workers itself
    progress.setLevel(logging.WARNING)
    threading.Thread(target=_die_with_the_run, daemon=True).start()
    if sys.platform == "linux":  # that thread cannot run while a hung library holds the interpreter
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    with contextlib.suppress(EOFError):
        while True:
            cell = pipe.recv()
            cell.suite.import_experiment()  # start-up is not the cell's time
            faulthandler.dump_traceback_later(min(timeout, 1e9), exit=True)  # shows where it hung
            reason = attempt(cell)
            faulthandler.cancel_dump_traceback_later()
            pipe.send(reason)


def _die_with_the_run() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _gpus() -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) == "":
        return []
    import torch

    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]
