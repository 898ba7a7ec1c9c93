"""Read a Gymnasium `VectorEnv` under each autoreset mode, and present one to SB3."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.arrays import Batch, compare_rows, get_batch_size, map_batch, put, take


def check_vector_env(env: Any) -> str:
    """Returns the autoreset mode: "NextStep", "SameStep" or "Disabled"."""
    if not hasattr(gym.vector, "AutoresetMode"):
        raise ValueError("A VectorEnv needs Gymnasium 1.1 or later. Upgrade it, or use an SB3 VecEnv.")
    layer = env
    while isinstance(layer, gym.vector.VectorWrapper):
        if isinstance(layer, gym.wrappers.vector.NormalizeObservation) and layer.update_running_mean:
            raise ValueError(
                "NormalizeObservation would change the units of the observations that the reward reads. Leave it out "
                "while learning, and put it outside VectorLearnedReward."
            )
        layer = layer.env
    # Sync and async envs share their metadata dict with other instances, so their own attribute decides.
    mode = getattr(layer, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    if mode is None:
        raise ValueError("This VectorEnv does not declare how it resets. Set its metadata['autoreset_mode'].")
    return gym.vector.AutoresetMode(mode).value


def merge_reset_rows(previous: Batch, returned: Batch, mask: np.ndarray) -> Batch:
    """All envs' observations after a reset of those in `mask`. EnvPool returns only their rows."""
    merged = map_batch(np.array, previous)
    put(merged, mask, take(returned, mask) if get_batch_size(returned) == len(mask) else returned)
    return merged


def restore_final_observations(observations: Batch, dones: np.ndarray, infos: dict[str, Any]) -> Batch:
    """The next states under the same-step mode, where `observations` already starts the next episodes."""
    next_state = map_batch(np.array, observations)
    for index in np.flatnonzero(dones):
        put(next_state, index, infos["final_obs"][index])
    return next_state


class VectorEnvAdapter(VecEnv):
    """An SB3 VecEnv, which resets each env in the step that ends its episode. It passes on none of the env's infos."""

    def __init__(self, env: Any) -> None:
        self.vector_env, self._resets_itself = env, check_vector_env(env) == "SameStep"
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)
        if not self._resets_itself and env.num_envs > 1:
            # So that an env which cannot do this is refused before training.
            self._reset_envs(self.reset(), np.arange(env.num_envs) == 0)

    def reset(self) -> Any:
        observations = map_batch(np.array, self.vector_env.reset(seed=self._seeds[0])[0])
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        if isinstance(self.vector_env, gym.vector.AsyncVectorEnv):
            self.vector_env.step_async(actions)
            self._finish_step: Callable[[], Any] = self.vector_env.step_wait
        else:
            self._finish_step = partial(self.vector_env.step, actions)

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, infos = self._finish_step()
        observations, dones = map_batch(np.array, observations), terminated | truncated
        results: list[dict[str, Any]] = [{"TimeLimit.truncated": flag} for flag in (truncated & ~terminated).tolist()]
        rewards = np.array(rewards, np.float32)
        if dones.any():
            final = restore_final_observations(observations, dones, infos) if self._resets_itself else observations
            for index in np.flatnonzero(dones):
                results[index]["terminal_observation"] = take(final, index)
            observations = observations if self._resets_itself else self._reset_envs(observations, dones)
        return observations, rewards, dones, results

    def _reset_envs(self, observations: Batch, mask: np.ndarray) -> Batch:
        returned = self.vector_env.reset(options={"reset_mask": mask.copy()})[0]
        if get_batch_size(returned) == len(mask) and not compare_rows(returned, observations)[~mask].all():
            raise ValueError(
                f"{type(self.vector_env.unwrapped).__name__} ignores options['reset_mask'], and SB3 needs each env to "
                "reset on its own. Make it with gym.make_vec(..., vectorization_mode='sync'), or in same-step mode."
            )
        return merge_reset_rows(observations, returned, mask)

    def close(self) -> None:
        self.vector_env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        base = self.vector_env.unwrapped
        values: Sequence[Any]
        if isinstance(base, gym.vector.SyncVectorEnv | gym.vector.AsyncVectorEnv) and attr_name == "spec":
            values = base.get_attr(attr_name)
        else:
            values = [getattr(self.vector_env, attr_name)] * self.num_envs
        return [values[index] for index in self._get_indices(indices)]

    def set_attr(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Set attributes on the VectorEnv itself.")

    def env_method(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError("Call methods on the VectorEnv itself.")

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
