"""What can be wrong with a policy file, whatever its format."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from datamodules.errors import InputError

MAX_POLICY_BYTES = 2**30
WRAP_IT = "Load it in a Python file, and give FILE.py:NAME."


class PassedOver(InputError):
    """The file is not damaged, but it is no policy that may be loaded. A folder goes on without it."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}. Name a file that can be read.") from error
    except Exception as error:  # libraries meet damage with errors of every kind
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise InputError(f"{path}: It is damaged or cut short ({cause}). Copy or save it again.") from error


def check_size(size: int) -> None:
    if size > MAX_POLICY_BYTES:
        raise InputError(f"It holds {size:,} bytes, and a policy's limit is {MAX_POLICY_BYTES:,}. {WRAP_IT}")
