"""Run a policy in an env, and hand back whole episodes."""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from sb3_maxent.common.arrays import concatenate_batches, map_batch, take
from sb3_maxent.common.envs import list_layers
from sb3_maxent.common.spaces import make_key_filter, to_executed_actions
from sb3_maxent.common.temporary import override_attributes
from sb3_maxent.common.vec_envs import (
    find_normalizer,
    map_envs,
    protect_terminal_observations,
    resolve_auto_reset,
    strip_normalizer,
)
from sb3_maxent.data.types import Trajectory

Policy = Callable[[Any], Any]


class Episode(NamedTuple):
    trajectory: Trajectory
    env_rewards: list[float]


class AgentPolicy:
    """An SB3 agent as a `Policy` on raw observations: with its VecNormalize, recurrent state and action masks."""

    def __init__(self, agent: Any, *, deterministic: bool, normalizer: Any) -> None:
        self._agent, self._deterministic, self._normalizer = agent, deterministic, normalizer
        parameters = inspect.signature(agent.predict).parameters
        self._is_masked, self._is_stateful = "action_masks" in parameters, "episode_start" in parameters
        self._env: Any = None
        self._state: Any = None

    def start_episode(self, env: gym.Env) -> None:
        self._env, self._state = env, None

    def __call__(self, observation: Any) -> Any:
        if isinstance(space := getattr(self._agent, "observation_space", None), gym.spaces.Dict):
            # The env may have keys that SB3 cannot read.
            observation = {key: observation[key] for key in space.spaces}
        if self._normalizer is not None:
            observation = self._normalizer.normalize_obs(observation)
        elif isinstance(self._env, FirstOfVecEnv) and self._env.normalizer is not None:
            observation = self._env.outer_observation
        elif (normalizer := getattr(self._agent, "get_vec_normalize_env", lambda: None)()) is not None:
            observation = normalizer.normalize_obs(observation)
        options: dict[str, Any] = {"deterministic": self._deterministic}
        if self._is_stateful:
            options |= {"state": self._state, "episode_start": np.array([self._state is None])}
        if self._is_masked:
            options["action_masks"] = _get_action_masks(self._env)
        action, self._state = self._agent.predict(observation, **options)
        return action


def _get_action_masks(env: Any) -> np.ndarray | None:
    if isinstance(env, FirstOfVecEnv):
        return next(iter(map_envs(_get_action_masks, env.venv, [0])), None)
    owner = next((layer for layer in list_layers(env) if "action_masks" in dir(layer)), None)
    return None if owner is None else owner.action_masks()


def as_policy(agent: Any, *, deterministic: bool = True, normalizer: Any = None) -> Policy:
    """A function from one raw observation to one action, from an SB3 agent or a callable.

    :param normalizer: the VecNormalize to act through; by default the env's, or else the agent's
    """
    if hasattr(agent, "predict"):
        return AgentPolicy(agent, deterministic=deterministic, normalizer=normalizer)
    return agent if normalizer is None else lambda observation: agent(normalizer.normalize_obs(observation))


def make_random_policy(space: gym.Space, seed: int | None) -> Policy:
    space = copy.deepcopy(space)
    space.seed(seed)
    return lambda _: space.sample()


class EpisodeBuilder:
    def __init__(self, first_observation: Any, env: Any) -> None:
        self._space, self._filter_keys = env.action_space, make_key_filter(env.observation_space)
        self._observations = [map_batch(np.array, self._filter_keys(first_observation))]
        self._actions: list[np.ndarray] = []
        self.env_rewards: list[float] = []

    def add(self, action: Any, observation: Any, env_reward: Any) -> None:
        self._actions.append(np.array(action))
        self._observations.append(map_batch(np.array, self._filter_keys(observation)))
        self.env_rewards.append(env_reward)

    def finish(self, terminated: bool) -> Episode:
        actions = to_executed_actions(np.stack(self._actions), self._space)
        return Episode(
            Trajectory(concatenate_batches(self._observations, np.stack), actions, bool(terminated)), self.env_rewards
        )


def run_episodes(
    env: gym.Env, policy: Policy, *, seed: int | None = None, max_steps: int | None = None
) -> Iterator[Episode]:
    """Episodes without end. `max_steps` cuts off those of an env that has no time limit."""
    while True:
        observation, _ = env.reset(seed=seed)
        if hasattr(policy, "start_episode"):
            policy.start_episode(env)
        episode, seed, terminated, truncated = EpisodeBuilder(observation, env), None, False, False
        while not (terminated or truncated or len(episode.env_rewards) == max_steps):
            action = to_executed_actions(np.asarray(policy(observation))[None], env.action_space)[0]
            observation, reward, terminated, truncated, _ = env.step(action)
            episode.add(action, observation, reward)
        yield episode.finish(terminated)


class FirstOfVecEnv(gym.Env):
    """The first env of an SB3 VecEnv, with raw observations. The other envs take the same actions.

    `outer_observation` is the same observation as the whole wrapper stack returns it, which is what an agent reads.
    """

    def __init__(self, venv: Any) -> None:
        self.venv, self.normalizer = venv, find_normalizer(venv)
        self._raw = _StepRecorder(strip_normalizer(venv))
        self.observation_space, self.action_space = self._raw.observation_space, venv.action_space
        self._outermost = self._raw if self.normalizer is None else venv
        protect_terminal_observations(venv)

    def _record_raw_steps(self) -> AbstractContextManager[None]:
        if self.normalizer is None:
            return nullcontext()
        return override_attributes(self.normalizer, venv=self._raw, training=False)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.venv.seed(seed)
        with self._record_raw_steps():
            self.outer_observation = take(self._outermost.reset(), 0)
        return self._raw.first_observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        with self._record_raw_steps():
            self._outermost.step_async(np.stack([action] * self.venv.num_envs))
            self.outer_observation = take(self._outermost.step_wait()[0], 0)
        return self._raw.first_step


class _StepRecorder:
    """Forwards to a VecEnv, and keeps the first env's results before an outer wrapper changes them in place."""

    def __init__(self, venv: Any) -> None:
        self._venv = venv
        self.first_step: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._venv, name)

    def reset(self) -> Any:
        observations = self._venv.reset()
        self.first_observation = map_batch(np.array, take(observations, 0))
        return observations

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = result = self._venv.step_wait()
        next_state, terminated = resolve_auto_reset(observations, dones, infos)
        truncated = bool(dones[0] and not terminated[0])
        self.first_step = (
            map_batch(np.array, take(next_state, 0)),
            float(rewards[0]),
            bool(terminated[0]),
            truncated,
            {},
        )
        return result


def as_single_env(env: Any) -> gym.Env:
    return env if isinstance(env, gym.Env) else FirstOfVecEnv(env)
