"""Refuse to ignore a column or array that could be the actions or the episode ids."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sb3_maxent.common.spaces import get_category_counts
from sb3_maxent.data.readers.columns import normalize_mapping, normalize_name
from sb3_maxent.data.readers.raw import ReadOptions

_KNOWN_EXTRAS = re.compile(
    r"(.*_)?(rewards?|rews?|returns?|success|seed|index|infos?|metadata|values?|log_?probs?|discounts?)(_.*)?"
    r"|unnamed_\d+|r|episode_(starts|terminals)|terminal_observation_known|"
)


def check_unused(
    names: dict[int, Any],
    read: Callable[[int], Any],
    roles: dict[str, Any],
    shape: tuple[int, ...],
    options: ReadOptions,
) -> None:
    """
    :param names: the unused columns by index
    :param read: returns a column as an array
    :param shape: the shape of the observations
    """
    settled = roles.keys() | normalize_mapping(options.columns).keys()

    def iterate_candidates() -> Iterator[tuple[Any, np.ndarray]]:
        for index, name in names.items():
            values = None if _KNOWN_EXTRAS.fullmatch(normalize_name(name)) else read(index)
            if isinstance(values, np.ndarray) and values.ndim and shape[0] - len(values) in (0, 1):
                yield name, values

    if "actions" not in settled and (found := _find_action_candidates(iterate_candidates(), options.action_space)):
        raise ValueError(
            f"No actions were recognised, but {found[:10]} could be them. Name them, as in "
            f"columns={{'action': {found[:10]}}}, or pass columns={{'action': None}} to learn from states alone."
        )
    if not settled & {"episode", "step", "truncated", "done", "next_observations", "lengths"}:
        for name, values in iterate_candidates():
            if values.ndim == 1 and _is_run_length_id(values):
                raise ValueError(
                    f"Nothing marks where all episodes end, but {name!r} could be the episode id. Pass "
                    f"columns={{'episode': {name!r}}}, or columns={{'episode': None}} if it is not."
                )


def _find_action_candidates(candidates: Iterator[tuple[Any, np.ndarray]], space: Any) -> list[Any]:
    numeric = {name: values for name, values in candidates if values.dtype.kind in "biuf" and np.isfinite(values).any()}
    if space is None:
        return [name for name in numeric if "action" in normalize_name(name)]
    if (counts := get_category_counts(space)) is not None:
        # Categories may be coded from -1 or 1, so only their number and their being integers count.
        distinct = {name: np.unique(values[np.isfinite(values)]) for name, values in numeric.items()}
        numeric = {n: numeric[n] for n, v in distinct.items() if len(v) <= counts.max() and not (v % 1).any()}
    return list(numeric) if sum(values[0].size for values in numeric.values()) >= np.prod(space.shape) else []


def _is_run_length_id(values: np.ndarray) -> bool:
    """Whether `values` is constant over runs of rows, and never returns to an earlier value."""
    run_count = 1 + int(np.count_nonzero(values[1:] != values[:-1]))
    return 2 <= run_count <= len(values) / 2 and run_count == len(set(values.tolist()))
