"""Tasks whose demonstrator is the soft-optimal policy of known weights, solved without the package."""

from functools import cached_property

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from scipy.linalg import solve_discrete_are
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.special import logsumexp

from sb3_maxent import Trajectory


class KnownTask:
    """Subclasses give `sample_starts`, `sample_actions`, `sample_next_states` and `compute_features`, on batches."""

    gamma, episode_steps = 0.95, 50

    def record(self, episode_count, seed):
        rng = np.random.default_rng(seed)
        states, actions = [self.sample_starts(episode_count, rng)], []
        for _ in range(self.episode_steps):
            actions.append(self.sample_actions(states[-1], rng))
            states.append(self.sample_next_states(states[-1], actions[-1], rng))
        states = np.stack(states, 1).astype(self.observation_space.dtype)
        actions = np.stack(actions, 1).astype(self.action_space.dtype)
        return [Trajectory(*episode, False) for episode in zip(states, actions, strict=True)]

    def make_env(self):
        return gym.wrappers.TimeLimit(KnownTaskEnv(self), self.episode_steps)


class KnownTaskEnv(gym.Env):
    def __init__(self, task):
        self.task, self.observation_space, self.action_space = task, task.observation_space, task.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.states = self.task.sample_starts(1, self.np_random)
        return self.states[0].astype(self.observation_space.dtype), {}

    def step(self, action):
        actions = np.asarray(action)[None]
        reward = self.task.compute_features(self.states, actions)[0] @ self.task.weights
        self.states = self.task.sample_next_states(self.states, actions, self.np_random)
        return self.states[0].astype(self.observation_space.dtype), float(reward), False, False, {}


class LinearQuadratic(KnownTask):
    """s' = A s + B a + noise, and the features are the squares of the state's and the action's entries."""

    gamma, episode_steps = 0.99, 60

    def __init__(self, transition, control, weights):
        self.transition, self.control, self.weights = np.array(transition), np.array(control), np.array(weights)
        state_size, action_size = self.control.shape
        self.observation_space = spaces.Box(-np.inf, np.inf, (state_size,))
        self.action_space = spaces.Box(-6, 6, (action_size,))
        a, b = np.sqrt(self.gamma) * self.transition, np.sqrt(self.gamma) * self.control
        state_cost, action_cost = map(np.diag, np.split(-self.weights, [state_size]))
        value = solve_discrete_are(a, b, state_cost, action_cost)
        curvature = action_cost + b.T @ value @ b
        self.gain = np.linalg.solve(curvature, b.T @ value @ a)
        self.cholesky = np.linalg.cholesky(np.linalg.inv(2 * curvature))

    def sample_starts(self, count, rng):
        return rng.uniform(-3, 3, (count, len(self.transition)))

    def sample_actions(self, states, rng):
        noise = rng.normal(size=(len(states), len(self.gain))) @ self.cholesky.T
        return np.clip(noise - states @ self.gain.T, -6, 6)

    def sample_next_states(self, states, actions, rng):
        return states @ self.transition.T + actions @ self.control.T + rng.normal(0, 0.2, states.shape)

    def compute_features(self, obs, action):
        return np.column_stack([obs, action]) ** 2


class Gridworld(KnownTask):
    """5x5 cells. A move slips in a random direction 20% of the time, and action 4 stays."""

    gamma, episode_steps, weights = 0.9, 30, np.array([-0.5, -1.5, -0.7])
    observation_space, action_space = spaces.Discrete(25), spaces.Discrete(5)

    def __init__(self):
        cells = np.indices((5, 5)).reshape(2, -1).T
        targets = np.clip(cells[:, None] + [[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]], 0, 4) @ [5, 1]
        self.transitions = 0.8 * np.eye(25)[targets] + 0.2 * np.eye(25)[targets].mean(axis=1, keepdims=True)
        distance, is_mud = np.abs(cells - [3, 3]).sum(axis=1), np.isin(np.arange(25), [7, 11, 12, 19])
        self.table = np.stack(np.broadcast_arrays(distance[:, None], is_mud[:, None], np.arange(5) < 4), 2) * 1.0
        values = np.zeros(25)
        for _ in range(300):
            self.action_values = self.table @ self.weights + self.gamma * self.transitions @ values
            values = logsumexp(self.action_values, axis=1)

    def sample_starts(self, count, rng):
        return rng.integers(25, size=count)

    def sample_actions(self, states, rng):
        return sample_softmax(self.action_values[states], rng)

    def sample_next_states(self, states, actions, rng):
        return sample_softmax(np.log(self.transitions[states, actions] + 1e-300), rng)

    def compute_features(self, obs, action):
        return self.table[np.ravel(obs).astype(int), np.ravel(action).astype(int)]


class NonlinearTask(KnownTask):
    """Two state entries and one action. The demonstrator is solved on 81x81 states and 41 actions."""

    grid_size, action_count = 81, 41

    def __init__(self, dynamics, compute_features, weights, state_limits, action_limit, noise_std):
        self.dynamics, self.compute_features, self.weights = dynamics, compute_features, np.array(weights)
        self.limits, self.noise_std = np.float32(state_limits), np.array(noise_std)
        self.observation_space = spaces.Box(-self.limits, self.limits)
        self.action_space = spaces.Box(-action_limit, action_limit, (1,))
        self.action_step = 2 * action_limit / self.action_count
        self.actions = (np.arange(self.action_count) + 0.5) * self.action_step - action_limit

    @cached_property
    def values(self):
        axes = np.meshgrid(*np.linspace(-self.limits, self.limits, self.grid_size).T, indexing="ij")
        states, values = np.stack(axes, 2).reshape(-1, 2), np.zeros(axes[0].shape)
        for _ in range(120):
            values = logsumexp(self.compute_action_values(states, values), axis=1).reshape(values.shape)
        return values

    def compute_action_values(self, states, values):
        actions, states = np.tile(self.actions, len(states))[:, None], np.repeat(states, self.action_count, axis=0)
        cell_size = 2 * self.limits / (self.grid_size - 1)
        expected_values = gaussian_filter(values, self.noise_std / cell_size, mode="nearest")
        coordinates = (self.dynamics(*states.T, actions[:, 0]) + self.limits) / cell_size
        continuation = map_coordinates(expected_values, coordinates.T, order=1, mode="nearest")
        rewards = self.compute_features(states, actions) @ self.weights
        return (rewards + self.gamma * continuation).reshape(-1, self.action_count)

    def sample_starts(self, count, rng):
        return rng.uniform(-1, 1, (count, 2)) * [0.8 * self.limits[0], 1]

    def sample_actions(self, states, rng):
        centers = self.actions[sample_softmax(self.compute_action_values(states, self.values), rng)]
        return (centers + rng.uniform(-0.5, 0.5, len(states)) * self.action_step)[:, None]

    def sample_next_states(self, states, actions, rng):
        noise = rng.normal(0, self.noise_std, states.shape)
        return np.clip(self.dynamics(*states.T, actions[:, 0]) + noise, -self.limits, self.limits)


def sample_softmax(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


TASKS = {
    "one action": LinearQuadratic([[1, 0.5], [0, 1]], [[-0.75], [-0.5]], [-0.1, -0.5, -1.0]),
    "two actions": LinearQuadratic(
        [[0.9, 0.3, 0], [0, 0.8, 0.3], [0.1, 0, 0.9]], [[0.3, 0], [0.5, 0.2], [0, 0.6]], [-0.4, -0.8, -0.3, -1.0, -0.5]
    ),
    "gridworld": Gridworld(),
    "inverted pendulum": NonlinearTask(
        lambda x, v, a: np.column_stack([x + 0.25 * v, 0.9 * v + 0.5 * (np.sin(x) + a)]),
        lambda obs, action: np.column_stack([np.cos(obs[:, 0]), obs[:, 1] ** 2, action[:, 0] ** 2]),
        weights=[1.5, -0.3, -0.5],
        state_limits=[4, 5],
        action_limit=2,
        noise_std=[0.03, 0.15],
    ),
    "hill and well": NonlinearTask(
        lambda x, v, a: np.column_stack([x + 0.3 * (v + a), 0.8 * v + 0.3 * np.tanh(2 * a) - 0.1 * np.sin(2 * x)]),
        lambda obs, action: np.column_stack(
            [np.exp([-2, -4] * (obs[:, :1] - [1.5, -0.3]) ** 2), np.abs(obs[:, 1]), action[:, 0] ** 2]
        ),
        weights=[2.0, -2.0, -0.3, -1.0],
        state_limits=[3, 2],
        action_limit=1.5,
        noise_std=[0.1, 0.1],
    ),
}


def sample_scenes(weights, scene_count, seed):
    """Features of 20 candidates a scene, and the index that a softmax of `weights` chose."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(scene_count, 20, len(weights))) + rng.normal(size=(scene_count, 20, 1))
    return features, sample_softmax(features @ weights, rng)
