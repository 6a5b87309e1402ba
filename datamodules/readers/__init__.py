"""Logs from files, dataset names and arrays. A format is recognised by its content, never by its suffix."""

import os
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import h5py

from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.readers import columns, d3rlpy, d4rl, minari, saved
from datamodules.readers.containers import NpzArchive, open_hdf5
from datamodules.readers.limits import Allowance
from datamodules.readers.names import locate
from datamodules.readers.options import Endings, Names, Options

__all__ = ["load_log"]


def load_log(
    source: str | os.PathLike | Mapping[str, Any] | Log,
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
    """Read a log from a path, a dataset's name, or a dict of arrays with D4RL's keys.

    Args:
        endings: How all the episodes ended, for a log that does not say.
        episode_limit: The time limit in steps, for a log that marks none.
        action_count: The number of discrete actions, which may be more than the log shows.
        observation_key: The part to read from observations that have several.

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
        if isinstance(source, Log):
            return _with_options(source, options)
        if isinstance(source, Mapping):
            return d4rl.read_d4rl(source, options, format="arrays")
        if not isinstance(source, str | os.PathLike):
            raise InputError(f"A {type(source).__name__} is no log. Give a path, a name or a dict of arrays.")
        path = locate(label)
        label = str(path)
        return _read_folder(path, options) if path.is_dir() else _read_file(path, options)
    except InputError as error:
        raise InputError(f"{label}: {error}") from error
    except PermissionError as error:
        raise InputError(f"{label}: Permission to read it was denied. Mend its permissions.") from error
    except MemoryError as error:
        raise InputError(f"{label}: It does not fit in memory. Use fewer episodes.") from error
    except Exception as error:  # the libraries under the readers meet damage with errors of every kind
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(
            f"{label}: It is damaged or cut short ({cause}). Write or download it again."
        ) from error


def _read_folder(folder: Path, options: Options) -> Log:
    if data := minari.data_folder(folder):
        return minari.read_folder(data, options)
    raise InputError("This folder is no Minari dataset. Name a log file in it, or a dataset's own folder.")


def _read_file(path: Path, options: Options) -> Log:
    if not path.is_file():
        raise InputError("This is a pipe or a device. Save the log as a file first.")
    with path.open("rb") as stream:
        start = stream.read(32)
    if not start:
        raise InputError("The file is empty. Write or download it again.")
    if start.startswith(b"PK"):
        with zipfile.ZipFile(path) as archive:
            return d4rl.read_d4rl(NpzArchive(archive, Allowance()), options, format="npz")
    if start.startswith(b"\x89HDF") or h5py.is_hdf5(path):
        return _read_hdf5(path, options)
    if start.startswith(b"version https://git-lfs"):
        raise InputError("This is a Git LFS pointer and not the data. Fetch the file with 'git lfs pull'.")
    raise InputError(
        "This is not a known kind of log. Give an HDF5 file of D4RL, d3rlpy or Minari, "
        "a Minari folder, or a NumPy .npz archive with D4RL's keys."
    )


def _read_hdf5(path: Path, options: Options) -> Log:
    with open_hdf5(path, Allowance()) as file:
        if saved.DESCRIPTION in file:
            return saved.read_saved(file, options)
        if "discrete_action" in file:
            return d3rlpy.read_flat(file, options)
        if "num_episodes" in file and "observations" not in file:
            return d3rlpy.read_episodic(file, options)
        if any(map(minari.EPISODE_GROUP.fullmatch, file)):
            return minari.read_hdf5(file, path.parent, options)
        return d4rl.read_d4rl(file, options, format="d4rl")


def _with_options(log: Log, options: Options) -> Log:
    if options == Options():
        return log
    actions = log.actions.reshape(log.steps, -1)
    space = columns.action_space("actions", actions, log.action_space, options.action_count)
    return replace(log, action_space=space, warnings=(*log.warnings, *options.unused_endings()))
