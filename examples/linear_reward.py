"""A reward that you can read: linear in features of your own."""

import sys

import numpy as np

from sb3_maxent import MaxEntIRL, load_reward, record_demonstrations, weight_table
from sb3_maxent.scripted import swing_up


def features(obs, action):
    return np.column_stack([obs[:, 0], obs[:, 1], obs[:, 2] ** 2, action[:, 0] ** 2])


steps = int(sys.argv[1]) if len(sys.argv) > 1 else 6000
demos = record_demonstrations(swing_up, "Pendulum-v1", seed=0)
names = ["height", "sideways", "speed squared", "torque squared"]
irl = MaxEntIRL("Pendulum-v1", demos, features=features, feature_names=names, seed=0).learn(steps)
irl.reward.save("linear_reward.safetensors")

# The file holds no code, so the function is passed again.
for name, weight in weight_table(load_reward("linear_reward.safetensors", features=features)).items():
    print(f"{name:>15} {weight:+.3f}")
