"""Puts a reward into a running SB3 agent, and takes it out again."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FrameType
from typing import Any

import numpy as np
from stable_baselines3 import TD3, HerReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.arrays import map_batch
from sb3_maxent.common.temporary import cancel_unwind_cleanup, override_attributes, register_unwind_cleanup
from sb3_maxent.data.types import Transitions
from sb3_maxent.integrations.relabeling import relabel_rewards
from sb3_maxent.integrations.sb3 import get_last_observations
from sb3_maxent.rewards.reward import RewardFunction
from sb3_maxent.rewards.wrappers import RewardLayer

_TD3_NOISE_STD = 0.1


class RewardInjectionWrapper(RewardLayer):
    """The reward layer. It sits directly under VecNormalize if there is one, else outermost, so that it sees the
    observations that a replay buffer stores, and no agent can reach the env's own reward around it."""

    def __init__(
        self, model: Any, reward: RewardFunction, get_version: Callable[[], int], *, refresh_on_detach: bool
    ) -> None:
        normalizer = model.get_vec_normalize_env()
        super().__init__(normalizer.venv if normalizer else model.env, reward)
        # `learn` has already reset the env.
        self.state = map_batch(np.array, normalizer.get_original_obs() if normalizer else get_last_observations(model))
        self._overrides = ExitStack()
        # An exception skips `on_training_end`.
        if frame := _find_learn_frame(model):
            register_unwind_cleanup(frame, self.detach)
        if normalizer:
            self._overrides.enter_context(override_attributes(normalizer, venv=_Opaque(self)))
        else:
            self._overrides.enter_context(override_attributes(model, env=self))
        if (buffer := getattr(model, "replay_buffer", None)) is not None:
            self._overrides.enter_context(
                relabel_rewards(buffer, reward, get_version, refresh_on_exit=refresh_on_detach)
            )
        if isinstance(buffer, HerReplayBuffer):
            self._overrides.enter_context(override_attributes(buffer, env=self))
        # By default TD3 does not explore, and its rollouts would be one path rather than a distribution.
        if isinstance(model, TD3) and model.action_noise is None:
            noise = _TemporaryNoise((self.num_envs, *self.action_space.shape))  # type: ignore[misc]
            self._overrides.enter_context(override_attributes(model, action_noise=noise))

    def _record_step(self, steps: Transitions, rewards: np.ndarray, dones: np.ndarray, infos: Any) -> None:
        # Copies: SB3 adds to the rewards in place, and DummyVecEnv reuses its arrays.
        self.latest = steps, dones.copy(), rewards.copy()

    def detach(self) -> None:
        cancel_unwind_cleanup(self.detach)
        self._overrides.close()


def _find_learn_frame(model: Any) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_code.co_name == "learn" and frame.f_locals.get("self") is model):
        frame = frame.f_back
    return frame


class _TemporaryNoise(ActionNoise):
    """Gaussian noise for all envs at once. An agent that is saved while it has this noise stores None."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def __call__(self) -> np.ndarray:
        return np.random.normal(0, _TD3_NOISE_STD, self._shape).astype(np.float32)

    def reset(self, indices: Any = None) -> None:
        """The noise has no state."""

    def __reduce__(self) -> Any:
        return type(None), ()


class _Opaque(VecEnv):
    """A VecEnv that is not a VecEnvWrapper. EvalCallback walks the training and evaluation wrappers in step to copy
    VecNormalize's statistics, and fails on an extra one; it stops at this."""

    def __init__(self, inner: RewardInjectionWrapper) -> None:
        self.inner = inner
        super().__init__(inner.num_envs, inner.observation_space, inner.action_space)

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("getattr_"):
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def unwrapped(self) -> VecEnv:
        return self.inner.unwrapped

    def reset(self) -> Any:
        return self.inner.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.inner.step_async(actions)

    def step_wait(self) -> Any:
        return self.inner.step_wait()

    def close(self) -> None:
        self.inner.close()

    def seed(self, seed: int | None = None) -> Any:
        return self.inner.seed(seed)

    def get_images(self) -> Any:
        return self.inner.get_images()

    def get_attr(self, *args: Any, **kwargs: Any) -> list[Any]:
        return self.inner.get_attr(*args, **kwargs)

    def set_attr(self, *args: Any, **kwargs: Any) -> None:
        self.inner.set_attr(*args, **kwargs)

    def env_method(self, *args: Any, **kwargs: Any) -> list[Any]:
        return self.inner.env_method(*args, **kwargs)

    def env_is_wrapped(self, *args: Any, **kwargs: Any) -> list[bool]:
        return self.inner.env_is_wrapped(*args, **kwargs)
