"""Files from `save_log`: D4RL's layout, with metadata that leaves nothing to guess."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.readers import columns
from datamodules.readers.d4rl import LOG_PROBS
from datamodules.readers.options import Options
from datamodules.spaces import ActionSpace, Box, Discrete

VERSION = 1
DESCRIPTION = "metadata/ope_bench/description"  # JSON: the version, the action space, names and warnings
COMPLETE = "metadata/ope_bench/complete"  # a flag for each episode


def read_saved(arrays: Mapping[str, Any], options: Options) -> Log:
    description = json.loads(np.asarray(arrays[DESCRIPTION]).tobytes())
    if description["version"] > VERSION:
        raise InputError(
            f"The file has format version {description['version']}, but this ope-bench reads up to version "
            f"{VERSION}. Upgrade ope-bench."
        )
    readers = {
        "rewards": columns.scalars,
        "actions": columns.action_rows,
        "observations": columns.numbers,
        "next_observations": columns.numbers,
        "terminals": columns.flags,
        "timeouts": columns.flags,
    }
    table = {name: read(name, columns.require(arrays, name)) for name, read in readers.items()}
    space = columns.action_space("actions", table["actions"], _space(description), options)
    if LOG_PROBS in arrays:
        table[LOG_PROBS] = columns.log_probabilities(LOG_PROBS, arrays[LOG_PROBS], space)
    columns.same_length(table)

    last = np.flatnonzero(table["terminals"] | table["timeouts"])
    complete = columns.flags(COMPLETE, columns.require(arrays, COMPLETE))
    if len(last) != len(complete) or last[-1] != len(table["rewards"]) - 1:
        raise InputError(
            f"'terminals' and 'timeouts' do not mark the {len(complete)} episodes that were saved. "
            "If you changed the arrays, delete the group 'metadata/ope_bench'."
        )
    return Log.from_steps(
        table["observations"],
        table["actions"],
        table["rewards"],
        np.diff(last, prepend=-1),
        table["terminals"][last],
        next_observations=table["next_observations"],
        complete=complete,
        action_space=space,
        log_probs=table.get(LOG_PROBS),
        format="d4rl",
        warnings=(*map(str, description["warnings"]), *options.unused_endings()),
        observation_names=tuple(map(str, description.get("observation_names", ()))),
        action_names=tuple(map(str, description.get("action_names", ()))),
    )


def _space(description: dict[str, Any]) -> ActionSpace:
    space = description["action_space"]
    if "count" in space:
        return Discrete(int(space["count"]))
    return Box(tuple(map(float, space["low"])), tuple(map(float, space["high"])))
