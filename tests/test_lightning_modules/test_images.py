import json
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch.distributions import Normal

from benchmarks.dot import dot
from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.problem import Problem
from datamodules.readers import load_log
from lightning_modules import BCRL, CURL, FQE, SPR, BestDICE, RandomFeatures
from lightning_modules.nn.encoders import ImageEncoder, ImageSettings
from ope_bench.cli.main import main
from ope_bench.fitting.keys import identity
from ope_bench.scores import normalised_rmse
from tests.known_problems import balanced_toy, fit, leaning, rows, value, values
from tests.known_problems import found as found_in
from tests.test_datamodules.pixel_files import write_drqv2

GAMMA = 0.6
POLICY = "def dimming(images):\n    return 0.5 - (images[:, -1:, 0, 0] / 100 - 1) / 2\n"
DIMMING_VALUE = (GAMMA / 2 / (1 - GAMMA)) / (1 + GAMMA / 2)


def lamp_episodes(count=12, length=20):
    """The screen's brightness is the state: s′ = a and r = s, from s = 0, with uniform actions."""
    rng, episodes = np.random.default_rng(0), []
    for _ in range(count):
        states = np.append(0, rng.uniform(-1, 1, length)).astype(np.float32)[:, None]
        frames = np.round(100 * (states + 1)).astype(np.uint8)[..., None, None] * np.ones(
            (3, 8, 10), np.uint8
        )
        rewards, discounts = np.roll(states, 1) * (np.arange(length + 1) > 0)[:, None], np.ones_like(states)
        episodes.append(
            {
                "observation": frames,
                "action": states,
                "reward": rewards,
                "discount": discounts,
                "state": states,
            }
        )
    return episodes


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    return write_drqv2(lamp_episodes(), tmp_path_factory.mktemp("lamp"))


def steady(observations):
    return Normal(torch.full((len(observations), 1), 0.3), 0.3)


def noise_log(shape):
    images = np.random.default_rng(0).integers(256, size=(6, *shape), dtype=np.uint8)
    return Log.from_steps(images, np.linspace(-1, 1, 6)[:, None], np.ones(6), np.array([6]), np.array([True]))


def encoder_for(shape, **settings):
    problem = Problem(noise_log(shape))
    return ImageEncoder(problem.spec, ImageSettings(**settings)), problem.data.observations


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7), (2, 3, 17, 9), (4, 33, 35), (3, 10, 130)])
def test_the_strided_encoder_sees_every_corner_of_any_image(shape):
    encoder, images = encoder_for(shape, size=7)
    assert encoder(images).shape == (len(images), 7)
    for top, left in [(0, 0), (0, -1), (-1, 0), (-1, -1)]:
        changed = images.clone()
        changed[..., top, left] ^= 128
        assert not torch.equal(encoder(changed), encoder(images))


@pytest.mark.parametrize("shape", [(32, 32), (9, 48, 36), (2, 3, 84, 84)])
def test_the_product_over_patches_is_the_convolution_and_has_its_gradients(shape):
    encoder, images = encoder_for(shape)
    assert encoder.is_tiled
    by_product, by_convolution = (
        [codes := encoder(each), *torch.autograd.grad(codes.sum(), list(encoder.parameters()))]
        for each in (images[1:], images[1:].float())
    )
    torch.testing.assert_close(by_product, by_convolution, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("side", "features"), [(84, 39_200), (64, 20_000), (15, 32)])
def test_drqv2s_encoder(side, features):
    assert encoder_for((9, side, side), encoder="drqv2", size=50)[0].trunk.weight.shape == (50, features)


def test_drqv2s_encoder_refuses_small_images():
    with pytest.raises(InputError, match="are 14×20"):
        encoder_for((3, 14, 20), encoder="drqv2")


def test_evaluate_with_defaults_on_a_drqv2_folder(lamp, tmp_path, capsys):
    (tmp_path / "lamp.py").write_text(POLICY)
    names = ["auto", "fqe", "bcrl", "random_features", "model"]
    flags = [f"--policy={tmp_path}/lamp.py:dimming", f"--gamma={GAMMA}", *(f"--estimator={n}" for n in names)]
    assert main(["evaluate", str(lamp), *flags, "--json"]) == 0
    found = {row["estimator"]: row for row in json.loads(capsys.readouterr().out)["estimates"]}
    assert [row["value"] for row in found.values()] == pytest.approx([DIMMING_VALUE] * 5, abs=0.1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("wdr", {"q": {"steps": 100, "batch_size": 32}}),
        (
            "fqe_classic",
            {"steps": 150, "batch_size": 32, "target_rate": 0.2, "widths": [32], "learning_rate": 3e-3},
        ),
        ("curl", {"steps": 30}),
        ("spr", {"steps": 20}),
    ],
)
def test_the_other_estimators(name, settings, lamp):
    (row,) = rows(name, lamp, [steady], GAMMA, settings)
    assert row.value == pytest.approx(0.3 * GAMMA / (1 - GAMMA), abs=0.15)
    assert ("cloned_logger" in found_in(row)) == (name == "wdr")


@pytest.mark.parametrize("name", ["dualdice", "bestdice"])
def test_dice_on_the_toy_drawn_in_black_and_white(name):
    log = balanced_toy()
    images = np.uint8(255 * log.observations).reshape(-1, 1, 1, 1) * np.ones((1, 2, 2), np.uint8)
    settings = {"steps": 300, "batch_size": 32, "images": {"size": 8}}
    found = value(name, replace(log, observations=images), leaning(0.8), 0.5, settings)
    assert found == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("kind", [FQE, BCRL])
def test_fresh_images_are_valued_with_the_policies_stream(kind, lamp):
    problem = Problem(load_log(lamp, policy_observation_key="state"), {"echo": lambda state: state}, GAMMA)
    estimator, steps = kind(steps=150, batch_size=32), torch.arange(1, 20)
    fit(estimator, problem)
    states = problem.data.for_policies(steps)
    with torch.no_grad():
        found = estimator.values_from(problem.data[steps].observations, states)
    assert (found[0] - states[:, 0] / (1 - GAMMA)).abs().median() < 0.2


def test_bcrl_with_an_encoder_for_each_policy(lamp):
    settings = {"steps": 15, "shared_trunk": False, "target_rate": None, "batch_size": 64}
    alone = value("bcrl", lamp, steady, GAMMA, settings)
    in_company = values("bcrl", lamp, [lambda images: -steady(images).mean, steady], GAMMA, settings)
    assert in_company[0] == pytest.approx(-0.45, abs=0.1)
    assert in_company[1] == pytest.approx(alone, abs=1e-3)


@pytest.mark.parametrize("kind", [FQE, BestDICE, BCRL, CURL, SPR])
def test_shifts_are_for_training_alone_and_a_checkpoint_gives_the_same_estimate(kind, tmp_path):
    estimator = kind(steps=2, images={"shift": 2, "batch_size": 5})
    problem = Problem(noise_log((9, 12)), {"a": steady}, GAMMA)
    with mock.patch(
        "lightning_modules.estimators.image_stage.random_shift", side_effect=lambda x, _: x
    ) as shift:
        fit(estimator, problem).save_checkpoint(tmp_path / "a.ckpt")
        loaded = kind.load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
        loaded.attach(problem)
        assert loaded.estimate() == estimator.estimate()
    assert [call.args[1] for call in shift.call_args_list] == [2] * (
        6 if kind is BestDICE else 4
    )  # its starts
    assert len(shift.call_args_list[0].args[0]) == 5


def test_unused_image_settings_are_not_among_an_estimators_own():
    assert "images" not in FQE().settings
    assert identity(FQE()) != identity(FQE(images={"shift": 4}))


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"encodr": "drqv2"}, "Did you mean 'encoder'"),
        ({"encoder": "vit"}, "encoder"),
        ({"shift": -1}, "shift"),
    ],
)
def test_wrong_image_settings(images, message):
    with pytest.raises(InputError, match=message):
        RandomFeatures.from_settings({"images": images})


def test_a_shift_that_can_leave_nothing_of_an_image_is_refused():
    with pytest.raises(InputError, match="less than the images' 12 pixels"):
        FQE(images={"shift": 12}).attach(Problem(noise_log((9, 12)), {"a": steady}, GAMMA))


@pytest.mark.parametrize(("state", "truth"), [("history", 1.5), ("observation", 1.25)])
def test_a_history_shows_what_a_blank_screen_hides(state, truth, tmp_path):
    """Each reward is the action before its own. With no history, every step seems to earn the log's mean."""
    actions = np.random.default_rng(0).integers(2, size=(40, 50))
    rewards, blank = np.pad(actions, ((0, 0), (1, 0)))[:, :-1], np.zeros((actions.size, 8, 8), np.uint8)
    episodes = np.full(40, 50), np.zeros(40, bool)
    log = Log.from_steps(blank, actions.ravel(), rewards.ravel() * 1.0, *episodes, next_observations=blank)
    (row,) = rows("fqe", log, [leaning(1.0)], GAMMA, {"steps": 300}, state=state, out=tmp_path)
    assert row.value == pytest.approx(truth, abs=0.1)


def test_a_dot_on_a_screen():
    with mock.patch("benchmarks.dot.ROLLOUTS", 400):
        known = dot(101)
    for name, steps, limit in [("bcrl", 300, 0.06), ("fqe", 400, 0.08)]:
        found = values(name, known.log, known.policies.values(), known.gamma, {"steps": steps})
        assert normalised_rmse(found, known.truths) < limit, name
