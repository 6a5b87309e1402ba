"""Fits stages on one problem, each once, from and to a folder of checkpoints."""

import logging
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from datamodules.batches.seeding import seeded
from datamodules.files.storage import digest
from datamodules.problem import Problem
from datamodules.progress import progress
from lightning_modules.estimator import Estimate, Estimator
from lightning_modules.estimators.model import Model
from lightning_modules.ranks import alone
from lightning_modules.stage import Stage
from ope_bench.fitting.cache import FitCache
from ope_bench.fitting.checkpoints import LastCheckpoint, checkpoint_if_whole
from ope_bench.fitting.countdown import SECONDS_BETWEEN, Countdown
from ope_bench.fitting.first_release import FIRST_RELEASE
from ope_bench.fitting.keys import identity, policy_free_key
from ope_bench.fitting.products import fast_products
from ope_bench.fitting.rollout_cache import CachedRollouts


class Pipeline:
    """Fits estimators, which share the fits of their stages. An interrupted fit goes on from its checkpoint.

    Args:
        folder: Where the checkpoints are kept.
        key: Names the problem there. It must change whenever the problem does.
        cache: Where the fits that do not depend on the policies are also kept.
    """

    def __init__(self, problem: Problem, folder: Path, key: str, cache: FitCache | None = None) -> None:
        self.problem, self.folder, self.key, self.cache = problem, folder, key, cache
        self.device = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")
        self.clock = time.process_time if self.device.type == "cpu" else time.perf_counter

    def estimates(
        self, estimator: Estimator, logger: Logger | None = None, callbacks: Sequence[Callback] = ()
    ) -> tuple[list[Estimate], float]:
        """Return the estimates, and the seconds that they cost with every stage counted in full."""
        estimator.attach(self.problem)
        seconds = 0.0 if all(estimator.refusals(self.problem)) else self.fit(estimator, logger, callbacks)
        if self.cache and type(estimator) is Model:
            estimator.summarise = CachedRollouts(estimator, self.cache)
        if seconds > SECONDS_BETWEEN:
            progress.info("The fits are done. Computing the values")
        start = self.clock()
        with fast_products(estimator.problem):
            return estimator.estimate(), seconds + self.clock() - start

    def fit(self, method: Stage, logger: Logger | None = None, callbacks: Sequence[Callback] = ()) -> float:
        """Fit its stages and then itself; the callbacks see only that last fit. Returns the seconds."""
        self.problem.place(self.device)
        method.attach(self.problem)
        self.folder.mkdir(parents=True, exist_ok=True)
        seconds = sum(
            self._fit_one(stage, logger, callbacks if stage is method else ())
            for stage in method.all_stages()
            if stage.wanted_steps()
        )
        method.to(self.device)
        return seconds

    def _fit_one(self, stage: Stage, logger: Logger | None, callbacks: Sequence[Callback]) -> float:
        """Load or train one stage. Once it is finished, a fit that the policies do not shape is renamed."""
        name, shared_key = stage.stable_name.rpartition(".")[2], policy_free_key(stage)
        problem_key = self.key if stage.problem is self.problem else [self.key, stage.problem.fingerprint]
        own_key = digest([problem_key, identity(stage, every_stage=True), FIRST_RELEASE["version"]])
        path, finished = (self.folder / f"{name}-{key}.ckpt" for key in (own_key, shared_key or own_key))
        with FileLock(finished.with_suffix(".lock")):
            for torn in self.folder.glob(f".*.{path.name}"):  # from a process that was killed as it wrote
                torn.unlink()
            saved = (shared_key and self._shared_fit(finished)) or checkpoint_if_whole(path)
            if saved and saved["ope_bench"]["steps_done"][-1] == stage.wanted_steps():
                stage.on_load_checkpoint(saved)
                stage.load_state_dict(saved["state_dict"])
                return saved["seconds"]
            progress.info("Training %s for %s steps", name, f"{stage.wanted_steps():,}")
            countdown = Countdown(name, stage.wanted_steps())
            stopwatch = Stopwatch(self.clock, saved["seconds"] if saved else 0.0, callbacks, countdown)
            hooks = [*callbacks, stopwatch, StageCheckpoint(path)]
            self._train(stage, logger, hooks, resumed=path if saved else None)
            if shared_key:
                path.replace(finished)
                if self.cache and self.cache.keep(finished.name, finished.read_bytes()):
                    message = "The fit is kept in %s, for any policies. cache=false turns that off."
                    progress.info(message, self.cache.folder)
            return stopwatch.seconds

    def _shared_fit(self, path: Path) -> dict[str, Any] | None:
        """Return a finished fit from the cache or the folder, as if it had been made for these policies."""
        if self.cache and (saved := self.cache.find(path.name)):
            progress.info("Reusing the fit of %s from %s", path.name.partition("-")[0], self.cache.folder)
        else:
            saved = checkpoint_if_whole(path)
        if saved:
            saved["ope_bench"] |= {"spec": self.problem.spec.to_dict(), "fitted_on": None}
        return saved

    def _train(
        self, stage: Stage, logger: Logger | None, callbacks: list[Callback], resumed: Path | None
    ) -> None:
        with quiet_lightning(), seeded(self.problem.seed), alone(), fast_products(stage.problem):
            trainer = Trainer(
                accelerator=self.device.type,
                devices=1,
                plugins=[LightningEnvironment()],  # one process, even inside a SLURM job
                default_root_dir=self.folder,  # in a job, Lightning resumes from any hpc_ckpt there
                max_epochs=-1,
                limit_val_batches=0,
                logger=logger or False,
                callbacks=callbacks,
                enable_progress_bar=False,
                enable_model_summary=False,
            )
            with ordinary_exits(trainer):
                trainer.fit(stage, self.problem, ckpt_path=resumed, weights_only=True)


class Stopwatch(Callback):
    """Times a fit over all its restarts, less the time that other callbacks declare as their `seconds`."""

    def __init__(self, clock: Any, before: float, others: Sequence[Callback], countdown: Countdown) -> None:
        self.clock, self.start, self.others, self.seconds = clock, clock() - before, others, before
        self.countdown = countdown

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self.countdown.tick(pl_module.steps_done)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        spent_by_others = sum(getattr(other, "seconds", 0.0) for other in self.others)
        checkpoint["seconds"] = self.seconds = max(self.clock() - self.start - spent_by_others, 0.0)


class StageCheckpoint(LastCheckpoint):
    """Keeps only the weights of a finished stage: Adam's state is twice their size."""

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(trainer, pl_module, checkpoint)
        if pl_module.steps_done == pl_module.wanted_steps():
            del checkpoint["optimizer_states"], checkpoint["loops"]


@contextmanager
def ordinary_exits(trainer: Trainer) -> Iterator[None]:
    """Let SIGTERM and Ctrl-C end a fit as they end any program. Lightning exits with 0 on the first."""
    try:
        yield
    except SIGTERMException:
        raise SystemExit(143) from None
    except SystemExit as ending:
        if trainer.interrupted and isinstance(ending.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


@contextmanager
def quiet_lightning() -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"lightning\.")
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
