"""d3rlpy's FQE, timed. It runs in d3rlpy's own environment, and imports nothing of ope-bench.

python d3rlpy_fqe.py PROBLEM.npz SETTINGS_JSON prints one line of JSON for each check of the error.
"""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import d3rlpy
import numpy as np
import torch


class LinearPolicy:
    """All that d3rlpy's FQE asks of a trained algorithm."""

    def __init__(self, gain: np.ndarray, std: np.ndarray) -> None:
        self.gain, self.std, self.impl = torch.tensor(gain), torch.tensor(std), self

    def predict_best_action(self, observations: torch.Tensor) -> torch.Tensor:
        means = observations @ self.gain.T
        return means + self.std * torch.randn_like(means)


def dataset_of(problem: Any) -> Any:
    """Each episode gets one more step, so that its last transition counts too."""
    actions, rewards = (np.pad(problem[name], [(0, 0), (0, 1), (0, 0)]) for name in ("actions", "rewards"))
    episodes = [
        d3rlpy.dataset.Episode(*parts, terminated=False)
        for parts in zip(problem["observations"], actions, rewards, strict=True)
    ]
    return d3rlpy.dataset.create_infinite_replay_buffer(episodes)


def config_of(settings: dict[str, Any], gamma: float) -> Any:
    own = dict(settings)
    if encoder := own.pop("encoder", None):
        own["encoder_factory"] = d3rlpy.models.VectorEncoderFactory(**encoder)
    if multiplier := own.pop("reward_multiplier", None):
        own["reward_scaler"] = d3rlpy.preprocessing.MultiplyRewardScaler(multiplier)
    return d3rlpy.ope.FQEConfig(gamma=gamma, **own)


def checks(problem: Any, settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The policies train in step. The seconds are the whole process's, less those of the checks."""
    d3rlpy.seed(int(problem["seed"]))
    every, dataset = settings.pop("check_every"), dataset_of(problem)
    policies = list(map(LinearPolicy, problem["gains"], problem["stds"]))
    fqes = [d3rlpy.ope.FQE(policy, config_of(settings, float(problem["gamma"]))) for policy in policies]
    silent = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    fitters = [fqe.fitter(dataset, 10**9, every, **silent) for fqe in fqes]
    starts, checking = torch.tensor(problem["observations"][:, 0]), 0.0
    for (epoch, _), *_ in zip(*fitters, strict=True):
        began = time.process_time()
        values = [
            float(fqe.predict_value(starts.numpy(), policy.predict_best_action(starts).numpy()).mean())
            / settings.get("reward_multiplier", 1)
            for fqe, policy in zip(fqes, policies, strict=True)
        ]
        yield {"steps": epoch * every, "seconds": began - checking, "values": values}
        checking += time.process_time() - began


if __name__ == "__main__":
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        d3rlpy.logging.set_log_context()
        for check in checks(np.load(sys.argv[1]), json.loads(sys.argv[2])):
            print(json.dumps(check), file=answers, flush=True)
