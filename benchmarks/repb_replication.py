"""RepB-SDE's evaluation experiment by the paper's recipe, in bare PyTorch. It shares no estimator's code.

Each α trains from scratch at a constant rate, on the same logs, initial weights and batches as α = 0.
A model's error is its individual MSE, averaged over the checks at `--steps` to steady it.

python -m benchmarks.repb_replication cartpole --alphas 0.001 0.01 0.1
"""

import argparse
import math
from itertools import pairwise

import numpy as np
import torch
from scipy.stats import bootstrap
from torch import Tensor
from torch.nn.functional import one_hot, silu

from datamodules.log import Log
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.logs import task_log
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.task import load_task
from ope_bench.tasks.truth import start_values

STARTS_IN_A_BATCH = 8


class Replication:
    """A log and a model for each seed. Tensors are (seeds, rows, columns)."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.task = args, load_task(args.task)
        self.policy, self.ends = target_policies(self.task)["paper"], ending_rule(self.task)
        self.truths = start_values(self.task)
        logs = [task_log(self.task, args.dataset, seed) for seed in range(*args.seeds)]
        self.action_count = logs[0].action_space.count
        tables, scales = zip(*map(self._table, logs), strict=True)
        self.columns = {name: torch.cat([table[name] for table in tables]) for name in tables[0]}
        self.mean, self.std, self.outcome_mean, self.outcome_std = map(torch.stack, zip(*scales, strict=True))
        self.sizes = torch.tensor([[log.steps] for log in logs])
        self.offsets = self.sizes.cumsum(dim=0) - self.sizes
        self.first_steps = torch.tensor(np.stack([log.first_steps for log in logs])) + self.offsets

    def _table(self, log: Log) -> tuple[dict[str, Tensor], tuple[Tensor, ...]]:
        """One log's standardised columns, and their scales."""
        before, after = (torch.tensor(log.observations[log.rows + shift]) for shift in (0, 1))
        actions = torch.tensor(log.actions)
        outcomes = torch.cat([after - before, torch.tensor(log.rewards)[:, None]], dim=1)
        (std, mean), (outcome_std, outcome_mean) = (
            torch.std_mean(each, dim=0, keepdim=True) for each in (before, outcomes)
        )
        table = {
            "logged": self._inputs((before - mean) / std, actions),
            "chosen": self._inputs((before - mean) / std, self.policy(before)),
            "following": self._inputs((after - mean) / std, self.policy(after)),
            "actions": actions,
            "outcomes": (outcomes - outcome_mean) / outcome_std.clamp(min=1e-6),
            "goes_on": torch.tensor(~(log.step_terminated & self.args.mask)).float(),
        }
        return table, (mean, std, outcome_mean, outcome_std)

    def _inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        if not self.args.state_action:
            return states
        return torch.cat([states, one_hot(actions, self.action_count)], dim=-1)

    def _layer(self, index: int, x: Tensor) -> Tensor:
        return torch.baddbmm(self.biases[index], x, self.weights[index])

    def _represent(self, inputs: Tensor) -> Tensor:
        return 2 * torch.sigmoid(2 * self._layer(1, silu(self._layer(0, inputs)))) - 1  # tanh, but faster

    def _predict(self, features: Tensor, actions: Tensor) -> Tensor:
        heads = self._layer(3, silu(self._layer(2, features))).unflatten(2, (self.action_count, -1))
        return heads.gather(2, actions[..., None, None].expand(-1, -1, 1, heads.shape[3]))[:, :, 0]

    def _fit_loss(self, errors: Tensor) -> Tensor:
        if not self.args.heavy_reward:
            return errors.mean(dim=(1, 2))
        columns = errors.shape[2] - 1
        return (errors * torch.tensor([1 / columns] * columns + [1.0])).sum(dim=2).mean(dim=1)

    def _loss(self, alpha: float) -> Tensor:
        seeds, size, gamma = len(self.sizes), self.args.batch_size, self.task.gamma
        steps = self.offsets + torch.randint(2**40, (seeds, size)) % self.sizes
        starts = self.first_steps[:, torch.randint(self.first_steps.shape[1], (STARTS_IN_A_BATCH,))]

        def column(name: str, rows: Tensor = steps) -> Tensor:
            return self.columns[name].index_select(0, rows.flatten()).unflatten(0, rows.shape)

        logged = self._represent(column("logged"))
        loss = self._fit_loss((self._predict(logged, column("actions")) - column("outcomes")).square())
        if alpha:
            others = self._represent(torch.cat([column("following"), column("chosen", starts)], dim=1))
            shares = [
                gamma / size * column("goes_on"),
                torch.full(starts.shape, (1 - gamma) / starts.shape[1]),
            ]
            imbalance = logged.mean(dim=1) - (torch.cat(shares, dim=1)[..., None] * others).sum(dim=1)
            loss = loss + alpha * imbalance.norm(dim=1) ** (2 if self.args.squared else 1)
        return loss.sum()

    @torch.no_grad()
    def individual_mse(self) -> Tensor:
        """By seed, from rollouts that nothing keeps within the log's range."""
        states = torch.tensor(self.truths.observations).float().expand(len(self.sizes), -1, -1)
        values, alive = torch.zeros(states.shape[:2]), torch.ones(states.shape[:2], dtype=torch.bool)
        for time in range(self.task.horizon):
            actions = torch.zeros_like(alive, dtype=torch.long).masked_scatter(
                alive, self.policy(states[alive])
            )
            features = self._represent(self._inputs((states - self.mean) / self.std, actions))
            outcomes = self._predict(features, actions) * self.outcome_std + self.outcome_mean
            values += self.task.gamma**time * alive * outcomes[..., -1]
            states = states + outcomes[..., :-1]
            alive &= ~self.ends(states.flatten(0, 1)).view_as(alive)
            if not alive.any():
                break
        return (values - torch.tensor(self.truths.values["paper"])).square().mean(dim=1)

    def errors(self, alpha: float) -> np.ndarray:
        """(checks, seeds): the individual MSE after each number of steps."""
        torch.manual_seed(self.args.seeds[0])
        outputs = self.action_count * self.columns["outcomes"].shape[1]
        sizes = [self.columns["logged"].shape[1], *[self.args.width] * 3, outputs]
        self.weights = [  # Glorot's
            (torch.rand(len(self.sizes), *shape) * 2 - 1) * math.sqrt(6 / sum(shape))
            for shape in pairwise(sizes)
        ]
        self.biases = [torch.zeros(len(self.sizes), 1, size) for size in sizes[1:]]
        parameters = [each.requires_grad_() for each in self.weights + self.biases]
        optimizer, errors = torch.optim.Adam(parameters, self.args.learning_rate, fused=True), []
        for step in range(1, max(self.args.steps) + 1):
            optimizer.zero_grad()
            self._loss(alpha).backward()
            optimizer.step()
            if step in self.args.steps:
                errors.append(self.individual_mse())
        return torch.stack(errors).numpy()


def ratio(errors: np.ndarray, plain: np.ndarray) -> str:
    """Of the means over seeds, with a 95% interval from a paired bootstrap."""

    def of_means(own: np.ndarray, other: np.ndarray, axis: int = 0) -> np.ndarray:
        return own.mean(axis) / other.mean(axis)

    low, high = bootstrap(
        (errors, plain), of_means, paired=True, method="percentile", rng=0
    ).confidence_interval
    return f"{of_means(errors, plain):.2f} ({low:.2f}–{high:.2f})"


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["cartpole", "acrobot", "hiv"])
    parser.add_argument("--dataset", default="eps0.6")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 112], metavar=("FIRST", "STOP"))
    parser.add_argument("--alphas", nargs="*", type=float, default=[0.001, 0.01, 0.1, 1, 10])
    parser.add_argument("--steps", nargs="+", type=int, default=[8000, 9000, 10000], help="when to score")
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--squared", action="store_true", help="IPM² in place of the IPM")
    parser.add_argument("--state-action", action="store_true", help="φ(s,a) in place of φ(s)")
    parser.add_argument("--mask", action="store_true", help="leave terminal states out of the IPM")
    parser.add_argument("--heavy-reward", action="store_true", help="it weighs as much as the whole state")
    return parser


def main() -> None:
    args = parser().parse_args()
    replication = Replication(args)
    plain = replication.errors(alpha=0).mean(axis=0)
    print(f"α 0: individual MSE {plain.mean():.1f}", flush=True)
    for alpha in args.alphas:
        errors = replication.errors(alpha).mean(axis=0)
        print(f"α {alpha:g}: individual MSE {errors.mean():.1f}, ratio {ratio(errors, plain)}", flush=True)


if __name__ == "__main__":
    main()
