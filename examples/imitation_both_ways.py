"""With the `imitation` library: our demonstrations in its BC, its network as our model, our reward in its wrapper."""

import sys

import numpy as np
from imitation.algorithms.bc import BC
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_maxent import MaxEntIRL, record_demonstrations, to_imitation_trajectories, to_reward_fn, to_reward_net
from sb3_maxent.scripted import balance

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
venv = make_vec_env("CartPole-v1")
spaces = {"observation_space": venv.observation_space, "action_space": venv.action_space}

trajectories = to_imitation_trajectories(record_demonstrations(balance, "CartPole-v1", seed=0))
BC(**spaces, demonstrations=trajectories, rng=np.random.default_rng(0)).train(n_epochs=1, progress_bar=False)

reward = MaxEntIRL("CartPole-v1", trajectories, model=BasicRewardNet(**spaces), seed=0).learn(steps).reward

PPO("MlpPolicy", RewardVecEnvWrapper(venv, to_reward_fn(reward, venv))).learn(steps)
first = trajectories[0]
print("As a RewardNet:", to_reward_net(reward).predict(first.obs[:3], first.acts[:3], first.obs[1:4], np.zeros(3)))
