"""Encode batches from a space as named float32 columns."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import Array, Batch, as_array_like, as_float32, get_array_module, select_columns
from sb3_maxent.common.spaces import (
    get_category_counts,
    get_image_shape,
    get_subspaces,
    has_channels,
    to_channels_first,
    to_layout,
)

# For each key that holds a grid of category ids, the number of ids in each channel. "" is a space that is no Dict.
GridCategories = Mapping[str, list[int]]
_MAX_CATEGORIES, _MAX_ONE_HOT_COLUMNS = 32, 8192


class Encoder:
    """One-hot for categories, flat for the rest."""

    def __init__(self, space: spaces.Space, name: str = "obs", categories: GridCategories | None = None) -> None:
        self.space, self.categories = space, categories or {}
        self.names: list[str] = []
        self.columns: dict[str | None, range] = {}
        self.images: dict[str | None, tuple[int, int, int]] = {}
        self._encoders: dict[str | None, Callable[[Array], Array]] = {}
        for key, part in get_subspaces(space).items():
            counts = self.categories.get(key or "")
            self._encoders[key], names = _make_subspace_encoder(part, key or name, counts)
            self.columns[key] = range(len(self.names), len(self.names) + len(names))
            self.names += names
            if not counts and (shape := get_image_shape(part)):
                self.images[key] = shape
        self.size = len(self.names)
        self._only = self._encoders.get(None)

    def __call__(self, batch: Batch) -> Array:
        if self._only:
            return self._only(batch)
        blocks = [encode(batch[key]) for key, encode in self._encoders.items()]
        return get_array_module(blocks[0]).concatenate(blocks, axis=1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.space, "obs", self.categories), {"names": self.names}

    def kinds(self) -> list[str]:
        """For each column: "number", "category" or "pixel"."""
        kinds = []
        for key, part in get_subspaces(self.space).items():
            is_number = isinstance(part, spaces.Box) and (key or "") not in self.categories
            kinds += ["pixel" if key in self.images else "number" if is_number else "category"] * len(self.columns[key])
        return kinds


def find_grid_categories(space: spaces.Space, observations: Batch) -> GridCategories:
    """The integer grids whose values are a few small ids, as in MiniGrid. An id beyond them encodes as zeros."""
    categories = {}
    for key, part in get_subspaces(space).items():
        if not isinstance(part, spaces.Box) or part.dtype.kind not in "iu" or len(part.shape) not in (2, 3):
            continue
        values = to_layout(observations if key is None else observations[key], part.shape)
        if values.min() < 0 or not 1 < values.max() < _MAX_CATEGORIES:
            continue
        counts = np.atleast_1d(values.max(axis=(0, 1, 2))).astype(int) + 1
        if np.broadcast_to(counts, part.shape).sum() <= _MAX_ONE_HOT_COLUMNS:
            categories[key or ""] = counts.tolist()
    return categories


def _make_subspace_encoder(
    space: Any, name: str, channel_counts: list[int] | None
) -> tuple[Callable[[Array], Array], list[str]]:
    size = int(np.prod(space.shape))
    if get_image_shape(space) and not channel_counts:
        return lambda batch: as_float32(to_channels_first(batch).reshape(len(batch), size)), [name] * size
    names = [f"{name}_{index}" for index in range(size)] if space.shape else [name]
    may_be_transposed = has_channels(space)

    def flatten(batch: Array) -> Array:
        return (to_layout(batch, space.shape) if may_be_transposed else batch).reshape(len(batch), size)

    counts = np.broadcast_to(channel_counts, space.shape).ravel() if channel_counts else get_category_counts(space)
    if counts is None or isinstance(space, spaces.MultiBinary):
        return lambda batch: as_float32(flatten(batch)), names
    entries = np.repeat(np.arange(size), counts)
    values = np.concatenate([np.arange(count) for count in counts])
    return (
        lambda batch: as_float32(
            select_columns(flatten(batch), as_array_like(batch, entries)) == as_array_like(batch, values)
        ),
        [f"{names[entry]}={value}" for entry, value in zip(entries, values, strict=True)],
    )
