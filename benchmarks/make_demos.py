"""Make a task's ten demonstrations, from a scripted controller or a public file. docs/results.md lists the files.

python benchmarks/make_demos.py TASK DIRECTORY [--source FILE]

A .pkl or .zip source holds pickles: use only one that you trust.
"""

import argparse
import pickle
from pathlib import Path

import numpy as np
from tasks import CLASSIC, MUJOCO

from sb3_maxent import load_demonstrations, record_demonstrations, save_demonstrations
from sb3_maxent.integrations.agents import load_agent
from sb3_maxent.scripted import balance, pump

EPISODE_COUNT = 10
ANT_CONTACT_COLUMNS = 84
# Each controller, and the fraction of its actions that are random.
CONTROLLERS = {
    "CartPole-v1": (balance, 0.2),
    "Acrobot-v1": (pump, 0.1),
    "MountainCar-v0": (lambda observation: 2 * int(observation[1] > 0), 0.0),
}


def make_noisy_controller(name, action_count):
    (controller, random_fraction), rng = CONTROLLERS[name], np.random.default_rng(0)
    return lambda observation: rng.integers(action_count) if rng.random() < random_fraction else controller(observation)


def load_course_policy(path, name):
    """The mean action of a policy file from Berkeley's CS 285: a standardiser, and then dense layers."""
    content = pickle.loads(path.read_bytes())
    policy = content["GaussianPolicy"]
    activate = {"tanh": np.tanh, "lrelu": lambda x: np.maximum(x, 0.01 * x)}[content["nonlin_type"]]
    mean, mean_square = (policy["obsnorm"]["Standardizer"][key][0] for key in ("mean_1_D", "meansq_1_D"))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0)) + 1e-6
    layers = [layer for _, layer in sorted(policy["hidden"]["FeedforwardNet"].items())] + [policy["out"]]

    # Ant's policy also reads contact forces, which the task's env omits. They are held at their means.
    observation_size = len(mean) - ANT_CONTACT_COLUMNS * (name == "Ant-v5")
    if (expected := (CLASSIC | MUJOCO)[name].make_env().observation_space.shape[0]) != observation_size:
        raise ValueError(f"{path} reads {observation_size} columns, and {name} has {expected}. Pass that task's file.")

    def act(observation):
        x = (np.concatenate([observation, mean[observation_size:]]) - mean) / std
        for depth, layer in enumerate(layers):
            x = (activate(x) if depth else x) @ layer["AffineLayer"]["W"] + layer["AffineLayer"]["b"][0]
        return np.clip(x, -1, 1)

    return act


def make_demonstrations(name, source):
    env = (CLASSIC | MUJOCO)[name].make_env()
    if source is None:
        policy = make_noisy_controller(name, env.action_space.n)
    elif source.suffix == ".npz":
        return load_demonstrations(source, env)[:EPISODE_COUNT]
    else:
        policy = load_course_policy(source, name) if source.suffix == ".pkl" else load_agent(str(source))
    return record_demonstrations(policy, env, episodes=EPISODE_COUNT, seed=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=CLASSIC | MUJOCO)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--source", type=Path, help="rollouts (.npz), a CS 285 policy (.pkl) or an SB3 agent (.zip)")
    arguments = parser.parse_args()
    if arguments.source is None and arguments.task not in CONTROLLERS:
        parser.error(f"{arguments.task} has no scripted controller. Pass --source.")
    demos = make_demonstrations(arguments.task, arguments.source)
    save_demonstrations(demos, arguments.directory / f"{arguments.task}.npz")
    print(f"{len(demos)} episodes, {sum(map(len, demos)):,} steps")


if __name__ == "__main__":
    main()
