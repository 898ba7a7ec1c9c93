"""`compute_reward` of Gymnasium's goal envs, from a learned reward.

Its arguments are only the two goals and `info`, while a learned reward may read the whole transition.
"""

import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.her.her_replay_buffer import HerReplayBuffer

from sb3_maxent.common.spaces import get_subspaces
from sb3_maxent.data.replay import read_transitions
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.relations import GOAL_KEYS
from sb3_maxent.rewards.reward import RewardFunction

TRANSITION_KEY = "transition"


def has_goals(observation_space: spaces.Space) -> bool:
    return set(GOAL_KEYS) <= set(get_subspaces(observation_space))


def compute_goal_reward(
    reward: RewardFunction, observation_space: Any, achieved_goal: Any, desired_goal: Any, info: Any = None
) -> Any:
    """The reward of one step, or of a batch of steps, had its goal been `desired_goal`."""
    if not has_goals(observation_space):
        raise ValueError(f"`compute_reward` needs a Dict observation space with the keys {GOAL_KEYS}.")
    shape = observation_space["achieved_goal"].shape
    is_single = np.ndim(achieved_goal) <= len(shape)
    achieved, desired = (np.reshape(goal, (-1, *shape)) for goal in (achieved_goal, desired_goal))
    goals = {"achieved_goal": achieved, "desired_goal": desired}
    infos: list[Any] = [info] if info is None or isinstance(info, Mapping) else list(info)
    if (steps := _read_sampled_steps()) is None and all(item and TRANSITION_KEY in item for item in infos):
        steps = Transitions.concatenate([Transitions(*item[TRANSITION_KEY]) for item in infos])
        steps = steps.take(np.broadcast_to(np.arange(steps.size), len(achieved)))
    if steps is None:
        rewards = _compute_from_goals(reward, goals)
    else:
        rewards = reward(steps.state | {"desired_goal": desired}, steps.action, steps.next_state | goals, steps.done)
    return float(rewards[0]) if is_single else rewards


def _read_sampled_steps() -> Transitions | None:
    """The steps that the calling HerReplayBuffer is relabelling. By default it passes empty infos."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code is not HerReplayBuffer._get_virtual_samples.__code__:
        frame = frame.f_back
    if frame is None:
        return None
    return read_transitions(*(frame.f_locals[name] for name in ("self", "batch_indices", "env_indices")))


def _compute_from_goals(reward: RewardFunction, goals: dict[str, np.ndarray]) -> np.ndarray:
    try:
        return reward(goals, None, goals, np.zeros(len(goals["achieved_goal"]), bool))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            "This reward reads more than the two goals, and `compute_reward` was given no step to relabel. Pass the "
            "step's `info`. With HerReplayBuffer on a SubprocVecEnv, put VecLearnedReward around the VecEnv, or set "
            "replay_buffer_kwargs=dict(copy_info_dict=True)."
        ) from error
