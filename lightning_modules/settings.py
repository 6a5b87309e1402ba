"""Makes an instance of a class from settings that a user typed."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

from jsonargparse import ArgumentError, ArgumentParser

from datamodules.errors import InputError, unknown

Instance = TypeVar("Instance")


def instantiate(kind: type[Instance], settings: Mapping[str, Any]) -> Instance:
    parser = ArgumentParser(exit_on_error=False)
    known = parser.add_class_arguments(kind, fail_untyped=False)
    for name in settings:
        if not known:
            raise InputError(f"{kind.__name__} has no settings, but was given '{name}'. Leave it out.")
        if name not in known:
            raise unknown(f"{kind.__name__} setting", str(name), known)
    try:
        parsed = parser.parse_object(dict(settings))
    except ArgumentError as error:
        raise InputError(f"{kind.__name__}: {one_line(str(error))}") from error
    return kind(**{name: parsed[name] for name in settings})


def one_line(complaint: str) -> str:
    """jsonargparse's complaint about a setting, without its tour of the types."""
    keys = re.findall(r'Parser key "([^"]+)"', complaint)
    expected = re.findall(r"Expected an? (?:<class ')?(?:typing\.)?([\w.]+(?:\[.*?\])?)", complaint)
    if not keys or not expected:
        return " ".join(complaint.split())
    kinds = " or ".join(dict.fromkeys(expected)).replace("NoneType", "null").replace("Literal", "one of ")
    return f"The setting {keys[-1]} has a value of the wrong kind. Give {kinds}."
