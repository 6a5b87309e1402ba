"""Policies for machine.py. Each maps a batch of observations to actions, or to a distribution over them."""

from torch.distributions import Bernoulli


def repairs_above(limit):
    return lambda observations: (observations[:, 0] > limit).long()


def hesitant(observations):
    return Bernoulli(logits=10 * (observations[:, 0] - 0.7))


POLICIES = {"fussy": repairs_above(0.02), "timely": repairs_above(0.5), "hesitant": hesitant}
