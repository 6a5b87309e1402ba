"""`ope-bench learn`."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path

from datamodules.discount import check_discount
from datamodules.errors import InputError
from ope_bench.cli.log_arguments import add_log_arguments, log_from
from ope_bench.config.overrides import parse_overrides


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="settings.bc.steps=5000, settings.auto.effort=0.3")
    add("--out", type=Path, required=True, metavar="DIR", help="write the policy and its report here")
    add("--method", action="append", metavar="NAME", help="repeats (default: bc, rp and repb_sde)")
    add("--gamma", type=float, default=0.99, metavar="G", help="the discount of the values (default: 0.99)")
    add("--horizon", type=int, metavar="H", help="sum the rewards of H steps only")
    add("--termination", metavar="FILE.py:NAME", help="the ending rule, if the log's episodes terminate")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same policy (default: 0)")
    add("--json", action="store_true", help="print one JSON document")


def main(args: argparse.Namespace) -> int:
    check_discount(args.gamma, args.horizon)
    overrides = parse_overrides(args.overrides)
    if not isinstance(settings := overrides.pop("settings", {}), dict) or overrides:
        raise InputError(
            f"{' '.join(args.overrides)}: learn takes only settings.METHOD.NAME=VALUE. Write that."
        )
    with redirect_stdout(sys.stderr):  # a user's rule may print
        log = log_from(args)

        from datamodules.policies.sources import load_callable
        from ope_bench.offline.learn import METHODS, learn

        methods, rule = args.method or METHODS, args.termination and load_callable(args.termination)
        options = {"horizon": args.horizon, "termination": rule, "settings": settings}
        choice = learn(log, args.out, methods, args.gamma, args.seed, **options)
    chosen = {"chosen": choice.name, "beats_logger": choice.beats_logger}
    print(json.dumps(choice.report.to_dict() | chosen) if args.json else f"{choice.report}\n\n{choice}")
    return int(choice.name is None)
