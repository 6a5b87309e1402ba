"""Random episodes of frames, and writers of DrQ-v2 and V-D4RL files that use none of the readers' code."""

import numpy as np

from datamodules.log import Log
from tests.test_datamodules.log_files import write_hdf5


def random_episodes(lengths=(5, 5, 5), size=(8, 10), seed=0):
    """With single frames, and a dummy action and reward in row 0. `state` is the episode and the time."""
    rng = np.random.default_rng(seed)
    return [
        {
            "observation": rng.integers(0, 256, (n + 1, 3, *size), np.uint8),
            "action": rng.uniform(-1, 1, (n + 1, 2)).astype(np.float32),
            "reward": np.append(0, rng.uniform(0, 2, n)).astype(np.float32)[:, None],
            "discount": np.ones((n + 1, 1), np.float32),
            "state": np.float32([(i, t) for t in range(n + 1)]),
        }
        for i, n in enumerate(lengths)
    ]


def stacks(frames):
    return np.stack(
        [np.concatenate([frames[max(t - lag, 0)] for lag in (2, 1, 0)]) for t in range(len(frames))]
    )


def in_memory(episodes):
    images = [stacks(each["observation"]) for each in episodes]
    return Log.from_steps(
        np.concatenate([each[:-1] for each in images]),
        np.concatenate([each["action"][1:] for each in episodes]),
        np.concatenate([each["reward"][1:] for each in episodes]),
        np.array([len(each) - 1 for each in images]),
        np.array([each["discount"][-1, 0] == 0 for each in episodes]),
        final_observations=np.stack([each[-1] for each in images]),
    )


def write_files(episodes, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for i, each in enumerate(episodes):
        np.savez_compressed(folder / f"episode_{i + 8}.npz", **each)  # 10 comes after 9
    return folder


def write_drqv2(episodes, folder):
    return write_files([each | {"observation": stacks(each["observation"])} for each in episodes], folder)


def write_dreamer(episodes, folder):
    files = [
        {
            "image": np.moveaxis(each["observation"], 1, -1).copy(),
            "action": each["action"],
            "reward": each["reward"][:, 0],
            "is_first": each["state"][:, 1] == 0,
            "is_last": each["state"][:, 1] == len(each["state"]) - 1,
            "is_terminal": each["discount"][:, 0] == 0,
        }
        for each in episodes
    ]
    return write_files(files, folder)


def write_shards(episodes, folder, rows=4):
    """Cut by row count, and so in the middle of episodes."""
    table = {name: np.concatenate([each[name] for each in episodes]) for name in episodes[0]}
    table["step_type"] = np.concatenate([[0.0, *[1] * (len(each["state"]) - 2), 2] for each in episodes])
    folder.mkdir()
    for i, first in enumerate(range(0, len(table["state"]), rows)):
        write_hdf5(
            folder / f"shard_{i + 8}", {name: array[first : first + rows] for name, array in table.items()}
        )
    return folder
