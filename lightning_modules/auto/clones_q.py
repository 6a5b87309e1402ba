"""The replay of the log for FQE: a good Q gives each group's clone what that group earned."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from datamodules.problem import Problem
from datamodules.spec import Spec
from lightning_modules.auto import tuning
from lightning_modules.auto.episode_clone import EpisodeClone
from lightning_modules.auto.replay import Replay
from lightning_modules.estimators.behaviour import discounts, logger_returns
from lightning_modules.estimators.fqe import FQE

NAMES = tuple(f"group {number}" for number in range(tuning.REPLAY_GROUPS))


class ClonesQ(FQE):
    """The fit that `auto` makes for the policies, made again for a clone of each group of episodes."""

    added_later = 3
    purpose = "FQE"  # the same batches and noise
    state_source: "GroupClones"

    def __init__(self) -> None:
        super().__init__(target_steps=tuning.TARGET_STEPS)

    def reads(self, clone: EpisodeClone) -> None:
        self.state_source = GroupClones(clone)

    def build(self) -> None:
        self.is_needed = self.state_source.clone.applies
        if self.is_needed:
            super().build()

    def replay(self) -> Replay:
        problem, log, groups = self.problem, self.problem.log, self.state_source.clone.groups()
        starts, last = problem.data.starts, problem.data[torch.tensor(log.last_steps).to(problem.data.rows)]
        valued = self.values_from(starts).cpu()

        # Where a time limit cut an episode, Q itself stands for the rest, so only the logged part is tested.
        left = problem.horizon and (problem.horizon - problem.data.times[last.steps]).clamp(min=1)
        rest = (self.target(last.observations, last.actions, left) - last.rewards) * ~last.terminated
        logged = torch.tensor(logger_returns(problem, None)) + discounts(problem)[log.last_steps] * rest.cpu()
        in_log, in_q = (np.take_along_axis(each.numpy(), groups, axis=1) for each in (logged, valued))
        return Replay.of(in_log, in_q, groups, self.state_source.clone.shortfall)


class GroupClones:
    """Puts the clones of the groups in the place of a problem's policies, on the states that they read."""

    def __init__(self, clone: EpisodeClone) -> None:
        self.clone = clone
        self._made: tuple[tuple, Problem] | None = None

    def spec_for(self, spec: Spec) -> Spec:
        source = self.clone.state_source
        return _for_groups(source.spec_for(spec) if source else spec)

    def problem_for(self, problem: Problem) -> Problem:
        source = self.clone.state_source
        problem = source.problem_for(problem) if source else problem
        version = (problem, problem.data, self.clone.steps_done)
        if self._made is None or self._made[0] != version:
            with torch.inference_mode(False), torch.no_grad():
                noise = self.clone.to(problem.data.rows.device).odd_noise()
                codes = (self.clone.codes_of(group).mean(dim=0) for group in self.clone.groups())
                policies = [GroupClone(self.clone, code, noise) for code in codes]
            self._made = version, problem.with_policies(policies, _for_groups(problem.spec))
        return self._made[1]


class GroupClone(nn.Module):
    """The episodes' clone with one fixed code, as a policy."""

    def __init__(self, clone: EpisodeClone, code: Tensor, noise: Tensor | None) -> None:
        super().__init__()
        self.clone, self.code, self.noise = clone, code, noise

    def forward(self, states: Tensor) -> Tensor:
        return self.clone.sample(states, self.code.expand(len(states), -1), self.noise)


def _for_groups(spec: Spec) -> Spec:
    return replace(spec, policies=NAMES, memories=((0, 0),) * len(NAMES) if spec.memories else ())
