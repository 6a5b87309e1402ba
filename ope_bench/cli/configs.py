"""Turns shipped names and a checkpoint's stored config into arguments that Lightning's CLI understands."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.errors import InputError
from ope_bench import conf_files
from ope_bench.checkpoints import read_checkpoint

CONFIG_KEY = "ope_bench_config"


def expanded(arguments: Sequence[str]) -> list[str]:
    """A checkpoint's config comes first, so that what was typed overrides it."""
    return [*_from_checkpoint(arguments), *_with_paths(arguments)]


def _with_paths(arguments: Sequence[str]) -> list[str]:
    resolved: list[str] = []
    for argument in arguments:
        resolved += argument.split("=", 1) if argument.startswith(("-c=", "--config=")) else [argument]
        if resolved[-2:-1] in (["-c"], ["--config"]):
            resolved[-1] = str(_config_path(resolved[-1]))
    return resolved


def _config_path(given: str) -> Path:
    if Path(given).is_file():
        conf_files.read(Path(given))  # names the line of a fault
        return Path(given)
    kind, _, name = given.removesuffix(".yaml").partition("/")
    if not (name and conf_files.shipped(kind)):
        raise InputError(f"{given}: no such file. Give a YAML file, task/NAME or estimator/NAME.")
    return conf_files.find(kind, name)


def _from_checkpoint(arguments: Sequence[str]) -> list[str]:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--ckpt_path", nargs="?")
    finder.add_argument("-c", "--config", "--model", dest="named_again", nargs="?")
    found = finder.parse_known_args(arguments)[0]
    if not found.ckpt_path:
        return []
    path = Path(found.ckpt_path)
    stored = read_checkpoint(path).get(CONFIG_KEY)
    config: dict[str, Any] = {"trainer": {"default_root_dir": str(path.parent)}}
    for key, is_harmless in (("data", _names_no_program), ("model", _is_built_in)):
        try:
            if is_harmless(stored[key]) and "${" not in json.dumps(stored[key]):  # type: ignore[index]
                config[key] = stored[key]  # type: ignore[index]
        except (KeyError, TypeError):
            pass
        if key not in config and not found.named_again:
            raise InputError(
                f"{path}: its '{key}' is missing, or names code that is not ope-bench's own, which a "
                "checkpoint may not run. Name it again, with the -c files or the --model of the fit."
            )
    return ["--config", json.dumps(config)]


def _is_built_in(model: dict[str, Any]) -> bool:
    is_ours = str(model["class_path"]).startswith("lightning_modules.")
    return is_ours and "class_path" not in json.dumps(model["init_args"])


def _names_no_program(data: dict[str, Any]) -> bool:
    return ":" not in data["task"]["simulator"] + data["task"]["ending_rule"]
