"""The Callback that holds the true values, and logs an estimator's scores against them."""

import math
import time
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger

from datamodules.batches.seeding import seeded
from datamodules.problem import Problem
from datamodules.state.image_history import LastSteps
from lightning_modules.estimator import Estimate, Estimator
from lightning_modules.estimators.behaviour import logger_returns
from lightning_modules.settings import plain
from ope_bench.metrics import metric_collection
from ope_bench.pages.plots import estimate_against_truth
from ope_bench.scores import mse
from ope_bench.tasks.task import Task
from ope_bench.tasks.truth import TrueValue, later_values, start_values, true_values

# Checks during a fit are skipped while they have taken more than both of these.
SCORING_SECONDS = 2.0
SCORING_SHARE = 0.1  # of the fit's time so far


def logger_value(problem: Problem) -> float:
    """Return the log's mean return up to the horizon. Truncated episodes go on at its average reward."""
    return float(logger_returns(problem, lateness=0).mean() + problem.value_offset)


@torch.no_grad()
def _values_from(
    estimator: Estimator, observations: np.ndarray, second: np.ndarray | None, steps: LastSteps | None = None
) -> np.ndarray | None:
    """Return values of shape (policies, observations). `second` is the policies' own stream, if any.

    Without the `steps` that led to them, the observations are taken for the starts of episodes.
    """
    problem = estimator.given_problem
    if second is not None and not problem.log.has_images:  # it sees the simulator's state
        observations, second = second, None
    if steps and problem.states.of_images:
        states = torch.as_tensor(problem.states.of_images.after(steps, observations))
    else:
        states = problem.states.first(torch.as_tensor(observations))
    streams = [states.to(problem.data.starts)]
    streams += [] if second is None else [torch.as_tensor(second)]
    with seeded(problem.seed, "estimate"):
        values = estimator.values_from(*streams)
    return None if values is None else values.cpu().numpy()


class Scoring(Callback):
    """Logs val/* now and then in a fit and on `validate`, and test/* on `test`.

    Args:
        scores_last_step: False spares the last check of a fit, where a test follows at once.
        dataset: The log's name, if it adds targets to the task's.
    """

    def __init__(self, task: Task, scores_last_step: bool = True, dataset: str | None = None) -> None:
        self.task, self.scores_last_step, self.dataset = task, scores_last_step, dataset
        self.seconds = 0.0  # spent on scores during a fit, and not charged to the estimator
        self.estimates: list[Estimate] = []  # of the last `validate` or `test`
        self.scores: dict[str, float] = {}

    @cached_property
    def truths(self) -> dict[str, TrueValue]:
        return true_values(self.task, self.dataset)

    def record(
        self, estimator: Estimator, estimates: list[Estimate], logger: Logger | None, prefix: str
    ) -> dict[str, float]:
        """Log the scores. A fit's last step and a test add the settings, and a test adds a plot."""
        step = sum(stage.steps_done for stage in estimator.all_stages())
        names = [estimate.policy for estimate in estimates]
        values = [math.nan if estimate.value is None else estimate.value for estimate in estimates]
        truths = [self.truths[name].value for name in names]
        metrics = metric_collection(logger_value(estimator.given_problem), prefix)
        metrics.update(*torch.tensor([values, truths], dtype=torch.float64))
        scores = {name: float(score) for name, score in metrics.compute().items()}
        is_last_step = step == sum(stage.steps_planned for stage in estimator.all_stages())
        if isinstance(logger, TensorBoardLogger) and (prefix == "test/" or is_last_step):
            method = type(estimator).__name__
            facts = {"task": self.task.name, "estimator": method, "seed": estimator.problem.seed}
            logger.log_hyperparams(facts | plain(estimator.settings), scores, step)
            if prefix == "test/":
                figure = estimate_against_truth(names, values, truths, f"{method} on {self.task.name}")
                logger.experiment.add_figure("test/estimate_against_truth", figure, step, close=False)
        elif logger:
            logger.log_metrics(scores, step)
        return scores

    def individual_mse(self, estimator: Estimator, estimates: list[Estimate]) -> dict[str, float]:
        """Return each policy's mean squared error over fresh start states, if the method values states."""
        if all(estimate.value is None for estimate in estimates):
            return {}
        truths = start_values(self.task, self.dataset)
        values = _values_from(estimator, truths.observations, truths.policy_observations)
        if values is None:
            return {}
        return {
            estimate.policy: mse(own, truths.values[estimate.policy])
            for estimate, own in zip(estimates, values, strict=True)
            if estimate.value is not None
        }

    def later_mse(self, estimator: Estimator, estimates: list[Estimate]) -> dict[str, float]:
        """Return each policy's mean squared error over later states of its own episodes. ∞ if it diverged."""
        if type(estimator).values_from is Estimator.values_from:  # spares the rollouts
            return {}
        errors = {estimate.policy: math.inf for estimate in estimates if estimate.status == "diverged"}
        rows = {estimate.policy: row for row, estimate in enumerate(estimates) if estimate.value is not None}
        if not rows:
            return errors
        # All the states go in one call, as each costs a model its rollouts.
        later = later_values(self.task, self.dataset, estimator.given_problem.history.depth)
        truths = {name: own for name, own in later.items() if name in rows}
        second = [own.policy_observations for own in truths.values() if own.policy_observations is not None]
        observations = np.concatenate([own.observations for own in truths.values()])
        parts = [own.last_steps for own in truths.values() if own.last_steps]
        steps = LastSteps(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
        values = _values_from(estimator, observations, np.concatenate(second) if second else None, steps)
        if values is None:
            return {}
        owners = np.concatenate([np.full(len(own.values), rows[name]) for name, own in truths.items()])
        return errors | {
            name: mse(values[row, owners == row], truths[name].values) for name, row in rows.items()
        }

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.logger and trainer.is_global_zero:
            _ = self.truths  # their rollouts are no cost of the checks
        self.clock = time.process_time if pl_module.device.type == "cpu" else time.perf_counter
        self.began = self.clock()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        assert isinstance(pl_module, Estimator)
        done = sum(stage.steps_done for stage in pl_module.all_stages())
        planned = sum(stage.steps_planned for stage in pl_module.all_stages())
        checks = pl_module.progress_checks
        is_due = done * checks // planned > (done - 1) * checks // planned
        if is_due and trainer.logger and trainer.is_global_zero:
            start = self.clock()
            is_cheap = self.seconds <= max(SCORING_SECONDS, SCORING_SHARE * (start - self.began))
            if is_cheap if done < planned else self.scores_last_step:
                self.record(pl_module, pl_module.estimate(), trainer.logger, "val/")
            self.seconds += self.clock() - start

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any, **__: Any
    ) -> None:
        self._report(trainer, pl_module, outputs, "val/")

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any, **__: Any) -> None:
        self._report(trainer, pl_module, outputs, "test/")

    def _report(self, trainer: Trainer, estimator: Estimator, estimates: list[Estimate], prefix: str) -> None:
        if estimates:
            self.estimates = estimates
            self.scores = self.record(estimator, estimates, trainer.logger, prefix)
