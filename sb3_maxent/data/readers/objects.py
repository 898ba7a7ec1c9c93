"""Demonstrations that are already in memory. Other libraries' objects are duck-typed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import to_numpy
from sb3_maxent.common.extras import require
from sb3_maxent.data.readers.episode_axis import has_episode_axis, split_episode_axis
from sb3_maxent.data.readers.named import make_imitation_table, read_named_arrays
from sb3_maxent.data.readers.raw import ReadOptions, StepTable
from sb3_maxent.data.readers.records import collect_records, has_text_roles, is_pair, unwrap_container
from sb3_maxent.data.readers.table import read_frame
from sb3_maxent.data.replay import read_transitions
from sb3_maxent.data.types import Trajectory


def read_object(source: Any, options: ReadOptions, *, in_list: bool) -> list[StepTable] | None:
    """None if `source` is no single known object; it may still be a collection of them."""
    if isinstance(source, Trajectory):
        options.record_format("trajectories")
        return [StepTable(**vars(source), is_episode=True)]
    if hasattr(source, "iloc"):
        options.record_format("DataFrame")
        return read_frame(source, options)
    if hasattr(source, "obs") and hasattr(source, "acts"):
        options.record_format("imitation trajectories")
        return [_read_imitation(source)]
    if hasattr(source, "observations") and (hasattr(source, "terminations") or hasattr(source, "terminated")):
        is_minari = hasattr(source, "terminations")
        options.record_format("Minari dataset" if is_minari else "d3rlpy episodes")
        terminated = np.ravel(source.terminations if is_minari else source.terminated)[-1]
        return [
            StepTable(to_numpy(source.observations), to_numpy(source.actions), terminated=terminated, is_episode=True)
        ]
    if hasattr(source, "timeouts") and hasattr(source, "n_envs"):
        options.record_format("SB3 replay buffer")
        return _read_replay_buffer(source)
    if (columns := collect_records(source, options)) is not None:
        options.record_format("step records")
        return _read_columns(columns, options, in_list)
    if isinstance(source, Mapping):
        columns = unwrap_container(source, options)
        return _read_columns(columns, options, in_list) if isinstance(columns, Mapping) else None
    if is_pair(source, options, in_list=in_list):
        return _read_arrays(options, in_list, *source)
    if hasattr(source, "shape") or (isinstance(source, list) and source and isinstance(source[0], int | float | list)):
        array = to_numpy(source)
        if array.dtype.kind in "biuf" and not (isinstance(source, list) and array.ndim > 2 and not in_list):
            return _read_arrays(options, in_list, array, None)
    return None


def _read_columns(columns: Mapping[str, Any], options: ReadOptions, in_list: bool) -> list[StepTable]:
    """Columns that hold text, such as timestamps or "true", are parsed as a table's are."""
    lists = [values for values in columns.values() if isinstance(values, list | tuple) and values]
    if len(lists) == len(columns) and has_text_roles(columns, options):
        return read_frame(require("pandas", "data").DataFrame(columns), options)
    return read_named_arrays(columns, options, is_episode=in_list)


def _read_arrays(
    options: ReadOptions, in_list: bool, observations: Any, actions: Any, terminated: Any = None
) -> list[StepTable]:
    """One episode, or with one more axis several."""
    options.record_format("arrays")
    fields = {"observations": to_numpy(observations), "actions": to_numpy(actions), "terminated": to_numpy(terminated)}
    if not in_list and has_episode_axis(fields, options, default=True):
        return split_episode_axis(fields)
    return [StepTable(**fields, is_episode=in_list)]


def _read_imitation(source: Any) -> StepTable:
    def unwrap(observations: Any) -> Any:
        return to_numpy(observations.unwrap() if hasattr(observations, "unwrap") else observations)

    if hasattr(source, "next_obs"):
        return StepTable(
            unwrap(source.obs), source.acts, unwrap(source.next_obs), done=source.dones, has_exact_flags=True
        )
    table = make_imitation_table(unwrap(source.obs), to_numpy(source.acts), getattr(source, "terminal", True))
    # A data set's lazy `infos` would decode a jsonpickle when touched.
    infos = getattr(source, "infos", None)
    last_info = infos[-1] if isinstance(infos, list | np.ndarray) and len(infos) else {}
    if table.terminated is None and "TimeLimit.truncated" in last_info:
        table.terminated = not last_info["TimeLimit.truncated"]
    return table


def _read_replay_buffer(buffer: Any) -> list[StepTable]:
    rows = np.roll(np.arange(buffer.size()), -buffer.pos if buffer.full else 0)
    if buffer.optimize_memory_usage and buffer.full:
        rows = rows[1:]
    tables = []
    for env in range(buffer.n_envs):
        state, action, next_state, terminated = read_transitions(buffer, rows, np.full_like(rows, env))
        tables.append(
            StepTable(
                state,
                action,
                None if buffer.optimize_memory_usage else next_state,
                terminated=terminated if buffer.handle_timeout_termination else None,
                done=buffer.dones[rows, env],
                has_exact_flags=True,
            )
        )
    return tables
