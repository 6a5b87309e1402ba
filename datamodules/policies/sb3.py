"""Stable-Baselines3's agents, rebuilt from their weights and the readable fields of their zips.

The pickles in a zip's `data` are never decoded, and Stable-Baselines3 is not imported.
"""

import io
import json
import math
import os
import re
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution
from torch.nn import functional

from datamodules.errors import InputError, reading
from datamodules.policies.boxed_normal import ClippedNormal
from datamodules.policies.faults import USE_PYTHON, check_size
from datamodules.policies.tanh_normal import TanhNormal, squash
from datamodules.policies.vecnormalize import find_vecnormalize, read_vecnormalize
from datamodules.progress import progress

# By the module of the policy's class: the family, and where the weights of its acting network are.
_FAMILIES = {
    "stable_baselines3.common.policies": ("ppo", ""),
    "stable_baselines3.sac.policies": ("sac", "actor."),
    "sb3_contrib.tqc.policies": ("sac", "actor."),
    "stable_baselines3.td3.policies": ("td3", "actor."),
    "stable_baselines3.dqn.policies": ("dqn", "q_net."),
    "sb3_contrib.qrdqn.policies": ("dqn", "quantile_net."),
}
_STACKS = ("mlp_extractor.shared_net", "mlp_extractor.policy_net", "action_net", "latent_pi", "mu")
_STACKS_OF_VALUES = ("q_net", "quantile_net")
_ACTIVATIONS = "ReLU ReLU6 LeakyReLU Tanh Hardtanh Sigmoid ELU SELU CELU GELU SiLU Mish Softplus Softsign"
_SDE_EPSILON = 1e-6


class Sb3Policy(nn.Module):
    """Acts as the agent's `predict` does, except that DQN and QR-DQN never explore."""

    is_portable = True
    low: Tensor
    high: Tensor

    def __init__(self, data: dict[str, Any], weights: dict[str, Tensor]) -> None:
        super().__init__()
        module, self.options = data["policy_class"]["__module__"], data["policy_kwargs"] or {}
        if module not in _FAMILIES:
            raise InputError(f"Its policy class comes from '{module}', which is not read. {USE_PYTHON}")
        self.family, prefix = _FAMILIES[module]
        weights = {key.removeprefix(prefix): each for key, each in weights.items() if key.startswith(prefix)}
        self.state_count, self.shape = _space("observation", data["observation_space"])
        self.action_count, _ = _space("action", data["action_space"])
        if not self.action_count:
            for name in ("low", "high"):  # as NumPy printed them
                numbers = re.sub(r"[\[\]]", " ", data["action_space"][name]).split()
                self.register_buffer(name, torch.tensor([float(number) for number in numbers]))

        self.normalise: nn.Module = nn.Identity()
        is_image = _is_image(data["observation_space"], self.shape)
        self.scales_pixels = is_image and self.options.get("normalize_images", True)
        activation = self._activation()
        *hidden, self.head = (
            layer for stack in (*_STACKS, *_STACKS_OF_VALUES) for layer in _layers(weights, stack)
        )
        self.trunk = nn.Sequential(
            *self._extractor(weights), *(part for layer in hidden for part in (layer, activation))
        )
        self.uses_sde = bool(data.get("use_sde"))
        self.log_std_head = next(iter(_layers(weights, "log_std")), None)
        self.log_std = nn.Parameter(weights.get("log_std", torch.zeros(0)), requires_grad=False)

    def forward(self, observations: Tensor) -> Distribution | Tensor:
        latent = self.trunk(self._inputs(observations))
        output = self.head(latent)
        if self.family == "dqn":  # QR-DQN has several quantiles for each action
            return output.reshape(len(output), -1, self.action_count).mean(dim=1).argmax(dim=1)
        if self.action_count:
            return Categorical(logits=output, validate_args=False)
        if self.family == "td3":
            return squash(output, self.low, self.high)
        if self.family == "sac" and self.uses_sde and (limit := self.options.get("clip_mean", 2.0)) > 0:
            output = output.clamp(-limit, limit)
        squashes = self.family == "sac" or (self.uses_sde and self.options.get("squash_output"))
        return (TanhNormal if squashes else ClippedNormal)(output, self._std(latent), self.low, self.high)

    def _inputs(self, observations: Tensor) -> Tensor:
        given, batch = tuple(observations.shape[1:]), len(observations)
        if self.state_count and math.prod(given) == 1:
            return functional.one_hot(observations.reshape(batch).long(), self.state_count).float()
        if len(given) == 3 and given != self.shape and (given[2], *given[:2]) == self.shape:
            observations = observations.permute(0, 3, 1, 2)
        elif math.prod(given) != math.prod(self.shape) or (len(given) > 1 and given != self.shape):
            raise ValueError(f"it takes observations of shape {self.shape}")
        inputs = self.normalise(observations.reshape(batch, *self.shape).float())
        return inputs / 255 if self.scales_pixels else inputs

    def _std(self, latent: Tensor) -> Tensor:
        if self.log_std_head is not None:
            return self.log_std_head(latent).clamp(-20, 2).exp()
        std = self.log_std.exp()
        if not self.uses_sde:
            return std
        if self.options.get("use_expln"):
            std = torch.where(self.log_std > 0, (self.log_std + _SDE_EPSILON).log1p() + 1, std)
        return (latent.square() @ std.square() + _SDE_EPSILON).sqrt()

    def _activation(self) -> nn.Module:
        given = str(self.options.get("activation_fn", "Tanh" if self.family == "ppo" else "ReLU"))
        name = given.removeprefix("<class 'torch.nn.modules.activation.").removesuffix("'>")
        if name not in _ACTIVATIONS.split():
            raise InputError(f"Its activation is {given}, which is not read. {USE_PYTHON}")
        return getattr(nn, name)()

    def _extractor(self, weights: dict[str, Tensor]) -> list[nn.Module]:
        given = str(self.options.get("features_extractor_class", ""))
        if (given and "'stable_baselines3." not in given) or self.options.get("sde_net_arch"):
            raise InputError(f"It has a features extractor of its own. {USE_PYTHON}")
        is_apart = "pi_features_extractor.cnn.0.bias" in weights
        name = "pi_features_extractor" if is_apart else "features_extractor"
        if not (convolutions := _layers(weights, f"{name}.cnn")):
            return [nn.Flatten()]
        for layer, stride in zip(convolutions, (4, 2, 1), strict=True):  # NatureCNN
            layer.function = partial(functional.conv2d, stride=stride)
        parts = (part for layer in convolutions for part in (layer, nn.ReLU()))
        return [*parts, nn.Flatten(), *_layers(weights, f"{name}.linear"), nn.ReLU()]


class _Layer(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight, self.bias = (nn.Parameter(each, requires_grad=False) for each in (weight, bias))
        self.function: Any = functional.linear

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs, self.weight, self.bias)


def read_sb3_policy(path: Path, vecnormalize: str | os.PathLike | None = None) -> Sb3Policy:
    """Read an agent. `vecnormalize` is the file of its statistics or "none", and else is looked for."""
    with reading(path), zipfile.ZipFile(path) as archive:
        check_size(archive.getinfo("data").file_size + archive.getinfo("policy.pth").file_size)
        data = json.loads(archive.read("data"))
        policy = Sb3Policy(data, _weights(archive.read("policy.pth")))
        # Only an on-policy agent shows whether it was trained in a VecNormalize.
        shows = policy.family == "ppo" and data.get("num_timesteps") and "_last_original_obs" in data
        needs = data["_last_original_obs"] is not None if shows else None
        if vecnormalize is None and needs is not False:
            if vecnormalize := find_vecnormalize(path):
                progress.info("%s is read with %s", path, vecnormalize)
            elif needs:
                raise InputError(
                    "It was trained in a VecNormalize, whose file was not found. Add ',vecnormalize=FILE', "
                    "or ',vecnormalize=none' if only rewards were normalised or the log's observations are."
                )
    if vecnormalize not in (None, "none"):
        policy.normalise = read_vecnormalize(Path(str(vecnormalize)).expanduser(), policy.shape)
    return policy


def _weights(content: bytes) -> dict[str, Tensor]:
    if content.startswith(b"PK"):
        check_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    weights = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    check_size(sum(4 * weight.numel() for weight in weights.values()))
    if broken := [name for name, weight in weights.items() if not weight.isfinite().all()]:
        raise InputError(
            f"'{broken[0]}' holds NaN or infinity. Give a checkpoint from before training diverged."
        )
    return {name: weight.float() for name, weight in weights.items()}


def _layers(weights: dict[str, Tensor], stack: str) -> list[_Layer]:
    """Return the layer of this name, or the layers of the Sequential."""
    names = [key[:-7] for key in weights if re.fullmatch(rf"{re.escape(stack)}(\.\d+)?\.weight", key)]
    return [_Layer(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in names]


def _space(role: str, space: dict[str, Any]) -> tuple[int, tuple[int, ...]]:
    """Return a Discrete's size, or else 0, and the shape that the network sees."""
    kind = space[":type:"].rpartition(".")[2].removesuffix("'>")
    if kind == "Discrete":
        return int(space["n"]), (int(space["n"]),)
    if kind != "Box" and (role, kind) != ("observation", "MultiBinary"):
        raise InputError(f"Its {role} space is a {kind}, and only Box and Discrete are read. {USE_PYTHON}")
    return 0, tuple(map(int, space.get("_shape") or space["shape"]))


def _is_image(space: dict[str, Any], shape: tuple[int, ...]) -> bool:
    if len(shape) != 3 or space["dtype"] != "uint8":
        return False
    return [set(re.findall(r"\d+", space[name])) for name in ("low", "high")] == [{"0"}, {"255"}]
