"""Writes a checkpoint now and then, and after the very last step, whole or not at all."""

import io
import signal
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from datamodules.errors import InputError
from datamodules.files.storage import write_bytes
from lightning_modules.settings import is_storable

SECONDS_BETWEEN = 30.0
STEPS_BETWEEN_LOOKS = 50  # between readings of the clock, each of which the ranks must share


class LastCheckpoint(Checkpoint):
    """Keeps one file up to date. `extras` are stored under their own keys.

    Lightning's ModelCheckpoint can miss the final steps, and writes nothing if there was nothing to train.
    """

    def __init__(self, path: Path, extras: dict[str, Any] | None = None) -> None:
        self.path, self.extras = path, extras or {}
        self.saved_at = time.monotonic()

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        trainer.strategy.checkpoint_io = WholeFiles()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Exit at once on SIGTERM: another rank may take Lightning's broadcast for part of a step."""

        def leave(number: int, _: Any) -> None:
            if launcher := trainer.strategy.launcher:
                launcher.kill(signal.SIGKILL)
            sys.exit(128 + number)

        if trainer.world_size > 1:
            signal.signal(signal.SIGTERM, leave)  # Lightning puts the old handler back

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.received_sigterm and trainer.world_size == 1:
            self._save(trainer)
        elif trainer.global_step % STEPS_BETWEEN_LOOKS == 0:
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
        trainer.save_checkpoint(self.path, weights_only=False)
        self.saved_at = time.monotonic()


class WholeFiles(TorchCheckpointIO):
    """Writes a checkpoint whole or not at all. Lightning's own writer hides a refused permission."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "objects" in checkpoint["ope_bench"]:  # `read_checkpoint` would refuse a file that held them
            settings = checkpoint["hyper_parameters"].items()
            checkpoint["hyper_parameters"] = {name: value for name, value in settings if is_storable(value)}
        content = io.BytesIO()  # torch would report a full disk as a RuntimeError about positions
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getvalue())


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Open one of our checkpoints without running any code that it holds."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Give the last.ckpt that 'ope-bench fit' wrote.")
    try:
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():  # torch reads past a wrong checksum
                raise zipfile.BadZipFile(member)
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


def checkpoint_if_whole(path: Path) -> dict[str, Any] | None:
    """Return a checkpoint, or None if it is missing or damaged."""
    try:
        return read_checkpoint(path)
    except (InputError, OSError):
        return None
