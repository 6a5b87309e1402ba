"""Writes a checkpoint now and then, and after the very last step, whole or not at all."""

import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from datamodules.errors import InputError

SECONDS_BETWEEN = 30.0


class LastCheckpoint(Checkpoint):
    """Keeps one file up to date. `extras` are stored under their own keys.

    Lightning's ModelCheckpoint can miss the final steps, and writes nothing if there was nothing to train.
    """

    def __init__(self, path: Path, extras: dict[str, Any] | None = None) -> None:
        self.path, self.extras = path, extras or {}
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.global_step % 50:
            return
        is_due = time.monotonic() - self.saved_at >= SECONDS_BETWEEN
        if trainer.strategy.broadcast(is_due):  # every rank must take part in a save
            self._save(trainer)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.update(self.extras)

    def _save(self, trainer: Trainer) -> None:
        scratch = self.path.with_name(f".{self.path.name}")
        trainer.save_checkpoint(scratch, weights_only=False)
        if trainer.is_global_zero:
            scratch.replace(self.path)
        self.saved_at = time.monotonic()


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Open one of our checkpoints without running any code that it holds."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the last.ckpt that 'ope-bench fit' wrote.")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        raise InputError(
            f"{path}: it is damaged, or holds more than weights and settings. Fit again."
        ) from error
    if not isinstance(checkpoint, dict) or "ope_bench" not in checkpoint:
        raise InputError(
            f"{path}: not a checkpoint of ope-bench. Give the last.ckpt that 'ope-bench fit' wrote."
        )
    return checkpoint
