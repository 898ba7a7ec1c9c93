"""Named arrays or columns: a table's, a dict's, an npz's or an HDF5 file's."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import get_batch_size, get_leaves, map_batch, take, to_numpy
from sb3_maxent.data.readers.columns import VECTOR_ROLES, find_roles, list_used_indices
from sb3_maxent.data.readers.episode_axis import has_episode_axis, split_episode_axis
from sb3_maxent.data.readers.raw import FLAG_ROLES, ReadOptions, StepTable, UnrecognizedSourceError
from sb3_maxent.data.readers.unused import check_unused

_FORMAT_OF_KEY = {
    "episode_starts": "Stable-Baselines 2",
    "episode_terminals": "d3rlpy",
    "terminals": "D4RL",
    "terminations": "sb3-maxent",
}
_OWN_KEYS = {"observations", "next_observations", "rewards", "terminations", "truncations"}
_PAUSE_INTERVALS = 10


def read_named_arrays(
    arrays: Mapping[str, Any], options: ReadOptions, *, is_episode: bool = False, is_file: bool = False
) -> list[StepTable]:
    """`arrays` may be lazy: only the entries that are needed are read."""
    if "indices" in arrays and "obs" in arrays:
        options.record_format("imitation npz")
        return _read_imitation(arrays)
    options.record_format(next((name for key, name in _FORMAT_OF_KEY.items() if key in arrays), "arrays"))
    names = list(arrays)
    fields = read_fields(names, lambda index, _: to_numpy(arrays[names[index]]), options)
    if is_file and arrays.keys() >= _OWN_KEYS and np.ndim(fields["terminated"]) == 1:
        extras = {key: to_numpy(arrays[key]) for key in ("terminal_observation_known", "jpeg_encoded") if key in arrays}
        return group_rows(fields, options, has_exact_flags=True, **extras)
    if "terminals" in arrays and "done" in fields and ("truncated" in fields or "episode_terminals" in arrays):
        # D4RL and d3rlpy mean a termination by it, even on a row that is also at the time limit.
        fields.setdefault("terminated", fields["done"])
    if "episode_terminals" in arrays:
        fields["episode"] = np.append(0, np.cumsum(np.ravel(arrays["episode_terminals"]))[:-1])
    elif "episode_starts" in arrays:
        # Hand-made files can have one flag too many, for an episode that never began.
        fields["episode"] = np.cumsum(np.ravel(arrays["episode_starts"])[: get_batch_size(fields["observations"])])
    elif not is_episode and has_episode_axis(fields, options):
        return split_episode_axis(fields)
    return group_rows(fields, options, is_episode=is_episode)


def read_fields(names: Sequence[Any], read: Callable[[int, str | None], Any], options: ReadOptions) -> dict[str, Any]:
    """Role to array. `read(index, role)` returns one column, where `role` is None for an unused one."""
    try:
        roles = find_roles(names, options.columns)
    except KeyError as error:
        raise make_missing_column_error(error, names) from None

    def join_columns(role: str, indices: list[int]) -> Any:
        columns = [read(index, role) for index in indices]
        if len(columns) == 1 or role not in VECTOR_ROLES:
            return columns[0]
        return np.concatenate([column.reshape(len(column), -1) for column in columns], axis=1)

    fields = {role: map_batch(partial(join_columns, role), found) for role, found in roles.items()}
    fields = {role: values for role, values in fields.items() if values is not None}
    used = set(list_used_indices(roles))
    unused = {index: name for index, name in enumerate(names) if index not in used}
    if shape := np.shape(get_leaves(fields["observations"])[0]):
        check_unused(unused, lambda index: read(index, None), fields, shape, options)
    return fields


def make_missing_column_error(name: Any, header: Sequence[Any]) -> ValueError:
    return UnrecognizedSourceError(
        f"There is no column or array {name}, only {list(header)[:30]}. Name them episode, obs_0, obs_1, ..., "
        "action_0, ..., terminated, or map yours: columns={'episode': 'run', 'obs': ['x', 'y'], 'action': ['u']}. "
        "Without a header row, give indices: columns={'obs': [0, 1], 'action': [2]}."
    )


def group_rows(
    fields: dict[str, Any], options: ReadOptions, locate: Callable[[int], str] = "row {}".format, **attributes: Any
) -> list[StepTable]:
    """One table for each episode id, or for each restart of the step number or time. `locate` names a row in errors."""
    row_count = get_batch_size(fields["observations"]) if np.ndim(get_leaves(fields["observations"])[0]) else 0
    ids, steps, times = (
        np.ravel(fields[role]) if np.size(fields.get(role, ())) == row_count > 1 else None
        for role in ("episode", "step", "time")
    )
    columns = {role: fields[role] for role in (*VECTOR_ROLES, *FLAG_ROLES) if role in fields}
    clock = steps if steps is not None or times is None or times.dtype.kind not in "iuf" else times
    if ids is not None:
        groups = _group_by_id(ids, steps, locate)
    elif clock is not None and len(restarts := _find_restarts(clock)):
        groups = [("", rows) for rows in np.split(np.arange(row_count), restarts)]
    elif "lengths" in fields and np.sum(fields["lengths"]) == row_count:
        groups = [("", rows) for rows in np.split(np.arange(row_count), np.cumsum(fields["lengths"], dtype=int)[:-1])]
    else:
        if clock is not None and not (attributes.get("is_episode") or columns.keys() - {"observations", "actions"}):
            _check_no_pause(clock, locate)
        return [StepTable(**columns, step_numbers=clock, **attributes)]
    return [
        StepTable(
            **{role: map_batch(partial(_take_rows, rows), values) for role, values in columns.items()},
            step_numbers=take(clock, rows),
            is_episode=True,
            origin=f"{label}from {locate(rows[0])}",
        )
        for label, rows in groups
        if len(rows)
    ]


def _take_rows(rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    # The last observation may have no action.
    return values[rows[rows < len(values)]] if values.ndim else values


def _find_restarts(clock: np.ndarray) -> np.ndarray:
    changes = np.diff(clock.astype(float))
    # An episode of one step repeats the first step number. A coarse clock repeats later values too.
    repeats_zero = (changes == 0) & (clock[1:] == 0)
    is_coarse = (changes == 0).sum() > repeats_zero.sum() or not changes.any()
    return np.flatnonzero((changes < 0) | (repeats_zero & (not is_coarse))) + 1


def _check_no_pause(clock: np.ndarray, locate: Callable[[int], str]) -> None:
    intervals = np.diff(clock)
    if (pauses := intervals > _PAUSE_INTERVALS * np.median(intervals[intervals > 0].tolist() or [0])).any():
        raise ValueError(
            f"The time jumps at {locate(pauses.argmax() + 1)}, which may start a new episode. Add an `episode` column, "
            "or pass columns={'step': None, 'time': None} to read the rows as consecutive steps."
        )


def _group_by_id(
    ids: np.ndarray, steps: np.ndarray | None, locate: Callable[[int], str]
) -> list[tuple[str, np.ndarray]]:
    _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
    # Numbered in order of appearance.
    codes = first_rows[inverse]
    if steps is None and len(returns := np.flatnonzero(np.diff(codes) < 0) + 1):
        raise ValueError(
            f"Episode {ids[returns[0]]} comes back at {locate(int(returns[0]))}, which is ambiguous: it may "
            "continue, or be a new one. Sort by episode, add a `step` column, or renumber."
        )
    order = np.arange(len(ids)) if steps is None else np.lexsort((steps, codes))
    if steps is not None and (unclear := (np.diff(codes[order]) == 0) & ~(np.diff(steps[order]) > 0)).any():
        row = order[unclear.argmax() + 1]
        raise ValueError(
            f"{locate(row).capitalize()} repeats or lacks its step in episode {ids[row]}. "
            "Give each episode its own number and each row its own step, or pass columns={'step': None}."
        )
    return [(f"id {ids[rows[0]]}, ", rows) for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)]


def _read_imitation(arrays: Mapping[str, Any]) -> list[StepTable]:
    cuts = np.asarray(arrays["indices"], dtype=np.int64)
    observations = np.split(arrays["obs"], cuts + np.arange(1, len(cuts) + 1))
    finished = arrays["terminal"] if "terminal" in arrays else [True] * len(observations)
    return list(map(make_imitation_table, observations, np.split(arrays["acts"], cuts), finished, strict=True))


def make_imitation_table(observations: Any, actions: Any, terminal: bool) -> StepTable:
    """imitation sets `terminal` at a time limit too, so only its absence settles anything."""
    return StepTable(observations, actions, terminated=None if terminal else False, is_episode=True)
