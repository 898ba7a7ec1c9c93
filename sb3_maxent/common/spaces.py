"""Check and describe observation and action spaces, once for rewards, solvers and data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import Array, get_array_module

_SIMPLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_SMALLEST_IMAGE_SIDE = 8


def _is_supported(space: spaces.Space) -> bool:
    return isinstance(space, _SIMPLE) and not np.any(getattr(space, "start", 0))


def get_subspaces(space: spaces.Space) -> dict[str | None, Any]:
    """A Dict's supported spaces in sorted key order, which fixes the order of the columns; else {None: space}."""
    if not isinstance(space, spaces.Dict):
        return {None: space}
    return {key: space[key] for key in sorted(space.spaces) if _is_supported(space[key])}


def list_unsupported_keys(space: spaces.Space) -> list[str]:
    return (
        [key for key, part in space.spaces.items() if not _is_supported(part)] if isinstance(space, spaces.Dict) else []
    )


def make_key_filter(space: spaces.Space) -> Callable[[Any], Any]:
    """A function that removes the unsupported keys from an observation of `space`."""
    return partial(_select_keys, list(get_subspaces(space)) if list_unsupported_keys(space) else None)


def _select_keys(keys: list[str | None] | None, values: Any) -> Any:
    return values if keys is None else {key: values[key] for key in keys}


def check_space(space: spaces.Space, role: str) -> None:
    """An observation's Dict may have unsupported keys beside its supported ones."""
    if _is_supported(space) or (role == "observation" and isinstance(space, spaces.Dict) and get_subspaces(space)):
        return
    if isinstance(space, _SIMPLE):
        raise ValueError(f"The {role} space {space} does not start at 0, which SB3 needs. Shift it with a wrapper.")
    raise ValueError(
        f"The {role} space {space} is not supported. Use Box, Discrete, MultiDiscrete or MultiBinary (or, for "
        "observations, a flat Dict of them); gymnasium.wrappers.FlattenObservation converts the others."
    )


def get_category_counts(space: spaces.Space) -> np.ndarray | None:
    """How many values each entry of a discrete space takes; None for a Box."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.n], dtype=np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().astype(np.int64)
    if isinstance(space, spaces.MultiBinary):
        return np.full(int(np.prod(space.shape)), 2)
    return None


def get_image_shape(space: spaces.Space) -> tuple[int, int, int] | None:
    """(channels, height, width) of a uint8 image or frame stack in any layout; None for other spaces."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8 or not 2 <= len(space.shape) <= 4:
        return None
    *channels, height, width = _get_channels_first_shape(space)
    return (int(np.prod(channels)), height, width) if min(height, width) >= _SMALLEST_IMAGE_SIDE else None


def to_channels_first(images: Array) -> Array:
    """A batch of images with its channels before height and width. As in SB3, channels are the shorter end."""
    if images.ndim >= 4 and images.shape[-1] < images.shape[-3]:
        return get_array_module(images).moveaxis(images, -1, -3)
    return images


def _get_channels_first_shape(space: spaces.Box) -> tuple[int, ...]:
    return to_channels_first(np.empty((0, *space.shape))).shape[1:]


def has_channels(space: spaces.Space) -> bool:
    """Whether values may come in either layout: images, and the smaller grids of bytes that SB3 transposes too."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    return bool(get_image_shape(space) or (len(space.shape) == 3 and np.all((space.low == 0) & (space.high == 255))))


def to_layout(images: Array, shape: tuple[int, ...]) -> Array:
    """A batch with its channels moved to where `shape` has them, if that is what it takes."""
    if images.ndim >= 4 and images.shape[1:] != shape:
        for ends in ((-1, -3), (-3, -1)):
            if (moved := get_array_module(images).moveaxis(images, *ends)).shape[1:] == shape:
                return moved
    return images


def have_same_layout(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether values of the two spaces encode to the same columns. A Box's bounds may differ."""

    def shape(part: Any) -> tuple[int, ...]:
        return _get_channels_first_shape(part) if has_channels(part) else part.shape

    def layout(space: spaces.Space) -> dict[str | None, Any]:
        return {
            key: get_image_shape(part) or (type(part).__name__, shape(part), str(get_category_counts(part)))
            for key, part in get_subspaces(space).items()
        }

    return layout(first) == layout(second)


def list_boxes(space: spaces.Space) -> list[spaces.Box]:
    """The Box parts of `space`, except images."""
    return [part for part in get_subspaces(space).values() if isinstance(part, spaces.Box) and not has_channels(part)]


def have_same_bounds(first: spaces.Space, second: spaces.Space) -> bool:
    boxes = list_boxes(first), list_boxes(second)
    return len(boxes[0]) == len(boxes[1]) and all(
        one.shape == other.shape and np.allclose([one.low, one.high], [other.low, other.high])
        for one, other in zip(*boxes, strict=True)
    )


def to_executed_actions(actions: np.ndarray, space: Any) -> np.ndarray:
    """A batch of actions in the space's shape and type, clipped as the env would clip them."""
    actions = actions.reshape(len(actions), *space.shape)
    if isinstance(space, spaces.Box):
        actions = np.minimum(np.maximum(actions, space.low), space.high)
    return actions.astype(space.dtype, copy=False)


def to_unit_box(actions: np.ndarray, space: spaces.Box) -> np.ndarray:
    """Env units to flat rows in [-1, 1], as SB3's replay buffers hold them."""
    width = np.where(space.high > space.low, space.high - space.low, 1)
    return (2 * (actions - space.low) / width - 1).reshape(len(actions), -1)


def from_unit_box(actions: np.ndarray, space: spaces.Box) -> np.ndarray:
    return space.low + (actions.reshape(len(actions), *space.shape) + 1) * (0.5 * (space.high - space.low))


def space_to_json(space: spaces.Space) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "spaces": {key: space_to_json(part) for key, part in get_subspaces(space).items()}}
    if isinstance(space, spaces.Box):
        low, high = (
            bound.flat[0].item() if np.all(bound == bound.flat[0]) else bound.tolist()
            for bound in (space.low, space.high)
        )
        return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), "low": low, "high": high}
    sizes = space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n  # type: ignore[attr-defined]
    return {"type": type(space).__name__, "sizes": np.asarray(sizes).tolist()}


def space_from_json(description: dict[str, Any]) -> spaces.Space:
    kind = description["type"]
    if kind == "Dict":
        return spaces.Dict({key: space_from_json(part) for key, part in description["spaces"].items()})
    if kind == "Box":
        low, high = (np.full(description["shape"], description[end], description["dtype"]) for end in ("low", "high"))
        return spaces.Box(low, high, dtype=description["dtype"])
    constructors: dict[str, Any] = {space.__name__: space for space in _SIMPLE}
    return constructors[kind](description["sizes"])


def compute_log_volume(space: Any, *, squashed: bool = True) -> float:
    """Minus the uniform policy's log-density, for a Box in [-1, 1] if `squashed` and else in env units."""
    sizes = get_category_counts(space)
    if sizes is None:
        sizes = np.full(space.shape, 2.0) if squashed else np.maximum(space.high - space.low, 1e-6)
    return float(np.log(sizes).sum())
