"""Check an episode's values, and fit them to an env's spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import Batch, get_leaves
from sb3_maxent.common.spaces import (
    get_category_counts,
    get_image_shape,
    get_subspaces,
    has_channels,
    list_unsupported_keys,
    to_executed_actions,
    to_layout,
)

_BOUND_TOLERANCE = 1e-3
_MAX_COLUMN_FRACTION_OUTSIDE = 0.9


def check_values(batch: Batch, role: str) -> None:
    for array in get_leaves(batch):
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise ValueError(f"its {role}s are not an array of numbers. Load images into arrays, and flatten nesting.")
        # Rewards and agents compute in float32.
        if array.dtype.kind == "f" and not (finite := np.abs(array) <= np.finfo(np.float32).max).all():
            step = np.argwhere(~finite)[0][0]
            raise ValueError(
                f"its {role} at step {step} is NaN, infinite or missing. Fix it, or leave the episode out."
            )


def fit_observations(observations: Batch, space: spaces.Space) -> Batch:
    if not isinstance(space, spaces.Dict):
        if isinstance(observations, Mapping) and len(observations) > 1:
            raise ValueError(
                f"its observations have the keys {list(observations)}, but the env's are {space}. "
                "Say which to join, and in what order, with observation_keys=[...]."
            )
        return _fit(get_leaves(observations)[0], space, "observation").astype(space.dtype, copy=False)
    if not isinstance(observations, Mapping) or not set(get_subspaces(space)) <= set(observations):
        held = f"the keys {list(observations)}" if isinstance(observations, Mapping) else "no keys"
        raise ValueError(
            f"its observations have {held}, but the env's have {list(get_subspaces(space))}. Give an array for each."
        )
    return {
        key: _fit(observations[key], part, f"observation '{key}'").astype(part.dtype, copy=False)
        for key, part in space.spaces.items()
        if key not in list_unsupported_keys(space)
    }


def fit_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    return to_executed_actions(_fit(actions, space, "action"), space)


def check_action_units(episodes: list[np.ndarray], space: spaces.Space) -> None:
    """Clipping is right for an unbounded policy's actions, but destroys actions that are in other units."""
    if not isinstance(space, spaces.Box):
        return
    actions = np.concatenate([_reshape_to_space(actions, space, "action") for actions in episodes])
    tolerance = _BOUND_TOLERANCE * (space.high - space.low)
    outside = ((actions < space.low - tolerance) | (actions > space.high + tolerance)).mean(axis=0)
    if outside.mean() > 0.5 or outside.max() > _MAX_COLUMN_FRACTION_OUTSIDE:
        raise ValueError(
            f"{outside.max():.0%} of the demonstrations' values of action column {outside.argmax()} lie outside the "
            f"env's {space}; actions range from {np.nanmin(actions):.4g} to {np.nanmax(actions):.4g}. Convert them to "
            "the env's units, or pass clip_actions=True if the env clipped them too."
        )


def _fit(array: np.ndarray, space: Any, role: str) -> np.ndarray:
    array = _reshape_to_space(array, space, role)
    counts = get_category_counts(space)
    if counts is not None:
        flat = array.reshape(len(array), -1)
        if (outside := (flat < 0) | (flat >= counts) | (flat % 1 != 0)).any():
            step = outside.any(axis=1).argmax()
            raise ValueError(
                f"its {role} at step {step} is {array[step]}, which is outside the env's {space}. "
                "Use whole numbers that count from 0, and check that the demonstrations are from this env."
            )
    elif get_image_shape(space) and array.dtype != np.uint8 and ((array % 1 != 0) | (array < 0) | (array > 255)).any():
        raise ValueError(f"its {role}s are not whole numbers from 0 to 255, as the env's images are. Rescale them.")
    return array


def _reshape_to_space(array: np.ndarray, space: Any, role: str) -> np.ndarray:
    shape, expected = array.shape[1:], tuple(space.shape)
    if has_channels(space) and (moved := to_layout(array, expected)) is not array:
        return np.ascontiguousarray(moved)
    same_but_for_ones = [size for size in shape if size != 1] == [size for size in expected if size != 1]
    if same_but_for_ones or shape == (int(np.prod(expected)),):
        return array.reshape(len(array), *expected)
    raise ValueError(
        f"its {role}s have shape {shape}, but the env's have shape {expected}. "
        "Use the env, options and wrappers that the demonstrations were recorded with."
    )
