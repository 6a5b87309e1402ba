import base64
import json
import pickle
import shutil
import subprocess
import sys
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from datamodules.errors import InputError
from datamodules.policies.candidate import Candidate
from datamodules.policies.sources import load_policies, load_policy
from datamodules.spaces import Discrete as OurDiscrete

VECTORS, IMAGES = Box(-9, 9, (3,)), Box(0, 255, (36, 40, 3), np.uint8)
TORQUES, CHOICES = Box(np.float32([-2, 0]), np.float32([2, 0.5])), Discrete(3)


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, **_):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


def agent(name, env, sde=False, **options):
    keywords = {"n_steps": 8} if name == "A2C" else {} if name == "PPO" else {"buffer_size": 1}
    keywords |= {"use_sde": True} if sde else {}
    kind = "CnnPolicy" if env.observation_space == IMAGES else "MlpPolicy"
    model = getattr(sb3, name)(kind, env, policy_kwargs={"net_arch": [8, 6]} | options, seed=0, **keywords)
    for key, weight in model.policy.named_parameters():
        if "extractor.cnn" not in key and "extractor.linear" not in key:
            nn.init.normal_(weight, std=0.6)
    return model


@pytest.mark.parametrize(
    ("name", "observations", "actions", "options"),
    [
        ("PPO", VECTORS, CHOICES, {}),
        ("PPO", VECTORS, TORQUES, {"activation_fn": nn.LeakyReLU}),
        ("PPO", VECTORS, TORQUES, {"sde": True, "full_std": False}),
        ("PPO", VECTORS, TORQUES, {"sde": True, "use_expln": True, "squash_output": True}),
        ("PPO", IMAGES, CHOICES, {"share_features_extractor": False}),
        ("A2C", Discrete(5), CHOICES, {"net_arch": []}),
        ("SAC", VECTORS, TORQUES, {}),
        ("SAC", VECTORS, TORQUES, {"sde": True, "clip_mean": 1.0}),
        ("TD3", VECTORS, TORQUES, {"activation_fn": nn.GELU}),
        ("DDPG", IMAGES, TORQUES, {}),
        ("DQN", Box(-9, 9, (2, 2)), CHOICES, {}),
    ],
)
def test_agents_act_as_in_sb3(tmp_path, name, observations, actions, options):
    model = agent(name, Noise(observations, actions), **options)
    model.save(tmp_path / "agent.zip")
    batch = np.array([observations.sample() for _ in range(40)])
    greedy = load_policy(tmp_path / "agent.zip", greedy=True)(torch.tensor(batch))
    np.testing.assert_allclose(greedy, model.predict(batch, deterministic=True)[0], atol=1e-5)

    ours = load_policy(tmp_path / "agent.zip")(torch.tensor(batch))
    if name in ("TD3", "DDPG", "DQN"):
        assert torch.equal(ours, greedy)
        return
    theirs = (model.actor if name == "SAC" else model.policy).action_dist.distribution
    if actions is CHOICES:
        torch.testing.assert_close(ours.probs, theirs.probs)
    else:
        torch.testing.assert_close((ours.normal.loc, ours.normal.scale), (theirs.loc, theirs.scale))
        assert all(map(actions.contains, ours.sample().numpy()))


def test_vecnormalize_is_found_demanded_or_declined(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: Noise(VECTORS, TORQUES)]), clip_obs=1.2)
    model, path = agent("A2C", env).learn(16), tmp_path / "run_16_steps.zip"
    model.save(path)
    with pytest.raises(InputError, match="trained in a VecNormalize"):
        load_policy(path)
    env.save(tmp_path / "run_vecnormalize_16_steps.pkl")
    batch = 9 * torch.randn(40, 3)
    for option, seen in (("", env.normalize_obs(batch.numpy())), (",vecnormalize=none", batch.numpy())):
        (policy,) = load_policies([f"{tmp_path},greedy{option}"]).values()
        np.testing.assert_allclose(policy(batch), model.predict(seen, deterministic=True)[0], atol=1e-5)


class OwnExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("actions", "options", "message"),
    [
        (MultiDiscrete([2, 2]), {}, "MultiDiscrete"),
        (CHOICES, {"features_extractor_class": OwnExtractor}, "extractor of its own"),
        (CHOICES, {"activation_fn": nn.PReLU}, "activation"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused(tmp_path, actions, options, message):
    agent("PPO", Noise(VECTORS, actions), **options).save(tmp_path / "agent.zip")
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / "agent.zip")


def test_no_pickle_in_a_zip_runs_and_no_simulator_is_imported(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    agent("DQN", Noise(VECTORS, CHOICES)).save(tmp_path / "agent.zip")
    with zipfile.ZipFile(tmp_path / "agent.zip") as archive:
        data, weights = json.loads(archive.read("data")), archive.read("policy.pth")
    data["policy_class"][":serialized:"] = base64.b64encode(pickle.dumps(Touch())).decode()
    for name, content in (("data.zip", weights), ("weights.zip", pickle.dumps(Touch(), 2))):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("data", json.dumps(data))
            archive.writestr("policy.pth", content)
    code = "import sys, datamodules.policies.sources as s; s.load_policy(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path / "data.zip"], text=True).split()
    assert not {"stable_baselines3", "gymnasium", "mujoco"} & set(modules)
    (tmp_path / "touch.pkl").write_bytes(pickle.dumps(Touch()))
    for name, statistics in (("weights.zip", None), ("data.zip", tmp_path / "touch.pkl")):
        with pytest.raises(InputError):
            load_policy(tmp_path / name, vecnormalize=statistics)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("names", "task", "lowest"),
    [
        ("a2c ppo dqn qrdqn", "CartPole-v1", 500),
        ("ppo dqn", "Acrobot-v1", -110),
        ("ppo sac ddpg", "Pendulum-v1", -150),
        ("sac ppo tqc", "Hopper-v5", 1000),
    ],
)
def test_the_zoos_agents_earn_their_returns(real, names, task, lowest):
    env = gym.make(task)
    for name in names.split():
        policy = load_policy(next(real.glob(f"sb3/{name}/{task[:-1]}*/*.zip")), greedy=True)
        (observation, _), total, over = env.reset(seed=0), 0.0, False
        while not over:
            action = policy(torch.tensor(observation)[None])[0].numpy()
            observation, reward, *ends, _ = env.step(action.item() if action.ndim == 0 else action)
            total, over = total + reward, any(ends)
        assert total >= lowest, name


def test_a_zoo_agent_needs_its_own_statistics(real, tmp_path):
    path = shutil.copy(real / "sb3/ppo/Acrobot-v1_1/Acrobot-v1.zip", tmp_path)
    with pytest.raises(InputError, match=r"shape \(11,\), and the agent's have \(6,\)"):
        load_policy(path, vecnormalize=real / "sb3/ppo/Hopper-v3_1/Hopper-v3/vecnormalize.pkl")
    dqn = load_policy(real / "sb3/dqn/Acrobot-v1_1/Acrobot-v1.zip", epsilon=0.3)
    chances = Candidate("a", dqn, OurDiscrete(3)).probabilities(torch.zeros(1, 6))
    assert sorted(chances[0].tolist()) == pytest.approx([0.1, 0.1, 0.8])
