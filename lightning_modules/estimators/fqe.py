"""Fitted Q evaluation."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from datamodules.batches.transitions import Batch, chunk_size
from datamodules.findings import Finding
from datamodules.problem import Problem
from lightning_modules.estimator import Estimator
from lightning_modules.estimators.action_effects import ActionEffects
from lightning_modules.estimators.image_stage import ImageStage
from lightning_modules.estimators.traces import later_errors, runs_from, trace_coefficients
from lightning_modules.nn.action_values import ActionValues
from lightning_modules.nn.losses import bellman_target
from lightning_modules.nn.networks import move_towards, normalised_silu, steep_silu
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import require
from lightning_modules.world_models.table import TabularQ, fits_a_table

UNSETTLED_SHARE = 0.1  # of the values' scale: a mean Bellman residual that adds up to this is reported
NEXT_ACTION_DRAWS = 4  # of a next action


def values_at_starts(
    q: ActionValues | TabularQ, problem: Problem, starts: Tensor, policy_starts: Tensor | None = None
) -> Tensor:
    """(policies, starts): Q(s₀,π), with the whole horizon left."""
    horizon = problem.horizon
    values, size = [], chunk_size(starts)
    for chunk, choices in zip(
        starts.split(size), problem.choices_at(starts, policy_starts).split(size, dim=2), strict=True
    ):
        steps_left = None if horizon is None else torch.full((len(chunk),), horizon, device=starts.device)
        encoded = q.features.encoded(chunk)
        values.append(
            torch.stack([q.expected(encoded, draw, steps_left) for draw in choices]).double().mean(dim=0)
        )
    return torch.cat(values, dim=1)


class FQE(ImageStage, Estimator):
    """Minimises mean (Q(s,a) − r − γ·m·Q̄(s′,π))², and gives mean Q̄(s₀,π). Q̄ trails Q.

    The loss is squared, since Huber's would ignore rare endings.

    Le, Voloshin and Yue, "Batch Policy Learning under Constraints", 2019.

    Args:
        widths: Of each policy's hidden layers.
        target_rate: The share of the way that Q̄ moves towards Q at each step.
        exact_tables: Solve a log of few states and actions exactly, with no network.
        images: The fields of `ImageSettings`, for a log of images.
        target_steps: The most logged steps that a target looks along, while their actions are like the
            policy's. With several, Q̄ moves twice as fast and the fit is shorter. Images always take 1.
    """

    preconditions = True  # on wide observations and in short fits, where plain Adam is too slow

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 5e-3,
        widths: Sequence[int] = (64, 64),
        target_rate: float = 0.2,
        exact_tables: bool = True,
        images: dict[str, Any] | None = None,
        target_steps: int = 1,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate, images)
        require(0 < target_rate <= 1, "target_rate", target_rate, "a number in (0, 1]")
        require(min(widths, default=0) >= 1, "widths", widths, "one or more widths, each 1 or more")
        require(target_steps >= 1, "target_steps", target_steps, "1 or more")
        self.save_hyperparameters()
        self.target_steps = target_steps
        self.widths, self.target_rate, self.exact_tables = widths, target_rate, exact_tables

    @property
    def is_exact(self) -> bool:
        return self.exact_tables and fits_a_table(self.spec)

    def build(self) -> None:
        if not self.is_exact:
            self.q = self.network()
            self.target = copy.deepcopy(self.q).requires_grad_(False)

    def network(self) -> ActionValues:
        returns = self.spec.returns_to_go
        scale = max(returns.std.item(), 0.1 * abs(returns.mean.item()))
        # Norms bound Q off the data. But an early one bends the straight lines along a continuous action.
        early = normalised_silu if self.spec.action_count else steep_silu
        activations = [*[early] * (len(self.widths) - 1), normalised_silu]
        return ActionValues(self.spec, self.widths, activations, 0.1, returns.mean.item(), scale, self.images)

    def default_steps(self) -> int:
        if self.is_exact:
            return 0
        least, backups = (1500, 6) if self.run_length > 1 else (4000, 8)  # for each step of `memory`
        least = self.image_steps() if self.sees_images else least
        return min(max(least, math.ceil(backups * self.memory / self._rate)), 200_000)

    @property
    def _rate(self) -> float:
        return min(2 * self.target_rate, 1) if self.run_length > 1 else self.target_rate

    @property
    def run_length(self) -> int:
        """How many rows of a batch follow each other in the log."""
        return 1 if self.sees_images else min(self.target_steps, math.ceil(self.memory), self.batch_size)

    @property
    def memory(self) -> float:
        """How many steps ahead a value looks, which is how many backups it needs."""
        return self.spec.effective_horizon if self.spec.ending_share < 1 else 1

    @property
    def length(self) -> float:
        """The length of a logged episode with no time limit, in discounted steps."""
        return 1 / (1 - (1 - 1 / self.spec.effective_horizon) * (1 - self.spec.ending_share))

    @property
    def scale(self) -> float:
        """The typical size of a value."""
        return max(self.spec.returns_to_go.std.item(), abs(self.spec.returns_to_go.mean.item()))

    def parameter_groups(self) -> list[dict[str, Any]]:
        groups = super().parameter_groups()
        is_preconditioned = self.preconditions and (self.spec.is_wide or self.run_length > 1)
        return preconditioned(groups, weight_decay=0.1) if is_preconditioned else groups

    def before_step(self) -> None:
        move_towards(self.target, self.q, self._rate)

    def loss(self, batch: Batch) -> Tensor:
        if (length := self.run_length) > 1:
            batch = runs_from(self.problem.data, batch.steps[: len(batch.steps) // length], length)
        batch, steps_left = self.shifted(batch), self.random_steps_left(batch, length)
        with torch.no_grad():
            target = self.backed_up(self.target, batch, steps_left, [self.steps_done])
        low, high = self.spec.return_range
        if steps_left is not None:  # fewer steps may be left than the whole horizon
            low, high = min(low, self.spec.rewards.low.item()), max(high, self.spec.rewards.high.item())
        target = target.clamp(low, high)
        if length > 1:  # such a sum rightly leaves that range now and then
            target += self._later_errors(target, batch, steps_left)
        errors = self.q(batch.observations, batch.actions, steps_left) - target
        return (errors / self.q.scale).square().mean(dim=1).sum()

    @torch.no_grad()
    def _later_errors(self, targets: Tensor, runs: Batch, steps_left: Tensor | None) -> Tensor:
        """Return what the rest of its run adds to each one-step target."""
        shape = self.run_length, -1
        errors = targets - self.target(runs.observations, runs.actions, steps_left)
        goes_on = self.problem.data.rows[runs.steps].view(shape).diff(dim=0) == 1  # within an episode
        if steps_left is not None:
            goes_on &= steps_left.view(shape).diff(dim=0) == -1
        traces = trace_coefficients(self.problem, runs, self.steps_done, self.q.features.action_scale.std)
        traces = self.spec.gamma * goes_on * traces.unflatten(1, shape)[:, 1:]
        return later_errors(errors.unflatten(1, shape), traces).flatten(1)

    def fitted(self) -> ActionValues | TabularQ:
        return TabularQ(self.problem) if self.is_exact else self.target

    def backed_up(
        self, q: ActionValues | TabularQ, batch: Batch, steps_left: Tensor | None, draws: Sequence[int]
    ) -> Tensor:
        """r + γ·m·Q(s′,π), averaged over draws of the next action."""
        ends, then_left = batch.terminated, None
        if steps_left is not None:
            ends, then_left = ends | (steps_left == 1), steps_left - 1
        choices = (self.problem.next_choices(batch.steps, draw) for draw in draws)
        following = q.features.encoded(batch.next_observations)
        next_values: Any = sum(q.expected(following, each, then_left) for each in choices)
        return bellman_target(batch.rewards, next_values / len(draws), ends, self.spec.gamma)

    def values_from(self, starts: Tensor, policy_starts: Tensor | None = None) -> Tensor:
        device = self.problem.data.rows.device
        self.to(device)  # a Trainer leaves it on the CPU
        return values_at_starts(self.fitted(), self.problem, starts.to(device), policy_starts).to(
            starts.device
        )

    def values(self) -> tuple[Tensor, list[list[str]]]:
        values = self.values_from(self.problem.data.starts).mean(dim=1)
        if self.is_exact:
            return values, [[] for _ in values]
        warnings: list[list[str]] = [
            [Finding("bellman_residual", drift=drift)] if abs(drift) > UNSETTLED_SHARE * self.scale else []
            for drift in self._drifts().tolist()
        ]
        if self.sees_images:
            warnings = [
                own + more for own, more in zip(warnings, self.action_effects().warnings(), strict=True)
            ]
        return values, warnings

    def action_effects(self) -> ActionEffects:
        problem, q = self.problem, self.target

        def gaps(batch: Batch, choices: Tensor) -> tuple[Tensor, Tensor]:
            states, steps_left = q.features.encoded(batch.observations), self.random_steps_left(batch)
            logged = q(states, batch.actions, steps_left)
            targets = self.backed_up(
                q, batch, steps_left, range(min(NEXT_ACTION_DRAWS, len(problem.choices)))
            )
            return targets - logged, q.expected(states, choices, steps_left) - logged

        return ActionEffects.of(problem, gaps)

    def _drifts(self) -> Tensor:
        """For each policy, the constant that Q would have to add for its mean Bellman residual to be 0."""
        total: Any = 0.0
        for draw, batch in enumerate(self.problem.data.chunks()):
            steps_left = self.random_steps_left(batch)
            targets = self.backed_up(self.target, batch, steps_left, [draw])
            total += (
                (targets - self.target(batch.observations, batch.actions, steps_left)).double().sum(dim=1)
            )
        return total / self.spec.transitions * self.length

    def random_steps_left(self, batch: Batch, run_length: int = 1) -> Tensor | None:
        """Draw how much of the horizon is left, which counts down along a run.

        A state with a clock tells that, until the clock stops.
        """
        horizon, problem = self.spec.horizon, self.problem
        if horizon is None:
            return None
        if not problem.history.clock:
            first = torch.randint_like(batch.steps[: len(batch.steps) // run_length], horizon)
            return (first - torch.arange(run_length, device=first.device)[:, None]).flatten() % horizon + 1
        times = problem.data.times[batch.steps]
        left = (horizon - times).clamp(min=1)
        goes_past = (times == problem.states.history_columns.last_step) & ~batch.terminated
        return left.where(~goes_past, 1 + torch.randint_like(left, horizon) % left)


class ClassicFQE(FQE):
    """FQE as published: 256-256 ReLU, Q = f/(1−γ) on standardised rewards, AdamW at a constant rate.

    Fu et al., "Benchmarks for Deep Off-Policy Evaluation", 2021. They train for 10⁶ steps; our default is
    five time constants of the target network, 5/(target_rate·(1−γ)), and at most that.
    """

    preconditions = False

    def __init__(
        self,
        steps: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 3e-4,
        widths: Sequence[int] = (256, 256),
        target_rate: float = 0.005,
        images: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(
            steps, batch_size, learning_rate, widths, target_rate, exact_tables=False, images=images
        )

    def network(self) -> ActionValues:
        rewards, horizon = self.spec.rewards, self.spec.effective_horizon
        centre = 0.0 if self.spec.ending_share else rewards.mean.item() * horizon
        scale = rewards.std.item() * horizon
        return ActionValues(self.spec, self.widths, torch.relu, 0.003, centre, scale, self.images)

    def default_steps(self) -> int:
        return min(math.ceil(5 * self.memory / self.target_rate), 1_000_000)

    def parameter_groups(self) -> list[dict[str, Any]]:
        # The published decay of 1e-5 is not multiplied by the rate of 3e-4, as PyTorch's is.
        return [group | {"weight_decay": 1e-5 / 3e-4} for group in super().parameter_groups()]

    def rate_factor(self, progress: float) -> float:
        return 1.0
