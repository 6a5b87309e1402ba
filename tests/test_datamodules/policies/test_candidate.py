import math

import pytest
import torch
from scipy import stats
from torch import distributions as d

from datamodules.errors import InputError
from datamodules.policies.boxed_normal import ClippedNormal
from datamodules.policies.candidate import Candidate
from datamodules.policies.epsilon_uniform import EpsilonUniform
from datamodules.policies.sources import load_policy
from datamodules.policies.tanh_normal import TanhNormal
from datamodules.policies.variations import Varied
from datamodules.spaces import Box, Discrete

LINE, ONE, STATES = Box.unbounded(1), torch.ones(1), torch.zeros(5, 1)


def three(observations):
    return d.Categorical(probs=torch.tensor([0.2, 0.5, 0.3]).expand(len(observations), 3))


def squashed(observations):
    return d.TransformedDistribution(
        d.Normal(observations + 0.5, 1), [d.TanhTransform(), d.AffineTransform(1, 2)]
    )


def test_tanh_normal_is_torchs_transformed_normal_but_finite_on_the_bounds():
    ours, actions = TanhNormal(STATES + 0.5, ONE, -ONE, 3 * ONE), torch.linspace(-0.9, 2.9, 5)[:, None]
    torch.testing.assert_close(ours.log_prob(actions), squashed(STATES).log_prob(actions)[:, 0])
    assert ours.log_prob(torch.tensor([[-1], [3], [0], [3.1], [-2]])).isfinite().tolist() == [1, 1, 1, 0, 0]


def test_an_impossible_action_has_no_probability():
    scores = Candidate("a", squashed, LINE).log_prob(STATES[:2], torch.tensor([[1.0], [4.0]]))
    assert scores.tolist() == pytest.approx([stats.norm.logpdf(0, 0.5) - math.log(2), -math.inf])
    greedy = Candidate("a", lambda x: torch.ones(len(x), dtype=torch.long), Discrete(3))
    assert greedy.log_prob(STATES[:3], torch.arange(3)).exp().tolist() == [0, 1, 0]


def test_a_clipped_gaussian_acts_clipped_and_has_a_density_only_if_it_rarely_is():
    wide, narrow = (
        Candidate("a", lambda x, s=s: ClippedNormal(x, s * ONE, -ONE, ONE), LINE) for s in (1, 0.2)
    )
    assert (wide.samples(STATES, 4000).abs() == 1).float().mean() == pytest.approx(0.317, abs=0.01)
    assert "31.73% of its actions are clipped" in wide.why_no_density(STATES)
    with pytest.raises(InputError, match="clipped"):
        wide.log_prob(STATES, STATES)
    assert narrow.why_no_density(STATES) is None
    assert narrow.log_prob(STATES, STATES + 0.1)[0] == pytest.approx(stats.norm.logpdf(0.1, 0, 0.2))


@pytest.mark.parametrize(
    ("policy", "space", "message"),
    [
        (three, Discrete(2), r"shape \(5, 3\)"),
        (three, LINE, "whole-number"),
        (squashed, Discrete(2), "Return a Categorical"),
        (squashed, Box.unbounded(2), r"Return shape \(5, 2\)"),
        (lambda x: x + 0.5, Discrete(2), "picks the action 0.5"),
        (lambda x: x.expand(-1, 2), Discrete(2), "output=logits"),
        (lambda x: x / 0, LINE, "NaN"),
        (lambda x: [0], LINE, "returns a list"),
        (lambda x: x[:, 3], LINE, "IndexError"),
    ],
)
def test_a_misfit_is_explained(policy, space, message):
    with pytest.raises(InputError, match=f"Policy 'a'.*{message}"):
        Candidate("a", policy, space).sample(STATES)


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.BatchNorm1d(1)])
def test_a_network_that_acts_otherwise_in_training_must_be_in_eval_mode(layer):
    network = torch.nn.Sequential(layer)
    for policy in (network, network.forward, load_policy(network, noise=0.1)):
        with pytest.raises(InputError, match=rf"{type(layer).__name__} in training mode.*eval\(\)"):
            Candidate("a", policy, LINE)
    torch.testing.assert_close(Candidate("a", network.eval(), LINE).sample(STATES + 1), STATES + 1)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"greedy": True}, [0, 1, 0]),
        ({"epsilon": 0.3}, [0.24, 0.45, 0.31]),
        ({"greedy": True, "epsilon": 0.3}, [0.1, 0.8, 0.1]),
    ],
)
def test_greedy_and_epsilon(options, expected):
    varied = Candidate("a", load_policy(three, **options), Discrete(3))
    assert varied.probabilities(STATES)[0].tolist() == pytest.approx(expected)


def test_noise_surrounds_the_greedy_action():
    drawn = load_policy(squashed, greedy=True, noise=0.3)(STATES).sample((2000,))
    assert [drawn.mean(), drawn.std()] == pytest.approx([1 + 2 * math.tanh(0.5), 0.3], abs=0.01)


def test_epsilon_makes_the_whole_continuous_action_uniform():
    box = Box((-1.0, 0.0), (3.0, 2.0))
    varied = Candidate("a", Varied(lambda x: torch.full((len(x), 2), 0.5), box, False, 0.3, 0), box)
    torch.manual_seed(0)
    drawn = varied.samples(STATES, 4000).flatten(end_dim=1)
    is_changed = drawn != 0.5
    assert is_changed[:, 0].equal(is_changed[:, 1])
    assert is_changed.float().mean() == pytest.approx(0.3, abs=0.01)
    assert drawn[is_changed[:, 0]].mean(dim=0).tolist() == pytest.approx([1, 1], abs=0.05)
    assert varied.why_no_density(STATES).code == "deterministic_policy"


def test_one_pair_of_bounds_serves_every_entry_and_greedy_drops_epsilon():
    def exploring(x):
        return EpsilonUniform(d.Normal(x.expand(-1, 3), 1), 1, torch.tensor(-1.0), torch.tensor(1.0))

    assert exploring(STATES).log_prob(torch.zeros(5, 3)).exp().tolist() == pytest.approx([1 / 8] * 5)
    assert load_policy(exploring, greedy=True)(STATES).equal(torch.zeros(5, 3))


def test_epsilon_mixes_the_densities():
    box = Box((-1.0,), (5.0,))
    varied = Candidate("a", Varied(squashed, box, False, 0.3, 0), box)
    own = Candidate("a", squashed, box).log_prob(STATES[:1], ONE[None]).exp().item()
    densities = varied.log_prob(STATES[:3], torch.tensor([[1.0], [4.0], [6.0]])).exp()
    assert densities.tolist() == pytest.approx([0.7 * own + 0.05, 0.05, 0])


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (squashed, {"noise": 0.1}, "Add ',greedy'"),
        (squashed, {"epsilon": 0.1}, "or use noise"),
        (three, {"greedy": True, "noise": 0.1}, "Use epsilon"),
        (three, {"epsilon": 1.5}, "from 0 to 1"),
        (squashed, {"noise": math.nan}, "standard deviation"),
        (lambda x: x.long(), {"epsilon": 0.1}, "Give load_policy the log"),
        (lambda x: x.expand(-1, 2) + 2, {"output": "probabilities"}, "sum to 1"),
        (three, {"output": "logit"}, "Did you mean 'logits'"),
    ],
)
def test_an_option_that_does_not_fit_is_refused(policy, options, message):
    with pytest.raises(InputError, match=message):
        load_policy(policy, **options)(STATES)
