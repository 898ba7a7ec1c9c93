"""Put a reward on an env, for any agent."""

import copy
import math
import os
from abc import abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper

from sb3_maxent.common.arrays import Batch, is_finite, map_batch
from sb3_maxent.common.spaces import make_key_filter, to_executed_actions
from sb3_maxent.common.vec_envs import find_normalizer, protect_terminal_observations, resolve_auto_reset
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.binding import bind_reward
from sb3_maxent.rewards.goal_relabeling import TRANSITION_KEY, compute_goal_reward, has_goals
from sb3_maxent.rewards.reward import RewardFunction, load_reward, make_non_finite_error

_DONE = {False: np.array([False]), True: np.array([True])}


class LearnedReward(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces the reward of a Gymnasium env.

    The env's own reward is kept in `info["env_reward"]`. If a Monitor is inside this wrapper, `info["episode"]` holds
    the learned return, and `info["env_episode"]` the Monitor's original record.

    :param env: the env to wrap
    :param reward: a function of the batches (state, action, next_state, done), or the path of a saved reward
    """

    def __init__(self, env: gym.Env, reward: RewardFunction | str | os.PathLike) -> None:
        # EnvPool's envs are instances of both classes.
        if isinstance(env, gym.vector.VectorEnv) or not isinstance(env, gym.Env):
            raise ValueError(
                f"LearnedReward takes one Gymnasium env, not {type(env).__name__}. Use VecLearnedReward on an SB3 "
                "VecEnv, and VectorLearnedReward on a Gymnasium VectorEnv."
            )
        gym.utils.RecordConstructorArgs.__init__(self, reward=reward, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._reward = load_and_bind(reward, env)
        self._actions, self._tracker = env.action_space, _ReturnTracker(1)
        self._filter_keys, self._has_goals = make_key_filter(env.observation_space), has_goals(env.observation_space)
        self._state: Batch = None

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**kwargs)
        self._state = check_observations(map_batch(_copy_as_row, self._filter_keys(observation)))
        self._tracker.reset()
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        executed = to_executed_actions(np.asarray(action)[None], self._actions)
        observation, env_reward, terminated, truncated, info = self.env.step(action)
        state, self._state = self._state, check_observations(map_batch(_copy_as_row, self._filter_keys(observation)))
        rewards = self._reward(state, executed, self._state, _DONE[bool(terminated)])
        if not math.isfinite(reward := rewards.item()):
            raise make_non_finite_error()
        info = {**info, "env_reward": env_reward}
        if self._has_goals:
            info[TRANSITION_KEY] = state, executed, self._state, _DONE[bool(terminated)]
        self._tracker.add(rewards)
        if terminated or truncated:
            self._tracker.end_episode(0, info)
            # A VecEnv resets before the agent reads this observation.
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> Any:
        """The learned reward of a goal env's step, or batch of steps, under another goal. HER calls this.

        :param achieved_goal: that of the next observation
        :param desired_goal: the goal to substitute
        :param info: the `info` of each step. A reward that reads only the two goals needs none.
        """
        return compute_goal_reward(self._reward, self.observation_space, achieved_goal, desired_goal, info)


class RewardLayer(VecEnvWrapper):
    """Calls `reward` on each batch of transitions of a VecEnv, and returns its values in place of the env's."""

    def __init__(self, venv: VecEnv, reward: RewardFunction) -> None:
        super().__init__(venv)
        protect_terminal_observations(venv)
        self.reward = reward
        self.state: Batch = None

    def reset(self) -> Any:
        observations = self.venv.reset()
        self.state = check_observations(map_batch(np.array, observations))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._executed = to_executed_actions(np.array(actions), self.action_space)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, env_rewards, dones, infos = self.venv.step_wait()
        state, self.state = self.state, check_observations(map_batch(np.array, observations))
        next_state, terminated = resolve_auto_reset(self.state, dones, infos)
        if next_state is not self.state:
            check_observations(next_state)
        rewards = self.reward(state, self._executed, next_state, terminated)
        if not math.isfinite(sum(rewards.tolist())):
            raise make_non_finite_error()
        for info, env_reward in zip(infos, env_rewards.tolist(), strict=True):
            info["env_reward"] = env_reward
        self._record_step(Transitions(state, self._executed, next_state, terminated), rewards, dones, infos)
        return observations, rewards, dones, infos

    @abstractmethod
    def _record_step(self, steps: Transitions, rewards: np.ndarray, dones: np.ndarray, infos: Any) -> None: ...

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        if method_name != "compute_reward":
            return super().env_method(method_name, *args, indices=indices, **kwargs)
        rewards = compute_goal_reward(self.reward, self.observation_space, *args, **kwargs)
        return [rewards for _ in self._get_indices(indices)]


class VecLearnedReward(RewardLayer):
    """`LearnedReward` for an SB3 VecEnv, with one batched call a step.

    :param venv: the VecEnv to wrap. VecNormalize goes outside this wrapper.
    :param reward: a function of the batches (state, action, next_state, done), or the path of a saved reward
    """

    def __init__(self, venv: VecEnv, reward: RewardFunction | str | os.PathLike) -> None:
        if not isinstance(venv, VecEnv):
            raise ValueError(
                f"VecLearnedReward takes an SB3 VecEnv, not {type(venv).__name__}. Use LearnedReward on a single "
                "env, and VectorLearnedReward on a Gymnasium VectorEnv."
            )
        if find_normalizer(venv) is not None:
            raise ValueError(
                "VecLearnedReward must go inside VecNormalize: VecNormalize(VecLearnedReward(venv, reward)). Outside, "
                "it would see normalised observations, and off-policy agents would train on the env's own reward."
            )
        super().__init__(venv, load_and_bind(reward, venv))
        self._tracker = _ReturnTracker(self.num_envs)

    def reset(self) -> Any:
        self._tracker.reset()
        return super().reset()

    def _record_step(self, steps: Transitions, rewards: np.ndarray, dones: np.ndarray, infos: Any) -> None:
        self._tracker.add(rewards)
        for index in dones.nonzero()[0]:
            self._tracker.end_episode(index, infos[index])


class _ReturnTracker:
    """Writes each env's learned return into an inner Monitor's record, which ARS and `evaluate_policy` read."""

    def __init__(self, env_count: int) -> None:
        self._returns, self._unreported_returns = np.zeros(env_count), np.zeros(env_count)
        self._first_steps, self._step_count = np.zeros(env_count, int), 0

    def reset(self) -> None:
        self._unreported_returns[self._first_steps < self._step_count] = 0
        self._returns[:], self._first_steps[:] = 0, self._step_count

    def add(self, rewards: np.ndarray) -> None:
        self._returns += rewards
        self._step_count += 1

    def end_episode(self, index: int, info: dict[str, Any]) -> None:
        total = self._returns[index]
        if isinstance(record := info.get("episode"), dict) and "r" in record:
            # With a wrapper such as EpisodicLifeEnv, one Monitor record spans several episodes.
            if record.get("l", 0) > self._step_count - self._first_steps[index]:
                total += self._unreported_returns[index]
            info["env_episode"], info["episode"] = record, {**record, "r": float(total)}
            self._unreported_returns[index] = 0
        else:
            self._unreported_returns[index] += total
        self._returns[index], self._first_steps[index] = 0, self._step_count


def check_observations(observations: Batch) -> Batch:
    if not is_finite(observations):
        raise FloatingPointError(
            "The env returned a non-finite observation (NaN or inf), which would corrupt the agent's weights. Keep "
            "every observation finite, the terminal one included: where a simulator diverges, return the last finite "
            "observation with terminated=True."
        )
    return observations


def _copy_as_row(value: Any) -> np.ndarray:
    # Some envs return the same array at every step.
    return np.array(value)[None]


def load_and_bind(reward: RewardFunction | str | os.PathLike, env: Any) -> RewardFunction:
    return bind_reward(load_reward(reward) if isinstance(reward, str | os.PathLike) else reward, env)
