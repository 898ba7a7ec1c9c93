"""Keep a replay buffer's rewards current."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_maxent.common.arrays import get_leaves, take
from sb3_maxent.common.reward_cache import RewardCache
from sb3_maxent.common.temporary import override_attributes
from sb3_maxent.data.replay import read_transitions

_CHUNK_BYTES = 1 << 22


class RelabeledRewards:
    """Stands in for `buffer.rewards`, and recomputes the outdated entries among those that are read.

    So a batch carries the current reward, n-step windows included, at a cost that does not grow with the buffer.
    """

    def __init__(self, buffer: ReplayBuffer, reward: Callable[..., np.ndarray], get_version: Callable[[], int]) -> None:
        self._buffer, self._reward = buffer, reward
        self._cache = RewardCache(buffer.buffer_size * buffer.n_envs, self._compute, get_version)
        self._stored = buffer.rewards
        self.shape, self.dtype = (buffer.buffer_size, buffer.n_envs), self._stored.dtype
        self._rows, self._envs = np.broadcast_arrays(*np.indices(self.shape, sparse=True))

    def _compute(self, positions: np.ndarray) -> np.ndarray:
        return self._reward(*read_transitions(self._buffer, *np.divmod(positions, self.shape[1])))

    def _get_positions(self, index: Any) -> np.ndarray:
        return np.asarray(self._rows[index] * self.shape[1] + self._envs[index])

    def __getitem__(self, index: Any) -> np.ndarray:
        positions = self._get_positions(index)
        return self._cache.get(positions.ravel()).reshape(positions.shape)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._stored[index] = value
        self._cache.invalidate(self._get_positions(index))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """The plain array, with every stored row brought up to date."""
        row_bytes = sum(array.nbytes for array in get_leaves(take(self._buffer.observations, 0)))
        chunk, size = max(1, _CHUNK_BYTES // row_bytes), self._buffer.size()
        for start in range(0, size, chunk):
            rows = slice(start, min(start + chunk, size))
            self._stored[rows] = self[rows]
        return np.array(self._stored, dtype=dtype) if copy else np.asarray(self._stored, dtype=dtype)

    def __reduce__(self) -> Any:
        """A saved buffer holds a plain array, and nothing of the reward trainer."""
        return np.asarray(self).__reduce__()


@contextmanager
def relabel_rewards(
    buffer: ReplayBuffer, reward: Callable[..., np.ndarray], get_version: Callable[[], int], *, refresh_on_exit: bool
) -> Iterator[None]:
    """Inside, `buffer` serves the current `reward`. Afterwards it holds a plain array again.

    :param refresh_on_exit: recompute every stored reward on exit, which takes half a minute for a full image buffer
    """
    relabeled = RelabeledRewards(buffer, reward, get_version)
    with override_attributes(buffer, rewards=relabeled):
        yield
    if refresh_on_exit:
        # This updates the original array in place, so the buffer is already restored if `reward` raises.
        np.asarray(relabeled)
