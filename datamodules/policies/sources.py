"""From what a user types to policies: `[NAME=]SOURCE[,OPTION...]`."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from datamodules.errors import InputError, unknown
from datamodules.files.text import natural_order
from datamodules.log import Log
from datamodules.policies.binding import Declared, as_policy, bound
from datamodules.policies.candidate import Policy
from datamodules.policies.faults import NotAPolicy
from datamodules.policies.formats import PROGRAM_SUFFIXES, read_policy
from datamodules.policies.outputs import Interpreted
from datamodules.policies.programs import load_callable, load_name
from datamodules.policies.variations import Varied, uniform_policy
from datamodules.progress import progress

__all__ = ["bound", "load_callable", "load_policies", "load_policy"]

MAX_FOLDER_POLICIES = 1_000
_CHECKPOINT_SUFFIXES = (".safetensors", ".zip", ".onnx", ".pkl", ".pth", ".d3", *PROGRAM_SUFFIXES)
_OPTIONS = {
    "greedy": bool,
    "epsilon": float,
    "noise": float,
    "output": str,
    "vecnormalize": str,
    "programs": bool,
    "frame": bool,
    "features": str,
}


def load_policy(
    source: str | os.PathLike | Policy | Any,
    log: Log | None = None,
    *,
    greedy: bool = False,
    epsilon: float = 0.0,
    noise: float = 0.0,
    output: str | None = None,
    vecnormalize: str | os.PathLike | None = None,
    programs: bool | None = None,
    frame: bool = False,
    features: str | Sequence[str] | None = None,
) -> Policy:
    """Load one policy: a file, `FILE.py:NAME`, `package.module:NAME`, `uniform` or a callable.

    Args:
        log: The log that it will be evaluated on. `uniform` and tables need it, and so does `epsilon` for
            a policy that returns bare actions. Its bounds clip `noise`, if the policy has none.
        greedy: Take the likeliest action, or the Gaussian's mean.
        epsilon: The chance of a uniform draw among the allowed actions, or within the actions' bounds.
        noise: The standard deviation of Gaussian noise on a deterministic policy's continuous actions.
        output: What a network returns: actions, logits, probabilities, q_values, gaussian or tanh_gaussian.
        vecnormalize: The file of a Stable-Baselines3 agent's observation statistics, or "none".
        programs: Whether a TorchScript or `torch.export` file may run. By default, if its suffix is theirs.
        frame: It is a policy on rows, which takes a DataFrame with the log's own columns.
        features: The names of the features that it expects, in a list or joined by '+'.
    """
    space, policy = log.action_space if log else None, source
    if isinstance(source, str | os.PathLike):
        text = os.fspath(source)
        if _is_program(text):
            policy = load_name(text)
        elif frame:
            raise InputError(f"{text}: 'frame' is for a Python function or predictor. Give FILE.py:NAME.")
        elif text == "uniform" and not Path(text).is_file():
            if space is None:
                raise InputError("The uniform policy needs the log's actions. Give load_policy the log.")
            policy = uniform_policy(space)
        else:
            path = _file(text)
            programs = path.suffix.lower() in PROGRAM_SUFFIXES if programs is None else programs
            policy, output, vecnormalize = read_policy(path, log, programs, output, vecnormalize), None, None
    policy = as_policy(policy)
    if isinstance(policy, type):
        raise InputError(f"{source}: This is a class. Make an instance of it, and give that.")
    if not callable(policy) and not hasattr(policy, "for_log"):
        raise InputError(
            f"A {type(policy).__name__} is no policy. Give a path, a callable or a fitted predictor."
        )
    if frame:
        from datamodules.policies.rows import RowPolicy  # pandas is slow to import

        if hasattr(policy, "initial_state") or output:
            raise InputError("'frame' is not for a policy with memory, or one with 'output'. Leave it out.")
        policy = policy if isinstance(policy, RowPolicy) else RowPolicy(policy)
    if vecnormalize is not None:
        raise InputError(f"{source}: 'vecnormalize' is for Stable-Baselines3's zips. Leave it out.")
    policy = Interpreted(policy, output) if output else policy
    if features is not None:
        policy = Declared(policy, features.split("+") if isinstance(features, str) else list(features))
    policy = Varied(policy, space, greedy, epsilon, noise) if greedy or epsilon or noise else policy
    return policy if log is None else bound(policy, log)


def load_policies(sources: Sequence[str], log: Log | None = None) -> dict[str, Policy]:
    """Load policies by name, in the order given. A source's options are `load_policy`'s keywords."""
    found = [each for text in sources for each in _load_source(text, log)]
    short_names = [name for name, _, _ in found]
    policies = {}
    for name, long_name, policy in found:
        name = name if short_names.count(name) == 1 else long_name
        if name in policies:
            raise InputError(f"Two policies are named '{name}'. Give each its own, with NAME=SOURCE.")
        policies[name] = policy
    return policies


def _load_source(text: str, log: Log | None) -> Iterator[tuple[str, str, Policy]]:
    """Yield each policy of a source, after its name and a longer one for the case of a clash."""
    name, source, typed = _split(text)
    options = dict(_option(text, each) for each in typed)
    ending = "".join(f",{each}" for each in typed if each.startswith(("greedy", "epsilon", "noise")))
    path = Path(source).expanduser()
    if source == "uniform" or not os.path.isdir(path):  # noqa: PTH112 (false for a name that is too long)
        short = source.rpartition(":")[2] if _is_program(source) else path.stem
        yield name or short + ending, name or source + ending, load_policy(source, log, **options)
        return
    policies = _load_folder(path, log, {"programs": False} | options)
    stems = [file.with_suffix("") for file in policies]
    for (file, policy), stem in zip(policies.items(), stems, strict=True):
        own = (stem if stems.count(stem) == 1 else file).relative_to(path).as_posix()
        names = [f"{name}/{own}"] * 2 if name else [own + ending, f"{path / own}{ending}"]
        yield names[0], names[1], policy


def _load_folder(folder: Path, log: Log | None, options: dict[str, Any]) -> dict[Path, Policy]:
    files: list[Path] = []
    for place, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name != "__MACOSX"]
        shown = (Path(place, name) for name in names if name[0] != ".")
        files += [file for file in shown if file.suffix.lower() in _CHECKPOINT_SUFFIXES]
        if len(files) > MAX_FOLDER_POLICIES:
            raise InputError(f"{folder}: It has over {MAX_FOLDER_POLICIES:,} checkpoints. Name a part of it.")
    policies, passed = {}, []
    for file in sorted(files, key=lambda file: natural_order(str(file))):
        try:
            policies[file] = load_policy(file, log, **options)
        except NotAPolicy as reason:
            passed += [] if re.search(r"vec_?normalize|replay_buffer", file.name) else [reason]
    if not policies:
        fix = passed[0] if passed else f"Give a folder of {', '.join(_CHECKPOINT_SUFFIXES[:5])} or .pt files."
        raise InputError(f"{folder}: No policy was loaded from this folder. {fix}")
    for each in passed:
        progress.warning("Left out %s", each)
    return policies


def _split(text: str) -> tuple[str, str, list[str]]:
    """Split into name, source and options. A path may hold `=` and `,` too: `lr=0.1,seed=2/a.zip`."""
    rest, options = text, list[str]()
    while True:
        name, equals, source = rest.partition("=")
        is_path = "/" in name and not (source == "uniform" or _is_on_disk(source) or _is_module(source))
        if _is_on_disk(rest) or not equals or "," in name or is_path:
            name, source = "", rest
        head, _, last = rest.rpartition(",")
        if _is_on_disk(source) or not head or not re.fullmatch(r"\s*[\w-]+(=.*)?", last):
            break
        rest, options = head, [last.strip(), *options]
    if not source:
        raise InputError(f"'{text}' gives no policy. Write NAME=SOURCE, or SOURCE alone.")
    return name, source, options


def _option(text: str, option: str) -> tuple[str, Any]:
    key, equals, value = option.partition("=")
    if key not in _OPTIONS:
        raise InputError(f"{text}: No such file, or: {unknown('policy option', key, _OPTIONS)}")
    kind = _OPTIONS[key]
    if bool(equals) == (kind is bool) or (equals and not value):
        raise InputError(f"{text}: Write ',{key}{'' if kind is bool else '=VALUE'}'.")
    try:
        return key, True if kind is bool else kind(value)
    except ValueError:
        raise InputError(f"{text}: {key} is '{value}'. Give a number, such as 0.1.") from None


def _file(source: str) -> Path:
    path = Path(source).expanduser()
    if path.suffix == ".py":
        raise InputError(f"{source}: Which of its names is the policy? Write {source}:NAME.")
    if not _exists(source):
        raise InputError(
            f"{source}: No such file. Give a policy file, a folder, FILE.py:NAME, module:NAME or uniform."
        )
    if path.is_dir():
        raise InputError(f"{source}: This is a folder, where one policy is wanted. Name a file in it.")
    return path


def _is_program(source: str) -> bool:
    is_file = source.lower().endswith(_CHECKPOINT_SUFFIXES) or _exists(source)
    return not is_file and re.fullmatch(r".+:[\w.]*", source) is not None


def _is_module(source: str) -> bool:
    return re.fullmatch(r"[\w.]+:[\w.]+", source) is not None


def _is_on_disk(source: str) -> bool:
    return _exists(source) or (_is_program(source) and _exists(source.rpartition(":")[0]))


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 (pathlib raises for odd names)
