"""Arrays whose first axis counts episodes: rectangular, padded or ragged."""

from typing import Any

import numpy as np

from sb3_maxent.common.arrays import get_leaves, map_batch, take, to_numpy
from sb3_maxent.data.readers.columns import VECTOR_ROLES
from sb3_maxent.data.readers.raw import FLAG_ROLES, ReadOptions, StepTable


def has_episode_axis(fields: dict[str, Any], options: ReadOptions, *, default: bool | None = None) -> bool:
    """:param default: the answer for three or more axes where nothing else settles it; None raises ValueError"""
    observations, actions = get_leaves(fields["observations"])[0], next(iter(get_leaves(fields.get("actions"))), None)
    if observations.dtype == object and observations.ndim == 1 and np.ndim(observations[:1].tolist()) > 1:
        return True
    if observations.ndim < 2 or (
        np.size(fields.get("episode", ())) == len(observations) > 1 and observations.ndim == 2
    ):
        return False
    if (leading_axes := options.count_leading_axes(fields["observations"])) is not None:
        return leading_axes == 2

    def has_step_axis(values: Any) -> bool:
        return np.ndim(values) > 1 and observations.shape[1] - values.shape[1] in (0, 1)

    flags = [fields[role] for role in (*FLAG_ROLES, "mask") if np.ndim(fields.get(role, 0))]
    if np.size(fields.get("lengths", ())) == len(observations) > 1 or any(
        has_step_axis(f) and f.shape[1] > 1 for f in flags
    ):
        return True
    is_image = observations.dtype == np.uint8 and observations.ndim in (3, 4) and observations.shape[2] > 4
    is_vector = observations.ndim == 2 and (observations.dtype.kind == "f" or flags or observations.shape[1] == 1)
    if is_vector or (not has_step_axis(actions) if actions is not None else is_image):
        return False
    if observations.ndim > 2 and default is not None:
        return default
    raise ValueError(
        f"Observations shaped {observations.shape} are ambiguous: the first axis may count episodes or steps. "
        "Pass `env`, or a list with one entry an episode."
    )


def split_episode_axis(fields: dict[str, Any]) -> list[StepTable]:
    """One table an episode, without its padding."""
    columns = {role: fields[role] for role in (*VECTOR_ROLES, *FLAG_ROLES) if fields.get(role) is not None}
    count = len(get_leaves(fields["observations"])[0])
    if other := {len(array) for values in columns.values() for array in get_leaves(values) if array.ndim} - {count}:
        raise ValueError(f"There are {count} episodes of observations, but {other.pop()} of actions or flags.")
    lengths = fields.get(
        "lengths", np.count_nonzero(fields["mask"].reshape(count, -1), axis=1) if "mask" in fields else None
    )
    tables = []
    for index in range(count):
        episode = {
            role: map_batch(lambda array, index=index: to_numpy(array[index] if array.ndim else array), values)  # type: ignore[misc]
            for role, values in columns.items()
        }
        stored = min(len(array) for values in episode.values() for array in get_leaves(values) if array.ndim)
        length = _find_unpadded_length(episode, stored) if lengths is None else int(np.ravel(lengths)[index])
        if not 0 <= length <= len(get_leaves(episode["observations"])[0]):
            raise ValueError(f"`lengths` gives episode {index} {length} steps, but the arrays hold {stored}.")
        for role, values in episode.items():
            if array_length := len(first) if (first := get_leaves(values)[0]).ndim else 0:
                episode[role] = take(values, slice(min(length, stored) + array_length - stored))
        tables.append(StepTable(**episode, is_episode=True))
    return tables


def _find_unpadded_length(episode: dict[str, Any], stored: int) -> int:
    """Padding is NaN, or constant rows after the end-of-episode flag."""
    rows = np.concatenate([array[:stored].reshape(stored, -1) for array in get_leaves(episode["observations"])], axis=1)
    if rows.dtype.kind not in "biuf":
        return stored
    flags = [np.ravel(episode[role])[:stored] != 0 for role in FLAG_ROLES if np.ndim(episode.get(role, 0))]
    after_flag = np.argmax(np.append(np.any(flags, axis=0), True)) + 1 if flags else stored + 1
    if (rows[after_flag:] == rows[-1]).all() and after_flag < stored - bool(rows[-1].any()):
        return int(after_flag)
    is_blank = np.isnan(rows).all(axis=1)
    is_zero = ~rows.any(axis=1)
    if not flags and rows.dtype.kind == "f" and rows.shape[1] > 1 and is_zero[-2:].all():
        raise ValueError(
            "An episode ends in rows of zeros, which may be padding. Add `lengths`, one number an episode."
        )
    blank_count = int(np.argmin(np.append(is_blank[::-1], False)))
    return stored - blank_count - (blank_count > 0 and len(get_leaves(episode["observations"])[0]) > stored)
