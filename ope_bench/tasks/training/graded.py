"""dm_control's policies, chosen from a training run at given shares of its best return."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from datamodules.errors import InputError
from datamodules.policies.candidate import Candidate
from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from ope_bench.config.fields import require, require_at_least
from ope_bench.tasks.pixels.simulator import EPISODE_STEPS, PixelControl
from ope_bench.tasks.policies import LOGGERS
from ope_bench.tasks.rollouts import discounted_returns
from ope_bench.tasks.task import Task, Training
from ope_bench.tasks.training.distil import distil
from ope_bench.tasks.training.path import TrainingPath, with_noise
from ope_bench.tasks.training.resumable import control_snapshots

BEST_OF_LAST = 4  # the last snapshots, among which the best is sought
TOLERANCE = 0.15  # of the best return


def graded_policies(
    task: Task, simulator: PixelControl, checkpoint: Path
) -> dict[str, tuple[NetworkPolicy, float]]:
    """Return the targets and loggers by file name, each with its mean undiscounted return."""
    plan, on_states = task.training, replace(simulator, image_size=84, pixel_policies=False)
    _check(plan)
    snapshots = control_snapshots(task, simulator.physics, checkpoint)

    def measure(policy: NetworkPolicy) -> float:
        where = on_states if policy.encoder is None else simulator
        candidate, rng = Candidate("trained", policy, where.action_space), np.random.default_rng(plan.seed)
        return float(discounted_returns(where, candidate, plan.episodes, 1.0, EPISODE_STEPS, rng).mean())

    progress.info("%s: grading %d snapshots", task.name, len(snapshots))
    path = TrainingPath(snapshots, measure)
    _, best_return = best = path.best_of_last(BEST_OF_LAST)
    graded = {
        name: best if share == 1 else path.nearest(share * best_return) for name, share in plan.shares.items()
    }
    noisy = TrainingPath([with_noise(policy, plan.logger_noise) for policy in snapshots], measure)
    graded |= {LOGGERS + name: noisy.nearest(share * best_return) for name, share in plan.loggers.items()}
    if simulator.pixel_policies:
        students = distil({name: policy for name, (policy, _) in graded.items()}, on_states, plan)
        graded = {name: (policy, measure(policy)) for name, policy in students.items()}
    for name, share in plan.shares.items():
        found, wanted = graded[name][1], share * best_return
        if abs(found - wanted) > TOLERANCE * best_return:
            message = "Warning: %s returns %.4g, for %.4g wanted. Train for more steps."
            progress.warning(message, name, found, wanted)
    return graded


def _check(plan: Training) -> None:
    require(plan.algorithm != "fqi", "training.algorithm", plan.algorithm, "ppo or sac on dm_control")
    if plan.stochastic or plan.deterministic or not plan.shares:
        raise InputError("On dm_control, name the targets under 'training.shares' alone.")
    for key in ("shares", "loggers"):
        for name, share in getattr(plan, key).items():
            require(0 < share <= 1, f"training.{key}.{name}", share, "a share of the best return, in (0, 1]")
    require_at_least(plan, "training.", envs=1, distil_steps=100)
    require(0 < plan.logger_noise <= 5, "training.logger_noise", plan.logger_noise, "above 0, and 5 at most")
    require(0 <= plan.eased_starts <= 1, "training.eased_starts", plan.eased_starts, "a share in [0, 1]")
