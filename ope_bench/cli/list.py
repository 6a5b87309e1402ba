"""`ope-bench list`: print the shipped suites, tasks and methods."""

import argparse

from ope_bench.config import conf_files
from ope_bench.config.fields import require_known

FOLDERS = {"suites": "suite", "tasks": "task", "estimators": "estimator", "offline": "offline"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", help=f"one of {', '.join(FOLDERS)} (default: all)")


def main(args: argparse.Namespace) -> int:
    kinds = [args.kind] if args.kind else FOLDERS
    require_known("kind", kinds, FOLDERS)
    for kind in kinds:
        if not args.kind:
            print(f"{kind}:")
        for name, path in conf_files.shipped(FOLDERS[kind]).items():
            print(f"  {name:<18} {conf_files.description(path)}")
    return 0
