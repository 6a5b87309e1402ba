"""`ope-bench train-policies`: train a task's target policies, and write them as policy files."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a shipped task's name, or a YAML file")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="the folder for the policy files"
    )
    parser.add_argument(
        "--steps", metavar="N", type=int, help="train to this many steps (default: the task's)"
    )


def main(args: argparse.Namespace) -> int:
    from ope_bench.tasks.task import load_task
    from ope_bench.tasks.training import train_policies

    task, out = load_task(args.task), args.out.expanduser()
    if args.steps is not None:  # with snapshots as far apart as before
        plan = task.training
        plan.steps, plan.snapshots = args.steps, max(1, plan.snapshots * args.steps // max(plan.steps, 1))
    kind = "return" if task.training.shares else "value"
    for name, value in train_policies(task, out).items():
        print(f"{out / name}.safetensors: a {kind} of about {value:.4g}")
    return 0
