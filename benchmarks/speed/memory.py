"""The peak memory of training on a log of images, and on one ten times as large."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal

from benchmarks.speed.clocks import peak_bytes
from datamodules.images.frame_store import FrameStore, FrameWriter
from datamodules.images.frames import Frames
from datamodules.log import Log
from datamodules.problem import Problem
from datamodules.spaces import guess_action_space
from lightning_modules import BCRL
from ope_bench.fitting.pipeline import Pipeline

FRAME, STACK, LENGTH, STATE, ACTIONS, POLICIES = (3, 84, 84), 3, 500, 17, 6, 4  # as on cheetah_run
TRAINING_STEPS = 40


def measure(seed: int) -> Iterator[str]:
    for steps in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            path, episodes = Path(scratch, "frames"), steps // LENGTH
            write_frames(path, episodes, seed)
            peak = fresh.submit(peak_of_training, path, episodes, seed).result()
            yield f"{steps:,} steps, {path.stat().st_size / 1e9:.1f} GB of frames: {peak / 1e9:.2f} GB"


def write_frames(path: Path, episodes: int, seed: int) -> None:
    """Noise, with a corner that makes every frame distinct."""
    rng = np.random.default_rng(seed)
    frames = rng.integers(256, size=(LENGTH + 1, *FRAME), dtype=np.uint8)
    with path.open("wb") as file:
        writer = FrameWriter(file, FRAME)
        for _ in range(episodes):
            frames[:, 0, 0, :8] = rng.integers(256, size=(LENGTH + 1, 8))
            writer.arrays["last"] = writer.add(frames)
        writer.finish()


def peak_of_training(path: Path, episodes: int, seed: int) -> int:
    """Resident in this process, from its start until BCRL has trained and encoded the start states."""
    torch.set_num_threads(1)
    rng, times = np.random.default_rng(seed), np.tile(np.arange(LENGTH + 1), episodes)
    actions = rng.uniform(-1, 1, (episodes * LENGTH, ACTIONS)).astype(np.float32)
    log = Log(
        observations=Frames.of(FrameStore(path).open()).stacked(STACK, times == 0),
        rows=np.flatnonzero(times < LENGTH),
        actions=actions,
        rewards=rng.random(len(actions), np.float32),
        lengths=np.full(episodes, LENGTH),
        terminated=np.zeros(episodes, bool),
        complete=np.ones(episodes, bool),
        action_space=guess_action_space(actions),
        policy_observations=rng.random((len(times), STATE), np.float32),
    )

    def policy(states: Tensor) -> Normal:
        return Normal(states[:, :ACTIONS] - 0.5, 0.1)

    problem = Problem(log, {f"policy {index}": policy for index in range(POLICIES)}, seed=seed)
    estimator = BCRL(steps=TRAINING_STEPS)
    Pipeline(problem, path.parent, "memory").fit(estimator)
    with torch.no_grad():
        estimator.phi.states(problem.data.starts)
    return peak_bytes()
