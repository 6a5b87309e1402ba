"""A test whose answer the log holds: in a good fit, each episode's clone earns what that episode earned."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from datamodules.batches.seeding import seeded
from lightning_modules.auto import errors, tuning
from lightning_modules.auto.episode_clone import EpisodeClone
from lightning_modules.world_models.returns import rollout_length
from lightning_modules.world_models.rollouts import WorldModel, roll_out


class Replay(NamedTuple):
    """Mean returns, for each of a few groups of episodes that were played alike."""

    logged: Tensor
    modelled: Tensor
    noise: Tensor  # the standard error of their difference
    scale: float  # the root mean square of single episodes' returns
    shortfall: float  # of the logged returns is put down to the clones

    @classmethod
    def of(cls, logged: np.ndarray, modelled: np.ndarray, groups: np.ndarray, shortfall: float) -> "Replay":
        """Summarise single returns. `groups` has each one's episode, with a row for each group."""
        noise = (logged - modelled).std(axis=1) / np.sqrt([len(set(each)) for each in groups])
        in_log, in_fit = (torch.from_numpy(each.mean(axis=1)) for each in (logged, modelled))
        return cls(in_log, in_fit, torch.from_numpy(noise), math.sqrt((logged**2).mean()), shortfall)

    @property
    def tolerance(self) -> Tensor:
        """The gap that noise and the clone's own faults explain."""
        return self.noise.hypot(self.shortfall * self.logged)

    @property
    def gaps(self) -> Tensor:
        """What the fit would have to add to each group's return, beyond the tolerance."""
        return errors.beyond_noise(self.logged - self.modelled, self.tolerance, tuning.GAP_SIGMAS)

    @property
    def miss(self) -> float:
        """The root mean square of the gaps, over `scale`. It is 1 if the fit diverged."""
        gap = self.gaps.square().mean().sqrt().item()
        return 1.0 if math.isnan(gap) else gap / self.scale if self.scale else 0.0

    def correction(self, values: Tensor) -> Tensor:
        """Return what to add to these values from the fit: the gaps of the groups that it values alike."""
        points = [*zip(self.modelled.tolist(), self.gaps.tolist(), strict=True)]
        if not self.modelled.min() < 0 < self.modelled.max():  # a value nearer to 0 has less at stake
            points.append((0.0, 0.0))
        places, gaps = np.transpose(sorted(points))
        return torch.as_tensor(np.interp(values.numpy(), places, gaps)).nan_to_num(nan=0.0)

    def errors(self, corrections: Tensor, scale: float) -> Tensor:
        """Return the error of values of this typical size, after these corrections."""
        return tuning.REPLAY_ERROR * corrections.hypot(corrections.new_tensor(self.miss * scale))


class Replayer:
    """Runs the clones of a sample of episodes from their own starts, for as long as the log could show."""

    def __init__(self, clone: EpisodeClone, tail: float) -> None:
        self.clone, self.problem = clone, (problem := clone.problem)
        log, longest = problem.log, rollout_length(problem, tail)
        self.noise, self.groups = clone.odd_noise(), clone.groups()
        # An episode that terminated could have run until the time limit, if there was one.
        limit = longest if log.terminated.all() else log.lengths.max()
        self.windows = np.where(log.terminated, limit, log.lengths).clip(max=longest)
        self.discounts = problem.gamma**log.times * (log.times < np.repeat(self.windows, log.lengths))
        self.logged = np.add.reduceat(self.discounts * log.rewards, log.first_steps)

    def __call__(self, *models: WorldModel) -> Replay:
        """Replay all groups in one model, or each in its own."""
        episodes = np.split(self.groups.ravel(), len(models))
        returns = np.concatenate([*map(self._returns, models, episodes)]).reshape(self.groups.shape)
        return Replay.of(self.logged[self.groups], returns, self.groups, self.clone.shortfall)

    def steps_of(self, group: np.ndarray) -> Tensor:
        """Draw logged steps of these episodes, by their discounts, as many as a policy is adapted to."""
        count = tuning.SCOUTED_VISITS * tuning.ADAPTING_NEIGHBOURS
        log, usable = self.problem.log, self.problem.data.usable
        weights = self.discounts * np.repeat(np.bincount(group, minlength=log.episodes), log.lengths)
        ends = (torch.from_numpy(weights).to(usable.device)[usable] + 1e-12).cumsum(dim=0)
        return usable[torch.searchsorted(ends, torch.rand(count, device=ends.device) * ends[-1])]

    def _returns(self, model: WorldModel, episodes: np.ndarray) -> np.ndarray:
        problem, starts = self.problem, self.problem.data.starts[episodes]
        act = partial(self.clone.sample, codes=self.clone.codes_of(episodes), noise=self.noise)
        windows = torch.as_tensor(self.windows[episodes], device=starts.device)
        returns = torch.zeros_like(windows, dtype=torch.float64)
        with seeded(problem.seed, "replay"):
            try:
                for step in roll_out(
                    model, act, model.start(starts), int(windows.max()), stops_together=True
                ):
                    weights = problem.gamma**step.time * step.weights * (step.time < windows)
                    returns += weights * step.transition.rewards
            except FloatingPointError:  # the model diverged
                returns += math.nan
        return returns.cpu().numpy()


def best_level(plain: Replay, full: Replay) -> float:
    """Return the level of denoising that closes the gaps best, by ridge regression between levels 0 and 1."""
    gains = full.modelled - plain.modelled
    level = (plain.gaps * gains).sum() / (gains.square() + plain.tolerance.square()).sum()
    return level.nan_to_num(nan=0.0).clamp(0, 1).item()
