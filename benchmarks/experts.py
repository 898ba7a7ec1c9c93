"""Scripted controllers for the envs that have no published demonstrations. They are not human experts."""

from itertools import islice
from pathlib import Path

import numpy as np
from gymnasium.envs.box2d.bipedal_walker import BipedalWalkerHeuristics
from gymnasium.envs.box2d.lunar_lander import heuristic
from manipulation import follow_maze, make_metaworld_controller
from tasks import GOALS, SCRIPTED, TASKS

from sb3_maxent import record_demonstrations
from sb3_maxent.data.rollouts import make_random_policy, run_episodes


def reach(observation):
    """Reacher: a damped least-squares step towards the target, through a velocity controller."""
    first, second = np.arctan2(observation[2:4], observation[:2])
    outer = 0.11 * np.array([-np.sin(first + second), np.cos(first + second)])
    jacobian = np.column_stack([0.1 * np.array([-np.sin(first), np.cos(first)]) + outer, outer])
    velocity = -10 * np.linalg.solve(jacobian.T @ jacobian + 1e-3 * np.eye(2), jacobian.T @ observation[8:10])
    return 0.03 * (np.clip(velocity, -8, 8) - observation[6:8])


def walk(env):
    """BipedalWalker: Gymnasium's gait. It keeps its phase in a state that the observation lacks."""
    gait = None

    def act(observation):
        nonlocal gait
        if not env.get_wrapper_attr("_elapsed_steps"):
            gait = BipedalWalkerHeuristics()
        return gait.step_heuristic(observation).copy()

    return act


def make_controller(name, env):
    if name == "PointMaze":
        return follow_maze
    if name in GOALS:
        return make_metaworld_controller(name)
    if name.startswith("BipedalWalker"):
        return walk(env)
    if name.startswith("LunarLander"):
        return lambda observation: heuristic(env, observation)
    return reach if name.startswith("Reacher") else lambda observation: [0.7 if observation[1] > 0 else -0.7]


def demonstrations_for(name: str, directory: Path) -> Path:
    path = directory / f"{name}.npz"
    if not path.exists():
        env = TASKS[name].make_env()
        record_demonstrations(make_controller(name, env), env, path, episodes=20 if name == "PointMaze" else 10, seed=0)
    return path


if __name__ == "__main__":
    # The reference returns in tasks.py.
    for name, task in SCRIPTED.items():
        env = task.make_env()
        for policy in (make_random_policy(env.action_space, 0), make_controller(name, env)):
            print(name, np.mean([sum(e.env_rewards) for e in islice(run_episodes(env, policy, seed=1), 100)]))
