"""Maps where RepB-SDE's balance term helps: by the model's width, its φ, and the logger's distance.

python -m benchmarks.balancing --seeds 0 1 2 --out map.csv

It adds the runs that the file lacks, and prints a table of all that it holds: after a change of code,
start a new file. Each figure is the geometric mean over seeds of the error's ratio to that at α = 0, with
a 95% t interval.
"""

import argparse
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import ttest_1samp

from datamodules.batches.seeding import seeded
from datamodules.problem import Problem
from lightning_modules import RepBSDE
from ope_bench.fitting.pipeline import Pipeline
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.logs import task_log
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.task import load_task
from ope_bench.tasks.truth import start_values, true_values

ALPHAS = {"plain": 0.0, "chosen": None, "one": 1.0}
SETTINGS = {"steps": 800, "batch_size": 256, "settling_steps": 300, "settling_rate": 1e-3, "rollouts": 1000}
WIDTHS, REPRESENTATIONS = (8, 16, 64), ("state", "state_action")
# By task and log: the target at each distance. Hopper's logger is its policy 3, of 0 to 10.
EPSILON_GREEDY = {"eps0.2": {"near": "paper"}, "eps0.6": {"far": "paper"}}
TARGETS = dict.fromkeys(("cartpole", "acrobot", "hiv"), EPSILON_GREEDY) | {
    "hopper": {"medium": {"near": "hopper_online_4", "far": "hopper_online_10"}}
}
PLACE = ["task", "distance", "width", "representation"]


def errors_of(model: RepBSDE, task_name: str, dataset: str) -> dict[str, float]:
    """Return each policy's individual MSE; on hopper, whose start states are all alike, its squared error."""
    task, names = load_task(task_name), model.spec.policies
    with torch.no_grad(), seeded(model.problem.seed):
        if task_name == "hopper":
            values, truths = model.values()[0].tolist(), true_values(task)
            return {
                name: (value - truths[name].value) ** 2 for name, value in zip(names, values, strict=True)
            }
        starts = start_values(task, dataset)
        each = model.values_from(torch.as_tensor(starts.observations).to(model.problem.data.starts)).numpy()
    return {name: ((own - starts.values[name]) ** 2).mean() for name, own in zip(names, each, strict=True)}


def run(task_name: str, seed: int, width: int, representation: Any) -> Iterator[dict[str, Any]]:
    task = load_task(task_name)
    settings: dict[str, Any] = SETTINGS | ({"steps": 2000, "rollouts": 128} if task_name == "hopper" else {})
    for dataset, targets in TARGETS[task_name].items():
        policies = {name: target_policies(task)[name] for name in targets.values()}
        problem = Problem(task_log(task, dataset, seed), policies, task.gamma, ending_rule(task), seed)
        errors = {}
        with tempfile.TemporaryDirectory() as scratch:
            for label, alpha in ALPHAS.items():
                model = RepBSDE(alpha, width=width, representation=representation, **settings)
                Pipeline(problem, Path(scratch), "map").fit(model)
                errors[label] = errors_of(model, task_name, dataset)
        for distance, name in targets.items():
            place = dict(zip(PLACE, (task_name, distance, width, representation), strict=True))
            yield place | {"seed": seed} | {label: float(f"{own[name]:.5g}") for label, own in errors.items()}


def ratio(runs: pd.DataFrame, label: str) -> str:
    logarithms = np.log(runs[label] / runs["plain"]).groupby(runs["seed"]).agg(pd.Series.mean, skipna=False)
    low, high = np.exp(ttest_1samp(logarithms, 0).confidence_interval())
    return f"{np.exp(logarithms.mean(skipna=False)):.2f} ({low:.2f}–{high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--widths", type=int, nargs="+", default=WIDTHS)
    parser.add_argument("--seeds", type=int, nargs="*", default=[])
    parser.add_argument("--out", type=Path, default=Path("leaderboards/repb-ope/map.csv"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = pd.read_csv(args.out).to_dict("records") if args.out.exists() else []
    done = {(row["seed"], row["task"], row["width"], row["representation"]) for row in rows}
    for key in product(args.seeds, args.tasks, args.widths, REPRESENTATIONS):
        if key not in done:
            seed, task, width, representation = key
            rows += run(task, seed, width, representation)
            pd.DataFrame(rows).to_csv(args.out, index=False)
    print(*PLACE, "seeds", "plain error", "α chosen", "α = 1", sep=" | ")
    for place, runs in (table := pd.DataFrame(rows)).groupby(PLACE):
        figures = len(runs), f"{runs['plain'].median():.3g}", ratio(runs, "chosen"), ratio(runs, "one")
        print(*place, *figures, sep=" | ")
    print("\npooled | α chosen | α = 1")
    classic = table[table["task"] != "hopper"]  # hopper's errors are of another kind
    pools = [each for column in PLACE for each in (table if column == "task" else classic).groupby(column)]
    for name, runs in [*pools, ("all", table)]:
        print(name, ratio(runs, "chosen"), ratio(runs, "one"), sep=" | ")


if __name__ == "__main__":
    main()
