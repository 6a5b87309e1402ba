"""The shapes and scales of a problem: all that is needed to build networks for it."""

from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor
from torch.utils._pytree import tree_map_only

from datamodules.discount import total_weight
from datamodules.images.frames import stacked_frames
from datamodules.log import Log
from datamodules.spaces import Discrete

MAX_CATEGORIES = 2048
VISITS = 10  # on average, before a state or a pair of state and action counts as recurring
MAX_LEVELS = 32  # of one whole-number column beside continuous ones
OUTCOME_FACTOR = 3  # times the size of the other rewards: such last rewards are outcomes


@dataclass(frozen=True)
class Columns:
    """Statistics of each column of a matrix."""

    mean: Tensor
    std: Tensor  # 1 for a constant column
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, matrix: np.ndarray) -> "Columns":
        if len(matrix) == 0:
            matrix = np.zeros((1, matrix.shape[1]))
        low, high = matrix.min(axis=0), matrix.max(axis=0)
        std = np.where(high > low, matrix.std(axis=0, dtype=np.float64), 1.0)
        mean = matrix.mean(axis=0, dtype=np.float64)
        return cls(*(torch.tensor(values, dtype=torch.float32) for values in (mean, std, low, high)))


@dataclass(frozen=True)
class Spec:
    """Observations count as flat vectors. Their categorical columns, together, take one of a few values."""

    policies: tuple[str, ...]
    gamma: float
    horizon: int | None
    transitions: int
    observation_shape: tuple[int, ...]
    categorical: Tensor  # (columns,) bool
    categories: Tensor  # (values, categorical columns)
    is_one_hot: bool  # networks see which value it takes, and nothing of its numbers
    action_count: int  # 0 if actions are continuous
    observations: Columns
    changes: Columns  # from one observation to the next
    actions: Columns
    rewards: Columns
    returns_to_go: Columns  # of the logging policy: a scale for value functions
    ending_share: float  # of the transitions
    knows_endings_observations: bool  # every terminated episode has its final observation
    has_ending_rule: bool
    has_probabilities: bool
    has_policy_stream: bool = False
    # Of the steps that go on and of the endings, if those pay an outcome.
    split_rewards: Columns | None = None
    # Where the state is more than the observation, the specs of its first columns. See `StateLayout`.
    values_part: "Spec | None" = None
    markov_part: "Spec | None" = None
    memories: tuple[tuple[int, int], ...] = ()  # the columns of each policy's memory, if any has one
    blank_flags: tuple[tuple[int, int], ...] = ()  # each column that can be blank, and the column of its flag
    has_allowed: bool = False
    reads_rewards: bool = False  # rewards go into the history, or into a policy's memory
    stacked_frames: int = 1  # in each image, oldest first

    @classmethod
    def of(
        cls, log: Log, policies: tuple[str, ...], gamma: float, horizon: int | None, has_ending_rule: bool
    ) -> "Spec":
        count = len(log.observations)
        flat = np.zeros((count, 0), np.uint8) if log.has_images else np.reshape(log.observations, (count, -1))
        categorical, categories = _find_categories(flat)
        rows = log.rows[log.step_has_next]
        transitions = int((log.step_has_next | log.step_terminated).sum())
        action_count = log.action_space.count if isinstance(log.action_space, Discrete) else 0
        is_finite = len(categories) > 0 and bool(categorical.all())
        pairs_recur = log.steps >= VISITS * len(categories) * action_count
        is_one_hot = is_finite and log.policy_observations is None and (pairs_recur or _is_code(categories))
        like_gamma = 1 - 1 / total_weight(gamma, horizon)
        return cls(
            policies=policies,
            gamma=gamma,
            horizon=horizon,
            transitions=transitions,
            observation_shape=log.observation_shape,
            categorical=torch.tensor(categorical),
            categories=torch.tensor(categories, dtype=torch.float64),
            is_one_hot=is_one_hot,
            action_count=action_count,
            observations=Columns.of(flat),
            changes=Columns.of(flat[rows + 1] - flat[rows]),
            actions=Columns.of(log.actions.reshape(log.steps, -1)),
            rewards=Columns.of(log.rewards[:, None]),
            returns_to_go=Columns.of(returns_to_go(log, like_gamma)[:, None]),
            ending_share=float(log.terminated.sum() / max(transitions, 1)),
            knows_endings_observations=bool(log.complete[log.terminated].all()),
            has_ending_rule=has_ending_rule,
            has_probabilities=log.log_probs is not None,
            has_policy_stream=log.policy_observations is not None,
            split_rewards=_split_rewards(log),
            stacked_frames=stacked_frames(log.observations, rows),
        )

    def beyond(self, values: "Spec | None") -> "Spec":
        """Return this spec for states whose first columns have the spec `values`."""
        if values is None:
            return self
        adds_few_states = self.is_finite and len(self.categories) <= 2 * len(values.categories)
        is_one_hot = self.is_one_hot or (values.is_one_hot and adds_few_states)
        return replace(self, values_part=values, is_one_hot=is_one_hot)

    @property
    def predicted(self) -> "Spec":
        """The spec of the observation's values, which a world model predicts."""
        return self.values_part or self

    @property
    def markov(self) -> "Spec":
        """The spec of the state without the policies' memories, which a world model reads."""
        return self.markov_part or self

    @property
    def is_finite(self) -> bool:
        """Whether the whole observation is one of a few values."""
        return len(self.categories) > 0 and bool(self.categorical.all())

    @property
    def is_wide(self) -> bool:
        """Whether the observation has more than a few continuous columns."""
        return int((~self.categorical).sum()) > 8

    @property
    def is_tabular(self) -> bool:
        return self.is_one_hot and self.action_count > 0

    @property
    def effective_horizon(self) -> float:
        return total_weight(self.gamma, self.horizon)

    @property
    def return_range(self) -> tuple[float, float]:
        """The returns that the log's rewards allow. An episode that can end may stop after one step."""
        low, high = self.rewards.low.item(), self.rewards.high.item()
        lowest, highest = low * self.effective_horizon, high * self.effective_horizon
        if self.ending_share > 0 or self.has_ending_rule:
            return min(low, lowest), max(high, highest)
        return lowest, highest

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Spec":
        fields = tree_map_only(Tensor, Tensor.cpu, fields)  # a checkpoint's `map_location` moves them too
        parts: dict[str, Any] = {
            name: cls.from_dict(value) if name.endswith("_part") else Columns(**value)
            for name, value in fields.items()
            if isinstance(value, dict)
        }
        return cls(**(fields | parts))


def returns_to_go(log: Log, gamma: float) -> np.ndarray:
    """Return each step's return-to-go. Past a time limit, the log's mean rates of reward and ending hold."""
    rewards = log.rewards.astype(np.float64)
    average = rewards.mean() / (1 - gamma * (1 - log.step_terminated.mean()))
    through_the_log = lfilter([1], [1, -gamma], rewards[::-1])[::-1]
    correction = np.where(log.terminated, 0, average) - np.append(through_the_log, 0)[log.last_steps + 1]
    steps_left = np.repeat(log.lengths, log.lengths) - log.times
    return through_the_log + gamma**steps_left * np.repeat(correction, log.lengths)


def _split_rewards(log: Log) -> Columns | None:
    parts = [log.rewards[log.step_terminated == ends, None].astype(np.float64) for ends in (False, True)]
    if not all(map(len, parts)) or (parts[1] ** 2).mean() <= OUTCOME_FACTOR**2 * (parts[0] ** 2).mean():
        return None
    return Columns(*map(torch.cat, zip(*(astuple(Columns.of(part)) for part in parts), strict=True)))


def _find_categories(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns are categorical, and their distinct rows.

    All are, if they are a state's number, a one-hot vector, or few distinct rows that each recur often.
    Otherwise only the columns of few whole numbers are, such as flags or a one-hot block.
    """
    whole = (flat % 1 == 0).all(axis=0)
    rows = _distinct_rows(flat, min(MAX_CATEGORIES, len(flat) // (1 if _is_code(flat) else VISITS)))
    if rows is not None:
        return np.ones_like(whole), rows
    few = whole & (np.ptp(flat, axis=0) < MAX_LEVELS)
    rows = None if few.all() else _distinct_rows(flat[:, few], MAX_CATEGORIES)
    return (np.zeros_like(whole), flat[:0, :0]) if rows is None else (few, rows)


def _is_code(flat: np.ndarray) -> bool:
    """Whether the rows are states' numbers or one-hot vectors."""
    return bool((flat % 1 == 0).all() and (flat.shape[1] == 1 or (np.abs(flat).sum(axis=1) == 1).all()))


def _distinct_rows(matrix: np.ndarray, most: int) -> np.ndarray | None:
    if matrix.shape[1] == 0:
        return None
    as_bytes = np.ascontiguousarray(matrix + 0).view(f"V{matrix.shape[1] * matrix.itemsize}")[:, 0]
    if len(np.unique(as_bytes[: 4 * MAX_CATEGORIES])) > most:  # spares a sort of most logs
        return None
    first = np.unique(as_bytes, return_index=True)[1]
    return np.unique(matrix[first], axis=0) if len(first) <= most else None
