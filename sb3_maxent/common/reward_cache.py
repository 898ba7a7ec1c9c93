"""Rewards of stored transitions, recomputed only when the reward has changed."""

from collections.abc import Callable

import numpy as np


class RewardCache:
    """
    :param compute: the rewards of the transitions at an array of indices
    :param get_version: a number, from 0, that changes whenever the reward does
    """

    def __init__(self, size: int, compute: Callable[[np.ndarray], np.ndarray], get_version: Callable[[], int]) -> None:
        self._compute, self._get_version = compute, get_version
        # Zeros take no memory until they are written, so 0 marks an entry that is not cached.
        self._values, self._versions = np.zeros(size, np.float32), np.zeros(size, np.int64)

    def get(self, indices: np.ndarray) -> np.ndarray:
        version = self._get_version() + 1
        if len(stale := indices[self._versions[indices] != version]):
            self._values[stale], self._versions[stale] = self._compute(stale), version
        return self._values[indices]

    def invalidate(self, indices: np.ndarray) -> None:
        self._versions[indices] = 0
