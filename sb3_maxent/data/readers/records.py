"""Nested lists, tuples and dicts, as Python loops and JSON files hold them: tell steps from episodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import compare_rows, get_leaves, take, to_numpy
from sb3_maxent.data.readers.columns import VECTOR_ROLES, find_roles, list_used_indices
from sb3_maxent.data.readers.raw import ReadOptions


def collect_records(source: Any, options: ReadOptions) -> dict[str, Any] | None:
    """The columns of a sequence with one tuple or dict for each step; None for any other `source`."""
    if isinstance(source, dict) and options.observation_space is not None:
        source = [source]
    if not isinstance(source, list | tuple) or not source:
        return None
    records = [item._asdict() if hasattr(item, "_asdict") else item for item in source]
    first = records[0]
    if all(isinstance(record, Mapping) for record in records):
        roles, values = _find_roles(first, options), list(first.values())
        observation, action = (
            [values[index] for indices in get_leaves(roles.get(role)) for index in indices] for role in VECTOR_ROLES[:2]
        )
        if not roles or (len(observation) > 1 and np.ndim(observation[0])):
            return None
        if len(observation) == 1 and not _is_step(observation[0], next(iter(action), None), options, records):
            return None
        names = dict.fromkeys(name for record in records for name in record)
        return {name: [record.get(name) for record in records] for name in names}
    is_rows = all(isinstance(record, tuple | list) and len(record) == len(first) for record in records)
    if not is_rows or not 2 <= len(first) <= 7 or isinstance(first[0], str):
        return None
    if isinstance(first[1], Mapping) or (isinstance(first, list) and isinstance(first[0], tuple)):
        return None
    # Plain lists of numbers are the rows of an array.
    if isinstance(first, list) and to_numpy(first).dtype != object and not isinstance(first[-1], bool):
        return None
    return _name_tuple_fields(records) if _is_step(first[0], first[1], options, records) else None


def _find_roles(record: Mapping[str, Any], options: ReadOptions) -> dict[str, Any]:
    try:
        return find_roles(list(record), options.columns)
    except KeyError:
        return {}


def has_text_roles(columns: Mapping[str, Any], options: ReadOptions) -> bool:
    """Whether a column that is read as numbers, flags or times starts with text."""
    roles, values = _find_roles(columns, options), list(columns.values())
    roles.pop("episode", None)
    return any(isinstance(values[index][0], str) for index in list_used_indices(roles))


def _is_step(observation: Any, action: Any, options: ReadOptions, records: list[Any]) -> bool:
    """Whether `observation` is one observation rather than an episode's."""
    observation, action = to_numpy(observation), to_numpy(action)
    if (leading_axes := options.count_leading_axes(observation)) is not None:
        return leading_axes == 0
    array = min(get_leaves(observation), key=np.ndim)
    if array.ndim == 0 or (action is not None and np.ndim(get_leaves(action)[0]) == 0):
        return array.dtype.kind in "biuf"
    if array.ndim > 1 or array.dtype.kind != "f":
        return False
    if action is not None and len(array) - len(get_leaves(action)[0]) not in (0, 1):
        return True
    sizes = {str([np.size(v) for v in (r.values() if isinstance(r, Mapping) else r)]) for r in records[:-1]}
    if len(records) > 2 and len(sizes) == 1:
        raise ValueError(
            f"Each item has observations shaped {array.shape}, which is ambiguous: it may be one step or one episode. "
            "Pass `env`, or shape an episode's observations (steps, columns)."
        )
    return False


def _name_tuple_fields(records: list[Any]) -> dict[str, Any]:
    """A tuple starts with state and action. The next state and the flags are recognised by their values."""
    states, actions, *others = (to_numpy(list(column)) for column in zip(*records, strict=True))
    columns, flags = {"observations": states, "actions": actions}, []
    for values in others:
        if _is_next_state(values, states) and "next_observations" not in columns:
            columns["next_observations"] = values
        elif isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
            flags.append(values)
    booleans = [values for values in flags if values.dtype == bool]
    if not booleans and flags and np.isin(flags[-1], (0, 1)).all() and flags[-1].any():
        if len(flags) == 1:
            raise ValueError(
                "One field of the step tuples is always 0 or 1, so it may be a reward or a done flag. Name the fields: "
                "[dict(zip(['state', 'action', ...], step)) for step in episode]."
            )
        booleans = flags[-1:]
    return columns | dict(zip(["terminated", "truncated"] if len(booleans) > 1 else ["done"], booleans, strict=False))


def _is_next_state(values: Any, states: Any) -> bool:
    def describe(batch: Any) -> list[Any]:
        return [(array.shape, array.dtype == bool, array.dtype == object) for array in get_leaves(batch)]

    if describe(values) != describe(states):
        return False
    if isinstance(states, Mapping) or states.ndim > 1:
        return True
    matches = compare_rows(take(values, slice(-1)), take(states, slice(1, None)))
    return values.dtype.kind == states.dtype.kind and 2 * matches.sum() >= len(matches)


def is_pair(source: Any, options: ReadOptions, *, in_list: bool) -> bool:
    """Whether `source` is (observations, actions), or (observations, actions, terminated)."""
    if not isinstance(source, tuple | list) or len(source) not in (2, 3):
        return False
    if isinstance(source[0], Mapping):
        return (
            isinstance(source, tuple)
            and not _find_roles(source[0], options).keys() >= {"observations", "actions"}
            and "observations" not in source[0]
        )
    if not (isinstance(source[0], list) or getattr(source[0], "ndim", 0) > 0) or hasattr(source[0], "iloc"):
        return False
    if isinstance(source, tuple):
        return True
    # Otherwise a list holds episodes, whose rows have the same shape.
    observations, actions, *rest = map(to_numpy, source)
    if not all(getattr(array, "ndim", 0) > 0 and array.dtype.kind in "biuf" for array in (observations, actions)):
        return False
    is_aligned = len(observations) - len(actions) in (0, 1) and not any(map(np.ndim, rest))
    is_one_episode = in_list and options.count_leading_axes(observations) == 1
    return is_aligned and (is_one_episode or observations.shape[1:] != actions.shape[1:])


def unwrap_container(source: Mapping[str, Any], options: ReadOptions) -> Any:
    """The columns or the list inside a dict such as {"episodes": [...]}, or {"steps": [...], "terminated": True}."""
    if _find_roles(source, options):
        return source
    lists = [
        value for value in source.values() if isinstance(value, list) and value and isinstance(value[0], Mapping | list)
    ]
    if len(lists) != 1:
        return source
    if (columns := collect_records(lists[0], options)) is not None:
        return {key: value for key, value in source.items() if isinstance(value, bool)} | columns
    return lists[0] if isinstance(lists[0][0], Mapping) or is_pair(lists[0][0], options, in_list=True) else source
