"""A reward that the user knows as a function of a step, and how it compares with the logged one."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from datamodules.batches.transitions import Batch
from datamodules.errors import InputError
from datamodules.problem import Problem

RewardRule = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From batches of observations, actions and next observations to each step's reward."""

ROUNDING = 0.01  # of the rewards' standard deviation: a smaller difference is none
BIAS_SIGMAS = 4


class KnownReward:
    """A rule for the reward, tried on a problem's log.

    Attributes:
        problem: With the rule's rewards. A step keeps its own if the log lacks what the rule reads.
        reads_next: Whether the rule depends on the next observation.
        replaces_all: Whether it gave the reward of every step that a model learns from.
        disagrees: Whether it differs from the logged rewards by more than noise.
        is_noisy: Whether the logged rewards are the rule's plus noise.
    """

    def __init__(self, rule: RewardRule, logged: Problem) -> None:
        self.rule, self.states, log = rule, logged.states, logged.log
        pairs = (self._at_logged_and_other_arrivals(batch) for batch in logged.data.chunks(every_step=True))
        own, other = (torch.cat(parts).cpu().numpy() for parts in zip(*pairs, strict=True))
        self.reads_next = not np.array_equal(own, other, equal_nan=True)
        self.replaces_all = not self.reads_next or logged.spec.knows_endings_observations
        rewards = log.rewards.astype(np.float64) + logged.reward_offset
        own = own if not self.reads_next else np.where(log.step_has_next, own, rewards)
        if not np.isfinite(own).all():
            place = log.places.step(np.isfinite(own).argmin())
            raise InputError(f"The known reward is not finite at {place}. A blank cell reaches it as NaN.")
        self.problem = logged.with_rewards(own)

        gaps, count = rewards - own, logged.spec.action_count
        self.gap = float(np.sqrt(np.mean(gaps**2)))
        differs = self.gap > ROUNDING * logged.spec.rewards.std.item()
        # Noise has a mean of 0, whatever the rule's value, the logged action, or the ending.
        actions = (log.actions == action for action in range(count)) if count else log.actions.T
        pulls = (gaps * each for each in (1, own - own.mean(), log.step_terminated, *actions))
        self.disagrees = differs and any(
            abs(each.sum()) > BIAS_SIGMAS * np.linalg.norm(each) for each in pulls
        )
        self.is_noisy = differs and not self.disagrees

    def __call__(self, states: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        """Return the rewards of these steps, less the offset of `problem`."""
        return (self._rewards(states, actions, following) - self.problem.reward_offset).float()

    def _at_logged_and_other_arrivals(self, batch: Batch) -> list[Tensor]:
        arrivals = batch.next_observations
        others = arrivals.roll(len(arrivals) // 2, dims=0)
        return [self._rewards(batch.observations, batch.actions, each) for each in (arrivals, others)]

    def _rewards(self, states: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        fix = f"It must map {len(states)} observations, actions and next observations to as many rewards."
        before, after = self.states.as_logged(states), self.states.as_logged(following)
        try:
            rewards = torch.as_tensor(self.rule(before, actions.to("cpu", copy=True), after)).detach()
        except Exception as error:
            raise InputError(f"The known reward failed: {type(error).__name__}: {error}. {fix}") from error
        if rewards.numel() != len(states):
            raise InputError(f"The known reward gave the shape {tuple(rewards.shape)}. {fix}")
        return rewards.reshape(-1).to(states.device, torch.float64)
