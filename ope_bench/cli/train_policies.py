"""`ope-bench train-policies`: train a task's target policies, and write them as policy files."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("task", metavar="TASK", help="a shipped task's name, or a YAML file")
    parser.add_argument(
        "--out", metavar="DIR", type=Path, required=True, help="the folder for the policy files"
    )


def main(args: argparse.Namespace) -> int:
    from ope_bench.tasks.task import load_task
    from ope_bench.tasks.training import train_policies

    out = args.out.expanduser()
    for name, value in train_policies(load_task(args.task), out).items():
        print(f"{out / name}.safetensors: a value of about {value:.4g}")
    return 0
