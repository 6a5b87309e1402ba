"""Our policy file: a network's tensors as safetensors, with a JSON description in the metadata."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch

from datamodules.errors import InputError, reading
from datamodules.files.storage import write_bytes
from datamodules.policies.faults import USE_PYTHON, NotAPolicy
from datamodules.policies.network import NetworkPolicy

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
        write_bytes(Path(path), content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from error


def read_policy_file(path: Path) -> NetworkPolicy:
    with reading(path), safetensors.safe_open(path, "pt") as file:
        if METADATA_KEY not in (metadata := file.metadata() or {}):
            raise NotAPolicy(f"It holds weights, but save_policy did not write how they act. {USE_PYTHON}")
        description = json.loads(metadata[METADATA_KEY])
        if description["version"] > FORMAT_VERSION:
            raise InputError(
                f"Its format is version {description['version']}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade ope-bench."
            )
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        policy = NetworkPolicy.from_state(description["settings"], tensors)
        if description["fingerprint"] != policy.fingerprint:
            raise InputError("Its content does not match its fingerprint. Copy or save it again.")
        return policy
