import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.distributions import Categorical

from datamodules.errors import InputError
from datamodules.findings import Finding
from datamodules.findings.of_models import KINDS
from datamodules.problem import Problem
from datamodules.state.history import History
from lightning_modules import Dreamer
from lightning_modules.world_models.dreamer import imagination
from tests.known_problems import (
    GAMMA,
    always,
    chain,
    drift,
    episodes,
    fit,
    leaning,
    loop,
    pushing,
    pushing_value,
    toy,
    value,
)

SMALL = {
    "length": 4,
    "rollouts": 256,
    "width": 32,
    "latents": 4,
    "classes": 8,
    "channels": 4,
    "learning_rate": 1e-2,
}
PLACES = torch.tensor([0, 1])
FLIPPING_VALUES = [0.9 / 0.19, 1 / 0.19]  # of a policy that always changes sides, from each side


def fitted(log, *policies, steps, **options):
    estimator = Dreamer(steps=steps, **SMALL)
    fit(estimator, Problem(log, {str(index): each for index, each in enumerate(policies)}, GAMMA, **options))
    return estimator


def own_findings(estimate):
    """The numbers of its findings about the model, by code."""
    return {each.code: each.numbers for each in map(Finding.of, estimate.warnings) if each.code in KINDS}


def screens(places):
    """(..., 6, 10): a bright square on the left or on the right."""
    frames = torch.zeros(2, 6, 10, dtype=torch.uint8)
    frames[0, 2:4, 1:3] = frames[1, 2:4, 7:9] = 255
    return frames[places]


def pixel_toy():
    """The toy problem, seen in stacks of two frames, and its states for each row."""
    actions = list(itertools.product((0, 1), repeat=4))
    states = torch.tensor([[0, 0, *each] for each in actions])
    log = episodes(screens(states.unfold(1, 2, 1)).numpy(), actions, states[:, 1:-1].numpy())
    return log, states[:, 1:].flatten().numpy()


def flipping(images):
    assert (images.dtype, images.shape[1:]) == (torch.uint8, (2, 6, 10))
    return (images[:, -1, :, :5].sum(dim=(1, 2)) > images[:, -1, :, 5:].sum(dim=(1, 2))).long()


def test_toy_far_beyond_its_three_step_episodes():
    estimates = fitted(toy(), leaning(0.8), lambda states: 1 - states, steps=300).estimate()
    assert [each.value for each in estimates] == pytest.approx([7.2, FLIPPING_VALUES[0]], rel=0.02)
    assert [own_findings(each) for each in estimates] == [{}, {}]


@pytest.mark.parametrize("is_complete", [True, False])
def test_chain_with_or_without_its_last_observation(is_complete):
    log = replace(chain(), complete=np.array([is_complete]))
    assert value("dreamer", log, always(0), settings=SMALL | {"steps": 80}) == pytest.approx(2.71, rel=0.02)


@pytest.mark.parametrize(
    ("gamma", "horizon", "truth"), [(0.9, None, 10), (1, 7, 7), (0.9, 2, 1.9), (0, None, 1)]
)
def test_loop(gamma, horizon, truth):
    found = value("dreamer", loop(), always(0), gamma, SMALL | {"steps": 1, "rollouts": 2}, horizon=horizon)
    assert found == pytest.approx(truth)


def test_a_known_rule_ends_rollouts_that_the_log_never_ends():
    estimator = fitted(toy(), always(1), always(0), steps=100, termination=lambda states: states == 0)
    assert estimator.values_from(PLACES).tolist() == [
        pytest.approx(each, abs=0.5) for each in ([9, 10], [0, 1])
    ]


def test_continuous_actions():
    (estimate,) = fitted(drift(), pushing(0.3), steps=250).estimate()
    assert estimate.value == pytest.approx(pushing_value(0.3), rel=0.15)
    assert not own_findings(estimate)


@pytest.fixture(scope="module")
def on_pixels():
    def fussy(images):
        """It fails on stacks that the log lacks, as a centre of mass does on a blank frame."""
        is_logged = (images == screens(0)).flatten(2).all(2) | (images == screens(1)).flatten(2).all(2)
        return flipping(images) / is_logged.all(dim=1)

    return fitted(pixel_toy()[0], flipping, fussy, steps=200)


def test_a_pixel_policy_acts_on_decoded_stacks(on_pixels):
    estimate, _ = on_pixels.estimate()
    assert estimate.value == pytest.approx(FLIPPING_VALUES[0], rel=0.04)
    assert not own_findings(estimate)
    starts = screens(torch.tensor([[0, 0], [0, 1]]))
    assert on_pixels.values_from(starts)[0].tolist() == pytest.approx(FLIPPING_VALUES, rel=0.04)


@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_clone_stands_in_for_a_policy_that_fails_on_decoded_frames(is_foreseen, on_pixels, monkeypatch):
    decode = on_pixels.world.codec.decode
    monkeypatch.setattr(on_pixels.world.codec, "decode", lambda *given: decode(*given).clamp(max=254))
    if not is_foreseen:
        monkeypatch.setattr(imagination, "acting_gaps", lambda *_: torch.zeros(2, 2))
    robust, fussy = on_pixels.estimate()
    assert fussy.value == pytest.approx(FLIPPING_VALUES[0], rel=0.04)
    assert ["clone_acted" in own_findings(each) for each in (robust, fussy)] == [False, True]


def test_a_clone_that_acts_because_of_a_history_is_named():
    estimator = fitted(pixel_toy()[0], flipping, steps=2, history=History(observations=1, actions=1))
    assert "clone_acted" in own_findings(estimator.estimate()[0])


def test_policies_on_a_second_stream_are_cloned_and_a_poor_clone_is_named():
    log, states = pixel_toy()
    hidden = np.random.default_rng(0).normal(size=len(states))
    stream = np.stack([states, hidden], axis=1).astype(np.float32)
    policies = [
        lambda s: 1 - s[:, 0].long(),
        leaning(0.8),
        lambda s: Categorical(logits=20 * s[:, 1:] * PLACES),
    ]
    estimator = fitted(replace(log, policy_observations=stream), *policies, steps=200)
    flips, leans, guesses = estimator.estimate()
    assert [flips.value, leans.value] == pytest.approx([FLIPPING_VALUES[0], 7.2], rel=0.05)
    assert not own_findings(flips) | own_findings(leans)
    assert own_findings(guesses)["clone_strays_discrete"]["gap"] == pytest.approx(0.45, abs=0.1)

    starts = screens(torch.tensor([[0, 0], [0, 1]]))
    for policy_starts in (None, torch.tensor([[0.0, 0], [1, 0]])):
        assert estimator.values_from(starts, policy_starts)[0].tolist() == pytest.approx(
            FLIPPING_VALUES, 0.05
        )
    with pytest.raises(InputError, match="policy_starts has shape"):
        estimator.values_from(starts, torch.zeros(3, 2))


def test_the_world_model_sees_neither_the_second_stream_nor_the_policies():
    log, states = pixel_toy()
    with_stream = fitted(replace(log, policy_observations=states), lambda s: s, always(0), steps=3)
    without = fitted(log, flipping, steps=3)
    torch.testing.assert_close(with_stream.world.state_dict(), without.world.state_dict(), rtol=0, atol=0)


def test_an_unfitted_model_says_so():
    (estimate,) = fitted(drift(), pushing(0.3), steps=1).estimate()
    assert own_findings(estimate)["poor_world_model"]["explained"] < 0.1


def test_a_model_that_misses_the_endings_says_so():
    estimator = fitted(chain(), always(0), steps=1)
    torch.nn.init.constant_(estimator.world.ending_head[-1].bias, -20)
    counts = own_findings(estimator.estimate()[0])["endings_miscounted"]
    assert counts == pytest.approx({"foreseen": 0, "logged": 256}, abs=0.01)


def test_an_ending_rule_that_decoded_frames_never_meet_is_named():
    frames = np.uint8([0, 255, 60, 128])[:, None, None, None] * np.ones((1, 4, 4), np.uint8)
    log = replace(episodes([frames], [[0] * 3], [[1.0] * 3]), terminated=np.array([True]))
    estimator = fitted(log, always(0), steps=1, termination=lambda images: (images == 128).flatten(1).all(1))
    torch.nn.init.constant_(estimator.world.ending_head[-1].bias, 20)  # the head alone would foresee them all
    (estimate,) = estimator.estimate()
    assert estimate.value == pytest.approx(10)
    assert own_findings(estimate)["endings_miscounted_by_rule"] == {"foreseen": 0, "logged": 256}


def test_weights_that_diverged_are_a_result():
    estimator = fitted(drift(20), pushing(0.3), steps=1)
    torch.nn.init.constant_(estimator.world.rssm.of_action.bias, torch.nan)
    assert estimator.estimate()[0].status == "diverged"


def test_it_resumes_to_the_bit_and_its_checkpoint_gives_the_same_estimate(tmp_path):
    def problem():
        return Problem(pixel_toy()[0], {"a": flipping}, GAMMA)

    unbroken, resumed = (Dreamer(steps=6, **SMALL) for _ in range(2))
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)
    fit(unbroken, problem(), callbacks=[saving], enable_checkpointing=True)
    trainer = Trainer(accelerator="cpu", logger=False, enable_checkpointing=False, max_epochs=-1)
    trainer.fit(resumed, problem(), ckpt_path=tmp_path / "step=3.ckpt")
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)
    loaded = Dreamer.load_from_checkpoint(tmp_path / "step=6.ckpt", weights_only=True)
    loaded.attach(problem())
    assert loaded.estimate() == unbroken.estimate()


@pytest.mark.parametrize(
    "settings", [{"length": 0}, {"classes": 1}, {"head_widths": []}, {"free_bits": -1}, {"stride": 3}]
)
def test_wrong_settings(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Dreamer.from_settings(settings)
