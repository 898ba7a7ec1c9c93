"""Learn a reward with the callback, on a stock PPO agent, beside another callback."""

import sys

import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor

from sb3_maxent import MaxEntIRLCallback, record_demonstrations
from sb3_maxent.scripted import balance

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 60_000
demos = record_demonstrations(balance, "CartPole-v1", seed=0)

irl = MaxEntIRLCallback(demos, seed=0, feature_names=["position", "speed", "angle", "spin"])
# This one reads the env's own reward, for your eyes only.
evaluation = EvalCallback(Monitor(gym.make("CartPole-v1")), eval_freq=max(1000, steps // 5))
PPO("MlpPolicy", "CartPole-v1", seed=0).learn(steps, callback=[irl, evaluation])

irl.reward.describe()
irl.reward.save("cartpole_reward.safetensors")
