"""Policies for shop.csv. `ope-bench inspect` shows how its features and its actions are numbered."""

import torch
from torch.distributions import Categorical

ENGAGEMENT = 2
DISCOUNT, EMAIL, NONE = range(3)


def win_back(observations):
    return torch.where(observations[:, ENGAGEMENT] < 3, DISCOUNT, EMAIL)


def thrifty(observations):
    return Categorical(torch.tensor([0.0, 0.4, 0.6]).expand(len(observations), 3))
