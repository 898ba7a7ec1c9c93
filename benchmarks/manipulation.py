"""Meta-World and PointMaze, with their scripted controllers."""

import gymnasium as gym
import numpy as np

METAWORLD_STEPS = 200
_MAZE_PATH = np.array([[-1, 1], [0, 1], [1, 1], [1, 0], [1, -1], [0, -1], [-1, -1]], float)


class FirstSuccess(gym.Wrapper):
    """Rewards an episode's first success with 1, so that the mean return is the success rate."""

    def __init__(self, env):
        super().__init__(env)
        self._has_succeeded = False

    def reset(self, **kwargs):
        self._has_succeeded = False
        return self.env.reset(**kwargs)

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        is_first = bool(info["success"]) and not self._has_succeeded
        self._has_succeeded |= is_first
        return observation, float(is_first), terminated, truncated, info


def make_metaworld(name, seed):
    """`seed` draws the env's 50 goals."""
    import metaworld  # noqa: F401  (registers the envs)

    env = gym.make("Meta-World/MT1", env_name=name, seed=seed, disable_env_checker=True)
    return gym.wrappers.TimeLimit(env, METAWORLD_STEPS)


def make_metaworld_controller(name):
    from metaworld.policies import ENV_POLICY_MAP

    policy = ENV_POLICY_MAP[name]()
    # Some of the controllers write into the observation.
    return lambda observation: np.clip(policy.get_action(observation.copy()), -1, 1)


def make_maze():
    import gymnasium_robotics  # noqa: F401  (registers the envs)

    return gym.make("PointMaze_UMaze-v3")


def follow_maze(observation):
    """PointMaze: a PD controller towards the next cell of the U, and in the goal's cell towards the goal."""
    (position, velocity), goal = observation["observation"].reshape(2, 2), observation["desired_goal"]
    cell, goal_cell = np.linalg.norm(_MAZE_PATH - np.stack([position, goal])[:, None], axis=2).argmin(axis=1)
    target = goal if cell == goal_cell else _MAZE_PATH[cell + np.sign(goal_cell - cell)]
    return np.clip(10 * (target - position) - velocity, -1, 1)
