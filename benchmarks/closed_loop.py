"""Prints the regret of `ope-bench learn`: the best snapshot's normalised score less the chosen one's.

`learn` is asked for the return that the score counts: undiscounted, up to the log's time limit.

python -m benchmarks.closed_loop hopper --dataset replay --seeds 3 4 5 --effort 0.3
"""

import argparse
from pathlib import Path
from statistics import fmean

import torch

from ope_bench.offline.learn import learn
from ope_bench.offline.rollouts import Returns
from ope_bench.offline.scale import score_horizon
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.logs import task_log
from ope_bench.tasks.task import load_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("--dataset", default="mixed")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--effort", type=float, default=1.0, help="of auto")
    parser.add_argument("--episodes", type=int, default=30, help="behind each snapshot's score")
    parser.add_argument("--out", type=Path, default=Path("runs/closed-loop"))
    args = parser.parse_args()
    torch.set_num_threads(1)
    task = load_task(args.task)
    returns = Returns(task)
    returns.episodes, score = args.episodes, returns.scale.score
    options = {"termination": ending_rule(task), "settings": {"auto": {"effort": args.effort}}}
    for seed in args.seeds:
        log, out = task_log(task, args.dataset, seed), args.out / f"{task.name}-{args.dataset}-{seed}"
        choice = learn(log, out, gamma=1.0, seed=seed, horizon=score_horizon(task), **options)
        scores = {name: score(returns.final(each, seed).mean()) for name, each in choice.snapshots.items()}
        best, chosen = max(scores.values()), scores[str(choice.name)]
        print(f"Seed {seed}. {choice}", ", ".join(f"{name} {each:.1f}" for name, each in scores.items()))
        print(
            f"  chosen {chosen:.1f}, best {best:.1f}, regret {best - chosen:.1f}; the snapshots' mean "
            f"{fmean(scores.values()):.1f}, the log {score(log.returns(1.0).mean()):.1f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
