"""The base of the estimators that run LSPE on frozen features."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from datamodules.batches.transitions import Batch, chunk_size
from datamodules.findings import Finding
from lightning_modules.estimator import Estimate, Estimator
from lightning_modules.estimators.action_effects import ActionEffects
from lightning_modules.estimators.image_stage import ImageStage
from lightning_modules.ranks import share_of_rank, sum_over_ranks
from lightning_modules.representation.lspe import Solution, Statistics, solve
from lightning_modules.representation.networks import ProductFeatures, StateActionFeatures
from lightning_modules.representation.ridge import stabilised
from lightning_modules.stage import require

VECTOR_SIZE = 64  # of the features of a vector observation
NEXT_DRAWS = 8  # of a continuous action, for its expected features
MAX_ROWS = 1024  # in a chunk of the log
MAX_ITERATIONS = 200_000  # by default
CONVERGENCE_TOLERANCE = 0.01  # of the values' scale
MAX_GROWTH = 10  # of an error, over the steps of a horizon
FEW_TRANSITIONS, FEW_SHARE = 10, 0.01  # an effective sample size below either is reported


class LSPE(ImageStage, Estimator):
    """Solves for Q = θᵀφ by LSPE. A subclass gives the `loss` that trains φ, and perhaps its `network`.

    Args:
        iterations: Of LSPE. By default 1,000, or more for a discount above 0.99. A horizon takes its place.
        cutoff: LSPE leaves out the directions where Σ is below this share of its largest eigenvalue.
        theta_bound: On ‖θ‖, in the log's reward units.
        stabilise: Where LSPE diverges, and there is no horizon, add a ridge penalty and a warning.
    """

    progress_checks = 4

    def __init__(
        self,
        steps: int | None,
        batch_size: int,
        learning_rate: float,
        iterations: int | None,
        cutoff: float,
        theta_bound: float | None,
        images: dict[str, Any] | None,
        stabilise: bool = True,
    ) -> None:
        super().__init__(steps, batch_size, learning_rate, images)
        require(iterations is None or iterations >= 1, "iterations", iterations, "1 or more")
        require(0 < cutoff < 1, "cutoff", cutoff, "a number in (0, 1)")
        require(theta_bound is None or theta_bound > 0, "theta_bound", theta_bound, "a number above 0")
        self.iterations, self.cutoff = iterations, cutoff
        self.theta_bound, self.stabilise = theta_bound, stabilise

    def network(self) -> StateActionFeatures:
        return ProductFeatures(self.spec, self.images, self.images.size if self.sees_images else VECTOR_SIZE)

    def build(self) -> None:
        self.phi = self.network()
        self._solved: tuple[object, Solution] | None = None

    def default_steps(self) -> int:
        return self.image_steps() if self.sees_images else 2000

    def reward_loss(self, predicted: Tensor, batch: Batch) -> Tensor:
        """Return each member's squared error in the standardised reward. `predicted` is (members, batch)."""
        rewards = self.spec.rewards
        return (predicted - (batch.rewards - rewards.mean.item()) / rewards.std.item()).square().mean(dim=1)

    def solution(self) -> Solution:
        """Return LSPE's result on the features as they are now. It waits for no other rank."""
        return self._solution(across_ranks=False)

    def predict_step(self, starts: Tensor) -> list[Estimate]:
        if not self.trainer.sanity_checking and not all(self.refusals(self.problem)):
            self._solution(across_ranks=self.trainer.world_size > 1)  # every rank calls this
        return super().predict_step(starts)

    def values_from(self, starts: Tensor, policy_starts: Tensor | None = None) -> Tensor:
        solution = self.solution()
        placed = starts.to(self.device)
        chunks = self._features_under(placed, self.problem.choices_at(placed, policy_starts))
        values = torch.cat([chunk.cpu() @ solution.weights[..., None] for chunk in chunks], dim=1)[..., 0]
        return values.masked_fill(self._diverged(solution)[:, None], math.nan).to(starts.device)

    def values(self) -> tuple[Tensor, list[list[str]]]:
        solution = self.solution()
        values = solution.values[:, -1].masked_fill(self._diverged(solution), math.inf)
        of_actions = self._action_effects(solution).warnings() if self.sees_images else [[] for _ in values]
        return values, [self._warnings(solution, policy, own) for policy, own in enumerate(of_actions)]

    @torch.no_grad()
    def _solution(self, across_ranks: bool) -> Solution:
        self.to(self.problem.data.rows.device)  # a Trainer leaves it on the CPU
        state = (self.problem, self.steps_done)
        # Ranks must not choose for themselves whether to take part: one of them may hold an answer already.
        if across_ranks or self._solved is None or self._solved[0] != state:
            problem, spec = self.problem, self.spec
            chunks = self._features_under(problem.data.starts, problem.start_choices)
            starts = torch.stack([chunk.sum(dim=1) for chunk in chunks]).sum(dim=0) / problem.log.episodes
            enough = min(max(1000, round(10 * spec.effective_horizon)), MAX_ITERATIONS)
            means, iterations = self._statistics(across_ranks), spec.horizon or self.iterations or enough
            solver = partial(
                solve, starts=starts, gamma=spec.gamma, cutoff=self.cutoff, bound=self.theta_bound
            )
            solution = solver(means, iterations=iterations)
            if self.stabilise and not spec.horizon:
                solution = stabilised(solver, means, spec.gamma, solution)
            self._solved = state, solution
        return self._solved[1]

    def _statistics(self, across_ranks: bool) -> Statistics:
        """Return the statistics' means over the whole log, in one pass."""
        data = self.problem.data
        chunks = data.usable.split(min(MAX_ROWS, chunk_size(data.observations)))
        sums = [torch.zeros_like(each) for each in self._sums(data.usable[:1])]
        for steps in share_of_rank(chunks) if across_ranks else chunks:
            torch._foreach_add_(sums, list(self._sums(steps)))
        return Statistics(*((sum_over_ranks(s) if across_ranks else s) / len(data.usable) for s in sums))

    def _sums(self, steps: Tensor) -> Statistics:
        data = self.problem.data
        states, following = self._states_and_following(steps)
        return Statistics.of(self.phi(states, data.actions[steps]), following, data.rewards[steps])

    def _states_and_following(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoded observations of `steps`, and each policy's expected features after them."""
        problem, data = self.problem, self.problem.data
        # Most next observations are the following step's own, and are encoded once.
        rows, places = torch.stack([data.rows[steps], data.rows[steps] + 1]).unique(return_inverse=True)
        states = self.phi.states(data.observations[rows])
        draws = range(min(NEXT_DRAWS, len(problem.choices)))
        next_states = states[:, places[1]]
        following: Any = sum(self.phi.expected(next_states, problem.next_choices(steps, d)) for d in draws)
        following = (following / len(draws)).masked_fill(data.terminated[steps, None], 0.0)
        return states[:, places[0]], following

    def _action_effects(self, solution: Solution) -> ActionEffects:
        def q(features: Tensor) -> Tensor:
            return (features.cpu().double() @ solution.weights[..., None])[..., 0]

        def gaps(batch: Batch, choices: Tensor) -> tuple[Tensor, Tensor]:
            states, following = self._states_and_following(batch.steps)
            logged = q(self.phi(states, batch.actions))
            own = q(self.phi.expected(states, choices))
            return batch.rewards.cpu() + self.spec.gamma * q(following) - logged, own - logged

        return ActionEffects.of(self.problem, gaps)

    @torch.no_grad()
    def _features_under(self, observations: Tensor, choices: Tensor) -> Iterator[Tensor]:
        """Yield chunks of (policies, observations, width), averaged over the draws of `choices`."""
        for chunk, draws in zip(observations.split(MAX_ROWS), choices.split(MAX_ROWS, dim=2), strict=True):
            states = self.phi.states(chunk)
            total: Any = sum(self.phi.expected(states, draw).double() for draw in draws)
            yield total / len(draws)

    def _diverged(self, solution: Solution) -> Tensor:
        radius, horizon = solution.spectral_radius, self.spec.horizon
        return ~(radius ** (horizon - 1) < MAX_GROWTH if horizon else radius < 1) & (solution.ridges == 0)

    def thin_sample(self, policy: int) -> list[str]:
        """Return a warning if the value rests on few of the log's transitions."""
        transitions = self.spec.transitions
        effective = self.solution().effective_share[policy].item() * transitions
        if not effective < max(min(FEW_TRANSITIONS, transitions / 4), FEW_SHARE * transitions):
            return []
        return [Finding("few_effective_transitions", effective=effective, transitions=transitions)]

    def _warnings(self, solution: Solution, policy: int, of_actions: list[str]) -> list[str]:
        values, radius = solution.values[policy], solution.spectral_radius[policy].item()
        if math.isnan(radius):
            return [Finding("features_not_finite")]
        if self._diverged(solution)[policy]:
            return [Finding("lspe_unstable", radius=radius, iterations=len(values), value=values[-1])]
        if ridge := solution.ridges[policy].item():
            return [Finding("lspe_stabilised", radius=radius, ridge=ridge), *of_actions]
        warnings = self.thin_sample(policy) + of_actions
        if self.theta_bound and solution.weights[policy].norm() > 0.999 * self.theta_bound:
            warnings.append(Finding("theta_at_bound"))
        returns = self.spec.returns_to_go
        last_move = (values[-1] - (values[-2] if len(values) > 1 else 0)).item()
        scale = max(returns.std.item(), abs(returns.mean.item()))
        if not self.spec.horizon and abs(last_move) * radius / (1 - radius) > CONVERGENCE_TOLERANCE * scale:
            warnings.append(Finding("lspe_not_converged", radius=radius, move=last_move))
        return warnings
