"""Reads what a network returns as actions or as a distribution. Where that is in doubt, the user says."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Independent, Normal

from datamodules.deferred import check
from datamodules.errors import InputError, unknown
from datamodules.policies.binding import Wrapper
from datamodules.policies.tanh_normal import TanhNormal

KINDS = ("actions", "logits", "probabilities", "q_values", "gaussian", "tanh_gaussian")
SUM_TOLERANCE = 0.01  # for probabilities that were rounded
_NAMES = {  # outputs that say what they are, in the order of preference
    "logits": "logits",
    "probs": "probabilities",
    "probabilities": "probabilities",
    "action": "actions",
    "actions": "actions",
    "q_values": "q_values",
}


class Interpreted(Wrapper):
    """A policy from a network that returns a tensor, or several in a tuple or a dict."""

    def __init__(self, network: Callable[..., Any], kind: str | None) -> None:
        super().__init__(network)
        if kind not in (None, *KINDS):
            raise unknown("output", str(kind), KINDS)
        self.kind = kind

    def after(self, output: Any, allowed: Tensor | None) -> Distribution | Tensor:
        outputs = _by_name(output)
        named = next((name for name in _NAMES if name in outputs and self.kind in (None, _NAMES[name])), None)
        if named is None and self.kind is None and len(outputs) > 1:
            raise InputError(
                f"It has {len(outputs)} outputs. Say what they are with ',output=' and: {', '.join(KINDS)}."
            )
        kind, first = (_NAMES[named], outputs[named]) if named else (self.kind, next(iter(outputs.values())))
        if kind == "logits":
            return Categorical(logits=first, validate_args=False)
        if kind == "probabilities":
            are_wrong = (first < 0).any(dim=-1) | ((first.sum(dim=-1) - 1).abs() > SUM_TOLERANCE)
            fault = "Its outputs are no probabilities that sum to 1. Try ',output=logits'."
            check(~are_wrong, lambda: InputError(fault))
            return Categorical(probs=first, validate_args=False)
        if kind == "q_values":
            values = first if allowed is None else first.where(allowed.reshape(first.shape), -torch.inf)
            return values.argmax(dim=-1).where(~first.isnan().any(dim=-1), torch.nan)
        return _gaussian(outputs, kind) if kind in ("gaussian", "tanh_gaussian") else first


def _by_name(outputs: Any) -> dict[str, Tensor]:
    if isinstance(outputs, Tensor):
        outputs = [outputs]
    if not isinstance(outputs, Mapping | tuple | list):
        raise InputError(f"It returns a {type(outputs).__name__}, and not tensors. Leave out ',output='.")
    pairs = outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs)
    return {str(name).lower(): torch.as_tensor(output) for name, output in pairs}


def _gaussian(outputs: dict[str, Tensor], kind: str) -> Distribution:
    names = ["mean", "log_std"] if outputs.keys() >= {"mean", "log_std"} else list(outputs)
    if len(names) > 2 or (len(names) == 2 and _are_misnamed(*names)):
        raise InputError(
            f"Its outputs are {', '.join(names)}. Give two, the means and then the log standard deviations, "
            "or name those 'mean' and 'log_std'."
        )
    mean, log_std = map(outputs.__getitem__, names) if len(names) == 2 else outputs[names[0]].chunk(2, dim=-1)
    if kind == "gaussian":
        return Independent(Normal(mean, log_std.exp(), validate_args=False), 1, validate_args=False)
    ones = mean.new_ones(mean.shape[-1])
    return TanhNormal(mean, log_std.exp(), -ones, ones)


def _are_misnamed(mean: str, log_std: str) -> bool:
    """Return whether two outputs' names show that they are not a mean and a log standard deviation."""
    rest = re.sub("log_?(std|sigma|scale)", "", log_std)
    return re.search(r"std|sigma|scale(?!d)|var", f"{mean} {rest}") is not None
