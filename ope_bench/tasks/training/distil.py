"""Turns policies on states into policies on pixels, by one encoder that reads the state from the frames."""

import itertools
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.lr_scheduler import OneCycleLR

from datamodules.images.frames import Frames
from datamodules.policies.candidate import Candidate
from datamodules.policies.images import ImageEncoder, resized
from datamodules.policies.network import NetworkPolicy
from datamodules.progress import progress
from ope_bench.tasks.pixels.simulator import STACK, PixelControl
from ope_bench.tasks.rollouts import roll_out
from ope_bench.tasks.task import Training
from ope_bench.tasks.training.path import with_noise

SIZE = 32
EPOCHS, BATCH, LEARNING_RATE = 12, 64, 0.002


def distil(
    teachers: dict[str, NetworkPolicy], simulator: PixelControl, plan: Training
) -> dict[str, NetworkPolicy]:
    """Return each teacher behind an encoder that learns to read the state. `simulator` gives states."""
    progress.info("%s: distilling the policies on %d images", simulator.task, plan.distil_steps)
    images, states = _examples(teachers, simulator, plan)
    sample = torch.from_numpy(images[:: math.ceil(len(images) / 1000)]).float()
    mean, centre, scale = sample.mean(0), states.mean(0), states.std(0) + 1e-6
    mixing = _whitening((sample - mean) / 255)
    encoder = _fresh_encoder(mean, states.shape[1]).requires_grad_(True)

    def tensors() -> dict[str, Tensor]:
        """Return the encoder's weights, with the whitening and the states' scales folded in."""
        own, last = dict(encoder.named_parameters()), len(encoder.weights) - 1
        return own | {
            "mean": mean,
            "weights.0": torch.einsum("oihw,ij->ojhw", own["weights.0"], mixing),
            f"weights.{last}": scale[:, None] * own[f"weights.{last}"],
            f"biases.{last}": centre + scale * own[f"biases.{last}"],
        }

    updates = math.ceil(EPOCHS * len(images) / BATCH)
    optimizer = torch.optim.Adam(encoder.parameters(), fused=True)
    schedule = OneCycleLR(optimizer, LEARNING_RATE, total_steps=updates, pct_start=0.1)
    wanted = [_mean_actions(teacher, states) for teacher in teachers.values()]
    for rows in torch.randint(len(images), (updates, BATCH)):
        read = torch.func.functional_call(encoder, tensors(), torch.from_numpy(images[rows.numpy()]))
        loss = functional.smooth_l1_loss(read / scale, states[rows] / scale, beta=0.05)
        for teacher, actions in zip(teachers.values(), wanted, strict=True):
            loss = loss + functional.mse_loss(_mean_actions(teacher, read), actions[rows]) / len(teachers)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return {name: teacher.but(encoder=ImageEncoder(tensors())) for name, teacher in teachers.items()}


def _examples(
    teachers: dict[str, NetworkPolicy], simulator: PixelControl, plan: Training
) -> tuple[Frames, Tensor]:
    """Return images and states from the teachers' episodes, with noise to cover the students' mistakes."""
    rng, episodes = np.random.default_rng([plan.seed, 2]), []
    count = math.ceil(plan.distil_steps / plan.time_limit / len(teachers))
    for name, teacher in teachers.items():
        noisy = Candidate(name, with_noise(teacher, plan.logger_noise), simulator.action_space)
        times = roll_out(simulator, noisy, count, plan.time_limit, rng)
        episodes += list(np.stack([simulator.histories[:, -2] for _ in times], axis=1))
    frames = []
    for states in episodes:  # each is first resized at random, as the policies must take any size
        drawn = resized(torch.from_numpy(simulator.renderer.frames(states)), int(rng.integers(SIZE, 85)))
        frames.append(resized(drawn, SIZE).round().byte().numpy())
    firsts = np.arange(len(episodes) * plan.time_limit) % plan.time_limit == 0
    images = Frames.of(np.concatenate(frames)).stacked(STACK, firsts)
    return images, torch.from_numpy(simulator.physics.observe(np.concatenate(episodes)))


def _whitening(images: Tensor) -> Tensor:
    """Return a whitening of a pixel's channels, which brings out the faint differences between frames."""
    variances, axes = torch.linalg.eigh(images.transpose(0, 1).flatten(1).cov())
    return (axes / (variances + 0.003 * variances.max()).sqrt()).T / 3


def _fresh_encoder(mean: Tensor, outputs: int) -> ImageEncoder:
    layers: list[nn.Module] = [nn.Conv2d(*ends, 4) for ends in itertools.pairwise((len(mean), 16, 32, 32))]
    layers += [nn.Linear(32 * (SIZE // 8) ** 2, 128), nn.Linear(128, outputs)]
    state = {"mean": mean}
    for index, layer in enumerate(layers):
        state[f"weights.{index}"], state[f"biases.{index}"] = layer.parameters()
    return ImageEncoder(state)


def _mean_actions(policy: NetworkPolicy, states: Tensor) -> Tensor:
    return policy(states).normal.loc.tanh()
