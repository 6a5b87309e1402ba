"""sb3-contrib's RecurrentPPO as a policy with memory: --policy lstm=recurrent_ppo.py:Agent

For continuous actions it gives the Gaussian before Stable-Baselines3 clips it.
Apply any VecNormalize to the observations yourself.
"""

import torch
from sb3_contrib import RecurrentPPO


class Agent:
    def __init__(self):
        self.network = RecurrentPPO.load("agent.zip", device="cpu").policy.eval()

    def initial_state(self, observations):
        lstm = self.network.lstm_actor
        zeros = torch.zeros(len(observations), lstm.num_layers, lstm.hidden_size)
        return zeros, zeros.clone()

    def __call__(self, observations, state):
        state = tuple(part.transpose(0, 1).contiguous() for part in state)  # it wants the layers first
        starts = torch.zeros(len(observations))
        actions, state = self.network.get_distribution(observations, state, starts)
        return actions.distribution, tuple(part.transpose(0, 1) for part in state)
