import numpy as np
import pytest
import torch

from datamodules.problem import Problem
from lightning_modules.world_models.dynamics_network import DynamicsNetwork
from lightning_modules.world_models.noise import Noise, Regimes
from tests.known_problems import episodes

COLUMNS = 12
FIRST_HALF = torch.arange(COLUMNS) < COLUMNS // 2


def log_variances(in_contact):
    """In contact, the first half of the columns is uncertain, and otherwise the second."""
    return torch.where(in_contact[:, None] == FIRST_HALF, 0.0, -8.0)


class Known(DynamicsNetwork):
    """Predicts no change. The action says whether the step is in contact."""

    def forward(self, observations, actions):
        predicted = super().forward(observations, actions)
        return predicted._replace(change=0 * predicted.change, log_variance=log_variances(actions > 0)[None])


@torch.no_grad()
def test_a_surprise_in_a_quiet_column_is_not_scaled_up_where_that_column_is_uncertain():
    torch.manual_seed(0)
    in_contact = torch.arange(4000) % 2
    spreads = (log_variances(in_contact > 0) / 2).exp()
    is_surprise = (spreads < 1) & (torch.rand(4000, 1) < 0.2)
    changes = (spreads * torch.randn(4000, COLUMNS) * torch.where(is_surprise, 10, 1)).view(40, 100, -1)
    observations = torch.cat([torch.zeros(40, 1, COLUMNS), changes.cumsum(dim=1)], dim=1)
    problem = Problem(episodes(observations.numpy(), in_contact.view(40, 100).numpy(), np.ones((40, 100))))
    model = Known(problem.spec, 1, 8, "state_action", "gaussian")
    step = torch.zeros(20_000, COLUMNS), torch.ones(20_000, dtype=torch.long)
    drawn = Noise(model, problem).added_to(model(*step), *step)
    assert (drawn * model.change_scale.std)[:, FIRST_HALF].std().item() == pytest.approx(1, abs=0.03)


def test_steps_of_one_regime_keep_their_rows_so_that_policies_share_their_noise():
    torch.manual_seed(0)
    regimes, rows = Regimes(0.1 * torch.randn(2000, COLUMNS)), torch.randint(2000, (50, 16))
    assert torch.equal(regimes.moved(rows, 0.1 * torch.randn(50, COLUMNS)), rows)
