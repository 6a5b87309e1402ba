"""An estimator in a file of one's own: LSTD-Q, which solves Q(s,a) = w·φ(s,a) in closed form."""

import torch

from lightning_modules import Estimator


class LSTD(Estimator):
    def __init__(self, ridge: float = 1e-6) -> None:  # the arguments are its settings
        super().__init__()
        self.ridge = ridge

    def refusal(self, problem, candidate):
        if problem.horizon is not None:
            return "It takes no horizon."
        if len(problem.spec.categories) > 100:
            return "The log has too many states for a feature each."
        return super().refusal(problem, candidate)

    def features(self, observations, choices):
        """`choices` are the probabilities of discrete actions, or continuous actions."""
        states = observations.reshape(len(observations), -1).double()
        if self.spec.is_finite:  # few states: one-hot
            states = (states[:, None] == self.spec.categories.to(states)).all(dim=2).double()
        else:
            states = torch.nn.functional.pad(states, (0, 1), value=1.0)
        if not self.spec.action_count:  # quadratic in state and action
            states = choices = torch.cat([states, choices], dim=1)
        return (states[:, :, None] * choices[:, None]).flatten(1)

    def values(self):
        problem, count = self.problem, self.spec.action_count
        batch = problem.data[problem.data.usable]  # the steps whose outcome is known
        logged = torch.nn.functional.one_hot(batch.actions, count) if count else batch.actions
        now = self.features(batch.observations, logged)
        discounts = problem.gamma * ~batch.terminated[:, None]
        starts, start_choices = problem.random_starts(20_000)
        values = []
        for following, first in zip(problem.next_choices(batch.steps, 0), start_choices, strict=True):
            matrix = now.T @ (now - discounts * self.features(batch.next_observations, following))
            matrix.diagonal().add_(self.ridge * len(now))
            weights = torch.linalg.solve(matrix, now.T @ batch.rewards.double())
            values.append(self.features(starts, first).mean(dim=0) @ weights)
        return torch.stack(values), [[] for _ in values]  # each policy's value, and its warnings
