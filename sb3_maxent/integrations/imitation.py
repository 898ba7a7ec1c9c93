"""To the `imitation` library. (Its trajectories and RewardNets come the other way with no conversion.)"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from sb3_maxent.common.envs import get_time_limit
from sb3_maxent.common.extras import require
from sb3_maxent.common.spaces import get_category_counts
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.rewards.reward import Reward, RewardFunction


def to_imitation_trajectories(demos: Any, env: Any = None) -> list[Any]:
    """imitation's `terminal` means finished, for whatever reason, so the last info keeps which.

    :param demos: anything that `load_demonstrations` takes
    :param env: an env, an SB3 VecEnv, an id or a factory
    """
    types = require("imitation.data.types", "imitation")
    trajectories = []
    for number, demo in enumerate(load_demonstrations(demos, env)):
        if demo.actions is None:
            raise ValueError(f"Demonstration episode {number} has no actions, which imitation's trajectories need.")
        infos = np.array([{} for _ in range(len(demo) - 1)] + [{"TimeLimit.truncated": not demo.terminated}])
        seen = types.DictObs(demo.observations) if isinstance(demo.observations, Mapping) else demo.observations
        trajectories.append(types.Trajectory(seen, demo.actions, infos, terminal=True))
    return trajectories


def to_reward_fn(reward: RewardFunction, venv: Any) -> RewardFunction:
    """A `RewardFn` for imitation's `RewardVecEnvWrapper(venv, ...)`, whose `done` includes time limits.

    It counts each env's steps from the wrapper's creation, so that a time limit is not read as a termination.

    :param reward: a `Reward`, or a function of the batches (state, action, next_state, done)
    :param venv: the VecEnv that imitation's wrapper wraps
    """
    limit = get_time_limit(venv)
    lengths = np.zeros(venv.num_envs, int)

    def reward_fn(state: Any, action: Any, next_state: Any, done: Any) -> np.ndarray:
        terminated = done = np.ravel(done).astype(bool)
        if limit:
            lengths[:] += 1
            terminated = done & (lengths < limit)
            lengths[done] = 0
        state, next_state = (seen.unwrap() if hasattr(seen, "unwrap") else seen for seen in (state, next_state))
        return reward(state, action, next_state, terminated)

    return reward_fn


def to_reward_net(reward: Reward) -> Any:
    """A `RewardNet` with the same values. Its `done` must mean terminated, as in imitation's replay samples.

    :param reward: a learned reward
    """
    base = require("imitation.rewards.reward_nets", "imitation").RewardNet

    class LearnedRewardNet(base):  # type: ignore[misc, valid-type]
        def __init__(self) -> None:
            super().__init__(reward.observation_space, reward.action_space, normalize_images=False)
            self.reward = reward.module

        def forward(self, state: Any, action: Any, next_state: Any, done: Any) -> torch.Tensor:
            state, next_state = (_undo_one_hot(seen, self.observation_space) for seen in (state, next_state))
            return self.reward(state, _undo_one_hot(action, self.action_space), next_state, done)

    return LearnedRewardNet()


def _undo_one_hot(preprocessed: torch.Tensor, space: spaces.Space) -> torch.Tensor:
    counts = get_category_counts(space)
    if counts is None or isinstance(space, spaces.MultiBinary):
        return preprocessed
    entries = torch.split(preprocessed.flatten(1), counts.tolist(), dim=1)
    return torch.stack([entry.argmax(dim=1) for entry in entries], dim=1)
