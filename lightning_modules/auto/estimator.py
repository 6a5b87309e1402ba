"""The estimator that chooses from the log."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from datamodules.findings import Finding
from datamodules.spec import Spec
from lightning_modules.auto import tuning
from lightning_modules.auto.adapted_ensemble import AdaptedEnsemble
from lightning_modules.auto.blend import (
    Blend,
    with_clones,
    with_counts,
    with_model,
    with_shrinkage,
    with_weights,
    without_model,
)
from lightning_modules.auto.clones_q import ClonesQ
from lightning_modules.auto.ensemble import Ensemble, Rollouts
from lightning_modules.auto.explanation import explain
from lightning_modules.auto.logger import logger_values
from lightning_modules.auto.trust import findings_about, trust_of
from lightning_modules.estimator import Estimate, Estimator, Part
from lightning_modules.estimators.doubly_robust import WDR
from lightning_modules.estimators.fqe import FQE
from lightning_modules.latent.state import LatentState
from lightning_modules.nn.encoders import has_images
from lightning_modules.representation.bcrl import BCRL
from lightning_modules.stage import Stage, require
from lightning_modules.world_models.dynamics import predicts_for_policies
from lightning_modules.world_models.side_models import SideModels


class Auto(Estimator):
    """Fits the methods that suit the log, tests each on it, and weighs them by the errors that they show.

    Args:
        effort: Trades time for accuracy. The time is about in proportion to it.
        latent: Learn a state from images, and go on as on vectors. If not, blend FQE and BCRL on the pixels.
    """

    uses_ending_rule = True
    takes_images = True
    progress_checks = 1
    version = 5
    _judges_the_log_itself = True
    other_rewards: tuple[Callable[..., Tensor], ...] = ()  # that its rollouts sum too

    def __init__(self, effort: float = 1.0, latent: bool = True) -> None:
        super().__init__()
        require(tuning.MIN_EFFORT <= effort <= 100, "effort", effort, "a number from 0.01 to 100")
        self.save_hyperparameters()
        self.effort = effort
        SideModels.add_to(self)
        self.stages["ensemble"] = Ensemble.from_settings({"effort": effort})
        self.stages["adapted"] = adapted = AdaptedEnsemble.from_settings({"effort": effort})
        self.stages["clones_q"] = ClonesQ.from_settings({})
        self.clones_q.reads(adapted.clone)
        self.stages["bcrl"] = BCRL.from_settings({})
        self.stages["wdr"] = WDR.from_settings({"q": {"target_steps": tuning.TARGET_STEPS}})
        LatentState.add_to(self).encoder.is_enabled = latent

    @property
    def q(self) -> FQE:
        return self.stage("wdr", WDR).stage("q", FQE)

    @property
    def clones_q(self) -> ClonesQ:
        return self.stage("clones_q", ClonesQ)

    @property
    def has_model(self) -> bool:
        """Whether it fits a dynamics model, which predicts only vectors that the policies act on."""
        return predicts_for_policies(self.spec) and not self.q.is_exact

    @property
    def ensemble(self) -> Ensemble:
        adapted = self.stage("adapted", AdaptedEnsemble)
        return adapted if adapted.applies else self.stage("ensemble", Ensemble)

    @property
    def sides(self) -> SideModels:
        return SideModels.of(self)

    def rollouts(self) -> Rollouts:
        return self.ensemble.rollouts(self.sides, self.other_rewards).corrected()

    def build(self) -> None:
        bcrl = self.stage("bcrl", BCRL)
        self.stage("ensemble", Ensemble).is_needed = False
        for stage in (*SideModels.of(self), self.ensemble):
            stage.is_needed = self.has_model
        bcrl.is_needed = not (self.has_model or self.q.is_exact)
        bcrl.stabilise = False  # pulled to the log's value, it could agree with a Q that errs the same way
        self.stage("wdr", WDR).stage("logger", Stage).is_needed = False  # only logged probabilities count
        for part in (LatentState.of(self).encoder, self.q, self.clones_q, bcrl) if self.effort != 1 else ():
            part.steps = part.hparams["steps"] = math.ceil(self.effort * part.default_steps()) or None

    def values(self) -> tuple[Tensor, list[list[str]]]:
        shared: list[str] = []
        bcrl, latent = self.stage("bcrl", BCRL), LatentState.of(self)
        if self.q.is_exact:
            blend = with_counts(self.problem, self.effort)
        elif self.has_model:
            replay = self.clones_q.replay() if self.clones_q.is_needed else None
            blend = with_model(self.rollouts(), self.q, replay)
            shared = self.sides.endings.warnings()
            if latent.is_used:
                blend, shared = with_clones(blend, latent), [*shared, Finding("one_learned_state")]
            else:  # on a learned state, good estimates leave its range and bad ones need not
                blend = with_shrinkage(blend, self.problem)
        else:
            blend = without_model(self.q, bcrl)
            shared = [Finding("ending_rule_unused")] if self.spec.has_ending_rule else []
        self.blend = with_weights(blend, self.stage("wdr", WDR))
        answer, warnings = self.blend.answer, [shared + own for own in latent.warnings()]
        for name, part in (("fqe", self.q), ("bcrl", bcrl)):
            if name in answer.shares and (matters := answer.shares[name] > tuning.MIN_WEIGHT_TO_WARN).any():
                for own, theirs, counts in zip(warnings, part.values()[1], matters, strict=True):
                    own += [Finding.of(warning).but(part=name) for warning in theirs if counts]
        return answer.values, warnings

    @torch.no_grad()
    def estimate(self) -> list[Estimate]:
        estimates = super().estimate()
        if all(each.value is None for each in estimates):
            return estimates
        logger_draws = tuple((logger_values(self.problem) + self.problem.value_offset).tolist())
        return [
            self.completed(replace(each, logger_draws=logger_draws), i, self.blend)
            for i, each in enumerate(estimates)
        ]

    def explanation(self) -> list[str]:
        return LatentState.of(self).explanation() + explain(self.blend) if hasattr(self, "blend") else []

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        spec = checkpoint["ope_bench"]["spec"]
        if "stacked_frames" not in spec and has_images(Spec.from_dict(spec)):  # from before the learned state
            LatentState.of(self).encoder.is_enabled = self.hparams["latent"] = False
        is_adapted = any(name.startswith("stages.adapted.") for name in checkpoint["state_dict"])
        self.stage("adapted", AdaptedEnsemble).clone.is_enabled = is_adapted
        has_all_stages = len(checkpoint["ope_bench"]["steps_done"]) == len(list(self.all_stages()))
        self.stage("ensemble", Ensemble).saves_time = has_all_stages
        super().on_load_checkpoint(checkpoint)

    def completed(self, estimate: Estimate, policy: int, blend: Blend) -> Estimate:
        """Add the blend's findings, trust, draws and parts to one policy's estimate."""
        if estimate.value is None:
            return estimate
        answer, bcrl = blend.answer, self.stage("bcrl", BCRL)
        findings = [Finding.of(each) for each in estimate.warnings]
        if bcrl.is_needed:  # whatever its weight, as nothing else here measures coverage
            findings += [Finding.of(each).but(part="bcrl") for each in bcrl.thin_sample(policy)]
        findings = sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "severe")
        findings += findings_about(policy, blend, self.problem)
        offset = self.problem.value_offset
        draws = offset + (answer.values + answer.fit_errors + answer.start_errors)[:, policy]
        values = {name: component.values[policy].item() for name, component in blend.components.items()}
        return replace(
            estimate,
            warnings=tuple(findings),
            trust=trust_of(findings),
            draws=tuple(draws.tolist()),
            parts=tuple(
                Part(
                    name, value + offset if math.isfinite(value) else None, answer.shares[name][policy].item()
                )
                for name, value in values.items()
            ),
        ).within(*self.problem.value_bounds)
