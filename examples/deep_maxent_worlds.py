"""Deep against linear MaxEnt on objectworld (Levine et al. 2011) and binaryworld (Wulfmeier et al. 2015).

Prints the expected value difference on the training world and on new ones, and draws worlds.png.
"""

import sys

import numpy as np
import scipy.sparse
import torch
from matplotlib.figure import Figure

from sb3_maxent import Trajectory
from sb3_maxent.tabular import TabularMaxEntIRL, TabularMDP, expected_value_difference, soft_value_iteration

SIDE, GAMMA, DEMONSTRATIONS, STEPS, NEW_WORLDS = 32, 0.9, 128, 32, 4
CELLS = np.indices((SIDE, SIDE)).reshape(2, -1).T


def neighbours(offsets):
    """For each cell, the cell at each offset; the edge stops a move."""
    return np.clip(CELLS[:, None] + offsets, 0, SIDE - 1) @ [SIDE, 1]


def grid_transitions():
    """Four moves and staying. One succeeds with probability 0.7, and else another of the five happens."""
    targets = neighbours([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    chances = np.tile(0.075 + 0.625 * np.eye(5), (len(CELLS), 1))
    rows = np.repeat(np.arange(len(chances)), 5)
    return scipy.sparse.csr_matrix((chances.ravel(), (rows, np.repeat(targets, 5, axis=0).ravel())))


def objectworld(rng):
    """Features: the distance to the nearest object of each outer and each inner colour."""
    objects = CELLS[rng.random(len(CELLS)) < 0.05]
    distances = np.linalg.norm(CELLS[:, None] - objects, axis=2)
    colours = rng.integers(2, size=(2, len(objects)))
    features = np.column_stack([distances[:, layer == colour].min(axis=1) for layer in colours for colour in (0, 1)])
    return features / 3 - 1, np.where(features[:, 0] < 3, np.where(features[:, 1] < 2, 5.0, -10.0), 0.0)


def binaryworld(rng):
    """Features: which cells of the 3x3 block are blue."""
    blue = rng.integers(2, size=len(CELLS))[neighbours(np.indices((3, 3)).reshape(2, -1).T - 1)]
    return 2.0 * blue - 1, 5.0 * (blue.sum(axis=1) == 4) - 5.0 * (blue.sum(axis=1) == 5)


def demonstrate(transitions, reward, rng):
    """Optimal actions, 30% of them replaced by random ones."""
    best = soft_value_iteration(TabularMDP(transitions, gamma=GAMMA), reward, temperature=0).policy.argmax(axis=1)
    for _ in range(DEMONSTRATIONS):
        states, actions = [rng.integers(len(CELLS))], []
        for _ in range(STEPS):
            actions.append(rng.integers(5) if rng.random() < 0.3 else best[states[-1]])
            row = transitions[5 * states[-1] + actions[-1]]
            states.append(rng.choice(row.indices, p=row.data))
        yield Trajectory(states, actions, terminated=False)


def deep_model(size):
    layers = torch.nn.Linear(size, 64), torch.nn.ReLU(), torch.nn.Linear(64, 32), torch.nn.ReLU()
    return torch.nn.Sequential(*layers, torch.nn.Linear(32, 1))


def compare(make_world, iterations, seed=0):
    """{model: (its reward, its difference on the training world, and on new ones)}, and the true reward."""
    rng, transitions = np.random.default_rng(seed), grid_transitions()
    torch.manual_seed(seed)
    worlds = [make_world(rng) for _ in range(1 + NEW_WORLDS)]
    features, true_reward = worlds[0]
    demos = list(demonstrate(transitions, true_reward, rng))
    starts = np.bincount([demo.observations[0] for demo in demos], minlength=len(CELLS)) / len(demos)
    short, endless = TabularMDP(transitions, starts, horizon=STEPS), TabularMDP(transitions, gamma=GAMMA)
    results = {}
    for name, model in (("linear", None), ("deep", deep_model(features.shape[1]))):
        irl = TabularMaxEntIRL(short, demos, features=features, model=model, weight_decay=0.1).learn(iterations)
        differences = [expected_value_difference(endless, truth, irl.reward_for(seen)) for seen, truth in worlds]
        results[name] = irl.reward, differences[0], np.mean(differences[1:])
    return results, true_reward


def plot_rewards(rewards, path):
    """:param rewards: for each world, each cell's reward under each title"""
    figure = Figure(figsize=(8, 5.6), layout="constrained")
    for (world, images), row in zip(rewards.items(), figure.subplots(2, 3), strict=True):
        for axes, (title, reward) in zip(row, images.items(), strict=True):
            axes.imshow(np.reshape(reward, (SIDE, SIDE)), cmap="RdBu")
            axes.set(title=f"{world}: {title}", xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    rewards = {}
    for make_world in (objectworld, binaryworld):
        results, true_reward = compare(make_world, int(sys.argv[1]) if len(sys.argv) > 1 else 300)
        rewards[make_world.__name__] = {"true": true_reward} | {name: result[0] for name, result in results.items()}
        for name, (_, training, new) in results.items():
            print(f"{make_world.__name__} {name}: {training:.1f} on the training world, {new:.1f} on new ones")
    plot_rewards(rewards, "worlds.png")
