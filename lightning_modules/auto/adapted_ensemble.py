"""The ensemble for observations of many columns, where a model's errors add up over a rollout."""

import math

import torch
from torch import Tensor

from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Batch
from datamodules.policies.candidate import Candidate
from lightning_modules.auto import tuning
from lightning_modules.auto.ensemble import Ensemble, Models
from lightning_modules.auto.episode_clone import EpisodeClone
from lightning_modules.auto.matching import Neighbours
from lightning_modules.auto.replay import Replayer, best_level
from lightning_modules.nn.soap import Soap, preconditioned
from lightning_modules.stage import WARM_UP
from lightning_modules.world_models.denoising import DenoisingNetwork
from lightning_modules.world_models.dynamics_network import DynamicsNetwork
from lightning_modules.world_models.returns import can_extrapolate, summarise_rollouts
from lightning_modules.world_models.side_models import SideModels
from lightning_modules.world_models.simulation import Simulation


class AdaptedEnsemble(Ensemble):
    """Denoising networks, whose level is set by replaying the log, and which then train on for each policy.

    That last training is on the logged steps nearest to the policy's own, and is not kept in a checkpoint.
    On a state learned from images, the replay is too rough to set the level, which is fixed. Nor is there
    such training, which raised values that were already too high.
    """

    added_later = 2
    version = 2
    passes, most_steps = tuning.ADAPTED_PASSES, tuning.MAX_ADAPTED_STEPS
    model: DenoisingNetwork

    def __init__(self, effort: float = 1.0) -> None:
        super().__init__(effort)
        self.stages["clone"] = EpisodeClone.from_settings({})

    def network(self, members: int, level: float = 0.0) -> DenoisingNetwork:
        return DenoisingNetwork(self.spec, members, tuning.ADAPTED_WIDTH, level)

    def member(self, stack: DynamicsNetwork, index: int) -> DynamicsNetwork:
        with seeded(self.problem.seed):
            network = super().member(stack, index)
        network.level, network.denoises = stack.level, stack.denoises
        return network

    @property
    def applies(self) -> bool:
        """Whether the states are wide vectors. The first release had one ensemble for all logs."""
        return self.clone.applies

    @property
    def clone(self) -> EpisodeClone:
        return self.stage("clone", EpisodeClone)

    @property
    def tail(self) -> float:
        return tuning.ADAPTED_TAIL if can_extrapolate(self.problem, tuning.ADAPTED_TAIL) else super().tail

    def build(self) -> None:
        self.is_needed = self.applies
        if self.applies:
            super().build()

    def rate_factor(self, progress: float) -> float:
        return min(progress / WARM_UP, 1 - progress)  # a straight fall fits them better than a cosine

    @torch.no_grad()
    def before_step(self) -> None:
        """Stop denoising if the system is random. Its noise would be undone too, even at a level of 0."""
        is_due = self.steps_done == int(tuning.NOISE_TEST_AT * self.steps_planned)
        if is_due and not self.clone.reads_learned_state:
            data = self.problem.data
            batch = data[data.usable[:: math.ceil(len(data.usable) / tuning.NOISE_TEST_STEPS)]]
            if self.model.disagreement(batch) < tuning.MIN_DISAGREEMENT:
                self.model.denoises.fill_(False)
                self.best.lowest.fill_(math.inf)
        super().before_step()

    def loss(self, batch: Batch) -> Tensor:
        return self._loss_of(self.model, batch)

    def _loss_of(self, network: DenoisingNetwork, batch: Batch) -> Tensor:
        return self.resampled(network.denoising_errors(batch, self.problem.states), batch).mean(dim=1).sum()

    def models(self, sides: SideModels, tail: float) -> Models:
        def simulation_at(level: float) -> Simulation:
            return Simulation(self._copy(level), self.reward_model(), sides, self.problem)

        replay = Replayer(self.clone, tail)
        if self.clone.reads_learned_state:
            shared = simulation_at(tuning.LEARNED_STATE_LEVEL)
            return Models(shared, [shared.model] * len(self.spec.policies), replay(shared))
        plain = simulation_at(0.0)
        level = best_level(replay(plain), replay(simulation_at(1.0)))
        shared = simulation_at(level) if level else plain
        data = self.problem.data
        logged = data[data.usable[:: math.ceil(len(data.usable) / tuning.MAX_ADAPTING_STEPS)]]
        neighbours = Neighbours(self.problem, logged)
        near = (self._steps_near(policy, shared, neighbours, tail) for policy in self.problem.candidates)
        networks = [self._adapted(level, steps) for steps in near]
        # The test must treat the clones as the policies were treated.
        for_clones = [self._adapted(level, replay.steps_of(group)) for group in replay.groups]
        return Models(shared, networks, replay(*map(shared.with_network, for_clones)))

    def _copy(self, level: float) -> DenoisingNetwork:
        network = self.network(self.ensemble, level).to(self.problem.data.rows.device)
        network.load_state_dict(self.model.state_dict())
        return network

    def _steps_near(
        self, policy: Candidate, model: Simulation, neighbours: Neighbours, tail: float
    ) -> Tensor:
        """Return the logged steps nearest to the policy's own in the model, or all if it diverges there."""
        problem, count = self.problem, tuning.SCOUTED_VISITS
        with seeded(problem.seed, "scouts"):
            starts = _drawn(problem.data.starts, tuning.SCOUTS)
        visits = summarise_rollouts(model, policy, starts, problem, count, tail=tail).visits
        if visits is None:
            return problem.data.usable
        return neighbours.steps[neighbours.nearest(visits, tuning.ADAPTING_NEIGHBOURS).flatten()]

    def _adapted(self, level: float, near: Tensor) -> DenoisingNetwork:
        """Return a copy of the networks that has trained on, mostly on these logged steps."""
        data, steps = self.problem.data, math.ceil(tuning.ADAPTING_STEPS * self.effort)
        with seeded(self.problem.seed, "adapting"), torch.inference_mode(False), torch.enable_grad():
            network = self._copy(level)
            groups = preconditioned([{"params": network.parameters()}], weight_decay=0.03)
            optimiser = Soap(groups, fused=True)
            for step in range(steps):
                drawn = _drawn(near, tuning.NEAR_ROWS), _drawn(data.usable, tuning.OTHER_ROWS)
                factor = self.rate_factor((step + 0.5) / steps)
                optimiser.param_groups[0]["lr"] = tuning.ADAPTING_RATE * factor
                self._loss_of(network, data[torch.cat(drawn)]).backward()
                optimiser.step()
                optimiser.zero_grad()
        return network


def _drawn(rows: Tensor, count: int) -> Tensor:
    return rows[torch.randint(len(rows), (count,), device=rows.device)]
