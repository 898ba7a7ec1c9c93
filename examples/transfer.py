"""A state-only reward says what to achieve, not how, so it carries over to other dynamics."""

import sys

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_maxent import LearnedReward, MaxEntIRL, SoftActorCritic, record_demonstrations
from sb3_maxent.scripted import swing_up

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
demos = record_demonstrations(swing_up, "Pendulum-v1", seed=0)
reward = MaxEntIRL("Pendulum-v1", demos, inputs=("obs",), seed=0).learn(steps).reward

for gravity in (7, 12):
    agent = SoftActorCritic("MlpPolicy", LearnedReward(gym.make("Pendulum-v1", g=gravity), reward), seed=1).learn(steps)
    print(f"g = {gravity}: true return {evaluate_policy(agent, Monitor(gym.make('Pendulum-v1', g=gravity)))[0]:.0f}")
