"""A policy written as a table: some of the log's features, and each action's probability."""

import re
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.distributions import Categorical

from datamodules.errors import InputError, reading
from datamodules.features import Feature, with_places
from datamodules.files.text import listed, printable
from datamodules.findings import Finding
from datamodules.log import Log
from datamodules.policies.faults import check_size
from datamodules.progress import progress
from datamodules.readers.options import Options
from datamodules.readers.tables.cells import InputTable, match_labels
from datamodules.readers.tables.encoding import SUM_TOLERANCE
from datamodules.readers.tables.numerals import is_number
from datamodules.readers.tables.roles import DEFAULTS, EXTRAS, INDEX, Roles, column_key
from datamodules.readers.tables.sources import open_table
from datamodules.spaces import Discrete

BLANK = np.float32(-(2.0**20) - 0.125)  # stands for a blank cell: an unlikely value, far from the usual ones
_CHANCE = "(action_)?(probability|prob|p)"


@dataclass(frozen=True)
class StateColumn:
    """A column of the table: one number of the observation, or a one-hot block with its labels."""

    places: list[int]
    labels: list[str]
    feature: Feature

    def of(self, observations: np.ndarray) -> np.ndarray:
        block = observations[:, self.places]
        return np.where(np.isnan(block[:, 0]), BLANK, block.argmax(axis=1) if self.labels else block[:, 0])

    def spell(self, value: np.float32) -> str:
        if value == BLANK:
            return "(blank)"
        if self.labels:
            return self.labels[int(value)]
        return f"{self.feature.restored(np.array([value]))[0]:.15g}"


class TablePolicy:
    """Acts by the table's row for each state, or by the nearest row for a state that it lacks."""

    reads_stand_ins = True

    def __init__(
        self, keys: list[StateColumn], states: np.ndarray, probabilities: np.ndarray, path: Path, log: Log
    ) -> None:
        self.keys, self.rows, self.path, self.layout = keys, KDTree(states), path.resolve(), _layout(log)
        self.probabilities = torch.tensor(probabilities, dtype=torch.float32)

    def for_log(self, log: Log) -> "TablePolicy":
        """Read the table again for a log with other features or actions."""
        return self if _layout(log) == self.layout else read_table_policy(self.path, log)

    def __call__(self, observations: Tensor) -> Categorical:
        _, rows = self.rows.query(self.states(observations.numpy()))
        return Categorical(probs=self.probabilities[rows], validate_args=False)

    def states(self, observations: np.ndarray) -> np.ndarray:
        flat = observations.reshape(len(observations), -1)
        return _side_by_side([key.of(flat) for key in self.keys], len(flat))


def read_table_policy(path: Path, log: Log | None) -> TablePolicy:
    with reading(path):
        if log is None or not isinstance(log.action_space, Discrete):
            raise InputError("A table of probabilities needs a log with discrete actions. Give such a log.")
        given, count, log = log, log.action_space.count, log.as_policies_see()
        known = _features(log)
        table = _cells(path, [key for key, each in known.items() if each.labels], bool(log.action_names))
        features = {key: known[key] for key in table.frame if key in known}
        actions = [column_key(name) for name in log.action_names or range(count)]
        comments = _comments(table, list(known), actions)
        others = [key for key in table.frame if key not in (*features, *comments)]
        cells = _side_by_side([_values(table, key, each) for key, each in features.items()], len(table))
        states, rows = np.unique(cells, axis=0, return_inverse=True)
        check_size(8 * len(states) * len(actions))
        probabilities = np.zeros((len(states), len(actions)))
        chosen, chances = _chances(table, others, actions, list(known))

        repeated = np.ones(len(table), bool)
        repeated[np.unique(np.column_stack([rows, chosen[:, 0]]), axis=0, return_index=True)[1]] = False
        fix = f"Give each state once, in columns named from: {listed(list(known))}."
        _refuse(table, repeated, f"repeats the state of an earlier one. {fix}")
        probabilities[rows[:, None], chosen] = chances
        wrong = (chances < 0).any(axis=1) | (np.abs(probabilities.sum(axis=1) - 1) > SUM_TOLERANCE)[rows]
        _refuse(table, wrong, "has probabilities that are negative or do not sum to 1. Correct them.")
        policy = TablePolicy(list(features.values()), states, probabilities, path, given)
        _check_coverage(policy, list(features), log)
        for key in comments:
            note = Finding("unread_policy_column", file=printable(str(path)), column=printable(key))
            progress.warning(note)
        return policy


def _layout(log: Log) -> tuple[Any, ...]:
    return log.observation_names, log.action_names, [each.exact.tobytes() for each in log.features]


def _features(log: Log) -> dict[str, StateColumn]:
    """Return the log's features, by the names that a table may give them."""
    if log.has_images or not isinstance(log.observations, np.ndarray):
        raise InputError("A table of probabilities cannot tell images apart. Give a network or a function.")
    size, names, features = log.observations[0].size, log.feature_names, {}
    for feature, places in with_places(log.columns):
        own, key = list(range(size)[places]), column_key(feature.name)
        if feature.kind == "category":
            features[key] = StateColumn(own, [names[place].removeprefix(f"{key}=") for place in own], feature)
        else:
            features |= {column_key(names[place]): StateColumn([place], [], feature) for place in own}
    flat = log.observations.reshape(-1, size)
    if len(features) == 1:
        features.setdefault("state", *features.values())
    elif ((flat == 1).sum(axis=1) == 1).all() and ((flat != 0).sum(axis=1) == 1).all():
        own = list(range(size))
        features.setdefault("state", StateColumn(own, [*map(str, own)], Feature("state")))
    if log.format in ("arrays", "d4rl", "minari"):  # whose parts may go by their numbers too
        for place in range(size):
            features.setdefault(f"obs_{place}", StateColumn([place], [], Feature("")))
    return features


def _cells(path: Path, labelled: list[str], names_actions: bool) -> InputTable:
    def roles_of(keys: list[str]) -> Roles:
        read = [key for key in keys if not INDEX.fullmatch(key)]
        if len(set(read)) < len(read):
            raise InputError("Two columns have one name. Correct its header.")
        texts = [key for key in read if key in labelled or (key == "action" and names_actions)]
        return {role: [] for role in (*DEFAULTS, *EXTRAS)} | {"categorical": texts, "all": read}

    opened = open_table(path, Options(columns={"obs": "state,prob*,p_*"}), roles_of)  # these mark the header
    if not len(opened.table):
        raise InputError("The table is empty. Give a row for each state.")
    return replace(opened.table, frame=opened.table.frame[opened.roles["all"]])


def _comments(table: InputTable, features: list[str], actions: list[str]) -> list[str]:
    """Return the columns of text that are named like no action, probability or feature."""
    return [
        key
        for key in table.frame
        if key not in actions
        and _unprefixed(key) not in ("", *actions)
        and not (get_close_matches(key, features) or any(key in each for each in features))
        and not any(is_number(str(cell)) for cell in table.frame[key].dropna()[:100])
    ]


def _unprefixed(key: str) -> str:
    return re.sub(f"^({_CHANCE}|action|a)_?", "", key)


def _values(table: InputTable, name: str, key: StateColumn) -> np.ndarray:
    """Return a column's cells as the log stores them. One that the log lacks gets a far-off value."""
    if key.labels:
        codes, labels = table.labels(name, True)
        places = match_labels(labels, key.labels)
        return np.append(np.where(places < 0, -1e6 - np.arange(len(labels)), places), BLANK)[codes]
    numbers = table.numbers(name, True)
    numbers = table.frame[name].to_numpy() if table.frame[name].dtype == np.int64 else numbers
    stored = key.feature.stored(numbers)
    if len(key.feature.exact):
        ranks = np.unique(numbers, return_inverse=True)[1] + np.float32(2)
        stored = np.where(np.isin(numbers, key.feature.exact), stored, BLANK * ranks)
    return np.where(np.isnan(numbers), BLANK, stored)


def _chances(
    table: InputTable, keys: list[str], actions: list[str], features: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions that each row names and their probabilities: one of each, or a column for each."""
    numbers = {name: index for index, name in enumerate(actions)}
    if len(numbers) < len(actions):
        raise InputError(f"Two of the log's actions differ only in case: {listed(actions)}. Rename one.")
    if "action" in keys:
        chance = [key for key in keys if re.fullmatch(_CHANCE, key)][:1]
        unknown = [key for key in keys if key not in ("action", *chance)]
    else:
        names = [key if key in numbers else _unprefixed(key) for key in keys]
        pairs = enumerate(zip(keys, names, strict=True))
        unknown = [key for index, (key, name) in pairs if name not in numbers or name in names[:index]]
    if unknown or not keys:
        fault = f"The column '{unknown[0]}' is not understood" if unknown else "No column names an action"
        raise InputError(
            f"{fault}. Give some of the log's features ({listed(features)}), and then 'action' and "
            f"'probability', or one column for each of the log's actions ({listed(actions)})."
        )
    if "action" not in keys:
        chances = np.column_stack([table.numbers(key, False) for key in keys])
        return np.broadcast_to([numbers[name] for name in names], chances.shape), chances
    codes, labels = table.labels("action", False)
    chosen = match_labels([column_key(label) for label in labels], actions)[codes]
    table.refuse("action", chosen < 0, f"The log's actions are {listed(actions)}. Give one of them.")
    return chosen[:, None], (table.numbers(chance[0], False) if chance else np.ones(len(table)))[:, None]


def _check_coverage(policy: TablePolicy, keys: list[str], log: Log) -> None:
    """Refuse a table that lacks a state in which the log needs an action."""
    steps = np.concatenate([np.arange(log.steps), np.flatnonzero(~log.step_terminated)])
    states = policy.states(log.observations[log.rows[steps] + (np.arange(len(steps)) >= log.steps)])
    if (missing := policy.rows.query(states)[0] > 0).any():
        first = missing.argmax()
        values = (feature.spell(value) for feature, value in zip(policy.keys, states[first], strict=True))
        state = ", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True))
        place = log.places.step(steps[first])
        raise InputError(f"It has no row for {state}, met at the log's {place}. Add one.")


def _refuse(table: InputTable, wrong: np.ndarray, fault: str) -> None:
    if wrong.any():
        raise InputError(f"{table.places.step(wrong.argmax()).capitalize()} {fault}")


def _side_by_side(columns: list[np.ndarray], count: int) -> np.ndarray:
    """Stack the columns in the log's precision. A table without features has one state."""
    return np.column_stack(columns or [np.zeros(count)]).astype(np.float32)
