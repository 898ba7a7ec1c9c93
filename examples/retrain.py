"""The product is the reward: save it, load it, and train a new stock agent on it alone."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_maxent import MaxEntIRL, VecLearnedReward, load_reward, record_demonstrations
from sb3_maxent.scripted import pump

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
demos = record_demonstrations(pump, "Acrobot-v1", seed=0)
MaxEntIRL("Acrobot-v1", demos, seed=0).learn(steps).reward.save("acrobot_reward.safetensors")

envs = VecLearnedReward(make_vec_env("Acrobot-v1", 8), load_reward("acrobot_reward.safetensors"))
agent = PPO("MlpPolicy", envs, n_steps=256, batch_size=256, learning_rate=1e-3, seed=1).learn(6 * steps)
print("True return of the new agent:", evaluate_policy(agent, Monitor(gym.make("Acrobot-v1")), 3)[0])
