"""Put a reward on a Gymnasium `VectorEnv`."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.common.arrays import Batch, map_batch, take
from sb3_maxent.common.spaces import to_executed_actions
from sb3_maxent.common.vector_envs import check_vector_env, merge_reset_rows, restore_final_observations
from sb3_maxent.rewards.reward import RewardFunction, make_non_finite_error
from sb3_maxent.rewards.wrappers import check_observations, load_and_bind

# Gymnasium 0.29 has no such class. There the constructor raises an error, and importing must still work.
_VectorWrapper: Any = getattr(gym.vector, "VectorWrapper", object)


class VectorLearnedReward(_VectorWrapper):
    """`LearnedReward` for a Gymnasium `VectorEnv`, under any autoreset mode, with one batched call a step.

    In next-step mode, the step that only resets an env has the reward 0.

    :param env: the VectorEnv to wrap
    :param reward: a function of the batches (state, action, next_state, done), or the path of a saved reward
    """

    def __init__(self, env: gym.vector.VectorEnv, reward: RewardFunction | str | os.PathLike) -> None:
        if not isinstance(env, gym.vector.VectorEnv):
            raise ValueError(
                f"VectorLearnedReward takes a Gymnasium VectorEnv, not {type(env).__name__}. Use LearnedReward on a "
                "single env, and VecLearnedReward on an SB3 VecEnv."
            )
        self._mode = check_vector_env(env)
        super().__init__(env)
        self._reward = load_and_bind(reward, env)
        self._state: Batch = None
        self._returns, self._is_finished = np.zeros(env.num_envs), np.zeros(env.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        # The env may remove the mask from `options`.
        mask = (options or {}).get("reset_mask")
        observations, infos = self.env.reset(seed=seed, options=options)
        if mask is None or self._state is None:
            self._state, mask = map_batch(np.array, observations), slice(None)
        else:
            self._state = merge_reset_rows(self._state, observations, mask)
        check_observations(self._state)
        self._returns[mask], self._is_finished[mask] = 0, False
        return observations, infos

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        executed = to_executed_actions(np.array(actions), self.single_action_space)
        observations, env_rewards, terminated, truncated, infos = self.env.step(actions)
        state, self._state = self._state, check_observations(map_batch(np.array, observations))
        next_state, dones = self._state, terminated | truncated
        if self._mode == "SameStep" and dones.any():
            next_state = check_observations(restore_final_observations(next_state, dones, infos))
        steps, rewards = (state, executed, next_state, terminated), np.zeros(len(dones))
        if self._mode != "NextStep" or not self._is_finished.any():
            rewards[:] = self._reward(*steps)
        elif (is_active := ~self._is_finished).any():
            rewards[is_active] = self._reward(*(take(field, is_active) for field in steps))
        if not np.isfinite(rewards).all():
            raise make_non_finite_error()
        self._returns += rewards
        infos = self._replace_returns({**infos, "env_reward": env_rewards, "_env_reward": np.ones_like(dones)}, dones)
        self._returns[dones], self._is_finished = 0, dones
        return observations, rewards, terminated, truncated, infos

    def _replace_returns(self, infos: dict[str, Any], dones: np.ndarray) -> dict[str, Any]:
        """Write the learned returns into the records of any inner RecordEpisodeStatistics."""
        if isinstance(record := infos.get("episode"), dict) and "r" in record:
            learned = {**record, "r": np.where(dones, self._returns, 0)}
            infos = {**infos, "episode": learned, "env_episode": record, "_env_episode": dones}
        if isinstance(final := infos.get("final_info"), dict):
            infos = {**infos, "final_info": self._replace_returns(final, dones)}
        return infos
