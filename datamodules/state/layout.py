"""A state as one vector, and the way from one state to the next."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from datamodules.errors import InputError
from datamodules.features import with_places
from datamodules.log import Log
from datamodules.policies.candidate import Candidate, PolicyInputs
from datamodules.spaces import Discrete
from datamodules.spec import Spec
from datamodules.state.constants import constant_on
from datamodules.state.history import History, HistoryColumns
from datamodules.state.image_history import ImageHistory
from datamodules.state.replay import replay

NOT_FINITE = torch.tensor([0, math.nan, math.inf, -math.inf])  # by the code that stands for each in a state


class StateLayout:
    """Builds states from observations. A state's columns are, in order:

    1. values: the observation, with the last known value in each blank cell;
    2. a flag for each column that the log ever leaves blank, or for each group that is blank together;
    3. a flag for each action, if the log says which were allowed;
    4. the history;
    5. the memory of each policy that has one, so that every policy is a function of the state.

    A world model predicts 1 to 3 from 1 to 4. Where there is nothing to add, the state is the observation.
    Images take only a history, as `ImageHistory` adds it.

    Attributes:
        logged: The log as it was given.
        log: The same with states for its observations.
    """

    def __init__(self, log: Log, history: History, candidates: Sequence[Candidate] = ()) -> None:
        self.logged, self.history = log, history
        self.remembering = [candidate for candidate in candidates if candidate.has_memory]
        if self.remembering and (log.has_images or log.policy_observations is not None):
            raise InputError(
                f"Policy '{self.remembering[0].name}' has memory, which needs one stream of vectors. "
                "Stack frames for it, or give a log of the vectors that it reads."
            )
        flat = (
            np.zeros((1, 0)) if log.has_images else np.reshape(log.observations, (len(log.observations), -1))
        )
        self.blank_columns, groups, self.flagged = _blank_groups(flat)
        self.blank_flags = flat.shape[1] + groups  # the state's column that flags each of those
        self.action_count = log.action_space.count if isinstance(log.action_space, Discrete) else 0
        allowed = 0 if log.allowed is None else self.action_count
        self.value_size, self.seen_size = flat.shape[1], flat.shape[1] + len(self.flagged)
        self.observed_size = self.seen_size + allowed
        action_size = self.action_count or log.actions.shape[1]
        self.history_columns = HistoryColumns(
            history, self.seen_size, action_size, int(log.lengths.max()) - 1
        )
        self.markov_size = self.observed_size + sum(self.history_columns.sizes)
        self.memory_columns: dict[str, slice] = {}
        self.coded: set[str] = set()  # policies whose memory is not always finite
        self.is_trivial = log.has_images or (self.markov_size == self.value_size and not self.remembering)
        if not self.is_trivial:
            self.dtype = torch.float32 if _fits_float32(flat) else torch.float64
            self.observation_dtype = torch.tensor(flat[:1]).dtype
            self.typical = _typical_values(torch.tensor(flat), self.blank_columns).to(self.dtype)
        self.log = log if self.is_trivial else self._log_of_states()
        self.of_images = ImageHistory(log, history.depth) if log.has_images and history.depth else None
        if self.of_images:
            self.log = self.of_images.log

    def spec(
        self,
        log: Log,
        policies: tuple[str, ...] = (),
        gamma: float = 0.0,
        horizon: int | None = None,
        has_ending_rule: bool = False,
    ) -> Spec:
        """Return the spec of a log of these states, with those of their values and their Markov part."""

        def of_first(columns: int, values: Spec | None) -> Spec:
            part = replace(log, observations=log.observations[:, :columns])
            return Spec.of(part, policies, gamma, horizon, has_ending_rule).beyond(values)

        if self.is_trivial:
            return Spec.of(log, policies, gamma, horizon, has_ending_rule)
        values = of_first(self.value_size, None)
        markov = of_first(self.markov_size, values)
        markov = replace(
            markov,
            blank_flags=tuple(zip(self.blank_columns.tolist(), self.blank_flags.tolist(), strict=True)),
            has_allowed=self.observed_size > self.seen_size,
            reads_rewards=self.history.rewards > 0
            or any(trace.weights[-1] for trace in self.history.summary)
            or any(hasattr(each.policy, "update") for each in self.remembering),
        )
        if not self.remembering:
            return markov
        owned = [self.memory_columns.get(name, slice(0, 0)) for name in policies]
        memories = tuple((columns.start, columns.stop) for columns in owned)
        whole = of_first(log.observation_shape[0], values)
        return replace(whole, markov_part=markov, memories=memories)

    def _log_of_states(self) -> Log:
        log = self.logged
        observations, actions, rewards = map(torch.tensor, (log.observations, log.actions, log.rewards))
        masks = torch.zeros(len(observations), 0) if log.allowed is None else torch.tensor(log.allowed)

        def advance(states: Tensor, steps: Tensor, rows: Tensor) -> Tensor:
            observed = torch.cat([self.seen(observations[rows], states), masks[rows]], dim=1)
            return self.advance(states, actions[steps], rewards[steps], observed)

        markov = replay(log, lambda rows: self.first(observations[rows], masks[rows]), advance)
        parts = [markov]
        for candidate in self.remembering:
            memory = self._replayed_memory(candidate, markov, actions, rewards)
            if not memory.isfinite().all():
                self.coded.add(candidate.name)
            start = sum(part.shape[1] for part in parts)
            parts.append(self._stored(candidate, memory))
            self.memory_columns[candidate.name] = slice(start, start + parts[-1].shape[1])
        return replace(log, observations=torch.cat(parts, dim=1).numpy(), observation_names=(), features=())

    def first(self, observations: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Return the states where episodes start with these observations."""
        if self.is_trivial:
            return self.of_images.first(observations) if self.of_images else observations
        seen = self.seen(observations, self.typical.to(observations.device)[None])
        allowed = (
            seen.new_ones(len(seen), self.observed_size - self.seen_size) if allowed is None else allowed
        )
        parts = [torch.cat([seen, allowed.to(seen), self.history_columns.first(seen)], dim=1)]
        for candidate in self.remembering if self.memory_columns else ():
            parts.append(self._stored(candidate, candidate.first_memory(observations)))
        return torch.cat(parts, dim=1)

    def advance(self, states: Tensor, actions: Tensor, rewards: Tensor, observed: Tensor) -> Tensor:
        """Return the states after a step, given their values and flags. Memories stay as they were."""
        seen, history = observed[:, : self.seen_size], states[:, self.observed_size : self.markov_size]
        if history.shape[1]:
            taken = one_hot(actions, self.action_count) if self.action_count else actions
            step = (states[:, : self.seen_size], taken.to(seen), rewards.to(seen), seen)
            history = self.history_columns.advance(history, *step)
        return torch.cat([observed, history, states[:, self.markov_size :]], dim=1)

    def remember(
        self, policy: Candidate, states: Tensor, actions: Tensor, rewards: Tensor, following: Tensor
    ) -> Tensor:
        """Return the `following` states with the memory that this policy has after the step."""
        columns = self.memory_columns[policy.name]
        memory = policy.next_memory(self.policy_inputs(policy, states), actions, rewards)
        return following.slice_scatter(self._stored(policy, memory), 1, columns.start, columns.stop)

    def observe(self, states: Tensor) -> Tensor:
        """Return the observations as the log has them, with NaN in blank cells."""
        if self.is_trivial:
            return states
        values = states[:, : self.value_size]
        if len(self.blank_columns):
            columns = constant_on(self.blank_columns, states.device)
            is_blank = states[:, constant_on(self.blank_flags, states.device)] > 0.5
            values = values.index_copy(1, columns, values[:, columns].masked_fill(is_blank, math.nan))
        return values.to(self.observation_dtype).reshape(len(states), *self.logged.observation_shape)

    def as_logged(self, states: Tensor, any_device: bool = False) -> Tensor:
        """Return a copy of the observations, with the log's own numbers: on the CPU, unless `any_device`."""
        observations = (self.of_images or self).observe(states)
        if any_device and not any(len(feature.exact) for feature in self.logged.features):
            return observations.clone()
        return torch.tensor(self.logged.restored(observations.cpu().numpy()))

    def describe(self) -> dict[str, Any]:
        """Return what the state adds to the observation, for a report."""
        history, features = self.history, with_places(self.logged.columns if len(self.blank_columns) else ())
        blank = set(self.blank_columns.tolist())
        return {
            "clock": history.clock,
            "history": history.depth,
            "blanks": [
                each.name for each, places in features if blank & set(range(places.start, places.stop))
            ],
            "earlier": {part: getattr(history, part) for part in ("observations", "actions", "rewards")},
            "summary": len(history.summary),
        }

    @property
    def earlier_changes(self) -> range:
        """The first column of each earlier change of the observation that the history holds."""
        clock, window = self.history_columns.sizes[:2]
        first = self.observed_size + clock
        return range(first, first + window, self.seen_size or 1)

    def allowed(self, states: Tensor) -> Tensor | None:
        return None if self.logged.allowed is None else states[:, self.seen_size : self.observed_size] > 0.5

    def policy_inputs(self, policy: Candidate, states: Tensor) -> PolicyInputs:
        memory = None
        if policy.name in self.memory_columns:
            memory = states[:, self.memory_columns[policy.name]]
        if memory is not None and policy.name in self.coded:
            numbers, codes = memory.chunk(2, dim=1)
            memory = numbers + constant_on(NOT_FINITE, numbers.device)[codes.long()]
        return PolicyInputs(self.observe(states), self.allowed(states), memory)

    def seen(self, observations: Tensor, before: Tensor) -> Tensor:
        """Return the values and the flags of blanks. The states `before` have the last known values."""
        flat = observations.reshape(len(observations), -1).to(self.dtype)
        if not len(self.blank_columns):
            return flat
        is_blank = flat.isnan()
        flags = is_blank[:, constant_on(self.flagged, flat.device)].to(flat)
        return torch.cat([before[:, : self.value_size].where(is_blank, flat), flags], dim=1)

    def _replayed_memory(self, policy: Candidate, states: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        """Return the policy's memory at each row, as if the logged actions and rewards had been its own."""
        rows, inputs_at = torch.tensor(self.logged.rows), partial(self.policy_inputs, policy)

        def advance(memory: Tensor, steps: Tensor, _: Tensor) -> Tensor:
            inputs = inputs_at(states[rows[steps]])._replace(memory=memory)
            return policy.next_memory(inputs, actions[steps], rewards[steps])

        return replay(self.logged, lambda starts: policy.first_memory(self.observe(states[starts])), advance)

    def _stored(self, policy: Candidate, memory: Tensor) -> Tensor:
        """Return the memory as columns of a state. NaN and infinity become codes, which networks can read."""
        if policy.name in self.coded:
            codes = memory.isnan() + 2 * memory.isposinf() + 3 * memory.isneginf()
            memory = torch.cat([memory.nan_to_num(0, 0, 0), codes], dim=1)
        return memory.to(self.dtype)


def _blank_groups(flat: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
    """Group the columns that are blank together. Return the columns, their groups and each group's first."""
    is_blank = np.isnan(flat)
    columns = np.flatnonzero(is_blank.any(axis=0))
    patterns = np.array([hash(is_blank[:, column].tobytes()) for column in columns], np.int64)
    firsts = (patterns[:, None] == patterns).argmax(axis=1) if len(columns) else columns
    leaders, groups = np.unique(firsts, return_inverse=True)
    return torch.tensor(columns), torch.tensor(groups), torch.tensor(columns[leaders])


def _fits_float32(flat: np.ndarray) -> bool:
    return flat.dtype == np.float32 or np.array_equal(flat.astype(np.float32), flat, equal_nan=True)


def _typical_values(flat: Tensor, blank_columns: Tensor) -> Tensor:
    """Each column's median, which stands in a blank cell until the episode shows a value."""
    medians = flat[:, blank_columns].double().nanmedian(dim=0).values.nan_to_num(nan=0.0)
    return medians.new_zeros(flat.shape[1]).index_copy(0, blank_columns, medians)
