"""The fit of a dynamics model by maximum likelihood."""

import copy
import math
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar

import torch
from torch import Tensor, nn

from datamodules.batches.blocks import MIN_STEPS_TO_HOLD_OUT, blocks_of, folds_of
from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Batch
from datamodules.spec import Spec
from lightning_modules.nn.encoders import has_images
from lightning_modules.nn.networks import copy_members
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage, require
from lightning_modules.world_models.dynamics_network import (
    DynamicsNetwork,
    Likelihood,
    Prediction,
    Representation,
)

Optimiser = Literal["soap", "adam"]
Stack = TypeVar("Stack", bound=nn.Module)

CHECKS = 20  # of the held-out loss, over a fit
HELD_OUT_ROWS = 2048  # for each member, at each check
TOLERANCE = 0.02  # of that loss: later weights are less noisy, so they win a near tie


def predicts_for_policies(spec: Spec) -> bool:
    """Return whether the observations are vectors that the policies read, so that rollouts can draw them."""
    return not (has_images(spec) or spec.has_policy_stream)


class Dynamics(Stage):
    """The fit that does not depend on the policies, which all model-based estimators start from.

    With `early_stopping`, each member ends with the weights that did best on the steps that it never saw.
    """

    depends_on_policies = False

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 512,
        learning_rate: float = 1e-2,
        width: int | None = None,
        representation: Representation = "state_action",
        likelihood: Likelihood = "student",
        ensemble: int = 1,
        optimiser: Optimiser = "soap",
        early_stopping: bool = True,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate)
        require(width is None or width >= 1, "width", width, "1 or more")
        require(ensemble >= 1, "ensemble", ensemble, "1 or more")
        self.save_hyperparameters()
        self.ensemble, self.optimiser, self.early_stopping = ensemble, optimiser, early_stopping
        self.width, self.representation, self.likelihood = width, representation, likelihood

    @property
    def is_large(self) -> bool:
        return self.spec.is_wide and self.spec.transitions >= 40_000

    def network_spec(self) -> Spec:
        """Return the problem's shapes and scales as the network is to see them."""
        return self.spec

    def network(self, members: int) -> DynamicsNetwork:
        width = self.width or (200 if self.is_large else 96 if self.spec.is_wide else 64)
        return DynamicsNetwork(self.network_spec(), members, width, self.representation, self.likelihood)

    def member(self, stack: DynamicsNetwork, index: int) -> DynamicsNetwork:
        network = self.network(1).to(stack.continuous.device)
        copy_members(network, stack, slice(index, index + 1))
        return network

    def build(self) -> None:
        self.model = self.network(self.ensemble)
        for member in range(1, self.ensemble):  # a stack's members start alike, and an ensemble's must not
            for stacked, own in zip(self.model.parameters(), self.network(1).parameters(), strict=True):
                stacked.data[member] = own.data[0]
        self.best = BestWeights(self.model, self.ensemble)
        self.best_at_rewards = BestWeights(self.model, self.ensemble)

    def default_steps(self) -> int:
        return self.steps_for(passes=15, most=6000) * (1 if self.optimiser == "soap" else 4)

    def steps_for(self, passes: float, most: int) -> int:
        """Return the gradient steps for this many passes over the log, and more for a small log."""
        batches = self.spec.transitions / self.batch_size
        return math.ceil(min(max(passes * batches, min(100 * batches, 1200), 400), most))

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = super().parameter_groups()
        return preconditioned(groups, weight_decay=0.03) if self.optimiser == "soap" else groups

    def loss(self, batch: Batch) -> Tensor:
        return self.fit_loss(self.model(batch.observations, batch.actions), batch)

    def fit_loss(self, predicted: Prediction, batch: Batch) -> Tensor:
        return self.resampled(self.model.errors(predicted, batch), batch).mean(dim=1).sum()

    def resampled(self, errors: Tensor, batch: Batch) -> Tensor:
        """The errors of one or more ensembles, weighted by how often each member's sample holds each step."""
        return errors * self.step_weights[:, batch.steps].repeat(len(errors) // self.ensemble, 1)

    @cached_property
    def step_weights(self) -> Tensor:
        """How often each member's sample holds each step. On a tiny log every member needs all of it."""
        is_tiny = self.spec.transitions < MIN_STEPS_TO_HOLD_OUT
        weights = torch.ones(self.ensemble, self.problem.log.steps) if is_tiny else self.samples()
        return weights.to(self.problem.data.rewards)

    def samples(self) -> Tensor:
        """(members, steps): bootstrap resamples of the episodes; or for one member, all but a tenth."""
        log, seed = self.problem.log, self.problem.seed
        if self.ensemble == 1:
            return (folds_of(log, 10, seed)[None] > 0) | (not self.early_stopping)
        blocks = blocks_of(log)
        with seeded(seed, "bootstrap"):
            return torch.poisson(torch.ones(self.ensemble, int(blocks[-1]) + 1))[:, blocks]

    @torch.no_grad()
    def before_step(self) -> None:
        left = self.steps_planned - self.steps_done - 1
        if not self.early_stopping or left % math.ceil(self.steps_planned / CHECKS):
            return
        arrival, reward = torch.stack([self._held_out_losses(index) for index in range(self.ensemble)]).T
        self.best.offer(self.model, arrival)
        self.best_at_rewards.offer(self.model, reward)
        if left == 0:  # the last step's rate is all but 0
            copy_members(self.model, self.best.network, slice(None))

    def reward_model(self) -> DynamicsNetwork | None:
        """Return earlier weights for the rewards, if those were overfitted sooner than the dynamics."""
        is_earlier = (self.best_at_rewards.check != self.best.check).any()
        return self.best_at_rewards.network if is_earlier else None

    def is_held_out(self, member: int) -> Tensor:
        """Return whether each step of the log serves to choose this member's weights."""
        return self.step_weights[member] == 0

    def _held_out_losses(self, index: int) -> Tensor:
        data = self.problem.data
        unseen = data.usable[self.is_held_out(index)[data.usable]]
        if not len(unseen):
            return data.rewards.new_zeros(2)
        batch = data[unseen[:: math.ceil(len(unseen) / HELD_OUT_ROWS)]]
        return torch.cat(self.member(self.model, index).misfits(batch))


class BestWeights(nn.Module, Generic[Stack]):
    """Keeps each member's weights from the last check at which its held-out loss was about its lowest."""

    def __init__(self, network: Stack, members: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.lowest = nn.Buffer(torch.full((members,), math.inf))
        self.check = nn.Buffer(torch.zeros(members))  # at which each member's weights were kept
        self.checks = nn.Buffer(torch.zeros(()))

    def offer(self, network: Stack, losses: Tensor) -> None:
        is_kept = (losses <= self.lowest + TOLERANCE) | self.lowest.isinf()
        self.lowest.copy_(losses.fmin(self.lowest))
        self.check.copy_(self.checks.add_(1).where(is_kept, self.check))
        for kept, weight in zip(self.network.parameters(), network.parameters(), strict=True):
            kept.copy_(weight.where(is_kept[:, None, None], kept))
