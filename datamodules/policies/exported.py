"""Exported networks: ONNX graphs, and TorchScript and `torch.export` files, which are programs."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from datamodules.errors import InputError, import_extra, reading
from datamodules.policies.faults import USE_PYTHON, NotAPolicy, check_size

_ONNX_TYPES = {"float": "float32", "double": "float64"}
STATE_NAME = re.compile(r"hidden|memory|recurrent|lstm|gru|rnn|state_in|^[hc]([_x0-9]|$)", re.I)
NO_STATE = re.compile(r"noise|eps|mask|action|reward|start|done|obs|goal|determin", re.I)
DIRECTION = re.compile(r"^(next|new|prev|in|out)_|_?(in|out)(put)?s?(?=_|[0-9]|$)|_(next|new|prev)$")


@dataclass(frozen=True)
class Exported:
    """Feeds a network the type and shape that it was exported for, a fixed batch size included."""

    network: Callable[..., Any]
    shape: Sequence[Any]  # of its input; a size that is not an int may vary
    dtype: torch.dtype

    def __call__(self, observations: Tensor, *state: Tensor) -> Any:
        batch, *row = self.shape or (None,)
        inputs, count = observations.to(self.dtype), len(observations)
        if self.shape and len(row) <= 1 and all(isinstance(size, int) for size in row):
            inputs = inputs.reshape(count, *row)
        elif state and len(row) == inputs.ndim:  # a sequence of one step
            inputs = inputs[:, None]
        if not isinstance(batch, int):
            return self.network(inputs, *state)
        check_size(batch * inputs[0].nbytes)
        padded = torch.arange(count + -count % batch, device=inputs.device).clamp(max=count - 1)
        outputs = [self.network(*(each[rows] for each in (inputs, *state))) for rows in padded.split(batch)]
        return tree_map(lambda *parts: _joined(parts, batch)[:count], *outputs)


@dataclass(frozen=True)
class Recurrent:
    """A policy with memory, from a network that takes a state and returns the next. It starts from zeros."""

    network: Exported
    zeros: Sequence[Tensor]  # each part of one episode's state

    def initial_state(self, observations: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.expand(len(observations), *part.shape).clone() for part in self.zeros)

    def __call__(self, observations: Tensor, state: tuple[Tensor, ...]) -> Any:
        return self.network(observations, *state)


def _joined(parts: tuple[Tensor, ...], batch: int) -> Tensor:
    is_squeezed = batch == 1 and parts[0].shape[:1] != (1,)
    return torch.stack(parts) if is_squeezed else torch.cat(parts)


def read_onnx_policy(path: Path) -> tuple[Exported | Recurrent, str | None]:
    """Return the network, and the kind of its output if it is one of DOPE's Gaussian samplers."""
    with reading(path):
        runtime = import_extra("onnxruntime", "onnx", "An ONNX policy")
        settings = runtime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, torch.get_num_threads()
        session = runtime.InferenceSession(path, settings, ["CPUExecutionProvider"], enable_fallback=False)
        source, *others = session.get_inputs()
        names = [output.name for output in session.get_outputs()]
        is_sampler = [each.name for each in others] == ["noise"] and names == ["action", "mean", "log_std"]
        if others and not is_sampler:
            return _recurrent(session), None

        def network(inputs: Tensor, noise: float = 0) -> dict[str, Tensor]:
            feed = {each.name: np.full((len(inputs), each.shape[1]), noise, np.float32) for each in others}
            outputs = session.run(None, feed | {source.name: inputs.contiguous().numpy()})
            return dict(zip(names, map(torch.from_numpy, outputs), strict=True))

        exported = Exported(network, source.shape, _torch_type(source))
        if not is_sampler:
            return exported, None
        check_size(4 * (source.shape[1] + others[0].shape[1]))
        action, mean, log_std = network(torch.zeros(1, source.shape[1]), noise=1).values()
        drawn = mean + log_std.exp()
        for kind, expected in (("gaussian", drawn), ("tanh_gaussian", drawn.tanh())):
            if torch.allclose(action, expected, atol=1e-5):
                return exported, kind
        raise InputError(
            f"Its action is no Gaussian draw from its mean and log_std, nor tanh of one. {USE_PYTHON}"
        )


def _recurrent(session: Any) -> Recurrent:
    """Pair each input beside the observations with the output that is its next value."""
    source, *states = sorted(session.get_inputs(), key=lambda each: bool(STATE_NAME.search(each.name)))
    outputs = {output.name: output for output in session.get_outputs()}
    by_stem = {DIRECTION.sub("", name.lower()): name for name in outputs}
    nexts = [by_stem.get(DIRECTION.sub("", each.name.lower()), "") for each in states]
    if "" in nexts or len(set(nexts)) < len(nexts):
        nexts = [] if any(NO_STATE.search(each.name) for each in states) else list(outputs)[-len(states) :]
    ranks = [len(outputs[name].shape) for name in nexts]
    are_sized = all(sum(not isinstance(size, int) for size in each.shape) <= 1 for each in states)
    if len(outputs) <= len(states) or ranks != [len(each.shape) for each in states] or not are_sized:
        given = ", ".join(each.name for each in (source, *states))
        raise NotAPolicy(
            f"Its inputs are {given}, and a policy takes observations and its state. {USE_PYTHON}"
        )
    axes = [_batch_axis(each.shape, source.shape[0]) for each in states]

    def network(inputs: Tensor, *state: Tensor) -> tuple[dict[str, Tensor], tuple[Tensor, ...]]:
        arrays = {source.name: inputs.contiguous().numpy()}
        for each, part, axis in zip(states, state, axes, strict=True):
            arrays[each.name] = part.movedim(0, axis).contiguous().numpy()
        answers = dict(zip(outputs, map(torch.from_numpy, session.run(None, arrays)), strict=True))
        following = tuple(answers.pop(name).movedim(axis, 0) for name, axis in zip(nexts, axes, strict=True))
        if inputs.ndim == 3:  # a sequence of one step
            answers = {
                name: answer.squeeze(1) if answer.ndim == 3 else answer for name, answer in answers.items()
            }
        return answers, following

    shapes = [each.shape[:axis] + each.shape[axis + 1 :] for each, axis in zip(states, axes, strict=True)]
    check_size(8 * sum(map(math.prod, shapes)))
    zeros = [torch.zeros(shape, dtype=_torch_type(each)) for each, shape in zip(states, shapes, strict=True)]
    batch = states[0].shape[axes[0]]
    is_time_first = len(source.shape) == 3 and source.shape[1] == batch != source.shape[0]
    return Recurrent(
        Exported(network, [1 if is_time_first else batch, *source.shape[1:]], _torch_type(source)), zeros
    )


def _batch_axis(shape: Sequence[Any], batch: Any) -> int:
    """Return a state's free axis, else the second of an LSTM's (layers, batch, size), else the first."""
    free = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    return free[0] if free else int(len(shape) == 3 and shape[1] in (1, batch))


def _torch_type(tensor: Any) -> torch.dtype:
    number = tensor.type.removeprefix("tensor(").removesuffix(")")
    return getattr(torch, _ONNX_TYPES.get(number, number))


def read_torchscript_policy(path: Path) -> Callable[[Tensor], Any]:
    from torch.jit._serialization import load  # torch 2.16 has no `torch.jit.load`

    with reading(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*torch\.jit\.load")  # that it is deprecated
        module = load(path, map_location="cpu").eval()
    return lambda observations: module(observations)  # hides the module, whose traced constants cannot move


class Program(nn.Module):
    """The content of a `torch.export` file. Its graph names a device, so it is loaded again for each."""

    is_portable = True

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.place = nn.Buffer(torch.empty(0))
        self.network_on = cache(partial(_load_program, content))  # its copies share this
        self.network_on(self.place.device)

    def forward(self, observations: Tensor) -> Any:
        return self.network_on(self.place.device)(observations)


def read_export_policy(path: Path) -> Program:
    with reading(path):
        try:
            return Program(path.read_bytes())
        except (AssertionError, RuntimeError) as error:
            if _names_a_gpu(path):
                raise InputError(
                    "It was saved on a GPU, and none is here. Export it from the CPU."
                ) from error
            raise


def _load_program(content: bytes, device: torch.device) -> Exported:
    from torch.export.passes import move_to_device_pass  # slow to import

    program = move_to_device_pass(torch.export.load(io.BytesIO(content)), device)
    wanted = program.graph_signature.user_inputs
    if len(wanted) != 1:
        raise NotAPolicy(f"It has {len(wanted)} inputs, and a policy takes observations alone. {USE_PYTHON}")
    example = next(node for node in program.graph.nodes if node.name == wanted[0]).meta["val"]
    return Exported(program.module(), tuple(example.shape), example.dtype)


def _names_a_gpu(path: Path) -> bool:
    """Return whether an exported program's tensors lay on a GPU. Torch's own error varies with its build."""
    with zipfile.ZipFile(path) as archive:
        return any(b'"cuda"' in archive.read(name) for name in archive.namelist() if name.endswith(".json"))
