"""Exact MaxEnt IRL on a toy-text env, from its transition table."""

import sys

import gymnasium as gym
import numpy as np

from sb3_maxent import TabularMaxEntIRL, record_demonstrations

iterations = int(sys.argv[1]) if len(sys.argv) > 1 else 300
env = gym.make("FrozenLake-v1")
# The safest action in each cell of the slippery lake: 0 left, 1 down, 2 right, 3 up.
careful = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
demos = record_demonstrations(careful.__getitem__, env, episodes=200, seed=0)

irl = TabularMaxEntIRL(env, demos, weight_decay=0.3).learn(iterations)
print("Reward for each cell:\n", irl.reward.reshape(4, 4).round(1))
print("Its policy:\n", np.array(list("<v>^"))[irl.policy[0].argmax(axis=1)].reshape(4, 4))
