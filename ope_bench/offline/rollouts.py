"""The Callback that scores a learned policy in the task's simulator."""
# mypy: disable-error-code="override, assignment"

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer

from datamodules.policies.file import save_policy
from datamodules.policies.network import NetworkPolicy
from lightning_modules.offline.learner import Learner
from ope_bench.offline.scale import ScoreScale, episode_returns, score_scale
from ope_bench.tasks.simulators.base import ArraySimulator
from ope_bench.tasks.simulators.choice import make_simulator
from ope_bench.tasks.task import Task

POLICY_FILE = "policy.safetensors"


class Returns(Callback):
    """Logs returns at a learner's snapshots and at `test`, and saves its policy beside the checkpoint.

    Episodes draw their actions, and all policies of one seed meet the same start states.
    """

    def __init__(self, task: Task) -> None:
        self.task, self.simulator = task, make_simulator(task)
        self.episodes = 1000 if isinstance(self.simulator, ArraySimulator) else 30

    @cached_property
    def scale(self) -> ScoreScale:
        return score_scale(self.task)

    def final(self, policy: NetworkPolicy, seed: int) -> np.ndarray:
        """Return the undiscounted return of each test episode."""
        return episode_returns(self.task, self.simulator, policy, self.episodes, seed)

    def on_curve(self, policy: NetworkPolicy, learner: Learner) -> dict[str, float]:
        """Return the metrics of a point of the learning curve, over a fifth as many episodes.

        The discounted return has the learner's discount, so it is what its critics should predict.
        """
        gammas, seed = np.array([1, getattr(learner, "gamma", self.task.gamma)]), learner.problem.seed
        returns = episode_returns(self.task, self.simulator, policy, self.episodes // 5, seed, gammas)
        mean, discounted = returns.mean(axis=0).tolist()
        return self.metrics("train", mean) | {"train/discounted_return": discounted}

    def on_train_batch_start(self, trainer: Trainer, learner: Learner, *_: Any, **__: Any) -> None:
        earlier = list(learner.all_stages())[:-1]
        if learner.snapshot_due() is not None and all(s.steps_done >= s.steps_planned for s in earlier):
            self._log_curve(trainer, learner)

    def _log_curve(self, trainer: Trainer, learner: Learner) -> None:
        if trainer.logger and trainer.is_global_zero:
            trainer.logger.log_metrics(self.on_curve(learner.policy(), learner), learner.steps_done)

    on_train_end = _log_curve

    def on_fit_end(self, trainer: Trainer, learner: Learner) -> None:
        checkpoint = getattr(trainer.checkpoint_callback, "path", None)
        if checkpoint and trainer.is_global_zero:
            notes = {"task": self.task.name, "method": type(learner).__name__, "updates": learner.steps_done}
            save_policy(learner.policy(), Path(checkpoint).with_name(POLICY_FILE), notes)

    def on_test_epoch_end(self, trainer: Trainer, learner: Learner) -> None:
        if trainer.state.fn != "fit":
            mean = float(self.final(learner.policy(), learner.problem.seed).mean())
            learner.log_dict(self.metrics("test" if trainer.testing else "val", mean))

    on_validation_epoch_end = on_test_epoch_end

    def metrics(self, prefix: str, mean: float) -> dict[str, float]:
        return {f"{prefix}/return": mean, f"{prefix}/normalised_score": self.scale.score(mean)}
