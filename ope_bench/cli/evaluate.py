"""`ope-bench evaluate`."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from datamodules.discount import check_discount
from datamodules.errors import InputError, unknown
from ope_bench.cli.log_arguments import add_log_arguments, log_from
from ope_bench.config.overrides import parse_overrides

KEYS = {
    "intervals": (bool, "intervals=true"),
    "cache": (bool, "cache=false"),
    "state": (str, "state=observation"),
    "reward_range": (list, "reward_range=[0,1]"),
    "settings": (dict, "settings.ESTIMATOR.NAME=VALUE"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_log_arguments(parser)
    add = parser.add_argument
    add(
        "--policy",
        action="append",
        required=True,
        metavar="[NAME=]SOURCE[,OPTION...]",
        help="a policy file, a folder of checkpoints, FILE.py:NAME, package.module:NAME or uniform; "
        "repeats. The options are frame (it takes a DataFrame), features=A+B, greedy, epsilon=CHANCE, "
        "noise=STD, output=KIND, vecnormalize=FILE|none and programs, as in a=agent.zip,greedy,epsilon=0.1",
    )
    add(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="intervals=true, state=observation, reward_range=[0,null], cache=false, "
        "settings.auto.effort=0.3",
    )
    add("--estimator", action="append", metavar="NAME", help="a name or class path; repeats (default: auto)")
    add("--gamma", type=float, default=0.99, metavar="G", help="the discount (default: 0.99)")
    add("--horizon", type=int, metavar="H", help="sum the rewards of H steps only")
    add("--termination", metavar="FILE.py:NAME", help="a known ending rule, for model-based estimators")
    add("--reward", metavar="FILE.py:NAME", help="a known reward, for model-based estimators")
    add("--below", type=float, metavar="X", help="add the chance that an episode's return is under X")
    add("--seed", type=int, default=0, metavar="N", help="the same seed gives the same numbers (default: 0)")
    add("--out", type=Path, metavar="DIR", help="write report.html, report.json and checkpoints here")
    add("--json", action="store_true", help="print one JSON document")


def main(args: argparse.Namespace) -> int:
    check_discount(args.gamma, args.horizon)
    estimators = args.estimator or ["auto"]
    overrides = _overrides(args.overrides, estimators)
    with redirect_stdout(sys.stderr):  # a user's policy may print
        log = log_from(args)
        from datamodules.policies.sources import load_callable, load_policies

        policies = load_policies(args.policy, log)  # a fault shows before Lightning is imported
        from ope_bench.evaluation.evaluate import evaluate

        options = {"horizon": args.horizon, "below": args.below, "out": args.out, **overrides}
        options |= {
            name: load_callable(rule) for name in ("termination", "reward") if (rule := getattr(args, name))
        }
        report = evaluate(log, policies, estimators, args.gamma, args.seed, **options)
    print(report.to_json() if args.json else report)
    return int(any(row.status == "failed" for row in report.estimates))


def _overrides(arguments: list[str], estimators: list[str]) -> dict[str, Any]:
    for name in sorted(estimators, key=len, reverse=True):
        if "." in name:  # a class path or a file: brackets keep it one key
            arguments = [each.replace(f"settings.{name}.", f"settings[{name}].", 1) for each in arguments]
    overrides = parse_overrides(arguments)
    for key, value in overrides.items():
        if key not in KEYS:
            raise InputError(
                f"{unknown('key', key, KEYS)} Write {' or '.join(form for _, form in KEYS.values())}."
            )
        kind, form = KEYS[key]
        if not isinstance(value, kind):
            raise InputError(f"{key} is {value!r}. Write {form}.")
    return overrides
