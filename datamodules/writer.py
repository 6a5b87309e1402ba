"""Write a log in D4RL's layout, so that `load_log` and other tools can read it."""

import json
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from datamodules.log import Log
from datamodules.readers.d4rl import LOG_PROBS
from datamodules.readers.saved import COMPLETE, DESCRIPTION, VERSION
from datamodules.storage import replacing


def save_log(log: Log, path: str | Path) -> None:
    """Write atomically. Every array has a checksum, so damage shows when it is read."""
    timeouts = np.zeros(log.steps, bool)
    timeouts[log.last_steps] = ~log.terminated
    description = {"version": VERSION, "action_space": asdict(log.action_space)}
    description |= {name: getattr(log, name) for name in ("warnings", "observation_names", "action_names")}
    with replacing(Path(path)) as scratch, h5py.File(scratch, "w") as file:

        def write(name: str, array: np.ndarray) -> None:
            rows_per_chunk = min(len(array), max(1, 2**18 // array[0].nbytes))
            file.create_dataset(
                name,
                data=array,
                chunks=(rows_per_chunk, *array.shape[1:]),
                compression=1 if log.has_images else None,  # the fastest gzip
                fletcher32=True,
            )

        write("observations", log.observations[log.rows])
        write("next_observations", log.observations[log.rows + 1])
        write("actions", log.actions)
        write("rewards", log.rewards)
        write("terminals", log.step_terminated)
        write("timeouts", timeouts)
        if log.log_probs is not None:
            write(LOG_PROBS, log.log_probs)
        write(COMPLETE, log.complete)
        write(DESCRIPTION, np.frombuffer(json.dumps(description, default=lambda x: x.item()).encode(), "u1"))
