"""From what a user types to policies: `FILE.py:NAME`, `package.module:NAME`, a policy file or a folder."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from datamodules.errors import InputError
from datamodules.policies.candidate import Policy
from datamodules.policies.dope import read_dope_policy
from datamodules.policies.file import read_policy_file
from datamodules.policies.programs import load_callable

__all__ = ["load_callable", "load_policies", "load_policy"]

READERS = {".safetensors": read_policy_file, ".pkl": read_dope_policy}
_KINDS = " or ".join(READERS)


def load_policy(source: str | os.PathLike) -> Policy:
    """One policy, from a policy file, `FILE.py:NAME` or `package.module:NAME`."""
    source = os.fspath(source)
    if _is_program(source):
        return load_callable(source)
    path = Path(source).expanduser()
    if path.suffix == ".py":
        raise InputError(f"{source}: which of its names is the policy? Write {source}:NAME.")
    if not path.exists():
        raise InputError(
            f"{source}: no such file. Give a {_KINDS} file, a folder of them, FILE.py:NAME or module:NAME."
        )
    if path.is_dir():
        raise InputError(f"{source}: a folder, where one policy is wanted. Name a file in it.")
    if path.suffix.lower() not in READERS:
        raise InputError(
            f"{source}: not a policy file ({_KINDS}). Load it in a Python file, and give FILE.py:NAME."
        )
    return READERS[path.suffix.lower()](path)


def load_policies(sources: Sequence[str]) -> dict[str, Policy]:
    """Policies by name, in the order given, from sources of the form `[NAME=]SOURCE`."""
    named: dict[str, str] = {}
    for name, source in (pair for text in sources for pair in _named_sources(text)):
        if name in named:
            raise InputError(
                f"{named[name]} and {source} are both named '{name}'. Name one of them with NAME=SOURCE."
            )
        named[name] = source
    return {name: load_policy(source) for name, source in named.items()}


def _named_sources(text: str) -> Iterator[tuple[str, str]]:
    name, source = _split_name(text)
    path = Path(source).expanduser()
    if not path.is_dir():
        yield name or (source.rpartition(":")[2] if _is_program(source) else path.stem), source
        return
    files = [file for file in path.iterdir() if file.suffix.lower() in READERS and file.name[0] != "."]
    if not files:
        raise InputError(f"{source}: no {_KINDS} file is in this folder. Give the folder that holds them.")
    for file in sorted(files, key=_natural_order):
        yield f"{name}/{file.stem}" if name else file.stem, str(file)


def _split_name(text: str) -> tuple[str, str]:
    """An `=` may also be part of a path, as in `runs/lr=0.1/policy.safetensors`."""
    name, equals, source = text.partition("=")
    is_path = _exists(text) or (_is_program(text) and _exists(text.rpartition(":")[0]))
    if not equals or is_path or "/" in name:
        name, source = "", text
    if not source:
        raise InputError(f"'{text}' gives no policy. Write NAME=SOURCE, or SOURCE alone.")
    return name, source


def _is_program(source: str) -> bool:
    is_file = Path(source).suffix.lower() in READERS or _exists(source)
    return not is_file and re.fullmatch(r".+:[\w.]*", source) is not None


def _exists(text: str) -> bool:
    return Path(text).expanduser().exists()


def _natural_order(path: Path) -> list[int | str]:
    """`step_2` comes before `step_10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
