"""Checks on tensors that a loop can put off, since reading each verdict makes the host wait for a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

Check = tuple[Tensor, Callable[[], Exception]]  # whether it passed, and the error if not

_pending: ContextVar[list[Check] | None] = ContextVar("pending checks", default=None)


def check(holds: Tensor, error: Callable[[], Exception]) -> None:
    """Raise `error()` unless every entry holds: now, or later if checks are being deferred."""
    if (pending := _pending.get()) is not None:
        pending.append((holds.all(), error))
    elif not holds.all():
        raise error()


def finite(values: Tensor, error: Callable[[], Exception]) -> Tensor:
    """Check that the values are finite. Until the error is raised, 1 stands in for those that are not."""
    check(values.isfinite(), error)
    return values if _pending.get() is None else values.nan_to_num(1.0, 1.0, 1.0)


@contextmanager
def deferring(pending: list[Check]) -> Iterator[None]:
    """Add the checks to `pending`, for `settle`."""
    token = _pending.set(pending)
    try:
        yield
    finally:
        _pending.reset(token)


def settle(pending: list[Check]) -> None:
    """Raise the error of the first check that failed, and empty the list."""
    while pending:
        passed, error = pending.pop(0)
        if not passed:
            raise error()
