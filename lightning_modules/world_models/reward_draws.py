"""Models the whole distribution of a step's reward, where its mean is not enough."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, silu

from datamodules.batches.transitions import Batch
from lightning_modules.nn.features import StepFeatures
from lightning_modules.nn.networks import StackedMlp, draw_category
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage

LEVELS = 32


class RewardDraws(Stage):
    """Predicts the reward as one of a few levels, from the step, its next observation and its ending.

    It is needed where a reward goes into the state or into a policy's memory.
    """

    depends_on_policies = False
    added_later = 1

    def __init__(self, steps: int | None = None, batch_size: int = 512, learning_rate: float = 1e-2) -> None:
        super().__init__(steps, batch_size, learning_rate)
        self.save_hyperparameters()

    def default_steps(self) -> int:
        return 600 if self.spec.markov.reads_rewards else 0

    def parameter_groups(self) -> list[dict]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def build(self) -> None:
        if self.default_steps():
            self.features = StepFeatures(self.spec)
            self.mlp = StackedMlp(1, [self.features.size + 1, 64, 64, LEVELS], silu, last_gain=0.1)
            self.levels = nn.Buffer(torch.zeros(LEVELS))

    def before_step(self) -> None:
        if self.steps_done == 0:
            self.levels.copy_(self.choose_levels(self.problem.data.rewards))

    def choose_levels(self, rewards: Tensor) -> Tensor:
        return levels_of(rewards)

    def loss(self, batch: Batch) -> Tensor:
        logits = self._logits(batch.observations, batch.actions, batch.next_observations, batch.terminated)
        return cross_entropy(logits, (batch.rewards[:, None] - self.levels).abs().argmin(dim=1))

    def draw(self, states: Tensor, actions: Tensor, following: Tensor, ended: Tensor) -> Tensor:
        logits = self._logits(states, actions, following, ended)
        return self.levels[draw_category(logits)]

    def _logits(self, states: Tensor, actions: Tensor, following: Tensor, ended: Tensor) -> Tensor:
        inputs = self.features(states, actions, following, shown=~ended[:, None])  # a log may lack it there
        return self.mlp(torch.cat([inputs, ended[:, None]], dim=1))[0]


def levels_of(rewards: Tensor) -> Tensor:
    """Return the distinct rewards if they are few, and else the means of runs of equally many of them."""
    distinct = rewards.unique()
    if len(distinct) <= LEVELS:
        return torch.cat([distinct, distinct[-1:].expand(LEVELS - len(distinct))])
    return torch.stack([run.mean() for run in distinct.tensor_split(LEVELS)])
