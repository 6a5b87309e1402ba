"""Reads the pickled policies of DOPE ("Benchmarks for Deep Off-Policy Evaluation") without running code."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import InputError
from datamodules.policies.network import NetworkPolicy

LOG_STD_RANGE = (-5.0, 2.0)  # as in DOPE's ONNX graphs; its example loader does not clamp
_MEND = "Only DOPE's pickles are read: load any other policy in a Python file, and give FILE.py:NAME."


def read_dope_policy(path: Path) -> NetworkPolicy:
    try:
        with path.open("rb") as file:
            return _network(_ArrayUnpickler(file).load())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{path}: not a whole DOPE policy ({type(error).__name__}: {error}). Copy or download it again."
        ) from error


def _network(content: Any) -> NetworkPolicy:
    def entry(key: str) -> Any:
        if not isinstance(content, dict) or key not in content:
            raise InputError(f"It has no entry '{key}'. {_MEND}")
        return content[key]

    def layer(*names: str) -> tuple[np.ndarray, np.ndarray]:
        weight, bias = ([entry(f"{name}/{part}") for name in names] for part in ("weight", "bias"))
        return np.concatenate(weight), np.concatenate(bias)

    layers = [layer("fc0")]
    while f"fc{len(layers)}/weight" in content:
        layers.append(layer(f"fc{len(layers)}"))
    return NetworkPolicy(
        [*layers, layer("last_fc", "last_fc_log_std")],
        entry("output_distribution"),
        activation=entry("nonlinearity"),
        log_std_range=LOG_STD_RANGE,
    )


def _number_type(name: str, *_: Any) -> np.dtype:
    dtype = np.dtype(name, copy=True)
    if dtype.kind not in "biuf":
        raise InputError(f"It holds an array of {dtype}, not of numbers. {_MEND}")
    return dtype


# Our own stand-ins for what NumPy's pickles call, so that a file chooses no argument of NumPy's internals.
_STAND_INS: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _number_type,
    "numpy._core.multiarray._reconstruct": lambda *_: np.empty(0),
    "numpy._core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
    "numpy._core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
        shape, order=order
    ),
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy.core.", "numpy._core.")
        if wanted not in _STAND_INS:
            raise InputError(f"It asks to run '{module}.{name}', which was refused. {_MEND}")
        return _STAND_INS[wanted]
