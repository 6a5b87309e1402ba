"""Logs from files, dataset names, arrays and DataFrames."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.readers.columns import action_space
from datamodules.readers.d4rl import read_d4rl
from datamodules.readers.files import read_path
from datamodules.readers.names import locate
from datamodules.readers.options import Endings, Names, Options
from datamodules.text import printable

if TYPE_CHECKING:
    from pandas import DataFrame

__all__ = ["load_log"]


def load_log(
    source: "str | os.PathLike | Mapping[str, Any] | DataFrame | Log",
    *,
    endings: Endings | None = None,
    episode_limit: int | None = None,
    one_step: bool = False,
    action_count: int | None = None,
    continuous_actions: bool = False,
    observation_key: str | None = None,
    columns: Mapping[str, Names] | None = None,
    categorical: Names | None = None,
    action_names: Names | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> Log:
    """Read a log from a path, a dataset's name, a dict of arrays with D4RL's keys, or a DataFrame.

    Args:
        endings: How all the episodes ended, for a log that does not say.
        episode_limit: The time limit in steps, for a log that marks none.
        one_step: Each row is a whole episode, as in a bandit's log.
        action_count: The number of discrete actions, which may be more than the log shows.
        continuous_actions: Whole-number actions are amounts, and no choices.
        observation_key: The part to read from observations that have several.
        columns: A table's columns by role, such as `{"reward": "profit", "obs": ["age", "lab_*"]}`.
        categorical: A table's columns whose numbers are codes for categories.
        action_names: All of a table's actions, in the order that policies number them.
        decimal: A table's decimal mark, if its numbers leave that open.

    Raises:
        InputError: For any fault in the source or the options.
    """
    options = Options(
        endings=endings,
        episode_limit=episode_limit,
        one_step=one_step,
        action_count=action_count,
        continuous_actions=continuous_actions,
        observation_key=observation_key,
        columns=columns,
        categorical=categorical,
        action_names=action_names,
        decimal=decimal,
    )
    label = os.fsdecode(source) if isinstance(source, str | os.PathLike) else "The given log"
    try:
        if isinstance(source, str | os.PathLike):
            path = locate(label)
            label = str(path)
            log = read_path(path, options)
        else:
            log = _read_object(source, options)
        if log.action_names:
            options.refuse("action_count", reason="The log names its actions.")
    except Exception as error:  # the libraries under the readers meet damage with errors of every kind
        raise InputError(printable(f"{label}: {_explain(error)}")) from error
    return log if log is source else replace(log, warnings=tuple(map(printable, log.warnings)))


def _read_object(source: Any, options: Options) -> Log:
    if any(kind.__module__.startswith("pandas") for kind in type(source).__mro__) and source.ndim == 2:
        from datamodules.readers.tables.log import read_frame

        return read_frame(source, options, "dataframe")
    options.refuse_table_options()
    if isinstance(source, Mapping):
        return read_d4rl(source, options, format="arrays")
    if not isinstance(source, Log):
        raise InputError(
            f"A {type(source).__name__} is no log. Give a path, a name, a dict or a pandas DataFrame."
        )
    if options == Options():
        return source
    space = action_space("actions", source.actions.reshape(source.steps, -1), source.action_space, options)
    return replace(source, action_space=space, warnings=(*source.warnings, *options.unused_endings()))


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, PermissionError):
        return "Permission to read it was denied. Mend its permissions."
    if isinstance(error, MemoryError):
        return "It does not fit in memory. Use fewer episodes."
    cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
    return f"It is damaged or cut short ({cause}). Write or download it again."
