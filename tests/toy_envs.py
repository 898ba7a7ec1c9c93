"""Small envs whose right behaviour is obvious, and a way to score an agent on them."""

from itertools import islice

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import get_leaves
from sb3_maxent.data.rollouts import as_policy, make_random_policy, run_episodes
from sb3_maxent.data.types import Trajectory, Transitions


def true_return(env, agent, episodes=10):
    return np.mean([sum(e.env_rewards) for e in islice(run_episodes(env, as_policy(agent), seed=123), episodes)])


def random_steps(env, count=64):
    episodes = islice(run_episodes(env, make_random_policy(env.action_space, 0), seed=0), 8)
    return Transitions.of([episode.trajectory for episode in episodes]).sample(count, np.random.default_rng(0))


def _picture(cell):
    image = np.zeros((8, 8, 3), np.uint8)
    image[2:6, cell] = 255
    return image


OBSERVATIONS = {
    "box": (spaces.Box(0, 7, (1,)), lambda cell: np.array([cell], np.float32)),
    "matrix": (spaces.Box(-7, 7, (2, 2)), lambda cell: np.array([[cell, 0], [1, -cell]], np.float32)),
    "wild": (
        spaces.Box(-np.inf, np.inf, (3,), np.float64),
        lambda cell: np.array([1e6 + 1e3 * cell, 42.0, 1e-6 * cell]),
    ),
    "discrete": (spaces.Discrete(8), lambda cell: cell),
    "multi-discrete": (spaces.MultiDiscrete([2, 4]), lambda cell: np.array(divmod(cell, 4))),
    "multi-binary": (spaces.MultiBinary(3), lambda cell: np.array([cell >> bit & 1 for bit in range(3)], np.int8)),
    "goal-dict": (
        spaces.Dict(
            observation=spaces.Box(0, 7, (1,)), desired_goal=spaces.Box(0, 7, (1,)), achieved_goal=spaces.Discrete(8)
        ),
        lambda cell: dict(observation=np.float32([cell]), desired_goal=np.float32([5]), achieved_goal=cell),
    ),
    "image-last": (spaces.Box(0, 255, (8, 8, 3), np.uint8), _picture),
    "image-first": (spaces.Box(0, 255, (3, 8, 8), np.uint8), lambda cell: _picture(cell).transpose(2, 0, 1)),
    "small-grid": (spaces.Box(0, 255, (4, 8, 3), np.uint8), lambda cell: _picture(cell)[:4]),
    "frame-stack": (spaces.Box(0, 255, (2, 8, 8, 3), np.uint8), lambda cell: np.stack([_picture(cell)] * 2)),
}
# The space, the move that an action makes, and an action for a move.
ACTIONS = {
    "discrete": (spaces.Discrete(3), lambda a: int(a) - 1, lambda move: move + 1),
    "box": (
        spaces.Box(np.float32([[10, 0]]), np.float32([[40, 1]])),
        lambda a: round((a[0, 0] - 25) / 10),
        lambda m: [[25 + 10 * m, 0.5]],
    ),
    "unit-box": (spaces.Box(-1, 1, (1,)), lambda a: round(a[0]), lambda move: [move]),
    "multi-discrete": (spaces.MultiDiscrete([3, 2]), lambda a: (int(a[0]) - 1) * int(a[1]), lambda move: [move + 1, 1]),
    "multi-binary": (spaces.MultiBinary(2), lambda a: int(a[0]) - int(a[1]), lambda move: [move > 0, move < 0]),
}


class Corridor(gym.Env):
    """Eight cells; go to cell 5 and stay. It is unregistered, and cuts its own episodes off, with no TimeLimit."""

    def __init__(self, observations="box", actions="discrete"):
        self.observation_space, self._observe = OBSERVATIONS[observations]
        self.action_space, self._move, self._action = ACTIONS[actions]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.clock = int(self.np_random.integers(3)), 0
        return self._observe(self.cell), {}

    def step(self, action):
        self.cell, self.clock = min(7, max(0, self.cell + self._move(action))), self.clock + 1
        return self._observe(self.cell), float(self.cell == 5), False, self.clock == 20, {}

    def expert(self, observation):
        return self._action(int(np.sign(5 - self.cell)))


class Ledge(gym.Env):
    """A short walk left ends the episode badly, and a longer one right ends it well."""

    observation_space, action_space = spaces.Box(-1, 2, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.clock = self.np_random.uniform(0.1, 0.3), 0
        return np.float32([self.position]), {}

    def step(self, action):
        self.position, self.clock = self.position + (0.1 if action else -0.1), self.clock + 1
        outcome = float(self.position > 1) - float(self.position < 0)
        return np.float32([self.position]), outcome, outcome != 0, self.clock == 50, {}


class Runner(gym.Env):
    """One action sets the pace and the other the lean. Leaning too far ends the episode; the task is to run."""

    observation_space, action_space = spaces.Box(-3, 3, (2,)), spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.clock = self.np_random.uniform(-0.1, 0.1, 2), 0
        return np.float32(self.state), {}

    def step(self, action):
        self.state, self.clock = self.state * [0.9, 1.1] + 0.3 * np.asarray(action), self.clock + 1
        speed, lean = self.state
        return np.float32(self.state), float(speed), bool(abs(lean) > 1), self.clock == 100, {}

    @staticmethod
    def expert(observation):
        return np.float32([0.8, np.clip(-2 * observation[1], -1, 1)])


class Reach(gym.Env):
    """Move a point to a goal that differs in each episode. The observation holds the position, noise and the goal."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self, is_flat=False):
        self.is_flat, point = is_flat, spaces.Box(-1, 1, (2,))
        keys = ("achieved_goal", "observation", "desired_goal")
        self.observation_space = spaces.Box(-1, 1, (6,)) if is_flat else spaces.Dict(dict.fromkeys(keys, point))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.position, self.goal), self.clock = self.np_random.uniform(-1, 1, (2, 2)), 0
        return self._observe(), {}

    def step(self, action):
        self.position, self.clock = np.clip(self.position + 0.2 * np.asarray(action), -1, 1), self.clock + 1
        reward = float(np.linalg.norm(self.position - self.goal) < 0.15)
        return self._observe(), reward, False, self.clock == 25, {}

    def _observe(self):
        parts = np.float32([self.position, self.np_random.uniform(-1, 1, 2), self.goal])
        return (
            parts.ravel() if self.is_flat else dict(achieved_goal=parts[0], observation=parts[1], desired_goal=parts[2])
        )

    @staticmethod
    def expert(observation):
        if isinstance(observation, dict):
            return np.clip(4 * (observation["desired_goal"] - observation["achieved_goal"]), -1, 1)
        return np.clip(4 * (observation[4:] - observation[:2]), -1, 1)


class Counter(gym.Env):
    """The observation is the step; the reward is 1; it ends at step 4. Even `reset` reuses its observation array."""

    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Box(0, 4, (1,))

    def __init__(self, terminates=False):
        self.terminates, self._observation = terminates, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._observation[:] = 0
        return self._observation, {}

    def step(self, action):
        self._observation += 1
        last = bool(self._observation[0] == 4)
        return self._observation, 1.0, last and self.terminates, last and not self.terminates, {}


class ReplacedReward(gym.RewardWrapper):
    def __init__(self, env, value):
        super().__init__(env)
        self.value = value

    def reward(self, reward):
        return reward if self.value is None else self.value


def without_final_observation(demos):
    """`demos` as they load from one row a step: a terminated episode repeats its last observation."""
    return [
        Trajectory(np.concatenate([d.observations[:-1], d.observations[-2:-1]]), d.actions, True, False)
        if d.terminated
        else Trajectory(d.observations[:-1], d.actions[:-1], False)
        for d in demos
    ]


def assert_same_episodes(found, expected, tolerance=1e-6):
    summaries = [[(len(d), d.terminated, d.terminal_observation_known) for d in side] for side in (found, expected)]
    assert summaries[0] == summaries[1], summaries
    for ours, theirs in zip(Transitions.of(found), Transitions.of(expected), strict=True):
        for first, second in zip(get_leaves(ours), get_leaves(theirs), strict=True):
            np.testing.assert_allclose(first.astype(float), second, atol=tolerance)
