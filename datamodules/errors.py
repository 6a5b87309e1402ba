"""The one error that means "the input or the call is wrong", and helpers that word it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """Wrong input. The message names the file, the place and the mend; the command exits with status 2."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest known one."""
    names = sorted(known)
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return InputError(f"Unknown {kind} '{name}'. {hint}Choose from: {', '.join(names)}.")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs the package '{module}' ({error}). "
            f"Install ope-bench's extra '{extra}': in a clone, pip install '.[{extra}]'."
        ) from error
