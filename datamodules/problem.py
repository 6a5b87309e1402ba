"""The DataModule that estimators are fitted on."""

import copy
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler

from datamodules.batches.choices import affordable_draws, choices_at
from datamodules.batches.seeding import seeded
from datamodules.batches.transitions import Batches, Phase, Transitions, chunk_size
from datamodules.bounds import RewardRange, value_bounds
from datamodules.discount import check_discount, undiscounted_horizon
from datamodules.errors import InputError
from datamodules.files.text import listed, printable
from datamodules.images.frames import Frames
from datamodules.log import Log
from datamodules.offset import without_offset
from datamodules.policies.candidate import Candidate, EndingRule, Policy
from datamodules.policies.sources import bound
from datamodules.spec import Columns, Spec
from datamodules.state.history import History
from datamodules.state.layout import StateLayout

START_DRAWS = 8192  # actions drawn for each policy, over all start states


class Problem(LightningDataModule):
    """A log, the policies to evaluate on it, a discount, and perhaps a known ending rule.

    Args:
        log: The episodes, from `load_log`.
        policies: Callables by name, from a batch of observations to a distribution or to actions.
            Offline RL needs none.
        gamma: The discount. It may be 1 with a horizon, or if every episode terminates.
        termination: From a batch of next observations to whether each ends its episode.
        seed: Fixes the batches, the policies' draws and the estimators' initial weights.
        horizon: Values sum this many steps. By default they sum all.
        history: What the state holds besides the observation, from `find_history`. By default, nothing.
        reward_range: The lowest and the highest reward that can occur, or None for an open end.

    Attributes:
        log: The log with states for its observations. `states` has their layout, and the log as given.
        value_offset: What to add to a value, if a large `reward_offset` was taken off the rewards of `log`.
    """

    def __init__(
        self,
        log: Log,
        policies: Mapping[str, Policy] | None = None,
        gamma: float = 0.99,
        termination: EndingRule | None = None,
        seed: int = 0,
        horizon: int | None = None,
        *,
        history: History | None = None,
        reward_range: RewardRange | None = None,
    ) -> None:
        super().__init__()
        check_discount(gamma, horizon)
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise InputError(f"seed is {seed!r}. Give a whole number, 0 or more.")
        if policies is not None and not (isinstance(policies, Mapping) and policies):
            raise InputError("There is no policy to evaluate. Give a dict from names to policies.")
        self.gamma, self.termination, self.seed = float(gamma), termination, int(seed)
        self.horizon = None if horizon is None else int(horizon)
        self.is_open_ended = gamma == 1 and horizon is None
        if self.is_open_ended:
            self.horizon = undiscounted_horizon(log)
        self.history = history if history is not None else History()
        if self.history.clock and horizon:  # with the step's number in the state, the horizon is an ending
            log = replace(log, terminated=log.terminated | (log.lengths == horizon))
        self.value_bounds = value_bounds(log, self.gamma, self.horizon, reward_range)
        self.candidates = [
            Candidate(str(name), bound(each, log), log.action_space)
            for name, each in (policies or {}).items()
        ]
        with self._naming_the_columns(log), seeded(self.seed):
            self.states = StateLayout(log, self.history, self.candidates)
        for candidate in self.candidates:
            candidate.read = partial(self.states.policy_inputs, candidate)
        self.log, self.reward_offset, self.value_offset = without_offset(
            self.states.log, self.gamma, self.horizon
        )
        self.data = Transitions(self.log, torch.device("cpu"))
        self.plan: Sequence[Phase] = ()  # the estimator sets it, as batch sizes are its own settings
        self._try_callables()

    @cached_property
    def spec(self) -> Spec:
        names = tuple(candidate.name for candidate in self.candidates)
        spec = self.states.spec(self.log, names, self.gamma, self.horizon, self.termination is not None)
        if not self.log.has_images:
            return spec
        # Each pixel is a column. A random sample serves: an even one could fall in step with the episodes.
        count = chunk_size(self.data.observations)
        rows = np.sort(np.random.default_rng(0).integers(len(self.log.observations), size=count))
        return replace(spec, observations=Columns.of(self.log.observations[rows].reshape(count, -1)))

    def of_episodes(self, episodes: np.ndarray, seed: int) -> "Problem":
        """Return the same problem on these episodes, which may repeat. It calls no policy again."""
        problem = self._without("spec", "fingerprint", "start_choices")
        problem.seed = seed
        problem.log, rows = self.log.select_episodes(episodes)
        problem.data = Transitions(problem.log, self.data.rows.device)
        problem.choices = self.choices[:, :, torch.from_numpy(rows)]
        return problem

    def with_rewards(self, rewards: np.ndarray) -> "Problem":
        """Return the same problem with other rewards to value. States and memories keep the logged ones."""
        problem, log = self._without("spec", "fingerprint"), replace(self.log, rewards=rewards)
        problem.value_bounds = value_bounds(log, self.gamma, self.horizon, None)
        problem.log, problem.reward_offset, problem.value_offset = without_offset(
            log, self.gamma, self.horizon
        )
        problem.data = copy.copy(self.data)
        problem.data.rewards = torch.tensor(problem.log.rewards).to(self.data.rewards)
        return problem

    def with_states(self, states: np.ndarray, policies: Sequence[Policy], spec: Spec) -> "Problem":
        """Return the same problem with a learned state for each observation, and policies that read those.

        The choices at logged observations stay those of the real policies.
        """
        problem = self.with_policies(policies, spec)
        problem.log = replace(self.log, observations=states, policy_observations=None)
        problem.data, problem.termination = Transitions(problem.log, self.data.rows.device), None
        problem.choices, problem.start_choices = self.choices, self.start_choices
        return problem

    def with_policies(self, policies: Sequence[Policy], spec: Spec) -> "Problem":
        """Return the same log with other policies, which `spec` names. They read the whole state."""
        problem = self._without("fingerprint", "choices", "start_choices")
        pairs = zip(spec.policies, policies, strict=True)
        problem.candidates = [Candidate(name, policy, self.log.action_space) for name, policy in pairs]
        problem.spec = spec
        return problem

    def _without(self, *cached: str) -> "Problem":
        problem = copy.copy(self)
        problem.trainer = None
        for name in cached:
            vars(problem).pop(name, None)
        return problem

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a fit can depend on. A policy counts by what it does on the log."""
        log, hasher = self.log, hashlib.sha256()
        steps = [log.observations, log.rows, log.actions, log.rewards]
        episodes = [log.lengths, log.terminated, log.complete]
        for array in [*steps, *episodes, log.log_probs, log.policy_observations, self.choices.cpu().numpy()]:
            if array is not None:
                hasher.update(array.digest if isinstance(array, Frames) else np.ascontiguousarray(array).data)
        facts = (
            self.spec.policies,
            self.gamma,
            self.horizon,
            self.seed,
            log.action_space,
            self.spec.has_ending_rule,
            *(["outcomes"] if self.spec.split_rewards else []),
        )
        hasher.update(repr(facts).encode())
        return hasher.hexdigest()

    @cached_property
    def choices(self) -> Tensor:
        """The policies at each row of `data.observations`: (draws, policies, rows, width)."""
        draws = affordable_draws(self.candidates, self.data.policy_observations, self.log.has_images)
        return choices_at(self.candidates, self.data.policy_observations, draws, self.seed)

    @cached_property
    def start_choices(self) -> Tensor:
        """The policies at each episode's start, with more draws: (draws, policies, episodes, width)."""
        return self._many_choices(self.data.policy_starts)

    def choices_at(self, starts: Tensor, policy_starts: Tensor | None = None) -> Tensor:
        """The policies at these observations, where `policy_starts` holds their second stream, if any."""
        if policy_starts is not None:
            wanted = (len(starts), *self.data.policy_observations.shape[1:])
            if policy_starts.shape != wanted:
                raise InputError(
                    f"policy_starts has shape {tuple(policy_starts.shape)}. Give shape {wanted}: "
                    "what the policies see at each start."
                )
            return self._many_choices(policy_starts.to(starts.device, self.data.policy_observations.dtype))
        if not self.data.has_policy_stream:
            return self._many_choices(starts)
        if self.states.of_images and self.states.logged.policy_observations is None:
            return self._many_choices(self.states.of_images.observe(starts))
        if not torch.equal(starts, self.data.starts):
            raise InputError(
                "The policies read a second stream, which is not known here. Give it as policy_starts."
            )
        return self.start_choices

    def _many_choices(self, starts: Tensor) -> Tensor:
        return choices_at(self.candidates, starts, math.ceil(START_DRAWS / len(starts)), self.seed)

    def next_choices(self, steps: Tensor, draw: int) -> Tensor:
        """(policies, batch, width) at the observations that follow `steps`."""
        return self.choices[draw % len(self.choices)].index_select(1, self.data.rows[steps] + 1)

    def random_starts(self, count: int) -> tuple[Tensor, Tensor]:
        """Start states, and the policies' choices there: (policies, count, width)."""
        draws, _, episodes, _ = self.start_choices.shape
        picks = torch.randint(draws * episodes, (count,), device=self.start_choices.device)
        choices = self.start_choices[picks // episodes, :, picks % episodes]
        return self.data.observations[self.data.start_rows[picks % episodes]], choices.transpose(0, 1)

    def ends(self, next_observations: Tensor) -> Tensor:
        """Return whether each observation ends its episode, by the ending rule."""
        assert self.termination is not None
        fix = f"It must map {len(next_observations)} next observations to as many booleans."
        is_portable = getattr(self.termination, "is_portable", False)
        try:
            flags = torch.as_tensor(self.termination(self.states.as_logged(next_observations, is_portable)))
        except Exception as error:
            raise InputError(f"The ending rule failed: {type(error).__name__}: {error}. {fix}") from error
        is_binary = flags.dtype == torch.bool or (flags == flags.bool()).all()
        if flags.numel() != len(next_observations) or not is_binary:
            raise InputError(f"The ending rule gave {flags.dtype} of shape {tuple(flags.shape)}. {fix}")
        return flags.reshape(-1).bool().to(next_observations.device)

    def place(self, device: torch.device) -> None:
        """Keep the data on the device that trains, so that no step waits for a copy."""
        if self.data.rows.device != device:
            self.data = Transitions(self.log, device)
            for name in {"choices", "start_choices"} & vars(self).keys():
                setattr(self, name, getattr(self, name).to(device))

    def train_dataloader(self) -> Batches:
        rank, done = (self.trainer.global_rank, self.trainer.global_step) if self.trainer else (0, 0)
        return Batches(self.plan, self.seed, rank, done)

    def predict_dataloader(self) -> Any:
        """One batch, which holds every start state. Every rank gets it."""
        batches: Any = [self.data.starts]
        return DataLoader(batches, batch_size=None, sampler=DistributedSampler(batches, 1, 0, shuffle=False))

    val_dataloader = test_dataloader = predict_dataloader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch

    def _try_callables(self) -> None:
        """Refuse, before any training, a policy or a rule that does not fit the log."""
        # 37 rows, since a batch as long as it is wide would hide a transposed output.
        rows = torch.linspace(0, len(self.data.observations) - 1, 37, dtype=torch.float64).long()
        with self._naming_the_columns(self.states.logged), seeded(self.seed):
            seen = self.data.policy_observations[rows]
            for candidate in self.candidates:
                candidate.sample(seen)
                probe = seen[:: 9 if self.log.has_images else 1]
                candidate.check_repeatable(probe, probe.roll(1, dims=0))
        if self.termination is not None:
            self.ends(self.data.observations[rows])

    @staticmethod
    @contextmanager
    def _naming_the_columns(log: Log) -> Iterator[None]:
        """Add the names of the log's columns and actions to the error of a policy that does not fit them."""
        try:
            yield
        except InputError as error:
            named = {"observation": log.observation_names, "actions": log.action_names}
            hints = [
                f" The log's {part}: {printable(listed(names))}." for part, names in named.items() if names
            ]
            raise InputError("".join([str(error), *hints])) from error
