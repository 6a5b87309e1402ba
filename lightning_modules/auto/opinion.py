"""What one method says of every policy, and how two such opinions are joined."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_modules.auto import errors


@dataclass(frozen=True)
class Opinion:
    """A method that has no value for a policy gives it NaN.

    Args:
        fit_errors: Draws of the error that comes from the method and from the steps that it learned from.
        start_errors: Draws of the error that comes from the sample of start states.
        shares: By method, its weight in each value.
    """

    values: Tensor
    fit_errors: Tensor
    start_errors: Tensor
    shares: dict[str, Tensor]

    @classmethod
    def of(cls, name: str, values: Tensor, fit_errors: Tensor, start_errors: Tensor) -> "Opinion":
        values = values.cpu().double()
        has_value = values.isfinite() & (fit_errors + start_errors).isfinite().all(dim=0)
        return cls(values.where(has_value, torch.nan), fit_errors, start_errors, {name: has_value.double()})

    @property
    def doubt(self) -> Tensor:
        """The size of the fit's error."""
        return errors.size(self.fit_errors)

    def widened(self, amounts: Tensor, purpose: str, seed: int) -> "Opinion":
        """With one more error, of this size for each policy.

        Half its variance is shared, and half is each policy's own. Policies of one value get the same.
        """
        amounts = amounts.nan_to_num(nan=0.0).double() / math.sqrt(2)
        own = [
            errors.along(amount.view(1, 1), f"{purpose} {value:.5g}", seed)
            for amount, value in zip(amounts, self.values.tolist(), strict=True)
        ]
        shared = errors.along(amounts[None], purpose, seed)
        return replace(self, fit_errors=self.fit_errors + shared + torch.cat(own, dim=1))

    def mixed(self, other: "Opinion", weights: Tensor) -> "Opinion":
        """`other` gets these weights, or all the weight where only it has a value.

        Both come from one log, so their errors are not counted on to cancel.
        """
        weights = weights.nan_to_num(nan=0.0).where(self.values.isfinite(), 1.0)
        weights = weights.where(other.values.isfinite(), 0.0)

        def mix(first: Tensor, second: Tensor) -> Tensor:
            return ((1 - weights) * first).where(weights < 1, 0.0) + (weights * second).where(
                weights > 0, 0.0
            )

        fit_errors = mix(self.fit_errors, other.fit_errors)
        fit_errors *= (mix(self.doubt, other.doubt) / errors.size(fit_errors)).nan_to_num(nan=1.0)
        shares = {name: share * (1 - weights) for name, share in self.shares.items()}
        shares |= {name: share * weights for name, share in other.shares.items()}
        return Opinion(
            mix(self.values, other.values), fit_errors, mix(self.start_errors, other.start_errors), shares
        )


def precision_share(one: Opinion, other: Opinion) -> Tensor:
    """The weights of `one`, if each weighs by the inverse of its squared doubt."""
    return other.doubt**2 / (one.doubt**2 + other.doubt**2)


def refereed(fitted: Opinion, referee: Opinion, seed: int) -> Opinion:
    """A noisy method with no bias gets weight only as far as it shows the fitted value to be wrong."""
    bias = errors.beyond_noise(referee.values - fitted.values, referee.doubt, sigmas=2.5).nan_to_num(nan=0.0)
    return fitted.widened(bias, "refereed", seed).mixed(referee, bias**2 / (bias**2 + referee.doubt**2))
