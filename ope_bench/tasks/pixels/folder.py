"""A log of images as DrQ-v2's replay folder."""

from pathlib import Path

import numpy as np

from datamodules.log import Log
from ope_bench.tasks.pixels.episodes import write_npz


def save_folder(log: Log, folder: Path, prefix: str) -> None:
    """Write the episodes that are missing. `prefix` names the log, in the place of DrQ-v2's timestamp."""
    for index, (first, length) in enumerate(zip(log.first_steps, log.lengths, strict=True)):
        if (path := folder / f"{prefix}_{index}_{length}.npz").exists():
            continue
        steps, rows = slice(first, first + length), log.rows[first] + np.arange(length + 1)
        arrays = {
            "observation": log.observations[rows],
            "action": np.insert(log.actions[steps], 0, 0, axis=0),  # the reset's row is a dummy
            "reward": np.insert(log.rewards[steps, None], 0, 0, axis=0),
            "discount": np.ones((length + 1, 1), np.float32),
        }
        if log.policy_observations is not None:
            arrays["state"] = log.policy_observations[rows]
        write_npz(path, arrays)
