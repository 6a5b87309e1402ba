"""The flags that name the policies to evaluate."""

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datamodules.log import Log
    from datamodules.policies.candidate import Policy


def add_policy_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--policy",
        action="append",
        required=True,
        metavar="[NAME=]SOURCE",
        help="a policy file, a folder of them, FILE.py:NAME or package.module:NAME; repeat for more",
    )


def policies_from(args: argparse.Namespace, log: "Log") -> "dict[str, Policy]":
    from datamodules.policies.sources import load_policies

    return load_policies(args.policy)
