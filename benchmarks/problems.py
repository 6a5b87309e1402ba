"""Problems with known values that are not tasks: they check the estimators' defaults from outside."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Normal

from datamodules.log import Log
from datamodules.problem import Problem
from datamodules.readers import load_log
from ope_bench.tasks.endings import ending_rule
from ope_bench.tasks.logs import task_log
from ope_bench.tasks.policies import target_policies
from ope_bench.tasks.task import load_task
from ope_bench.tasks.truth import true_values


class Known(NamedTuple):
    log: Log
    policies: dict[str, Any]
    gamma: float
    truths: list[float]
    termination: Callable[[Tensor], Tensor] | None = None


def task(name: str, seed: int) -> Known:
    """A task on its first log. For tabular and lqg the seed also draws another problem."""
    chosen = load_task(name)
    if "seed" in chosen.options:
        chosen.options["seed"] = seed
    log, truths = task_log(chosen, next(iter(chosen.datasets)), seed), true_values(chosen)
    values = [truth.value for truth in truths.values()]
    return Known(log, target_policies(chosen), chosen.gamma, values, ending_rule(chosen))


def without_truths(name: str, seed: int) -> Problem:
    """A task on its first log, for timings."""
    chosen = load_task(name)
    log = task_log(chosen, next(iter(chosen.datasets)), seed)
    return Problem(log, target_policies(chosen), chosen.gamma, ending_rule(chosen), seed)


def rare_endings(seed: int) -> Known:
    """CartPole with a noisy push, and a logger under which about 0.1% of 100,000 steps end an episode."""
    torch.manual_seed(seed)

    def balancer(epsilon: float) -> Callable[[Tensor], Categorical]:
        def policy(observations: Tensor) -> Categorical:
            right = (observations @ torch.tensor([0.1, 0.3, 4.0, 1.0]) > 0) * (1 - epsilon) + epsilon / 2
            return Categorical(torch.stack([1 - right, right], dim=1), validate_args=False)

        return policy

    def run(policy: Any, episodes: int, limit: int) -> list[Tensor]:
        states, alive, rows = (torch.rand(episodes, 4) - 0.5) / 10, torch.ones(episodes, dtype=torch.bool), []
        for _ in range(limit):
            actions = policy(states).sample()
            _, _, angle, spin = states.T
            push = (20.0 * actions - 10 + 2 * torch.randn(episodes) + 0.05 * spin**2 * angle.sin()) / 1.1
            turn = (9.8 * angle.sin() - angle.cos() * push) / (0.5 * (4 / 3 - angle.cos() ** 2 / 11))
            rates = torch.stack([states[:, 1], push - turn * angle.cos() / 22, spin, turn], dim=1)
            following = states + 0.02 * rates
            ends = (following[:, 0].abs() > 2.4) | (following[:, 2].abs() > np.radians(12))
            rows.append((states, actions, following, ends, alive))
            states, alive = following * ~ends[:, None], alive & ~ends
        return [torch.stack(column, dim=1) for column in zip(*rows, strict=True)]

    *columns, alive = run(balancer(0.35), 260, 500)
    observations, actions, following, ends = (column[alive].numpy() for column in columns)
    lengths = alive.sum(dim=1).numpy()
    log = Log.from_steps(
        observations,
        actions,
        np.ones(len(ends)),
        lengths,
        ends[lengths.cumsum() - 1],
        next_observations=following,
    )
    policies = {f"epsilon {epsilon}": balancer(epsilon) for epsilon in (0.1, 0.4, 0.5, 0.57, 0.65)}
    discounts = 0.99 ** torch.arange(700)
    truths = [
        float((run(policy, 2000, 700)[-1] * discounts).sum(dim=1).mean()) for policy in policies.values()
    ]
    return Known(log, policies, 0.99, truths)


def real_pendulum(seed: int) -> Known:
    """d3rlpy's published Pendulum log, under $OPE_BENCH_DATA, and five controllers of graded quality."""
    torch.manual_seed(seed)
    log = load_log(next(Path(os.environ["OPE_BENCH_DATA"]).rglob("pendulum_v1.1.0.h5")))

    def swing_up(strength: float, noise: float) -> Callable[[Tensor], Any]:
        def policy(observations: Tensor) -> Any:
            cos, sin, speed = observations.T
            pump = -0.5 * speed * (speed**2 / 30 + cos - 1) * 4
            torque = torch.where(cos > 0.85, -10 * torch.atan2(sin, cos) - 2 * speed, pump)
            mean = strength * torque.clamp(-2, 2)[:, None]
            return Normal(mean, noise) if noise else mean

        return policy

    def value(policy: Any) -> float:
        observations, total = torch.tensor(log.observations[log.rows[log.first_steps]]).repeat(8, 1), 0.0
        angle, speed = torch.atan2(observations[:, 1], observations[:, 0]), observations[:, 2]
        for time in range(400):
            output = policy(torch.stack([angle.cos(), angle.sin(), speed], dim=1))
            torque = (output if isinstance(output, Tensor) else output.sample())[:, 0].clamp(-2, 2)
            upright = (angle + np.pi) % (2 * np.pi) - np.pi
            total -= 0.98**time * float((upright**2 + 0.1 * speed**2 + 0.001 * torque**2).mean())
            speed = (speed + 0.05 * (15 * angle.sin() + 3 * torque)).clamp(-8, 8)
            angle = angle + 0.05 * speed
        return total

    settings = ((1.0, 0.0), (0.8, 0.3), (0.5, 0.5), (0.25, 0.5), (0.0, 0.8))
    policies = {f"strength {strength}": swing_up(strength, noise) for strength, noise in settings}
    return Known(log, policies, 0.98, [value(policy) for policy in policies.values()])
