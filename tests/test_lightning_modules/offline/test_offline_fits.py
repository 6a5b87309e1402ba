"""The methods under a plain Trainer."""

from functools import partial

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer

from datamodules.errors import InputError
from datamodules.log import Log
from datamodules.problem import Problem
from lightning_modules.offline.cloning import BehaviourCloning
from lightning_modules.offline.mopo import MOPO
from lightning_modules.offline.repb_sde import OfflineRepBSDE
from lightning_modules.offline.sac import PenalisedSAC

SMALL = {
    "widths": [16, 16],
    "model_width": 16,
    "members": 3,
    "elites": 2,
    "batch_size": 64,
    "rollout_length": 2,
}
TINY = SMALL | {"steps": 12, "model_steps": 4, "rollouts": 8, "rollout_every": 3, "rounds_kept": 2}
STATES = torch.linspace(-0.5, 0.5, 500)[:, None]


def fitted(method, problem, callbacks=(), **fit):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(
        accelerator="cpu", max_epochs=-1, callbacks=list(callbacks), enable_model_summary=False, **quiet
    )
    trainer.fit(method, problem, **fit)
    torch.manual_seed(0)
    return method


@pytest.mark.parametrize(
    "kind",
    [partial(OfflineRepBSDE, alpha_policy=0.05), MOPO, partial(PenalisedSAC, shared_pass=True)],
    ids=["repb_sde", "mopo", "shared pass"],
)
def test_it_finds_the_action_that_pays_a_step_later(slide, kind):
    method = kind(
        **SMALL,
        steps=700,
        model_steps=300,
        learning_rate=0.03,
        model_learning_rate=0.02,
        gamma=0.8,
        target_rate=0.2,
        rollout_every=100,
        penalty=0.1,
    )
    actions = fitted(method, slide()).policy()(STATES).sample()
    assert actions.mean() == pytest.approx(0.5, abs=0.12)
    assert actions.std() < 0.3


def test_the_shared_pass_trains_the_policy_at_start_states_that_no_step_leads_to():
    actions = np.random.default_rng(0).uniform(-1, 1, (1000, 1)).astype(np.float32)
    starts = np.arange(1000)[:, None] % 2 - 0.5  # the best action is the state, and every step ends at 3
    rewards, following = 1 - 10 * (actions - starts)[:, 0] ** 2, np.full((1000, 1), 3.0)
    log = Log.from_steps(
        starts, actions, rewards, np.ones(1000), np.ones(1000, bool), next_observations=following
    )
    settings = SMALL | {
        "steps": 500,
        "model_steps": 4,
        "real_share": 1.0,
        "learning_rate": 0.03,
        "gamma": 0.8,
    }
    problem = Problem(log, termination=lambda states: states[:, 0] > 2)
    policy = fitted(PenalisedSAC(**settings, shared_pass=True), problem).policy()
    choice = policy(torch.tensor([[-0.5], [0.5]]))
    drawn = choice.sample((500,))
    assert drawn.mean(dim=0)[:, 0].tolist() == pytest.approx([-0.5, 0.5], abs=0.12)
    assert -choice.log_prob(drawn).mean() == pytest.approx(-1, abs=0.25)  # the target entropy


def test_a_fit_that_goes_on_with_another_log_reads_that_log(slide):
    method = fitted(PenalisedSAC(**TINY, cloning=0.2), slide(steps=100))
    method.steps = 24
    assert fitted(method, slide(steps=1000)).steps_done == 24


def test_cloning_recovers_the_logger(slide):
    actions = np.tanh(np.random.default_rng(0).normal(0.5, 0.8, (1000, 1))).astype(np.float32)
    method = fitted(BehaviourCloning(steps=200, widths=[8], learning_rate=0.03), slide(actions=actions))
    drawn = method.policy()(STATES).sample()
    assert (drawn.mean(), drawn.std()) == pytest.approx((actions.mean(), actions.std()), abs=0.04)
    assert list(method.earlier_policies()) == [0, 40, 80, 120, 160]


def test_the_cloning_term_holds_sac_to_the_logged_actions(slide):
    actions = np.random.default_rng(0).normal(-0.5, 0.1, (1000, 1)).astype(np.float32)  # higher ones pay more
    settings = TINY | {"steps": 100, "rollout_every": 50, "learning_rate": 0.03, "real_share": 0.5}
    drawn = fitted(PenalisedSAC(**settings, cloning=10), slide(actions=actions)).policy()(STATES).sample()
    assert drawn.mean() == pytest.approx(-0.5, abs=0.03)
    assert drawn.std() < 0.03


def test_a_constant_action_is_cloned(slide):
    method = fitted(BehaviourCloning(steps=3), slide(actions=np.full((1000, 1), 0.25, np.float32)))
    assert method.policy()(STATES).sample()[:, 0].tolist() == pytest.approx([0.25] * 500, abs=0.002)


def test_with_no_ipm_repb_sde_starts_from_rp_and_its_model_is_the_plain_one(slide):
    method = fitted(OfflineRepBSDE(alpha_model=0, alpha_policy=0, **TINY), slide())
    plain, first, balanced, _ = method.all_stages()
    rp = fitted(PenalisedSAC(**TINY), slide())
    assert first.policy().fingerprint == rp.policy().fingerprint
    assert (first.hparams, plain.hparams) == (rp.hparams, rp.model.hparams)
    torch.testing.assert_close(balanced.best.state_dict(), plain.best.state_dict(), rtol=0, atol=0)
    assert method.policy().fingerprint == rp.policy().fingerprint


def test_a_fit_resumes_exactly_in_any_stage(slide, tmp_path):
    class SaveEachStep(Callback):
        def on_train_batch_end(self, trainer, *_):
            if trainer.global_step in (2, 12, 18, 28):
                trainer.save_checkpoint(tmp_path / f"{trainer.global_step}.ckpt")

    settings = TINY | {"optimiser": "soap", "cloning": 0.2, "early_share": 0.5}
    whole = fitted(OfflineRepBSDE(**settings), slide(), [SaveEachStep()])
    for step in (2, 12, 18, 28):
        resumed = fitted(
            OfflineRepBSDE(**settings), slide(), ckpt_path=tmp_path / f"{step}.ckpt", weights_only=True
        )
        torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_discrete_actions_are_refused(slide):
    with pytest.raises(InputError, match="continuous actions"):
        BehaviourCloning().attach(slide(actions=np.arange(1000) % 2))


def test_a_log_that_terminates_needs_its_rule(slide):
    problem = slide(lambda states: states[:, 0] > 0.5)
    problem.termination = None
    with pytest.raises(InputError, match="ending_rule"):
        MOPO().attach(problem)


@pytest.mark.parametrize(
    "setting",
    [
        {"elites": 0},
        {"penalty": -1},
        {"max_penalty": -1},
        {"gamma": 1},
        {"cloning": -1},
        {"early_share": 2},
        {"real_share": 2},
        {"rollout_every": 0},
        {"model_steps": 0},
        {"model_width": 0},
        {"widths": [0]},
        {"alpha_model": -1},
        {"ipm_batch_size": 0},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(InputError, match=f"setting {next(iter(setting))} is"):
        OfflineRepBSDE(**setting)
