"""Inspect a VecEnv and read its auto-resetting steps. Duck-typed, so that importing this does not import torch."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.common.arrays import Batch, map_batch, put

_REMOTE_FUNCTION = "sb3_maxent_remote_function"


def list_vec_layers(env: Any) -> list[Any]:
    """`env` and every VecEnv that it wraps, outermost first."""
    return [env, *list_vec_layers(env.venv)] if "venv" in vars(env) else [env]


def find_normalizer(env: Any) -> Any:
    """The VecNormalize in the wrapper stack of `env`, or None."""
    return next((layer for layer in list_vec_layers(env) if hasattr(type(layer), "get_original_obs")), None)


def strip_normalizer(env: Any) -> Any:
    """The env directly under VecNormalize, whose observations are raw; `env` itself if it has no VecNormalize."""
    normalizer = find_normalizer(env)
    return env if normalizer is None else normalizer.venv


def normalize_observations(agent: Any, observations: Batch) -> Batch:
    """`observations` in env units, as the policy of an SB3 `agent` reads them."""
    normalizer = agent.get_vec_normalize_env()
    return normalizer.normalize_obs(observations) if normalizer else observations


def map_envs(function: Callable[[gym.Env], Any], env: Any, indices: Sequence[int] | None = None) -> list[Any]:
    """`function` of each Gymnasium env behind `env`, run in the env's own process. Empty for a third-party VecEnv.

    `get_attr` cannot replace this: a SubprocVecEnv worker dies if an attribute is missing or does not pickle.
    """
    if isinstance(env, gym.Env):
        return [function(env)]
    base = list_vec_layers(env)[-1]
    if isinstance(vector_env := vars(base).get("vector_env", base), gym.vector.VectorEnv):
        base = vector_env.unwrapped
    if isinstance(base, gym.vector.AsyncVectorEnv):
        base.set_attr(_REMOTE_FUNCTION, _call_in_worker)
        results = base.call(_REMOTE_FUNCTION, function)
        return [results[index] for index in indices or range(len(results))]
    if isinstance(envs := vars(base).get("envs"), list) and isinstance(envs[0], gym.Env):
        return [function(envs[index]) for index in indices or range(len(envs))]
    if not any(parent.__name__ == "SubprocVecEnv" for parent in type(base).__mro__):
        return []
    base.set_attr(_REMOTE_FUNCTION, _call_in_worker, indices)
    return base.env_method(_REMOTE_FUNCTION, function, indices=indices)


def _call_in_worker(function: Callable[[gym.Env], Any]) -> Any:
    # The caller is SB3's or Gymnasium's worker loop, which passes no reference to its env.
    env = sys._getframe(1).f_locals["env"]
    delattr(env, _REMOTE_FUNCTION)
    return function(env)


def protect_terminal_observations(venv: Any) -> None:
    """Make each env return a copy of its terminal observation, since an auto-reset may overwrite the original."""
    map_envs(_install_copying_step, venv)


def _install_copying_step(env: gym.Env) -> None:
    if getattr(env.step, "func", None) is not _step_and_copy:
        env.step = partial(_step_and_copy, env.step)  # type: ignore[method-assign]


def _step_and_copy(step: Callable[[Any], Any], action: Any) -> Any:
    result = step(action)
    return (map_batch(np.array, result[0]), *result[1:]) if result[2] or result[3] else result


def resolve_auto_reset(observations: Batch, dones: np.ndarray, infos: Sequence[Any]) -> tuple[Batch, np.ndarray]:
    """The next state and the termination flag of each env. Where done, `observations` starts the next episode."""
    terminated, done_indices = dones.astype(bool), dones.nonzero()[0]
    next_state = map_batch(np.array, observations) if len(done_indices) else observations
    for index in done_indices:
        if missing := [key for key in ("terminal_observation", "TimeLimit.truncated") if key not in infos[index]]:
            raise ValueError(
                f"This VecEnv ended an episode without info[{missing[0]!r}], so the step cannot be read. Follow SB3's "
                "VecEnv API: at the end of an episode, set info['terminal_observation'], and set "
                "info['TimeLimit.truncated'] to `truncated and not terminated`."
            )
        put(next_state, index, infos[index]["terminal_observation"])
        terminated[index] = not infos[index]["TimeLimit.truncated"]
    return next_state, terminated
