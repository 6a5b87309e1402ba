"""`ope-bench collect`: generate a task's log, and write it in D4RL's layout."""

import argparse
from pathlib import Path

from datamodules.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a shipped task's name, or a YAML file")
    parser.add_argument("--dataset", metavar="D", help="which of the task's logs (default: its first)")
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="redraws the log (default: 0)")
    parser.add_argument("--out", metavar="FILE", type=Path, help="the HDF5 file (default: TASK-D-N.hdf5)")


def main(args: argparse.Namespace) -> int:
    from datamodules.writer import save_log
    from ope_bench.tasks.cache import require_writable
    from ope_bench.tasks.logs import task_log
    from ope_bench.tasks.task import load_task

    task = load_task(args.task)
    dataset = next(iter(task.datasets)) if args.dataset is None else args.dataset
    out = (args.out or Path(f"{task.name}-{dataset}-{args.seed}.hdf5".replace("/", "-"))).expanduser()
    if out.exists() and not out.is_file():
        raise InputError(f"{out}: a folder or a device is there. Give --out a file's name.")
    require_writable(out.parent)
    log = task_log(task, dataset, args.seed)
    save_log(log, out)
    print(f"{out}: {log.episodes} episodes, {log.steps} steps")
    return 0
