"""Turns a problem on images into one on vectors."""

import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from datamodules.batches.choices import choices_at
from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Batch
from datamodules.files.text import listed, printable
from datamodules.findings import Finding
from datamodules.problem import Problem
from datamodules.spec import Columns, Spec
from lightning_modules.latent.clones import Clone, Clones
from lightning_modules.latent.encoder import StateEncoder
from lightning_modules.latent.filter import StateFilter
from lightning_modules.latent.pasts import Pasts
from lightning_modules.nn.soap import preconditioned
from lightning_modules.stage import Stage

CLONE_BATCH, CLONE_DRAWS = 256, 4
TESTED_STEPS, TEST_DRAWS = 1024, 32
MAX_DISCRETE_GAP, MAX_CONTINUOUS_GAP = 0.15, 0.4


class LatentState(Stage):
    """Clones the policies onto a learned state. The stages that read it get a log of those states.

    The real policies still give the actions at logged steps, so the clones act in rollouts alone.
    On a log of vectors it does nothing.

    Args:
        encoder: Settings of the `StateEncoder`.
    """

    added_later = 1
    depends_on_policies = False  # its encoder says whether it does

    def __init__(self, encoder: dict[str, Any] | None = None) -> None:
        super().__init__(batch_size=1, learning_rate=1e-2)  # it draws its own steps, and needs no images
        self.save_hyperparameters()
        self.stages["filter"] = StateFilter.from_settings({"encoder": encoder})
        self.register_load_state_dict_post_hook(_forget_states)

    @classmethod
    def add_to(cls, estimator: Stage, encoder: dict[str, Any] | None = None) -> Self:
        """Make it an estimator's first stage, which the estimator and all its other stages read."""
        latent, others = cls.from_settings({"encoder": encoder}), dict(estimator.stages)
        vars(estimator)["state_source"] = latent  # not as a submodule, which would be saved again
        estimator.stages.clear()
        estimator.stages.update({"latent_state": latent, **others})
        return latent

    @classmethod
    def of(cls, estimator: Stage) -> Self:
        return estimator.stage("latent_state", cls)

    @property
    def filter(self) -> StateFilter:
        return self.stage("filter", StateFilter)

    @property
    def encoder(self) -> StateEncoder:
        return self.filter.encoder

    @property
    def is_used(self) -> bool:
        return self.encoder.is_used

    def build(self) -> None:
        self._made: tuple[tuple, Problem] | None = None
        self._gaps: tuple[tuple, Tensor] | None = None
        if self.is_used:
            self.clones = Clones(self.spec, self.encoder.size + 1)

    def default_steps(self) -> int:
        return min(max(math.ceil(4 * math.sqrt(self.spec.transitions)), 200), 2000) if self.is_used else 0

    def parameter_groups(self) -> list[dict[str, Any]]:
        return preconditioned(super().parameter_groups(), weight_decay=0.03)

    def loss(self, batch: Batch) -> Tensor:
        rows, choices = self.problem.data.rows[self.encoder.training_steps(CLONE_BATCH)], self.problem.choices
        states = self._with_states(self.problem).data.observations[rows]
        draws = torch.randperm(len(choices), device=rows.device)[:CLONE_DRAWS]
        return self.clones.errors(states, choices.index_select(2, rows)[draws]).mean(dim=1).sum()

    # What its readers get

    def spec_for(self, spec: Spec) -> Spec:
        """Return the spec of the states. They are standardised, so it is known before they are learned."""
        if not self.encoder.applies_to(spec):
            return spec
        ones = torch.ones(self.encoder.size + 1)
        standard = Columns(0 * ones, ones, -math.inf * ones, math.inf * ones)
        return replace(
            spec,
            observation_shape=ones.shape[:1],
            categorical=ones == 0,
            observations=standard,
            changes=standard,
            stacked_frames=1,
            has_ending_rule=False,
            has_policy_stream=False,
        )

    def problem_for(self, problem: Problem) -> Problem:
        return self._with_states(problem) if self.encoder.applies_to(problem.spec) else problem

    @torch.no_grad()
    def first_states(self, observations: Tensor) -> Tensor:
        """Return the states where episodes start with these images. States pass through."""
        if not self.is_used or observations.is_floating_point():
            return observations
        return self.filter.states(Pasts.of_starts(observations, self.spec))

    def gaps(self) -> Tensor:
        """Return how far each clone strays from its policy on held-out steps.

        A gap is a total variation, or the root mean square error of the actions' means and deviations, in
        standard deviations of the logged actions.
        """
        version = (self._with_states(self.problem), self.steps_done)  # either changes with the weights
        if self._gaps is None or self._gaps[0] != version:
            self._gaps = version, self._measured_gaps()
        return self._gaps[1]

    @torch.no_grad()
    def _measured_gaps(self) -> Tensor:
        data, is_held_out = self.problem.data, self.encoder.is_held_out()
        rows = data.rows[is_held_out] if is_held_out.any() else data.rows
        rows = rows[:: math.ceil(len(rows) / TESTED_STEPS)]

        def choices(problem: Problem, seed: int) -> Tensor:
            observations = problem.data.policy_observations[rows]
            return choices_at(problem.candidates, observations, TEST_DRAWS, seed).cpu()

        real, cloned = choices(self.problem, 0), choices(self._with_states(self.problem), 1)
        logged = self.spec.actions
        if self.spec.action_count:
            return (real - cloned)[0].abs().sum(dim=2).mean(dim=1) / 2
        real, cloned = (each.clamp(logged.low, logged.high) / logged.std for each in (real, cloned))
        of_means = (real.mean(dim=0) - cloned.mean(dim=0)).square()
        of_deviations = (real.std(dim=0) - cloned.std(dim=0)).square()
        by_chance = 1.5 * (real.var(dim=0) + cloned.var(dim=0)) / TEST_DRAWS
        return (of_means + of_deviations - by_chance).mean(dim=(1, 2)).clamp(min=0).sqrt()

    def warnings(self) -> list[list[str]]:
        """Return a finding for each policy whose clone strays, and one for an ending rule."""
        if not self.is_used:
            return [[] for _ in self.spec.policies]
        is_discrete = self.spec.action_count > 0
        code = "clone_strays_discrete" if is_discrete else "clone_strays_continuous"
        limit = MAX_DISCRETE_GAP if is_discrete else MAX_CONTINUOUS_GAP
        shared: list[str] = [Finding("ending_rule_needs_vectors")] if self.spec.has_ending_rule else []
        return [[*shared, *[Finding(code, gap=gap)] * (gap > limit)] for gap in self.gaps().tolist()]

    def explanation(self) -> list[str]:
        if not self.is_used:
            return []
        gaps = [
            f"{printable(name)} {gap:.2f}" for name, gap in zip(self.spec.policies, self.gaps(), strict=True)
        ]
        is_discrete = self.spec.action_count > 0
        unit = "a share of their actions" if is_discrete else "standard deviations of the logged actions"
        size = 1 + (self.filter.size if self.filter.suffices else self.encoder.size)
        return [
            f"It learned a state of {size} numbers from the images, and cloned the policies "
            f"onto it. The clones' errors on held-out steps, as {unit}: {listed(gaps)}."
        ]

    def _with_states(self, problem: Problem) -> Problem:
        """Encode the log once, and again only if the encoder has trained since."""
        device = problem.data.rows.device
        version = (problem, self.encoder.steps_done, self.filter.steps_done)
        if self._made is None or self._made[0] != version:
            with torch.inference_mode(False), torch.no_grad(), seeded(problem.seed):
                states = self.to(device).filter.states(Pasts.of_log(problem.data, self.spec)).cpu().numpy()
                clones = [Clone(self.clones, index) for index in range(len(self.spec.policies))]
                spec = replace(self.spec_for(problem.spec), observations=Columns.of(states))
                self._made = version, problem.with_states(states, clones, spec)
        self._made[1].place(device)
        return self._made[1]


def _forget_states(latent: LatentState, _: Any) -> None:
    latent._made = None
