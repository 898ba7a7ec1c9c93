"""Copies of an env, each in a process of its own."""

import os
import signal
import weakref
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_maxent.common.arrays import map_batch
from sb3_maxent.common.envs import EnvSource, drop_unsupported_keys, make_portable


def make_parallel_envs(source: EnvSource, env_count: int) -> Any:
    """An SB3 VecEnv. Its workers import neither torch nor the user's script, which so needs no `__main__` guard."""
    if not isinstance(env_count, Integral) or env_count < 1:
        raise ValueError(f"`n_envs` must be a whole number of at least 1, not {env_count!r}.")
    if (load := make_portable(source)) is None:
        raise ValueError(
            "`n_envs` needs an id, or a picklable function that makes a new env, since an instance is never copied. "
            "Pass one of those, or leave out `n_envs` and pass a VecEnv."
        )
    if not hasattr(gym.vector, "AutoresetMode"):
        raise ValueError("`n_envs` needs Gymnasium 1.1 or later. Upgrade it, or pass an SB3 VecEnv.")
    # Registers the "loky" start method.
    import joblib.externals.loky  # noqa: F401
    from stable_baselines3.common.vec_env import VecMonitor

    from sb3_maxent.common.vector_envs import VectorEnvAdapter

    envs = gym.vector.AsyncVectorEnv(
        [partial(_make_env, load, os.getpid())] * env_count,
        shared_memory=False,
        copy=False,
        context="loky",
        autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
    )
    adapter = VectorEnvAdapter(envs)
    weakref.finalize(adapter, envs.close, terminate=True)
    return VecMonitor(adapter)


def _make_env(load: Callable[[], tuple[Any, ...]], parent_id: int) -> gym.Env:
    if os.getpid() != parent_id:
        # Ctrl-C reaches the whole process group, and the parent must finish its step to write a checkpoint.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not isinstance(env := load()[0], gym.Env):
        raise ValueError("With `n_envs`, the factory must make one Gymnasium env, and not a vector of them.")
    return _WithoutInfo(drop_unsupported_keys(env))


class _WithoutInfo(gym.Wrapper):
    """Merging infos would cost the parent more than a fast env's step."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**kwargs)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return (
            (map_batch(np.array, observation) if terminated or truncated else observation),
            reward,
            terminated,
            truncated,
            {},
        )
