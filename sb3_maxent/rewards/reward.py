"""The learned reward, as users hold it."""

import copy
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from sb3_maxent.common.arrays import Batch, map_batch
from sb3_maxent.common.spaces import get_subspaces, list_boxes
from sb3_maxent.rewards.module import RewardModule
from sb3_maxent.rewards.serialization import read_reward, write_reward

RewardFunction = Callable[[Any, Any, Any, Any], np.ndarray]


class Reward:
    """`reward(state, action, next_state, done)` on NumPy batches in env units returns one float32 a row.

    `done` means terminated, never a time limit.

    :param module: computes the same on torch tensors
    :param steps: the number of env steps that the reward was learned from
    """

    def __init__(self, module: RewardModule, steps: int = 0) -> None:
        self.module, self.steps = module, steps
        self._inputs = module.preprocessor.inputs
        # The rows of `summarize_weights`, if the reward has such a table.
        self.weight_summary: list[list[Any]] | None = None

    @property
    def gamma(self) -> float:
        """The discount that the terminal reward assumes."""
        return self.module.gamma

    @property
    def termination_type(self) -> str | None:
        """What the demonstrations' terminations were taken for: "goal", "failure" or "none". None if not stated."""
        return self.module.termination_type

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._inputs.inputs

    @property
    def observation_space(self) -> spaces.Space:
        return self._inputs.observation_space

    @property
    def action_space(self) -> spaces.Space:
        return self._inputs.action_space

    def __call__(self, state: Batch, action: Batch, next_state: Batch, done: Any) -> np.ndarray:
        batch = [map_batch(np.asarray, field) for field in (state, action, next_state, done)]
        self._check_batch(*batch)
        return self.module.compute_in_chunks(*batch)

    def _check_batch(self, state: Batch, action: Batch, next_state: Batch, done: np.ndarray) -> None:
        if done is None or done.ndim == 0:
            raise ValueError("A reward takes batches, with one `done` a row. For one step, add an axis: obs[None].")
        given = {"obs": state, "action": action, "next_obs": next_state}
        for name in self.inputs:
            space = self.action_space if name == "action" else self.observation_space
            for key, part in get_subspaces(space).items():
                array = given[name] if key is None else given[name][key]
                if array is None or array.shape[:1] != done.shape[:1] or array.size != len(done) * np.prod(part.shape):
                    raise ValueError(
                        f"This reward needs {key or name} as {len(done)} rows (one for each `done`) of shape "
                        f"{part.shape}, but got {None if array is None else array.shape}."
                    )

    def check_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        """Raise a ValueError unless the reward can read these spaces."""
        self._inputs.check_spaces(observation_space, action_space)

    def with_bounds(self, env: Any) -> Reward:
        """A copy of this reward for an env whose Box spaces have other bounds but the same units.

        :param env: the env or VecEnv to take the bounds from
        """
        self.check_spaces(env.observation_space, env.action_space)
        rebound = copy.deepcopy(self)
        if "action" in self.inputs:
            rebound._inputs.action_space = env.action_space
        # Images keep the layout that the reward was learned on.
        boxes = zip(list_boxes(rebound.observation_space), list_boxes(env.observation_space), strict=True)
        for own, other in boxes:
            own.low, own.high = other.low, other.high
        return rebound

    def without_shaping(self) -> Reward:
        """The task reward alone: for reading, and for other dynamics."""
        unshaped = copy.copy(self)
        unshaped.module = self.module.replace(shaping=(), shaping_constant=0.0)
        return unshaped

    def describe(self, most: int = 12) -> str:
        """Print the main terms, and return the same text.

        :param most: the maximum number of terms to list
        """
        terms = self.module.describe()
        lines = [f"Reward on {', '.join(self.inputs)}, learned from {self.steps:,} env steps:"]
        lines += [f"  {factor:+9.3g} x {what}" for factor, what in terms[:most]]
        if len(terms) > most:
            lines.append(f"  and {len(terms) - most} smaller terms")
        module = self.module
        lines.append("  plus a constant" + (", and a terminal reward" if module.terminal_reward else ""))
        if module.step_sign:
            lines.append(f"  A softplus bounds each step's sum from {'below' if module.step_sign > 0 else 'above'}.")
        if module.shaping:
            lines.append("  Shaping lowers it for steps that are unlike those of the expert.")
        if self.termination_type:
            lines.append(f"  Terminations: {self.termination_type}.")
        text = "\n".join(lines)
        print(text)
        return text

    def save(self, path: str | os.PathLike) -> None:
        """Write a safetensors file, atomically.

        :param path: the file to write
        """
        write_reward(self.module, self.steps, self.weight_summary, path)

    def __repr__(self) -> str:
        return f"Reward(inputs={self.inputs}, steps={self.steps})"


def load_reward(
    path: str | os.PathLike, *, model: nn.Module | None = None, features: Callable[..., Any] | None = None
) -> Reward:
    """Load a saved reward, without unpickling anything.

    :param path: the file that `Reward.save` wrote
    :param model: the `model` that it was learned with, if any, since the file holds no code
    :param features: the `features` function that it was learned with, if any
    """
    module, content = read_reward(path, model=model, features=features)
    reward = Reward(module, content["steps"])
    reward.weight_summary = content["weight_summary"]
    return reward


def make_non_finite_error() -> FloatingPointError:
    return FloatingPointError(
        "The reward became non-finite (NaN or inf), so the run was stopped. Check that the env's observations, the "
        "agent's actions and any `model` or `features` of your own stay finite."
    )
