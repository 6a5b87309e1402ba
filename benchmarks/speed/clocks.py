"""CPU time on one thread, and memory."""

import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


def seconds_of(work: Callable[[], Any]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def peak_bytes() -> int:
    """The most that this process has had resident. `ru_maxrss` would start from its parent's peak."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def command(*arguments: object, **variables: str) -> tuple[float, str]:
    """The seconds that `ope-bench` takes as a process of its own, and what it prints."""
    before = _of_children()
    line = [sys.executable, "-m", "ope_bench", *map(str, arguments)]
    done = subprocess.run(line, env=ONE_THREAD | variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return _of_children() - before, done.stdout


def _of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
