"""Finds the logged steps that are most like those that a policy takes in a model."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.batches.blocks import blocks_of
from datamodules.batches.transitions import Batch
from datamodules.problem import Problem
from lightning_modules.auto import tuning
from lightning_modules.nn.features import Features
from lightning_modules.world_models.returns import Visits


class Match(NamedTuple):
    weights: Tensor  # on the logged steps: they sum to 1, and stand for the policy's occupancy
    uncovered: float  # the share of the policy's steps that are like no logged one
    remoteness: float  # how much further they lie from the log than its own do, in units of `Matcher.far`


class Neighbours:
    """Some logged steps as points, in standard deviations of the observations and the actions."""

    def __init__(self, problem: Problem, logged: Batch) -> None:
        self.features = Features(problem.spec.markov).to(logged.steps.device)
        columns = self.features.observation_size + self.features.action_size
        self.action_distance = max(tuning.OTHER_ACTION_DISTANCE, tuning.FAR_PER_COLUMN * math.sqrt(columns))
        self.steps, self.points = logged.steps, self.points_of(logged)

    def nearest(self, visits: Visits, count: int) -> Tensor:
        """Return the places of the nearest points, nearest first: (visits, count)."""
        count, norms = min(count, len(self.points)), self.points.square().sum(dim=1)
        distances = (
            torch.addmm(norms, each, self.points.T, alpha=-2) for each in self.points_of(visits).split(128)
        )
        return torch.cat([each.topk(count, largest=False).indices for each in distances])

    def points_of(self, steps: Batch | Visits) -> Tensor:
        features = self.features
        if features.action_count:
            acting = features.of_actions(steps.actions) * self.action_distance
        else:
            acting = features.action_scale(steps.actions)
        return torch.cat([features.of_observations(steps.observations), acting], dim=1)


class Matcher(Neighbours):
    def __init__(self, problem: Problem, logged: Batch) -> None:
        super().__init__(problem, logged)
        blocks = blocks_of(problem.log).to(logged.steps.device)[logged.steps]
        probes = slice(None, None, math.ceil(len(blocks) / tuning.PROBES))
        distances = torch.cdist(self.points[probes], self.points)
        nearest = distances.masked_fill(blocks[probes, None] == blocks, math.inf).amin(dim=1)
        # A step whose action no other episode took must not make every other action count as near.
        near = nearest.clamp(max=self.action_distance / 2).quantile(tuning.NEAR_QUANTILE).item()
        self.usual = nearest.mean().item()
        self.far = max(tuning.FAR_FACTOR * near, tuning.MIN_FAR_DISTANCE)

    def match(self, visits: Visits | None) -> Match:
        if visits is None:  # the rollouts diverged
            return Match(self.points.new_full((len(self.points),), 1 / len(self.points)), 1.0, 1.0)
        rows = self.nearest(visits, tuning.NEIGHBOURS)
        distances = (self.points_of(visits) - self.points[rows[:, 0]]).norm(dim=1)
        weights = rows.flatten().bincount(minlength=len(self.points)) / rows.numel()
        remoteness = max(distances.mean().item() - self.usual, 0) / self.far
        return Match(weights, (distances > self.far).float().mean().item(), remoteness)
