"""`ope-bench run`: run a suite's cells, then rank its estimators."""

import argparse
from pathlib import Path

from datamodules.progress import progress
from ope_bench.cli.leaderboard import rank_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", metavar="SUITE", help="a shipped name (see 'ope-bench list') or a YAML file")
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as tasks=[cartpole], estimators=[fqe,dr], seeds=[0,1], workers=2, profile=paper",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: runs/SUITE")
    parser.add_argument(
        "--published", action="store_true", help="then rank them among the published rows, with paired tests"
    )


def main(args: argparse.Namespace) -> int:
    from ope_bench.runner.run import run

    out = args.out or Path("runs", Path(args.suite).stem)
    failed = run(args.suite, args.overrides, out)
    if args.published:
        rank_folders([out.expanduser()], None, published=True, compared=[])
    if failed:
        progress.error("%d of the cells failed. The same command tries them again.", failed)
    return int(failed > 0)
