"""Models which cells of the next observation are blank, and which actions are allowed there."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, silu

from datamodules.batches.transitions import Batch
from datamodules.state.constants import constant_on
from lightning_modules.nn.features import StepFeatures
from lightning_modules.nn.networks import StackedMlp
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage

COUPLING = 10.0  # scales the weights between flags, so that they can reach certainty within a short fit


class FlagsNetwork(nn.Module):
    """An autoregressive model of flags: each one's chance depends on the inputs and on the earlier flags."""

    def __init__(self, inputs: int, flags: int) -> None:
        super().__init__()
        self.mlp = StackedMlp(1, [inputs, 64, 64, flags], silu, last_gain=0.1)
        self.coupling = nn.Parameter(torch.zeros(flags, flags))

    def errors(self, inputs: Tensor, flags: Tensor) -> Tensor:
        logits = self.mlp(inputs)[0] + (2 * flags - 1) @ (COUPLING * self.coupling.triu(1))
        return binary_cross_entropy_with_logits(logits, flags, reduction="none").sum(dim=1)

    def draw(self, inputs: Tensor) -> Tensor:
        """Return a number for each flag, which is above 0 where the flag is set."""
        logits = self.mlp(inputs)[0]
        logits -= torch.rand_like(logits).logit()
        for index, weights in enumerate(COUPLING * self.coupling.triu(1)[:-1]):
            logits += logits[:, index, None].sign() * weights
        return logits


class Flags(Stage):
    """Draws the next step's blanks, and then its allowed actions, given the step and the next values."""

    depends_on_policies = False
    added_later = 1

    def __init__(self, steps: int | None = None, batch_size: int = 512, learning_rate: float = 1e-2) -> None:
        super().__init__(steps, batch_size, learning_rate)
        self.save_hyperparameters()

    def default_steps(self) -> int:
        return 800 if self.spec.markov.blank_flags or self.spec.markov.has_allowed else 0

    def parameter_groups(self) -> list[dict]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def build(self) -> None:
        if not self.default_steps():
            return
        spec, self.features = self.spec.markov, StepFeatures(self.spec)
        inputs, blanks = self.features.size, len({flag for _, flag in spec.blank_flags})
        self.of_blanks = FlagsNetwork(inputs, blanks) if blanks else None
        self.of_allowed = FlagsNetwork(inputs + blanks, spec.action_count) if spec.has_allowed else None

    def loss(self, batch: Batch) -> Tensor:
        layout, following = self.problem.states, batch.next_observations
        step, errors = (batch.observations, batch.actions, following), torch.zeros_like(batch.rewards)
        if self.of_blanks:
            errors = errors + self.of_blanks.errors(self._inputs_for_blanks(*step), self._blanks(following))
        if self.of_allowed:
            allowed = following[:, layout.seen_size : layout.observed_size].float()
            errors = errors + self.of_allowed.errors(self._inputs_for_allowed(*step), allowed)
        return (errors * (batch.has_next & ~batch.terminated)).mean()

    def draw(self, states: Tensor, actions: Tensor, values: Tensor) -> Tensor:
        """Return the next state's observed columns, from a draw of its values with no cell blank."""
        layout, observed = self.problem.states, values
        if self.spec.markov.blank_flags and self.of_blanks:
            blanks = self.of_blanks.draw(self._inputs_for_blanks(states, actions, values)) > 0
            observed = layout.seen(layout.observe(torch.cat([values, blanks], dim=1)), states)
        if self.spec.markov.has_allowed and self.of_allowed:
            scores = self.of_allowed.draw(self._inputs_for_allowed(states, actions, observed))
            observed = torch.cat([observed, scores >= scores.amax(dim=1, keepdim=True).clamp(max=0)], dim=1)
        return observed

    def _inputs_for_blanks(self, states: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        """Return the step's features without the next values that can be blank: those would reveal it."""
        columns = constant_on(self.problem.states.blank_columns, states.device)
        return self.features(states, actions, following.index_copy(1, columns, states[:, columns]))

    def _inputs_for_allowed(self, states: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        return torch.cat([self.features(states, actions, following), self._blanks(following)], dim=1)

    def _blanks(self, states: Tensor) -> Tensor:
        layout = self.problem.states
        return states[:, layout.value_size : layout.seen_size].float()
