"""What `sb3-maxent inspect` prints."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import concatenate_batches, get_batch_size
from sb3_maxent.common.envs import EnvSource
from sb3_maxent.common.spaces import get_subspaces
from sb3_maxent.data.loading import Loader

_MAX_COLUMNS = 40
_MAX_PROBLEMS = 5


def summarize_demonstrations(source: Any, env: EnvSource | None = None, **options: Any) -> tuple[str, bool]:
    """A description of the demonstrations, and whether all of them can be used."""
    loader = Loader(env, **options)
    found = loader.read(source)
    demos, problems = [], []
    for number, episode in found:
        try:
            demos.append(loader.finish(number, replace(episode, terminated=bool(episode.terminated))))
        except ValueError as error:
            problems.append(str(error))
    raw = [episode for _, episode in found]
    try:
        if not problems:
            loader.check_action_units(raw)
    except ValueError as error:
        problems.append(str(error))
    lengths = [get_batch_size(episode.observations) - 1 for episode in raw] if problems else list(map(len, demos))
    terminations = Counter(episode.terminated for episode in raw)
    lines = [
        f"format: {', '.join(loader.options.formats)}",
        f"episodes: {len(raw)}",
        f"steps: {sum(lengths)} (shortest {min(lengths)}, median {np.median(lengths):g}, longest {max(lengths)})",
        f"terminations: {terminations[True]} terminated, {terminations[False]} truncated"
        + (
            f", {terminations[None]} unknown (give --env with its time limit, or --terminated)"
            if terminations[None]
            else ""
        ),
    ]
    for role in ("observation", "action"):
        space = getattr(loader.env, f"{role}_space", None)
        lines += _describe_ranges(role, [getattr(episode, f"{role}s") for episode in raw], space)
    if problems:
        lines += [
            f"The demonstrations do not fit, in {len(problems)} places:",
            *(f"  {problem}" for problem in problems[:_MAX_PROBLEMS]),
        ]
    elif loader.env is not None:
        lines.append("All episodes fit the env.")
    return "\n".join(lines), not problems


def _describe_ranges(role: str, batches: list[Any], space: spaces.Space | None) -> list[str]:
    try:
        joined = concatenate_batches(batches)
    except ValueError, KeyError, TypeError:
        return [f"{role}s: shapes differ between episodes"]
    if joined is None:
        return [f"{role}s: none"]
    lines = []
    for key, array in (joined if isinstance(joined, dict) else {None: joined}).items():
        lines.append(f"{role}s{f' {key}' if key else ''}: shape {array.shape[1:]}")
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            continue
        flat = array.reshape(len(array), -1)
        columns = flat.T if flat.shape[1] <= _MAX_COLUMNS else [flat]
        lines += [
            f"  {index if len(columns) == flat.shape[1] else 'all'}: {np.nanmin(values):.4g} to {np.nanmax(values):.4g}"
            for index, values in enumerate(columns)
        ]
        box = get_subspaces(space).get(key) if space else None
        if isinstance(box, spaces.Box) and box.low.size == flat.shape[1]:
            slack = 1e-5 * np.abs(flat)
            if outside := ((flat + slack < box.low.ravel()) | (flat - slack > box.high.ravel())).any(axis=1).sum():
                lines.append(
                    f"  {outside} rows are outside the env's bounds" + ", and are clipped" * (role == "action")
                )
    return lines
