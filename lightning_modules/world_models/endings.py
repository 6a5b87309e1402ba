"""When episodes end: by a rule that is given, by limits that the log shows, or else by a classifier."""

import math

import torch
from torch import Tensor
from torch.nn.functional import silu, softplus

from datamodules.batches.transitions import Batch
from datamodules.findings import Finding
from datamodules.problem import Problem
from datamodules.spec import Spec
from lightning_modules.nn.features import StepFeatures
from lightning_modules.nn.networks import StackedMlp
from lightning_modules.stage import Stage
from lightning_modules.world_models.ending_limits import MIN_ENDINGS, ending_limits

ENDINGS_IN_A_BATCH = 64
RIDGE, LASSO = 0.25, 0.8  # chosen on small made-up systems, with random endings and with sure ones


def follows_rule(spec: Spec) -> bool:
    """Return whether the rule alone ends rollouts. A model must have seen final observations for that."""
    return spec.has_ending_rule and spec.knows_endings_observations


def ends_on_arrival(spec: Spec) -> bool:
    """Whether an ending is decided from the next observation, or before it from (s,a) alone."""
    return spec.knows_endings_observations and (spec.has_ending_rule or not spec.predicted.is_finite)


class Endings(Stage):
    """Cross-entropy, with endings drawn apart and weighted back, so that rare ones are in every batch.

    A network can memorise a few hundred random endings, and then sees no risk anywhere else. So its weights
    are penalised by the root of the loss that is left, as in the square-root lasso: sure endings stay sharp.
    """

    depends_on_policies = False
    fit_version = 2
    _found: tuple[Problem, tuple[Tensor, Tensor] | None] | None = None  # a problem, and its limits

    def __init__(self, steps: int | None = None, batch_size: int = 512, learning_rate: float = 1e-2) -> None:
        super().__init__(steps, batch_size, learning_rate)
        self.save_hyperparameters()

    def default_steps(self) -> int:
        return 1200 if 0 < self.spec.ending_share < 1 and not follows_rule(self.spec) else 0

    def build(self) -> None:
        if self.default_steps():
            self.features = StepFeatures(self.spec, sees_arrival=ends_on_arrival(self.spec))
            self.mlp = StackedMlp(1, [self.features.size, 64, 64, 1], silu, last_gain=0.1)

    def loss(self, batch: Batch) -> Tensor:
        data, share = self.problem.data, self.spec.ending_share
        picks = torch.randint(len(data.endings), (ENDINGS_IN_A_BATCH,), device=data.endings.device)
        both = data[torch.cat([batch.steps, data.endings[picks]])]
        inputs = self.features(both.observations, both.actions, both.next_observations)
        drawn, ending = self._logits(inputs).split([len(batch.steps), ENDINGS_IN_A_BATCH])
        per_ending = (softplus(drawn) * ~batch.terminated).mean() / share + softplus(-ending).mean()
        unexplained = per_ending.detach() / (1 - math.log(share))  # of a constant chance's loss
        return per_ending + unexplained.sqrt() * self._penalty(inputs[: len(batch.steps)])

    def chances(self, observations: Tensor, actions: Tensor, next_observations: Tensor) -> Tensor:
        """Return the chance that each step ends its episode."""
        if follows_rule(self.spec):
            return self.problem.ends(next_observations).float()
        if not self.spec.has_ending_rule and (limits := self._limits_in(self.problem)):
            values = next_observations.flatten(1)[:, : len(limits[0])]
            return ((values < limits[0].to(values)) | (values > limits[1].to(values))).any(dim=1).float()
        learned = torch.full((len(observations),), self.spec.ending_share, device=observations.device)
        if self.default_steps():
            learned = self._logits(self.features(observations, actions, next_observations)).sigmoid()
        if self.spec.has_ending_rule and not self.spec.predicted.is_finite:
            return learned.maximum(self.problem.ends(next_observations))
        return learned

    def warnings(self) -> list[str]:
        """Return a finding if the ending rule does not fit the log."""
        if not self.spec.has_ending_rule:
            return []
        if not follows_rule(self.spec):
            return [Finding("endings_learned_too")]
        wrong = sum(
            int(((self.problem.ends(batch.next_observations) != batch.terminated) & batch.has_next).sum())
            for batch in self.problem.data.chunks()
        )
        endings = len(self.problem.data.endings)
        return (
            [Finding("ending_rule_disagrees", steps=wrong, endings=endings)] if wrong > 0.05 * endings else []
        )

    def _limits_in(self, problem: Problem) -> tuple[Tensor, Tensor] | None:
        if self._found is None or self._found[0] is not problem:
            data, limits = problem.data, None
            if self.default_steps() and ends_on_arrival(self.spec):
                arrivals = data.observations[data.rows[data.has_next] + 1].flatten(1)
                values = arrivals[:, : len(self.spec.predicted.categorical)].float()
                ended = data.terminated[data.has_next]
                limits = ending_limits(values[~ended], values[ended], data.times[data.has_next][~ended])
            self._found = problem, limits
        return self._found[1]

    def _penalty(self, inputs: Tensor) -> Tensor:
        """Return a ridge on all weights, plus a group lasso that drops the inputs that do not matter."""
        endings = max(len(self.problem.data.endings), MIN_ENDINGS)  # or a tiny log would teach it nothing
        weights = [layer.get_parameter("weight")[0] for layer in (*self.mlp.hidden, self.mlp.last)]
        ridge = sum(each.square().sum() for each in weights)
        lasso = weights[0].norm(dim=1) @ inputs.std(dim=0, correction=0)  # one-hot inputs are not scaled
        return RIDGE * ridge / endings + LASSO * lasso / math.sqrt(endings)

    def _logits(self, inputs: Tensor) -> Tensor:
        share = self.spec.ending_share
        return self.mlp(inputs)[0, :, 0] + math.log(share / (1 - share))
