"""`auto` on observations of many columns: the replay of the log, and the models that it tunes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from datamodules.problem import Problem
from datamodules.state.history import History
from lightning_modules import Auto
from lightning_modules.auto.adapted_ensemble import AdaptedEnsemble
from lightning_modules.auto.component import Component
from lightning_modules.auto.ensemble import Rollouts, gains_over_members
from lightning_modules.auto.episode_clone import EpisodeClone
from lightning_modules.auto.replay import Replay, Replayer, best_level
from lightning_modules.auto.tuning import CLONE_SHORTFALL
from lightning_modules.world_models.rollouts import Transition, WorldModel
from tests.known_problems import GAMMA, drift, fit, found, leaning, pushing, rows
from tests.wide_problem import COLUMNS, DECAY, LENGTH, PUSHES, dials, worth


class Dials(WorldModel):
    def __init__(self, strength):
        self.strength = strength

    def step(self, states, actions):
        following = DECAY * states + self.strength * actions * torch.eye(COLUMNS)[0]
        return Transition(following, states[:, 0], torch.zeros(len(states)))


def replayer_of(log):
    clone, problem = EpisodeClone(), Problem(log, {"a": pushing(0.0)}, GAMMA)
    fit(clone, problem)
    return Replayer(clone.requires_grad_(False), tail=0.02)


@pytest.fixture(scope="module")
def replayer():
    return replayer_of(dials(450))


def test_the_replay_finds_each_logging_policy_and_passes_the_true_system(replayer):
    replay = replayer(Dials(1.0))
    truths = [worth(push, LENGTH) for push in PUSHES]
    assert sorted(replay.logged.tolist()) == pytest.approx(truths, abs=1.5)
    assert sorted(replay.modelled.tolist()) == pytest.approx(truths, abs=2.5)
    assert replay.miss < 0.03


def test_the_replay_corrects_a_model_whose_actions_do_half_as_much(replayer):
    replay = replayer(Dials(0.5))
    assert replay.miss == pytest.approx(0.5, abs=0.1)
    truths = torch.tensor([worth(push, LENGTH) for push in (-0.8, 0.5, 1.0)]).double()
    assert (truths / 2 + replay.correction(truths / 2)).tolist() == pytest.approx(truths.tolist(), rel=0.15)


def test_a_gain_over_single_members_counts_only_beyond_the_rollouts_noise():
    values = 10 + torch.tensor([-30.0, 30.0]).repeat(2, 600)  # the first 400 have a standard error of 1.5
    by_member = torch.tensor([[5.0], [8.0]]).expand(5, 2, 400)
    assert gains_over_members(values, by_member, sigmas=2).tolist() == [pytest.approx(4, abs=0.01), 0]


@pytest.mark.parametrize(
    ("logged", "gain", "value"),
    [(80, 20, 90), (80, -20, 70), (120, 20, 120), (120, 100, 130), (40, 20, 50), (120, np.nan, 120)],
)
def test_the_replay_and_the_members_gain_do_not_correct_one_fault_twice(logged, gain, value):
    modelled = torch.tensor([80.0]).double()
    replay = Replay(modelled.new_tensor([logged]), modelled, 0 * modelled, 100.0, CLONE_SHORTFALL)
    rollouts = Rollouts(*[None] * len(Rollouts._fields))._replace(
        component=Component(modelled, None, None, {}), replay=replay, gains=modelled.new_tensor([gain])
    )
    assert rollouts.corrected().component.values.item() == pytest.approx(value, abs=1)
    assert rollouts._replace(replay=None).corrected().component.values.item() == 80


def test_a_history_does_not_hide_the_logging_policies_from_the_replay():
    """A clone that read the last actions could tell the policies apart by those, and would learn no codes."""
    clone, history = EpisodeClone(), History(observations=2, actions=2)
    fit(clone, Problem(dials(450), {"a": pushing(0.0)}, GAMMA, history=history))
    pushes = np.resize(PUSHES, 450)[clone.groups()].mean(axis=1)
    assert sorted(pushes) == pytest.approx(PUSHES, abs=0.15)
    assert clone.features.observation_size == COLUMNS


def test_a_logger_with_two_usual_actions_does_not_make_the_true_system_look_wrong():
    class PaysForSize(Dials):
        def step(self, states, actions):
            return super().step(states, actions)._replace(rewards=actions[:, 0].abs())

    log, rng = dials(), np.random.default_rng(0)
    actions = (rng.choice([-1, 1], log.actions.shape) + 0.1 * rng.normal(size=log.actions.shape)).astype("f")
    replay = replayer_of(replace(log, actions=actions, rewards=abs(actions[:, 0])))(PaysForSize(0.0))
    assert replay.miss < 0.03


@pytest.mark.parametrize("sign", [-1, 1])
def test_a_state_far_beyond_the_log_leaves_the_clones_gradients_finite(sign):
    clone, problem = EpisodeClone(), Problem(dials(), {"a": pushing(0.0)}, GAMMA)
    clone.attach(problem)
    batch = problem.data[problem.data.usable]
    clone.loss(batch._replace(observations=sign * 1e5 * batch.observations)).backward()
    assert all(weight.grad.isfinite().all() for weight in clone.parameters())


@pytest.mark.parametrize(("is_late", "tail"), [(False, 0.1), (True, 0.02)])
def test_rollouts_stop_early_only_if_the_log_shows_that_the_rest_can_be_extrapolated(is_late, tail):
    log, ensemble = dials(), AdaptedEnsemble()
    ensemble.attach(
        Problem(replace(log, rewards=1 + np.float32(is_late * 100) * (log.times == 15)), gamma=0.8)
    )
    assert ensemble.tail == tail


@pytest.mark.parametrize(
    ("plain", "full", "level"),
    [(80, 120, 0.47), (50, 70, 1), (96, 120, 0), (100, 120, 0), (110, 120, 0), (80, np.nan, 0)],
)
def test_the_level_of_denoising_closes_the_gap_to_the_logs_return(plain, full, level):
    replays = (
        Replay(*torch.tensor([[100.0], [each], [0.1]]), 100.0, CLONE_SHORTFALL) for each in (plain, full)
    )
    assert best_level(*replays) == pytest.approx(level, abs=0.01)


def test_denoising_does_not_bias_a_system_with_noise_of_its_own():
    pushes = (-0.5, 0.8)
    estimates = rows("auto", dials(), [pushing(push) for push in pushes], settings={"effort": 0.3})
    for row, push in zip(estimates, pushes, strict=True):
        assert row.value == pytest.approx(worth(push), abs=1.5)
        assert row.low < worth(push) < row.high
        assert "replay_misses" not in found(row)


@pytest.mark.parametrize("horizon", [None, 10])
def test_a_sound_q_passes_its_replay_and_one_at_half_its_size_is_corrected(horizon):
    auto, problem = Auto(), Problem(dials(450), {"a": pushing(0.0)}, GAMMA, horizon=horizon)
    auto.attach(problem)
    fit(auto.ensemble.clone, problem)
    fit(q := auto.clones_q, problem)
    truths = torch.tensor([worth(push, horizon or 1000) for push in PUSHES]).double()
    with torch.no_grad():
        sound = q.replay()
        q.target.scale /= 2
        halved = q.replay()
    assert sorted(sound.modelled.tolist()) == pytest.approx(truths.tolist(), abs=0.1 * truths.max().item())
    assert sound.miss < 0.03
    corrected = truths / 2 + halved.correction(truths / 2)
    assert corrected.tolist() == pytest.approx(truths.tolist(), abs=0.15 * truths.max().item())


def test_the_clones_stand_in_for_any_number_of_policies_with_memory():
    class PushesOnce:
        def initial_state(self, observations):
            return torch.ones(len(observations), 1)

        def __call__(self, observations, push):
            return push, 0 * push

    once, steady = rows("auto", dials(), [PushesOnce(), pushing(0.5)], settings={"effort": 0.3})
    assert [once.value, steady.value] == pytest.approx([GAMMA / (1 - GAMMA * DECAY), worth(0.5)], abs=1.5)


def test_a_checkpoint_gives_the_same_values_with_discrete_actions_and_a_history(tmp_path):
    history = History(observations=1, actions=1)
    problem = Problem(dials(is_discrete=True), {"a": leaning(0.8)}, GAMMA, history=history)
    trainer = fit(auto := Auto(effort=0.2), problem)
    trainer.save_checkpoint(tmp_path / "auto.ckpt")
    loaded = Auto.load_from_checkpoint(tmp_path / "auto.ckpt")
    ((first,),), ((again,),) = (trainer.predict(each, problem) for each in (auto, loaded))
    assert first.value == again.value == pytest.approx(worth(0.8), abs=2)


def test_a_fit_from_before_these_stages_goes_on_as_if_it_had_not_stopped(tmp_path, monkeypatch):
    problem, path = Problem(dials(30), {"a": pushing(0.5)}, GAMMA), tmp_path / "step=10.ckpt"
    with monkeypatch.context() as patch:
        patch.setattr(EpisodeClone, "is_enabled", False)
        saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=10, save_top_k=-1)
        fit(unbroken := Auto(effort=0.02), problem, callbacks=[saving], enable_checkpointing=True)
    saved = torch.load(path)
    places = [place for place, stage in enumerate(unbroken.all_stages()) if not stage.added_later]
    saved["ope_bench"]["steps_done"] = [saved["ope_bench"]["steps_done"][place] for place in places]
    for group in saved["optimizer_states"][0]["param_groups"]:
        group["stage"] = places.index(group["stage"])
    torch.save(saved, path)

    Trainer(accelerator="cpu", logger=False, enable_checkpointing=False).fit(
        resumed := Auto(effort=0.02), problem, ckpt_path=path
    )
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict())


@pytest.mark.parametrize(("is_released", "visits"), [(False, 2048), (True, 4096)])
def test_a_checkpoint_from_before_these_stages_is_tested_as_it_was(tmp_path, is_released, visits):
    problem, path = Problem(drift(30), {"a": pushing(0.5)}, GAMMA), tmp_path / "auto.ckpt"
    fit(auto := Auto(effort=0.02), problem).save_checkpoint(path, weights_only=True)
    if is_released:
        saved = torch.load(path)
        saved["ope_bench"]["steps_done"] = [
            each.steps_done for each in auto.all_stages() if not each.added_later
        ]
        torch.save(saved, path)
    loaded = Auto.load_from_checkpoint(path)
    loaded.attach(problem)
    with torch.no_grad():
        assert len(loaded.rollouts().summaries[0].visits.actions) == visits
