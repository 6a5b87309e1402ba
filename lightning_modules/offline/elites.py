"""The dynamics ensemble that offline RL trains in, as a world model whose rewards are penalised."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from datamodules.batches.blocks import folds_of
from datamodules.spec import Spec
from lightning_modules.world_models.dynamics import Dynamics
from lightning_modules.world_models.rollouts import Transition, WorldModel

SAMPLED_STEPS = 2048  # of the log, on which the usual penalty is measured


def disagreement(means: Tensor) -> Tensor:
    """Return the variance of the members' means, summed over the columns."""
    return (means - means.mean(dim=0)).square().mean(dim=0).sum(dim=-1)  # torch.var is far slower


class EliteEnsemble(Dynamics):
    """Gaussian models on bootstrap resamples. The elites do best on a tenth of the log that none sees."""

    def __init__(self, elites: int, **dynamics: Any) -> None:
        super().__init__(likelihood="gaussian", **dynamics)
        self.elites = elites

    def network_spec(self) -> Spec:
        """Return the spec with every column continuous, since the penalties measure spread in all of them."""
        no_columns = torch.zeros_like(self.spec.categorical)
        spec = replace(self.spec, categorical=no_columns, categories=torch.zeros(0, 0), is_one_hot=False)
        return replace(spec, split_rewards=None)

    def default_steps(self) -> int:
        return 1500

    def samples(self) -> Tensor:
        return super().samples() * (folds_of(self.problem.log, 10, self.problem.seed) > 0)

    def is_held_out(self, member: int) -> Tensor:
        return (self.step_weights == 0).all(dim=0)

    def uncertainty(self, means: Tensor, deviations: Tensor) -> Tensor:
        """Return the norm of the population standard deviation of the members' means, as RepB-SDE does."""
        return disagreement(means).sqrt()


class PenalisedModel(WorldModel):
    """Draws each step from a random elite, and takes `penalty` × the uncertainty off its reward."""

    def __init__(self, ensemble: EliteEnsemble, penalty: float, noise: float = 1.0) -> None:
        self.ensemble, self.penalty, self.network = ensemble, penalty, ensemble.best.network
        self.reward_model, self.noise = ensemble.reward_model(), noise
        self.elites = ensemble.best.lowest.argsort(stable=True)[: ensemble.elites]
        scales = self.network.reward_scale, self.network.change_scale  # means and deviations are of both
        self.centre = torch.cat([scale.mean for scale in scales])
        self.unit = torch.cat([scale.std for scale in scales])
        self.max_deviation = torch.cat([scale.high - scale.low for scale in scales])
        # A model that never ends can run off to infinity. States stay within one range of the log's range.
        logged = self.network.features.observation_scale
        self.limits = 2 * logged.low - logged.high, 2 * logged.high - logged.low

    def predict(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Return each member's standardised means of the reward and the change, and their raw deviations."""
        predicted = self.network(observations, actions)
        rewards = (self.reward_model(observations, actions) if self.reward_model else predicted).reward
        reward_noise = (self.reward_model or self.network).reward_noise().expand_as(rewards)
        means = torch.cat([rewards, predicted.change], dim=2)
        log_variances = torch.cat([reward_noise, predicted.log_variance], dim=2)
        return means, ((log_variances / 2).exp() * self.unit).minimum(self.max_deviation)

    def penalties(self, means: Tensor, deviations: Tensor) -> Tensor:
        return self.penalty * self.ensemble.uncertainty(means, deviations)

    @torch.no_grad()
    def limit_penalty(self, share: float) -> None:
        """Keep the logged steps' mean penalty within this share of their rewards' root mean square."""
        data, rewards = self.ensemble.problem.data, self.ensemble.spec.rewards
        logged = data[torch.arange(SAMPLED_STEPS, device=data.rows.device) * len(data.rows) // SAMPLED_STEPS]
        usual = self.penalties(*self.predict(logged.observations.float(), logged.actions)).mean().item()
        if usual > (limit := share * torch.hypot(rewards.mean, rewards.std).item()):
            self.penalty *= limit / usual

    def step(self, observations: Tensor, actions: Tensor) -> Transition:
        return self.draw(observations, *self.predict(observations, actions))

    def draw(self, observations: Tensor, means: Tensor, deviations: Tensor) -> Transition:
        problem, rows = self.ensemble.problem, torch.arange(len(observations), device=observations.device)
        chosen = self.elites[torch.randint_like(rows, len(self.elites))], rows
        noise = self.noise * deviations[chosen] * torch.randn_like(means[0])
        drawn = self.centre + self.unit * means[chosen] + noise
        rewards = drawn[:, 0] - self.penalties(means, deviations)
        following = observations + drawn[:, 1:]
        endings = problem.ends(following).float() if problem.termination else torch.zeros_like(rewards)
        return Transition(following.clamp(*self.limits), rewards, endings)
