"""Logs of frames. Each episode is a file in the cache, which every log that holds it shares."""

import math
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from datamodules.batches.seeding import mix
from datamodules.files.storage import digest, replacing
from datamodules.images.frames import Frames, concatenate, select
from datamodules.log import Log
from datamodules.policies.candidate import Candidate
from datamodules.progress import progress
from datamodules.readers.frame_cache import FrameCache, StoredImages
from ope_bench.config.fields import require
from ope_bench.tasks.cache import cached_file
from ope_bench.tasks.pixels.simulator import STACK, PixelControl
from ope_bench.tasks.policies import logging_policies
from ope_bench.tasks.rollouts import ROLLOUT_VERSION, roll_out
from ope_bench.tasks.simulators.choice import simulator_recipe
from ope_bench.tasks.task import Task

EPISODE_VERSION = 1  # raise it when the same recipe gives another file
GROUP_SIZE = 10  # episodes that are rolled out side by side


@dataclass
class Recorder:
    """Records one policy's episodes. Each is the same in every log that holds it, whatever its size."""

    simulator: PixelControl
    policy: Candidate
    time_limit: int
    seed: int
    _group: tuple[int, dict[str, np.ndarray]] | None = None

    def write(self, episode: int, path: Path) -> None:
        simulator, (group, place) = self.simulator, divmod(episode, GROUP_SIZE)
        if self._group is None or self._group[0] != group:
            progress.info("%s: recording '%s' from episode %d", simulator.task, self.policy.name, episode)
            rng = np.random.default_rng([self.seed, mix(self.policy.name), group])
            self._group = (group, self._roll_out(rng))
        arrays = {name: array[:, place] for name, array in self._group[1].items()}
        states = arrays.pop("states")
        if not simulator.pixel_policies:
            arrays |= {"frame": simulator.renderer.frames(states), "state": simulator.physics.observe(states)}
        write_npz(path, arrays)

    def _roll_out(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return arrays of shape (times, episodes, …). States and frames have a row more than the rest."""
        simulator = self.simulator
        columns: dict[str, list] = {name: [] for name in ("states", "frame", "action", "reward", "log_prob")}
        for time, steps in enumerate(roll_out(simulator, self.policy, GROUP_SIZE, self.time_limit, rng)):
            new = 1 if time else 2  # the first step brings the start too
            columns["states"] += list(simulator.histories[:, -new:].swapaxes(0, 1))
            if simulator.pixel_policies:
                columns["frame"] += np.split(steps.next_observations[:, -3 * new :].copy(), new, axis=1)
            columns["action"].append(steps.actions)
            columns["reward"].append(steps.rewards)
            with torch.random.fork_rng(devices=[]):  # scoring draws a sample
                scores = self.policy.log_prob(*map(torch.from_numpy, (steps.observations, steps.actions)))
            columns["log_prob"].append(scores.numpy())
        return {name: np.stack(column) for name, column in columns.items() if column}


def pixel_log(task: Task, simulator: PixelControl, dataset: str, seed: int) -> Log:
    files, lengths = zip(*_episode_files(task, simulator, dataset, seed), strict=True)

    def column(name: str, first: int = 0) -> np.ndarray:
        parts = zip(_read(files, name), lengths, strict=True)
        return np.concatenate([part[first:][:length] for part, length in parts])

    shape = (task.dataset(dataset).time_limit + 1, 3, simulator.image_size, simulator.image_size)
    with FrameCache(files, "frame") as cache:
        parts = [cache.frames("frame", StoredImages(shape, partial(_read, [f], "frame"))) for f in files]
    frames, starts = concatenate(parts), np.arange(len(files)) * shape[0]
    assert isinstance(frames, Frames)
    images = frames.stacked(STACK, np.arange(len(frames)) % shape[0] == 0)
    rows = np.concatenate([start + np.arange(n) for start, n in zip(starts, lengths, strict=True)])
    log = Log.from_steps(
        select(images, rows),
        column("action"),
        column("reward"),
        np.array(lengths),
        np.zeros(len(files), bool),
        final_observations=select(images, starts + lengths),
        action_space=simulator.action_space,
        log_probs=column("log_prob"),
    )
    if simulator.pixel_policies:
        return log
    return log.with_policy_observations(column("state"), column("state", 1))


def write_npz(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write an .npz file at the fastest compression: NumPy's level would take as long as the rendering."""
    with (
        replacing(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.ascontiguousarray(array))


def _episode_files(
    task: Task, simulator: PixelControl, dataset: str, seed: int
) -> Iterator[tuple[Path, int]]:
    """Yield each episode's file, with how many of its steps the log takes."""
    wanted, policies = task.dataset(dataset), logging_policies(task, dataset)
    limit = wanted.time_limit
    require(seed >= 0, "seed", seed, "0 or more")
    are_distinct = len(set(wanted.loggers)) == len(policies)
    require(are_distinct, f"datasets.{dataset}.loggers", wanted.loggers, "each name once")
    shared = [[EPISODE_VERSION, ROLLOUT_VERSION], simulator_recipe(task), simulator.image_recipe]
    for index, (name, policy) in enumerate(zip(wanted.loggers, policies, strict=True)):
        share = len(range(index, wanted.steps or wanted.episodes, len(policies)))
        steps = share if wanted.steps else share * limit
        recipe = [*shared, name, policy.fingerprint, limit, int(seed)]
        recorder = Recorder(simulator, Candidate(name, policy, simulator.action_space), limit, seed)
        for episode in range(math.ceil(steps / limit)):
            file = cached_file(f"episodes/{digest(recipe)}/{episode}.npz", partial(recorder.write, episode))
            yield file, min(limit, steps - episode * limit)


def _read(files: Iterable[Path], name: str) -> Iterator[np.ndarray]:
    for file in files:
        with np.load(file) as arrays:
            yield arrays[name]
