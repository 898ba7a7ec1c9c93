"""Envs for timings. They import no torch, as a worker process would not for a user's env."""

import time

import gymnasium as gym
import numpy as np


class Slow(gym.Wrapper):
    """Stands for an external simulator."""

    def __init__(self, env_id):
        super().__init__(gym.make(env_id))

    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


class Cycle(gym.Env):
    def __init__(self, size):
        self.observation_space, self.action_space = gym.spaces.Discrete(size), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.clock = 0, 0
        return self.state, {}

    def step(self, action):
        self.state, self.clock = (self.state + 7 * int(action)) % int(self.observation_space.n), self.clock + 1
        return self.state, 0.0, False, self.clock == 100, {}


class Wide(gym.Env):
    def __init__(self, size):
        self.observation_space, self.action_space = (
            gym.spaces.Box(-np.inf, np.inf, (size,)),
            gym.spaces.Box(-1, 1, (2,)),
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.clock = self.np_random.standard_normal(self.observation_space.shape, np.float32), 0
        return self.state, {}

    def step(self, action):
        self.state, self.clock = 0.9 * np.roll(self.state, 1), self.clock + 1
        self.state[:2] += action
        return self.state, 0.0, False, self.clock == 100, {}
