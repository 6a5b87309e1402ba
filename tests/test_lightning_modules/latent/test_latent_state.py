from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from torch.distributions import Categorical, Normal

import ope_bench
from datamodules.images.frames import Frames
from datamodules.log import Log
from datamodules.policies.epsilon_uniform import EpsilonUniform
from datamodules.problem import Problem
from lightning_modules import Auto, Model, RepBSDE
from lightning_modules.latent.frames import FrameEncoder
from lightning_modules.latent.pasts import Pasts
from lightning_modules.latent.state import LatentState
from lightning_modules.questions.forecasts import forecasts_of
from lightning_modules.world_models.dynamics import Dynamics
from lightning_modules.world_models.simulation import Simulation
from tests.known_problems import fit, found, rows
from tests.test_lightning_modules.test_images import noise_log

GAMMA, EPISODES, LENGTH = 0.6, 40, 20
QUICK = {"steps": 200, "width": 32, "settling_steps": 1, "rollouts": 256, "latent": {"steps": 150, "size": 4}}
TINY = QUICK | {"steps": 3, "rollouts": 8, "latent": {"steps": 3, "size": 2}}
ONE = torch.ones(1)


def drawn(states):
    return np.uint8(100 * (states + 1))[..., None, None, None] * np.ones((1, 4, 4), np.uint8)


def lamp_log(discrete=False, terminated=False):
    """s′ = a and r = s, from s = 0. The screen shows s. The second stream adds noise that is not drawn."""
    rng, shape = np.random.default_rng(0), (EPISODES, LENGTH)
    actions = rng.integers(2, size=shape) if discrete else rng.uniform(-1, 1, shape)
    states = np.pad(actions, ((0, 0), (1, 0))).astype(float)
    second = np.stack([states, rng.uniform(-1, 1, states.shape)], axis=2)
    images, (now, following) = drawn(states), (slice(None, -1), slice(1, None))
    log = Log.from_steps(
        np.concatenate(images[:, now]),
        actions.ravel() if discrete else actions.reshape(-1, 1),
        states[:, now].ravel(),
        np.full(EPISODES, LENGTH),
        np.full(EPISODES, terminated),
        next_observations=np.concatenate(images[:, following]),
    )
    return log.with_policy_observations(np.concatenate(second[:, now]), np.concatenate(second[:, following]))


def paying_lamp_log():
    """With 2 more for each step. Around 0, the replay of so few episodes would correct for their luck."""
    log = lamp_log()
    return replace(log, rewards=log.rewards + 2)


def dimming(states):
    return 0.5 - states[:, :1] / 2


def exploring(states):
    return EpsilonUniform(Normal(torch.full((len(states), 1), 0.7), 0.05), 0.3, -ONE, ONE)


def blind(states):
    return states[:, 1:]


DIMMING_VALUE = (GAMMA / 2 / (1 - GAMMA)) / (1 + GAMMA / 2)
PAID_VALUE = DIMMING_VALUE + 2 / (1 - GAMMA)
LATER = GAMMA / (1 - GAMMA)


@pytest.fixture(scope="module")
def fitted():
    policies = {"dimming": dimming, "exploring": exploring, "blind": blind}
    fit(estimator := Model(**QUICK), Problem(lamp_log(), policies, GAMMA))
    return estimator


def test_a_model_values_policies_that_read_a_second_stream(fitted):
    values = [each.value for each in fitted.estimate()]
    assert values[:2] == pytest.approx([DIMMING_VALUE, 0.7 * 0.7 * LATER], abs=0.1)


def test_a_clone_strays_by_what_the_images_do_not_show(fitted):
    assert LatentState.of(fitted).gaps().tolist() == pytest.approx([0, 0, 1], abs=0.2)
    assert ["clone_strays_continuous" in found(each) for each in fitted.estimate()] == [False, False, True]


def test_a_model_that_misses_what_the_actions_do_says_so(fitted):
    (untrained,) = rows("model", lamp_log(), [dimming], GAMMA, TINY)
    assert found(untrained)["model_misses_actions"]["gain"] < 0.2
    assert not any("model_misses_actions" in found(each) for each in fitted.estimate())


def test_a_clone_has_its_policys_noise_and_none_from_its_own_error(fitted):
    torch.manual_seed(0)
    states = fitted.problem.data.observations[:200]
    _, explorer, blind_one = (each.samples(states, 50) for each in fitted.problem.candidates)
    assert (explorer < 0.4).float().mean() == pytest.approx(0.3 * 0.7, abs=0.04)
    assert blind_one.std(dim=0).median() < 0.2  # the real actions' deviation is 0.58


def test_fresh_images_get_the_states_of_the_logs_starts(fitted):
    images = fitted.given_problem.data.starts
    torch.testing.assert_close(
        LatentState.of(fitted).first_states(images), fitted.problem.data.starts, atol=1e-4, rtol=0
    )
    with torch.no_grad():
        assert fitted.values_from(images[:1])[0].item() == pytest.approx(DIMMING_VALUE, abs=0.1)


def test_forecasts_of_held_out_episodes_foresee_their_rewards(fitted):
    forecasts, log = forecasts_of(fitted), fitted.problem.log
    assert len(forecasts) == 3
    for steps, predicted in forecasts:
        assert LatentState.of(fitted).encoder.is_held_out()[steps].all() and log.times[steps].tolist() == [
            0,
            1,
            2,
        ]
        assert predicted == pytest.approx(log.rewards[steps], abs=0.1)


def test_repb_sde_with_discrete_actions():
    def mostly_on(states):
        return Categorical(torch.tensor([0.2, 0.8]).expand(len(states), 2))

    (row,) = rows("repb_sde", lamp_log(discrete=True), [mostly_on], GAMMA, QUICK | {"settling_steps": 20})
    assert row.value == pytest.approx(0.8 * LATER, abs=0.1)


def test_auto_answers_for_groups_and_risk_on_the_learned_state():
    log = replace(paying_lamp_log(), groups={"half": np.array(["a", "b"]).repeat(EPISODES // 2)})
    settings = {"auto": {"effort": 0.25}}
    report = ope_bench.evaluate(log, {"a": dimming}, gamma=GAMMA, settings=settings, below=7).to_dict()
    (row,) = report["estimates"]
    assert row["low"] < PAID_VALUE < row["high"] < row["low"] + 0.5
    assert "one_learned_state" in [finding["code"] for finding in row["findings"]]
    assert row["chance_below"] == pytest.approx(1, abs=0.02)
    by_group = [group["estimates"][0]["value"] for group in report["groups"]]
    assert by_group == pytest.approx([PAID_VALUE] * 2, abs=0.1)


def test_auto_replays_the_log_on_the_learned_state_and_corrects_a_model_that_pays_too_little(monkeypatch):
    fit(auto := Auto(effort=0.25), Problem(paying_lamp_log(), {"a": dimming}, GAMMA))
    (sound,), rewards = auto.estimate(), Simulation._rewards
    assert sound.parts[0].value == pytest.approx(PAID_VALUE, abs=0.2) and "replay_misses" not in found(sound)
    assert auto.clones_q.replay().modelled.mean() == pytest.approx(2 / (1 - GAMMA), abs=0.3)

    monkeypatch.setattr(Simulation, "_rewards", lambda *arguments: rewards(*arguments) / 4)
    (broken,) = auto.estimate()
    assert 0.75 * PAID_VALUE < broken.parts[0].value < PAID_VALUE and "replay_misses" in found(broken)


def test_an_ending_rule_on_images_is_left_out_and_says_so():
    def never(images):
        return torch.zeros(len(images), dtype=torch.bool)

    (row,) = rows("model", lamp_log(terminated=True), [dimming], GAMMA, TINY, termination=never)
    assert row.status == "ok" and "ending_rule_needs_vectors" in found(row)


class Mine(Model):
    """It has a name and a stage of its own, and reads its problem as it is built."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.latent, self.stages["dynamics"] = 8, Dynamics.from_settings({"steps": 3, "width": 8})

    def build(self):
        super().build()
        self.log_size = self.problem.log.steps


def test_noise_around_a_known_reward_stays_in_the_risk():
    log = lamp_log()
    noisy = replace(log, rewards=log.rewards + np.random.default_rng(0).normal(size=log.steps))

    def brightness(images, actions, following):
        return images.flatten(1)[:, 0] / 100 - 1

    (row,) = rows("model", noisy, [dimming], GAMMA, QUICK, reward=brightness, below=DIMMING_VALUE - 1.25)
    assert row.chance_below == pytest.approx(0.16, abs=0.08)  # the returns' deviation is 1.25


def test_the_encoder_learns_nothing_from_episodes_that_are_held_out():
    def weights(shift):
        latent, problem = LatentState({"steps": 3, "size": 2}), Problem(lamp_log(), {"a": dimming}, GAMMA)
        latent.attach(problem)
        latent.encoder._facts[problem.data.rows[latent.encoder.is_held_out()]] += shift
        fit(latent.encoder, problem)
        return latent.encoder.state_dict()

    torch.testing.assert_close(weights(0), weights(5), rtol=0, atol=0)


@pytest.mark.parametrize(
    "make", [lambda: Mine(**TINY), lambda: RepBSDE(**TINY), lambda: Auto(0.01), lambda: Auto(0.01, False)]
)
def test_a_checkpoint_gives_the_same_estimates(make, tmp_path):
    estimator, problem = make(), Problem(lamp_log(), {"a": exploring}, GAMMA)
    fit(estimator, problem, max_steps=40).save_checkpoint(tmp_path / "a.ckpt")
    loaded = type(estimator).load_from_checkpoint(tmp_path / "a.ckpt", weights_only=True)
    loaded.attach(problem)
    assert loaded.estimate() == estimator.estimate()


def test_autos_checkpoint_from_before_the_latent_state_keeps_to_the_pixels(tmp_path):
    estimator, problem = Auto(0.01, latent=False), Problem(lamp_log(), {"a": exploring}, GAMMA)
    fit(estimator, problem, max_steps=4).save_checkpoint(path := tmp_path / "a.ckpt")
    saved = torch.load(path)
    del (
        saved["hyper_parameters"]["latent"],
        saved["ope_bench"]["spec"]["stacked_frames"],
        saved["optimizer_states"],
    )
    pairs = zip(estimator.all_stages(), saved["ope_bench"]["steps_done"], strict=True)
    saved["ope_bench"]["steps_done"] = [steps for stage, steps in pairs if not stage.added_later]
    torch.save(saved, path)
    loaded = Auto.load_from_checkpoint(path, weights_only=True)
    loaded.attach(problem)
    assert loaded.estimate() == estimator.estimate()
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert trainer.predict(Auto(0.01), problem, ckpt_path=path) == [estimator.estimate()]


def test_another_encoder_gets_dynamics_of_its_own(tmp_path):
    for steps in (3, 4, 3):
        settings = TINY | {"latent": {"steps": steps, "size": 2}}
        rows("model", lamp_log(), [dimming], GAMMA, settings, out=tmp_path, cache=False)
    assert len(list(tmp_path.glob("stages/Dynamics-*.ckpt"))) == 2
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == 1  # the frames


def test_vectors_pass_through():
    problem, latent = Problem(lamp_log().as_policies_see(), {"a": dimming}, GAMMA), LatentState()
    latent.attach(problem)
    assert latent.problem_for(problem) is problem and not list(latent.parameters())


@pytest.mark.parametrize("stack", [1, 3])
def test_a_past_holds_the_last_frames_and_steps_of_its_own_episode(stack):
    pixels = np.arange(10, dtype=np.uint8).reshape(10, 1, 1, 1)
    frames, rows = (
        Frames.of(pixels).stacked(stack, np.arange(10) % 5 == 0),
        np.array([0, 1, 2, 3, 5, 6, 7, 8]),
    )
    now, following = (replace(frames, numbers=frames.numbers[each]) for each in (rows, rows + 1))
    endless = np.array([4, 4]), np.zeros(2, bool)
    problem = Problem(
        Log.from_steps(now, rows[:, None] / 10, rows + 1.0, *endless, next_observations=following)
    )
    pasts = Pasts.of_log(problem.data, problem.spec)
    numbers, steps = pasts.at(torch.tensor([0, 2, 4, 6]))
    assert problem.spec.stacked_frames == stack
    assert pasts.frames[numbers.flatten()].view(4, 4).tolist() == [
        [0, 0, 0, 0],
        [0, 0, 1, 2],
        [1, 2, 3, 4],
        [5, 5, 5, 6],
    ]
    rewards = steps[..., -1] * problem.spec.rewards.std + problem.spec.rewards.mean
    assert rewards.round().tolist() == [[1, 1, 1], [1, 1, 2], [2, 3, 4], [1, 1, 6]]


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 7), (2, 3, 17, 9), (4, 33, 35), (3, 10, 130)])
def test_the_frame_encoder_sees_every_corner_of_any_image(shape):
    problem = Problem(noise_log(shape))
    torch.manual_seed(0)
    encoder, images = FrameEncoder(problem.spec, 7), problem.data.observations.view(7, -1, *shape[-2:])
    for top, left in [(0, 0), (0, -1), (-1, 0), (-1, -1)]:
        changed = images.clone()
        changed[..., top, left] ^= 128
        assert not torch.equal(encoder(changed), encoder(images))
