"""The discount and the horizon, which together say what a value sums."""

from numbers import Integral, Real
from typing import Any

from datamodules.errors import InputError

LONGEST_HORIZON = 1_000_000


def check_discount(gamma: object, horizon: object) -> None:
    if horizon is not None and not (isinstance(horizon, Integral) and 1 <= int(horizon) <= LONGEST_HORIZON):
        raise InputError(
            f"horizon is {horizon!r}. Give a whole number of steps from 1 to {LONGEST_HORIZON:,}."
        )
    is_number = isinstance(gamma, Real) and not isinstance(gamma, bool)
    if not is_number or not (0 <= gamma < 1 or (gamma == 1 and horizon is not None)):  # type: ignore[operator]
        raise InputError(f"gamma is {gamma!r}. Give a discount in [0, 1), such as 0.99, or 1 with a horizon.")


def total_weight(gamma: float, steps: Any) -> Any:
    """The sum of γᵗ over a number of steps, or over each of an array of them; over all steps for None."""
    if steps is None:
        return 1 / (1 - gamma)
    return steps if gamma == 1 else (1 - gamma**steps) / (1 - gamma)
