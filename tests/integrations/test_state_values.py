import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import QRDQN, TQC, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_maxent import SoftActorCritic, SoftQ
from sb3_maxent.integrations.state_values import predict_values


class Bandit(gym.Env):
    """One step, whose reward is the observation whatever the action. So that is the state's value too."""

    observation_space = gym.spaces.Box(0, 4, (1,))

    def __init__(self, is_discrete):
        self.action_space = gym.spaces.Discrete(2) if is_discrete else gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.float32([self.np_random.choice([1, 3])])
        return self.state, {}

    def step(self, action):
        return self.state, float(self.state[0]), True, False, {}


@pytest.mark.parametrize("algorithm", [SoftActorCritic, SoftQ, SAC, TD3, TQC, DQN, QRDQN, PPO, RecurrentPPO])
def test_each_agents_values_are_in_the_envs_units(algorithm):
    torch.manual_seed(0)
    env = VecNormalize(DummyVecEnv([lambda: Bandit(algorithm in (SoftQ, DQN, QRDQN))]), epsilon=4.0)
    settings = {"n_steps": 64} if algorithm in (PPO, RecurrentPPO) else {"learning_starts": 50, "train_freq": 1}
    policy = {"net_arch": [16]} | ({"lstm_hidden_size": 8} if algorithm is RecurrentPPO else {})
    name = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    agent = algorithm(name, env, learning_rate=0.02, batch_size=32, policy_kwargs=policy, seed=0, **settings)
    np.testing.assert_allclose(predict_values(agent.learn(256), np.float32([[1], [3]])), [1, 3], atol=0.3)
