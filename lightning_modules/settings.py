"""A class's settings, which are its constructor's arguments: checks them, and remembers them."""

import re
from collections.abc import Mapping
from functools import cache
from inspect import Parameter, Signature, signature
from typing import Any, Self, TypeVar

import numpy as np
from jsonargparse import ArgumentError, ArgumentParser

from datamodules.errors import InputError, unknown

Instance = TypeVar("Instance")


class _InitSignature:
    """Gives a class the signature of its `__init__`. Python 3.11.2 would take a base's `__new__`."""

    def __get__(self, instance: object, owner: Any) -> Signature | None:
        own = signature(owner.__init__)
        return own.replace(parameters=list(own.parameters.values())[1:]) if instance is None else None


class RemembersArguments:
    """Keeps its constructor's arguments, whether or not a subclass calls `save_hyperparameters`."""

    __signature__ = _InitSignature()
    _constructor_call: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        instance = super().__new__(cls)
        object.__setattr__(instance, "_constructor_call", (positional, keywords))
        return instance


def changed_arguments(instance: RemembersArguments) -> dict[str, Any]:
    """Return the arguments that it was made with, by name, less those at its own constructor's defaults."""
    positional, keywords = instance._constructor_call
    defaults = own_defaults(type(instance))
    given = dict(zip(declared_settings(type(instance)), positional, strict=False)) | keywords
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in given.items()
        if name not in defaults or plain(value) != plain(defaults[name])
    }


def own_defaults(kind: type) -> dict[str, Any]:
    """Return the defaults in a class's signature. It may hand its bases others than they declare."""
    parameters = signature(kind).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not Parameter.empty}


def declared_settings(kind: type) -> dict[str, tuple[type, Parameter]]:
    """Return each argument of a class's constructor and of its bases', with the class that declares it."""
    declared: dict[str, tuple[type, Parameter]] = {}
    for owner in (each for each in kind.__mro__ if "__init__" in vars(each)):
        for parameter in list(signature(vars(owner)["__init__"]).parameters.values())[1:]:
            if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                declared.setdefault(parameter.name, (owner, parameter))
    return declared


def takes(kind: type, name: str) -> bool:
    """Return whether a class takes this setting, perhaps through `**kwargs` that it hands to a base."""
    parameters = signature(kind).parameters
    takes_keywords = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
    return name in parameters or (takes_keywords and name in _resolved_names(kind))


@cache
def _resolved_names(kind: type) -> list[str]:
    return ArgumentParser().add_class_arguments(kind, fail_untyped=False)


def is_storable(value: Any) -> bool:
    """Return whether a checkpoint that holds this value still opens with `weights_only`."""
    if type(value) in (list, tuple, dict):
        return all(map(is_storable, value.items() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)


def plain(value: Any) -> Any:
    """Return settings as YAML and JSON hold them."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float | str) else repr(value)


def instantiate(kind: type[Instance], settings: Mapping[str, Any]) -> Instance:
    """Return an instance of a class, once the settings' names and types are checked."""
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
    """Shorten jsonargparse's complaint about a setting to its name and the types that it takes."""
    keys = re.findall(r'Parser key "([^"]+)"', complaint)
    expected = re.findall(r"Expected an? (?:<class ')?(?:typing\.)?([\w.]+(?:\[.*?\])?)", complaint)
    if not keys or not expected:
        return " ".join(complaint.split())
    kinds = " or ".join(dict.fromkeys(expected)).replace("NoneType", "null").replace("Literal", "one of ")
    return f"The setting {keys[-1]} has a value of the wrong kind. Give {kinds}."
