"""Prints the speed figures of docs/performance.md, in CPU seconds on one thread.

python -m benchmarks.speed d3rlpy sac fits policies reuse loops large-log memory loading start-up --seed 0
"""

import argparse
import compileall
from pathlib import Path

import torch

from benchmarks.speed import (
    against_d3rlpy,
    fits,
    large_log,
    loading,
    loops,
    many_policies,
    memory,
    reuse,
    sac,
    start_up,
)

PARTS = {
    "d3rlpy": against_d3rlpy.measure,
    "sac": sac.measure,
    "fits": fits.measure,
    "policies": many_policies.measure,
    "reuse": reuse.measure,
    "loops": loops.measure,
    "large-log": large_log.measure,
    "memory": memory.measure,
    "loading": loading.measure,
    "start-up": start_up.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if strays := set(args.parts) - set(PARTS):
        parser.error(f"There is no part {strays.pop()}. Give any of {', '.join(PARTS)}.")
    torch.set_num_threads(1)
    for package in ("ope_bench", "lightning_modules", "datamodules"):  # as an installation does
        compileall.compile_dir(Path(__file__).parents[2] / package, quiet=1)
    for part in args.parts or PARTS:
        print(part)
        for line in PARTS[part](args.seed):
            print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
