"""Lets `fit` go on from its last.ckpt, if that comes from the very same fit."""

from pathlib import Path

from jsonargparse import Namespace

from datamodules.files.storage import digest
from datamodules.problem import Problem
from datamodules.progress import progress
from lightning_modules.stage import Stage
from ope_bench.fitting.checkpoints import checkpoint_if_whole
from ope_bench.fitting.first_release import FIRST_RELEASE
from ope_bench.fitting.keys import identity, rule_endings

FIT_KEY = "ope_bench_fit"
LOGGING_OPTIONS = {"default_root_dir", "logger", "log_every_n_steps", "enable_progress_bar", "profiler"}


def fit_key(method: Stage, problem: Problem, config: Namespace) -> str:
    """Return a hash of all that the fit depends on."""
    trainer = {name: value for name, value in config.trainer.as_dict().items() if name not in LOGGING_OPTIONS}
    facts = [problem.fingerprint, rule_endings(problem), identity(method, every_stage=True), repr(trainer)]
    return digest([*facts, str(config.ckpt_path), FIRST_RELEASE["version"]])


def checkpoint_to_resume(path: Path, key: str) -> Path | None:
    if not path.exists():
        return None
    saved = checkpoint_if_whole(path) or {}
    if saved.get(FIT_KEY) != key:
        progress.warning("Warning: %s is from another config, or damaged. This fit will replace it.", path)
        return None
    progress.info("Going on from step %s of %s", f"{saved['global_step']:,}", path)
    return path
