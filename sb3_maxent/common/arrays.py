"""Batches of observations (an array, or a dict of arrays), and the few calls that NumPy and torch spell differently.

Code written with these runs on either library: NumPy costs less per call, torch has gradients and GPUs.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

Array = Any  # a NumPy array or a torch tensor
Batch = Any  # an Array, or a dict of them for a Dict space
# NumPy converts a Python number anew at every call, which costs more than the operation on one row.
_ZERO = np.zeros((), np.float32)


def get_array_module(array: Array) -> Any:
    if isinstance(array, np.ndarray):
        return np
    # A statement, since torch.compile cannot trace `import_module`.
    import torch

    return torch


def as_float32(array: Array) -> Array:
    return array.astype(np.float32, copy=False) if isinstance(array, np.ndarray) else array.float()


def as_array_like(array: Array, constant: np.ndarray) -> Array:
    """`constant` in the library, and on the device, of `array`."""
    return (
        constant if isinstance(array, np.ndarray) else get_array_module(array).as_tensor(constant, device=array.device)
    )


def to_device(batch: Batch, device: Any) -> Batch:
    """A NumPy batch as it is for the CPU, and else as tensors on the torch device. Images travel as bytes."""
    if device.type == "cpu":
        return batch
    torch = importlib.import_module("torch")
    return map_batch(lambda array: torch.tensor(np.ascontiguousarray(array), device=device), batch)


def sample_normal_like(array: Array, rng: np.random.Generator) -> Array:
    if isinstance(array, np.ndarray):
        return rng.standard_normal(array.shape, np.float32)
    generator = get_array_module(array).Generator(array.device).manual_seed(int(rng.integers(2**31)))
    return array.new_empty(array.shape).normal_(generator=generator)


def clip(array: Array, low: Array, high: Array) -> Array:
    """np.clip spends longer checking its arguments than these two calls take."""
    return np.minimum(np.maximum(array, low), high) if isinstance(array, np.ndarray) else array.clamp(low, high)


def select_columns(array: Array, index: Array) -> Array:
    return array.take(index, 1) if isinstance(array, np.ndarray) else array.index_select(1, index)


def relu(array: Array) -> Array:
    return np.maximum(array, _ZERO) if isinstance(array, np.ndarray) else array.relu()


def softplus(array: Array) -> Array:
    return np.logaddexp(array, _ZERO) if isinstance(array, np.ndarray) else array.logaddexp(array.new_zeros(()))


def map_batch(function: Callable[[Any], Any], batch: Batch) -> Batch:
    if type(batch) is not np.ndarray and isinstance(batch, Mapping):
        return {key: function(value) for key, value in batch.items()}
    return None if batch is None else function(batch)


def to_numpy(values: Any) -> Batch:
    """Tensors and nested lists as arrays, and a list of dicts as a dict of them.

    Rows of different lengths give an object array of arrays. A row that is None becomes NaN.
    """
    if isinstance(values, Mapping):
        return {key: to_numpy(value) for key, value in values.items()}
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() and values.element_size() < 4 else values).numpy()
    is_list = isinstance(values, list | tuple) or (
        getattr(values, "dtype", None) == np.dtype(object) and values.ndim == 1
    )
    if not is_list:
        return None if values is None else np.asarray(values)
    first = next((row for row in values if row is not None), None)
    if isinstance(first, Mapping):
        return {key: to_numpy([row.get(key) if isinstance(row, Mapping) else None for row in values]) for key in first}
    with suppress(ValueError, TypeError, RuntimeError):
        if (array := np.array(list(values))).dtype != object:
            return array
    rows = [to_numpy(row) for row in values]
    shapes = {
        getattr(row, "shape", None) if getattr(row, "dtype", object) != np.dtype(object) else None
        for row in rows
        if row is not None
    }
    if len(shapes) == 1 and (shape := shapes.pop()) is not None:
        return np.stack([np.full(shape, np.nan) if row is None else row for row in rows])
    return np.fromiter(rows, object, len(rows)) if first is not None else None


def get_leaves(batch: Batch) -> list[Array]:
    if isinstance(batch, Mapping):
        return [batch[key] for key in sorted(batch)]
    return [] if batch is None else [batch]


def is_finite(batch: Batch) -> bool:
    """Whether a NumPy batch is free of NaN and inf."""
    if type(batch) is not np.ndarray:
        return all(map(is_finite, get_leaves(batch)))
    return batch.dtype.kind != "f" or np.count_nonzero(np.isfinite(batch)) == batch.size


def get_batch_size(batch: Batch) -> int:
    return len(get_leaves(batch)[0])


def take(batch: Batch, index: Any) -> Batch:
    return map_batch(lambda array: array[index], batch)


def put(batch: Batch, index: Any, values: Batch) -> None:
    for target, source in zip(get_leaves(batch), get_leaves(values), strict=True):
        target[index] = source


def compare_rows(first: Batch, second: Batch) -> np.ndarray:
    """For each row, whether the two batches are equal."""
    pairs = zip(get_leaves(first), get_leaves(second), strict=True)
    return np.all([(one == other).all(axis=tuple(range(1, one.ndim))) for one, other in pairs], axis=0)


def concatenate_batches(batches: Sequence[Batch], how: Callable[..., np.ndarray] = np.concatenate) -> Batch:
    """Concatenate batches, or with `how=np.stack` make a batch of single observations."""
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: how([batch[key] for batch in batches]) for key in first}
    return None if first is None else how(batches)
