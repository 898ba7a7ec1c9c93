"""What readers are given, and the one form that they all return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.spaces import get_subspaces

SIZE_LIMIT = 16 << 30
FLAG_ROLES = ("terminated", "truncated", "done")


class UnrecognizedSourceError(ValueError):
    """The source has no observations under a known name, so it may not hold demonstrations at all."""


@dataclass
class StepTable:
    """Rows of steps as a source holds them. `data/episodes.py` finds the episodes in them.

    A flag has one value a row, or one value for the last step. `done` may be set at a time limit too.
    """

    observations: Batch
    actions: Any = None
    next_observations: Batch = None
    terminated: Any = None
    truncated: Any = None
    done: Any = None
    step_numbers: np.ndarray | None = None
    # The source delimits these rows as one episode.
    is_episode: bool = False
    # Each flag is known to end an episode, as in our own files.
    has_exact_flags: bool = False
    terminal_observation_known: Any = True
    jpeg_encoded: bool = False
    origin: str = ""


@dataclass
class ReadOptions:
    """One call's options, and its running totals. The spaces and `rows_per_episode` are the env's, if there is one."""

    columns: Mapping[str, Any] | None = None
    observation_keys: Sequence[str] | None = None
    decimal: str | None = None
    repeated_flags: bool | None = None
    rows_per_episode: int | None = None
    observation_space: spaces.Space | None = None
    action_space: spaces.Space | None = None
    formats: list[str] = field(default_factory=list)
    reserved_bytes: int = 0
    decoded_jpegs: int = 0

    def reserve_bytes(self, size: int) -> None:
        """Readers call this with what a file's metadata says that it holds, before they allocate it."""
        self.reserved_bytes += size
        if self.reserved_bytes > SIZE_LIMIT:
            raise ValueError(
                f"The data is too large: {self.reserved_bytes / 2**30:,.0f} GiB unpacked, and the size limit is "
                f"{SIZE_LIMIT >> 30} GiB. Save fewer episodes to another file; ten are often enough."
            )

    def record_format(self, format_name: str) -> None:
        if format_name not in self.formats:
            self.formats.append(format_name)

    def select_keys(self, available: Any) -> list[str] | None:
        """The keys of dict observations that are needed, so that readers can skip the others; None for all."""
        keys = list(self.observation_keys or getattr(self.observation_space, "spaces", ()))
        return keys if keys and hasattr(available, "keys") and set(keys) <= set(available.keys()) else None

    def count_leading_axes(self, observations: Batch) -> int | None:
        """How many axes of `observations` come before one observation of the env; None if that cannot be told."""
        if self.observation_space is None:
            return None
        parts, arrays = get_subspaces(self.observation_space), observations
        if not isinstance(arrays, Mapping):
            arrays = {None: arrays}
        for key in arrays.keys() & parts.keys():
            if getattr(arrays[key], "dtype", None) == np.dtype(object):
                return None
            shape, size = np.shape(arrays[key]), np.prod(parts[key].shape)
            counts = [count for count in range(len(shape) + 1) if np.prod(shape[count:]) == size]
            exact = [count for count in counts if shape[count:] == parts[key].shape]
            # A trailing axis of size 1 belongs to a scalar observation.
            return next(iter(exact if parts[key].shape and exact else counts), None)
        return None
