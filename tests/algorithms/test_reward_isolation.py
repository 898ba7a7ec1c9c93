"""The env's own reward reaches no agent: every algorithm of SB3 and sb3-contrib, under every way of using a reward."""

import gymnasium as gym
import numpy as np
import pytest
import sb3_contrib
import stable_baselines3
import torch
from sb3_contrib import ARS, MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import DQN, PPO, SAC, HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import Corridor

from sb3_maxent import LearnedReward, MaxEntIRL, MaxEntIRLCallback, VecLearnedReward, record_demonstrations

ALGORITHMS = [
    value
    for library in (stable_baselines3, sb3_contrib)
    for name in library.__all__
    if isinstance(value := getattr(library, name), type) and issubclass(value, BaseAlgorithm)
]


def compute_distance_reward(state, action, next_state, done):
    return -np.abs(next_state[:, 0] - 1) + 0.1 * action.reshape(len(done))


class EnvRewardNoise(gym.RewardWrapper):
    def __init__(self, env, seed):
        super().__init__(env)
        self.rng = np.random.default_rng(seed)

    def reward(self, reward):
        return self.rng.normal()


def make_agent(algorithm, env):
    settings = {"seed": 0, "device": "cpu", "policy_kwargs": {"net_arch": [8]}}
    if algorithm is ARS:
        settings |= {"n_delta": 2}
    elif not issubclass(algorithm, OnPolicyAlgorithm):
        settings |= {"learning_starts": 100, "batch_size": 8, "train_freq": 8, "gradient_steps": 1, "buffer_size": 400}
    else:
        parameters = algorithm.__init__.__code__.co_varnames
        settings |= {"n_steps": 32} | {k: v for k, v in {"batch_size": 32, "n_epochs": 1}.items() if k in parameters}
    if algorithm is RecurrentPPO:
        settings["policy_kwargs"]["lstm_hidden_size"] = 4
    return algorithm("MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy", env, **settings)


def get_weights(agent):
    return torch.cat([parameter.detach().flatten() for parameter in agent.policy.parameters()])


@pytest.mark.parametrize("env_count", [1, 2])
@pytest.mark.parametrize("setup", ["LearnedReward", "VecLearnedReward", "callback"])
@pytest.mark.parametrize("algorithm", ALGORITHMS, ids=lambda algorithm: algorithm.__name__)
def test_weights_do_not_depend_on_the_env_reward(algorithm, setup, env_count):
    actions = "discrete" if algorithm in (DQN, sb3_contrib.QRDQN, MaskablePPO) else "unit-box"

    def train(env_reward_seed):
        def make_env():
            env = Monitor(EnvRewardNoise(Corridor("box", actions), env_reward_seed))
            env = ActionMasker(env, lambda _: np.ones(3, bool)) if algorithm is MaskablePPO else env
            return LearnedReward(env, compute_distance_reward) if setup == "LearnedReward" else env

        venv, callback = DummyVecEnv([make_env] * env_count), None
        if setup == "VecLearnedReward":
            venv = VecLearnedReward(venv, compute_distance_reward)
        if setup == "callback":
            expert = Corridor("box", actions)
            callback = MaxEntIRLCallback(
                record_demonstrations(expert.expert, expert, episodes=1, seed=0), inputs=["obs"]
            )
        agent = make_agent(algorithm, venv)
        initial = get_weights(agent)
        trained = get_weights(agent.learn(192, callback=callback))
        assert not torch.equal(initial, trained)
        return trained

    if algorithm is ARS and setup == "callback":
        with pytest.raises(ValueError, match="ARS cannot be the inner solver"):
            train(0)
    else:
        assert torch.equal(train(0), train(1))


@pytest.mark.parametrize("wrapper", [LearnedReward, VecLearnedReward])
def test_her_samples_none_of_the_envs_own_reward(wrapper):
    env = gym.Wrapper(BitFlippingEnv(4, continuous=True, max_steps=10))
    env = wrapper(
        env if wrapper is LearnedReward else DummyVecEnv([lambda: env]), lambda *step: np.full(len(step[3]), -7)
    )
    agent = SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=200, learning_starts=30)
    assert (agent.learn(50).replay_buffer.sample(200).rewards == -7).all()


def test_sbx_agents_are_refused_by_name(pendulum_demos):
    sbx_ppo = type("PPO", (PPO,), {"__module__": "sbx.ppo.ppo"})
    with pytest.raises(ValueError, match="SBX"):
        sbx_ppo("MlpPolicy", "Pendulum-v1").learn(1, callback=MaxEntIRLCallback(pendulum_demos))
    with pytest.raises(ValueError, match="SBX"):
        MaxEntIRL("Pendulum-v1", pendulum_demos, agent=sbx_ppo)
