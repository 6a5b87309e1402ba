"""Our policy file: a network's tensors as safetensors, with a JSON description in the metadata."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from datamodules.errors import InputError
from datamodules.policies.network import NetworkPolicy
from datamodules.storage import replacing

FORMAT_VERSION = 1
METADATA_KEY = "ope_bench_policy"


def save_policy(policy: NetworkPolicy, path: str | os.PathLike, notes: dict[str, Any] | None = None) -> None:
    """Write a policy file, whole or not at all. `notes` say where it came from, and change nothing."""
    description = {
        "version": FORMAT_VERSION,
        "settings": policy.settings,
        "fingerprint": policy.fingerprint,
        "notes": notes or {},
    }
    tensors = {name: tensor.cpu() for name, tensor in policy.state_dict().items()}
    content = safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(description)})
    try:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error


def read_policy_file(path: Path) -> NetworkPolicy:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path}: not a whole safetensors file ({error}). Copy or save it again.") from error
    if METADATA_KEY not in metadata:
        raise InputError(
            f"{path}: its metadata has no '{METADATA_KEY}', so it holds weights but does not say how they "
            "act. Write it with save_policy, or load it in a Python file and give FILE.py:NAME."
        )
    try:
        description = json.loads(metadata[METADATA_KEY])
        if description["version"] > FORMAT_VERSION:
            raise InputError(
                f"Its format is version {description['version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade ope-bench."
            )
        policy = NetworkPolicy.from_state(description["settings"], tensors)
        if description.get("fingerprint", policy.fingerprint) != policy.fingerprint:
            raise InputError("Its content does not match its fingerprint. Copy or save it again.")
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path}: its description does not fit its tensors ({type(error).__name__}: {error}). "
            "Save it again with save_policy."
        ) from error
    return policy
