"""The base of every method that learns a policy."""

import copy
from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor, nn

from datamodules.errors import InputError
from datamodules.policies.network import NetworkPolicy
from datamodules.problem import Problem
from lightning_modules.nn.soap import preconditioned
from lightning_modules.offline.actor import Actor
from lightning_modules.stage import Stage, require
from lightning_modules.world_models.dynamics import Optimiser


class Learner(Stage):
    """A stage that trains `self.actor` on the problem's log. It ignores the problem's policies.

    Args:
        widths: Of the hidden layers.
        snapshots: Copies of the policy to keep, evenly spaced from the start of its training.
        optimiser: `soap` fits the policy far more closely in a few thousand steps, each of which costs more.
    """

    def __init__(
        self,
        steps: int | None,
        batch_size: int,
        learning_rate: float,
        widths: Sequence[int],
        snapshots: int,
        optimiser: Optimiser = "adam",
    ) -> None:
        super().__init__(steps, batch_size, learning_rate)
        require(all(width >= 1 for width in widths), "widths", widths, "widths of 1 or more")
        require(snapshots >= 0, "snapshots", snapshots, "0 or more")
        self.widths, self.snapshots, self.optimiser = widths, snapshots, optimiser

    def policy(self) -> NetworkPolicy:
        """Return the policy as it is now, ready for `evaluate` or `save_policy`."""
        return self.actor.policy()

    def earlier_policies(self) -> dict[int, NetworkPolicy]:
        """Return the snapshots that have been taken, by the number of updates behind each."""
        pairs = zip(self.snapshot_steps.tolist(), self.snapshot_actors, strict=True)
        return {step: cast(Actor, actor).policy() for step, actor in pairs if step >= 0}

    def refusal(self, problem: Problem) -> str | None:
        """Return why the method does not apply to this problem, if it does not."""
        if problem.spec.action_count:
            return "Offline RL needs continuous actions, and this log's are discrete. Choose another log."
        if len(problem.spec.observation_shape) != 1:
            shape = problem.spec.observation_shape
            return f"Offline RL needs vector observations, and this log's have shape {shape}. Flatten them."
        if not problem.states.is_trivial:
            return "Offline RL needs observations with no blanks and no history. Fill them, or stack frames."
        if problem.data.has_next.sum() < 2:
            return "Offline RL needs at least 2 steps with a next observation. Give a longer log."
        return None

    def attach(self, problem: Problem) -> None:
        if refusal := self.refusal(problem):
            raise InputError(refusal)
        super().attach(problem)

    def build(self) -> None:
        self.actor = Actor(self.spec, self.widths)
        self.snapshot_actors = self.actor_copies(self.snapshots)
        self.snapshot_steps = nn.Buffer(self.actor.low.new_full((self.snapshots,), -1).long())

    def trained_weights(self) -> list[nn.Parameter]:
        return super().parameter_groups()[0]["params"]

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = [{"params": self.trained_weights(), "rotated_axes": 2}]  # the actor's, and no critic's
        return preconditioned(groups, weight_decay=0.0) if self.optimiser == "soap" else groups

    def actor_copies(self, count: int) -> nn.ModuleList:
        return nn.ModuleList(copy.deepcopy(self.actor) for _ in range(count)).requires_grad_(False)

    def snapshot_due(self) -> int | None:
        """Return which snapshot is taken before the coming update, if one is."""
        due = [index * self.steps_planned // self.snapshots for index in range(self.snapshots)]
        return due.index(self.steps_done) if self.steps_done in due else None

    def before_step(self) -> None:
        if (index := self.snapshot_due()) is not None:
            self.snapshot_actors[index].load_state_dict(self.actor.state_dict())
            self.snapshot_steps[index] = self.steps_done

    def test_step(self, starts: Tensor) -> None:
        """Do nothing: a Callback with a simulator scores the policy."""

    validation_step = test_step

    def predict_step(self, starts: Tensor) -> Tensor:
        """Return an action drawn at each start state."""
        return self.actor(starts.float()).sample()
