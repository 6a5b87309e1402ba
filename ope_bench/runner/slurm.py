"""Sends cells to SLURM, several to a job, and follows them through the files that they write."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

from filelock import FileLock, Timeout

from datamodules.errors import InputError, import_extra
from datamodules.files.storage import digest, make_folder
from datamodules.progress import progress
from ope_bench.runner.cell import Cell
from ope_bench.runner.job import Job, failure_file, heartbeat_file
from ope_bench.runner.suite import Slurm, Suite
from ope_bench.runner.workers import EndedCells

POLL_SECONDS = 10.0


def run_on_slurm(cells: Sequence[Cell], suite: Suite) -> EndedCells:
    """Yield each cell as it ends. A killed job's cells are sent again singly, to isolate the one at fault."""
    queue = Queue(cells[0].out, suite)
    waiting, losses = deque(group_into_jobs(cells, suite.slurm.cells_per_job)), Counter[Path]()
    sent: dict[str, list[Cell]] = {}
    with queue.owned():
        while waiting or sent:
            while waiting and len(sent) < suite.slurm.jobs:
                try:
                    job = queue.submit(waiting[0])
                except InputError:
                    if not sent:
                        raise
                    break  # clusters limit how many jobs a user may queue
                sent[job] = waiting.popleft()
            time.sleep(POLL_SECONDS)
            gone = queue.gone(list(sent))  # before the files, which a job writes before it ends
            for own in sent.values():
                yield from _take_ended(own)
            for job in gone:
                for cell in sent.pop(job):
                    losses[cell.place] += 1
                    if losses[cell.place] > suite.slurm.requeues:
                        yield cell, f"Its SLURM job ended without a result. See {queue.log(job)}."
                    else:
                        progress.warning("Job %s ended without %s, which is sent again", job, cell)
                        waiting.append([cell])
            if not waiting and not any(sent.values()):
                return


def group_into_jobs(cells: Sequence[Cell], size: int) -> list[list[Cell]]:
    """Split cells into jobs. Those of one problem go together, as they share its log and its stages."""
    ordered = sorted(cells, key=lambda cell: (cell.task.name, cell.dataset, cell.seed))
    return [ordered[first : first + size] for first in range(0, len(ordered), size)]


def _take_ended(cells: list[Cell]) -> EndedCells:
    for cell in list(cells):
        is_done = cell.saved_rows() is not None
        if is_done or failure_file(cell).exists():
            cells.remove(cell)
            yield cell, None if is_done else failure_file(cell).read_text(encoding="utf-8")


def parameters(slurm: Slurm) -> dict[str, Any]:
    """Return a job's settings as submitit's parameters."""
    has_gpus = slurm.gpus or any(key.startswith(("gres", "gpus")) for key in slurm.options)
    no_gpu = ["export CUDA_VISIBLE_DEVICES="] * (not has_gpus)  # not every cluster fences its GPUs
    return {
        "partition": slurm.partition or None,
        "time": slurm.minutes,
        "cpus_per_task": slurm.cpus,
        "srun_args": [f"--cpus-per-task={slurm.cpus}"],  # some releases' srun does not inherit it
        "gres": f"gpu:{slurm.gpus}" if slurm.gpus else None,
        "mem": f"{slurm.memory_gb}G" if slurm.memory_gb else None,
        "setup": ["export PYTHONSAFEPATH=1", *no_gpu, *slurm.setup],
        "wckey": None,
        "stderr_to_stdout": True,
        "additional_parameters": {"requeue": True, **slurm.options},
    }


class Queue:
    """The SLURM jobs of one output folder. They share a job name, which is made from its path."""

    def __init__(self, out: Path, suite: Suite) -> None:
        # By default its import reconfigures `logging`, which closes every handler in the process.
        with mock.patch.dict(os.environ, SUBMITIT_LOG_LEVEL="NOCONFIG"):
            self.submitit = import_extra("submitit", "slurm", "launcher=slurm")
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise InputError(
                f"launcher=slurm needs SLURM's '{missing[0]}', which is not on the PATH. "
                "Run it on the cluster's login node, or leave the key out."
            )
        if named := {"job-name", "job_name", "array"} & suite.slurm.options.keys():
            raise InputError(f"'slurm.options.{named.pop()}' would hide the jobs from the run. Leave it out.")
        self.out, self.suite, self.folder = out, suite, make_folder(out / "slurm")
        name = f"ope-bench-{digest(str(out))[:8]}"
        self.ours = [f"--name={name}", f"--user={os.getuid()}"]
        self.executor = self.submitit.SlurmExecutor(self.folder, max_num_timeout=suite.slurm.requeues)
        self.executor.update_parameters(job_name=name, **parameters(suite.slurm))

    @contextlib.contextmanager
    def owned(self) -> Iterator[None]:
        """Lock the folder and keep up its heartbeat. Cancel its jobs before, if any are left, and after."""
        try:
            lock = FileLock(self.folder / "run.lock").acquire(timeout=0)
        except Timeout:
            message = f"{self.out}: another run has jobs here. Stop it, or choose another --out."
            raise InputError(message) from None
        ended = threading.Event()
        with lock:
            self._cancel()
            heartbeat_file(self.out).touch()
            threading.Thread(target=self._beat, args=(ended,), daemon=True).start()
            try:
                yield
            finally:
                ended.set()
                self._cancel()

    def submit(self, cells: list[Cell]) -> str:
        for cell in cells:
            failure_file(cell).unlink(missing_ok=True)
        job = Job(cells, self.suite.workers or self.suite.slurm.cpus, self.suite.timeout)
        kept = {name: text for name, text in os.environ.items() if name.startswith(("SLURM_CONF", "SBATCH_"))}
        try:
            with self.submitit.helpers.clean_env():  # the run may itself be inside a job
                os.environ.update(kept)
                number = self.executor.submit(job).job_id
        except self.submitit.core.utils.FailedJobError as error:
            refusal = " ".join(str(error).split()).rstrip(".")
            raise InputError(f"SLURM refused a job ({refusal}). Check the keys under 'slurm'.") from error
        progress.info("Job %s has %d of the cells, and writes to %s", number, len(cells), self.log(number))
        return number

    def gone(self, jobs: list[str]) -> list[str]:
        """Return the jobs that have left the queue, or none while SLURM's controller is down."""
        # submitit would ask sacct, which not every cluster has.
        command = ["squeue", "--noheader", "--all", "--format=%i", *self.ours]
        own = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        answer = subprocess.run(command, capture_output=True, text=True, env=own)
        return [] if answer.returncode else [job for job in jobs if job not in answer.stdout.split()]

    def log(self, job: str) -> Path:
        return self.folder / f"{job}_0_log.out"

    def _cancel(self) -> None:
        subprocess.run(["scancel", "--quiet", *self.ours], check=False)

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(POLL_SECONDS):
            with contextlib.suppress(OSError):
                heartbeat_file(self.out).touch()
