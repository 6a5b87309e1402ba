"""Fits a policy to a log, and wraps one without hiding its memory or its use of the allowed actions."""

import copy
from itertools import zip_longest
from typing import Any, Self

import torch
from torch import Tensor, nn

from datamodules.errors import InputError
from datamodules.files.text import listed, printable
from datamodules.log import Log
from datamodules.policies.memory import call_policy
from datamodules.readers.tables.roles import column_key


def bound(policy: Any, log: Log) -> Any:
    """Return the policy as it acts on this log. Binding it again changes nothing.

    A method `for_log` is asked first. An object that only predicts becomes a policy on rows. A policy that
    declares its `features` is refused if the log has others.
    """
    policy = as_policy(policy)
    if hasattr(policy, "for_log"):
        policy = policy.for_log(log)
    _check_features(getattr(policy, "features", None), log)
    has_stand_ins = log.policy_observations is None and any(len(each.exact) for each in log.features)
    if has_stand_ins and callable(policy) and not getattr(policy, "reads_stand_ins", False):
        return Restored(policy, log)
    return policy


def as_policy(source: Any) -> Any:
    """Make an instance of a class of policies with memory, and a policy on rows of a fitted predictor."""
    if isinstance(source, type) and hasattr(source, "initial_state"):
        try:
            return source()
        except Exception as error:
            raise InputError(
                f"{source.__name__}() failed ({type(error).__name__}: {error}). Give an instance."
            ) from error
    if not callable(source) and (hasattr(source, "predict_proba") or hasattr(source, "predict")):
        from datamodules.policies.rows import RowPolicy  # pandas is slow to import

        return RowPolicy(source)
    return source


class Wrapper(nn.Module):
    """Changes what `policy` is given, in `before`, or what it answers, in `after`."""

    reads_stand_ins = True  # it leaves them to `policy`, which `for_log` binds
    takes_allowed = True

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy
        if isinstance(owner := getattr(policy, "__self__", None), nn.Module):
            self.owner = owner  # so that its device and its training mode show

    @property
    def is_portable(self) -> bool:
        return getattr(self.policy, "is_portable", False)

    def __getattr__(self, name: str) -> Any:
        if name == "initial_state" and hasattr(self.policy, name):
            return lambda observations: self.policy.initial_state(self.before(observations))
        return getattr(self.policy, name) if name == "update" else super().__getattr__(name)

    def forward(self, observations: Tensor, *state: Any, allowed: Tensor | None = None) -> Any:
        output, following = call_policy(self.policy, self.before(observations), *state, allowed=allowed)
        return (self.after(output, allowed), following) if state else self.after(output, allowed)

    def before(self, observations: Tensor) -> Tensor:
        return observations

    def after(self, output: Any, allowed: Tensor | None) -> Any:
        return output

    def for_log(self, log: Log) -> Self:
        wrapper = copy.copy(self)
        wrapper._modules = {name: module for name, module in self._modules.items() if name != "policy"}
        wrapper.policy = bound(self.policy, log)
        return wrapper


class Declared(Wrapper):
    """A policy with the names of the features that it expects."""

    def __init__(self, policy: Any, features: list[str]) -> None:
        super().__init__(policy)
        self.features = features


class Restored(Wrapper):
    """Shows a policy on tensors the plain float32 of columns that the log stores as stand-ins."""

    is_portable = False  # it goes through NumPy

    def __init__(self, policy: Any, log: Log) -> None:
        super().__init__(policy)
        self.log = log

    def before(self, observations: Tensor) -> Tensor:
        return torch.from_numpy(self.log.restored(observations.cpu().numpy())).to(observations.device)

    def for_log(self, log: Log) -> Any:
        return bound(self.policy, log)


def _check_features(declared: Any, log: Log) -> None:
    if not isinstance(declared, list | tuple) or not all(isinstance(name, str) for name in declared):
        return  # a network may call its layers so
    own = log.as_policies_see().feature_names
    for index, (wanted, found) in enumerate(zip_longest(declared, own, fillvalue="nothing")):
        (column, _, category), (own_column, _, own_category) = wanted.partition("="), found.partition("=")
        if (column_key(column), category) != (column_key(own_column), own_category):
            raise InputError(
                printable(
                    f"A policy expects {wanted} as feature {index}, where the log has {found}. It declares "
                    f"{listed(declared)}, and the log has {listed(own)}. Pick them with --column obs=, or "
                    "write it as a policy on rows. For a group's values, give --by and the whole log."
                )
            )
