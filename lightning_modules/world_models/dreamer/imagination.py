"""Runs policies in the world model."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Pool, Transitions, chunk_size
from datamodules.errors import InputError
from datamodules.findings import Finding
from datamodules.problem import Problem
from lightning_modules.world_models.dreamer.checks import acting_gaps
from lightning_modules.world_models.dreamer.clones import Clones
from lightning_modules.world_models.dreamer.world import LatentModel, World
from lightning_modules.world_models.remembering import with_memory
from lightning_modules.world_models.returns import DiscountedReturns
from lightning_modules.world_models.rollouts import roll_out

MAX_DISCRETE_GAP = 0.1
MAX_CONTINUOUS_GAP = 0.25
MIN_STABLE_LENGTH = 8  # a memory that was trained over fewer steps drifts when it runs for longer


class Starts(NamedTuple):
    rows: Tensor  # of the pools, one for each rollout
    observations: Pool
    policy_observations: Pool | None  # without them, a clone takes the first step too


def typical_run(data: Transitions) -> int:
    """Return the length of the unbroken run of steps that the median step lies in."""
    rows = data.rows[data.usable]
    runs = (rows - torch.arange(len(rows), device=rows.device)).unique_consecutive(return_counts=True)[1]
    return int(runs.repeat_interleave(runs).median())


class Imagination:
    """A policy acts on decoded observations. Its clone acts instead if it cannot, or if they mislead it.

    If the model was trained over few steps, a rollout starts afresh from its decoded observation that often.
    """

    def __init__(self, world: World, clones: Clones, problem: Problem, length: int) -> None:
        self.world, self.clones, self.problem = world, clones, problem
        trained_length = min(length, typical_run(problem.data))
        self.restart_every = trained_length if trained_length < MIN_STABLE_LENGTH else None
        self.max_gap = MAX_DISCRETE_GAP if problem.spec.action_count else MAX_CONTINUOUS_GAP
        with seeded(problem.seed, "acting"):
            self.gaps = acting_gaps(world, clones, problem).tolist()

    def run(self, policy: int, starts: Starts) -> tuple[Tensor, list[str]]:
        """Return the policy's return from each start, and the findings on how it acted."""
        on_decoded, of_clone = self.gaps[policy]
        if on_decoded <= max(self.max_gap, of_clone):
            with suppress(InputError):  # such as a NaN from a blank frame, which is no fault of the policy
                returns = self._returns(policy, starts, is_cloned=False)
                return returns, self._gap_warnings("policy", on_decoded)
        warnings = self._gap_warnings("clone", of_clone)
        if self.problem.states.logged.policy_observations is None:  # with a second stream, clones always act
            warnings.insert(0, Finding("clone_acted"))
        return self._returns(policy, starts, is_cloned=True), warnings

    def _gap_warnings(self, actor: str, gap: float) -> list[str]:
        actions = "discrete" if self.problem.spec.action_count else "continuous"
        return [Finding(f"{actor}_strays_{actions}", gap=gap)] if gap > self.max_gap else []

    def _returns(self, policy: int, starts: Starts, is_cloned: bool) -> Tensor:
        problem, candidate, seen = self.problem, self.problem.candidates[policy], starts.policy_observations
        latent = LatentModel(self.world, problem, is_cloned, self.restart_every)
        model = latent if is_cloned else with_memory(latent, candidate, problem)
        actor = partial(self.clones.sample, policy) if is_cloned else candidate.sample
        size = chunk_size(starts.observations)
        values = starts.rows.new_empty(len(starts.rows), dtype=torch.float64)
        with seeded(problem.seed, "rollouts"):  # shared noise steadies the differences between policies
            for rows, out in zip(starts.rows.split(size), values.split(size), strict=True):
                state, returns = model.start(starts.observations[rows]), DiscountedReturns(problem, rows)
                first_actions = None if seen is None else candidate.sample(seen[rows])
                for step in roll_out(model, actor, state, returns.length, first_actions, stops_together=True):
                    returns.add(step)
                out.copy_(returns.values)
        return values
