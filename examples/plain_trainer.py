"""The Python API, with a plain Trainer: fit FQE on a log of arrays, save it, and load it again."""

import numpy as np
import torch
from lightning.pytorch import Trainer
from torch.distributions import Normal

import ope_bench
from lightning_modules import FQE

# 5,000 episodes, each cut after one step of s′ = s/2 + a and r = s. The keys are D4RL's.
states, actions = np.random.default_rng(0).normal(size=(2, 5000, 1))
log = ope_bench.load_log(
    {
        "observations": states,
        "actions": actions,
        "rewards": states[:, 0],
        "next_observations": states / 2 + actions,
        "terminals": np.zeros(5000, bool),
        "timeouts": np.ones(5000, bool),
    }
)

# At γ = 0.5, a policy whose mean action is m is worth 4m/3.
policies = {
    "push": lambda observations: Normal(torch.full_like(observations, 0.6), 0.5),
    "pull": lambda observations: torch.full_like(observations, -0.3),
}
problem = ope_bench.Problem(log, policies, gamma=0.5)

trainer = Trainer(max_steps=400, devices=1, limit_val_batches=0, default_root_dir="runs/plain")
trainer.fit(FQE(widths=[32, 32]), problem)
trainer.save_checkpoint("runs/plain/fqe.ckpt")

(estimates,) = trainer.predict(FQE.load_from_checkpoint("runs/plain/fqe.ckpt"), problem)
for estimate in estimates:
    print(estimate.policy, round(estimate.value, 2), *estimate.warnings)
