"""Put a stream of steps from several envs back together into episodes."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np

from sb3_maxent.common.arrays import concatenate_batches, take
from sb3_maxent.data.types import Transitions

_LOGGED_EPISODES = 100


class Rollout(NamedTuple):
    """A solver's latest steps, in the order taken.

    :param steps: the transitions, with several envs interleaved
    :param episodes: the number of each step's episode
    :param last: whether each step ends its episode, by termination or by a time limit
    :param log_densities: log π(a | s) relative to the uniform policy, or None if no estimator needs it
    """

    steps: Transitions
    episodes: np.ndarray
    last: np.ndarray
    log_densities: np.ndarray | None = None


class RolloutAccumulator:
    """Buffers the steps of several envs, numbers their episodes, and keeps the latest episodes' returns."""

    def __init__(self) -> None:
        self.returns: deque[float] = deque(maxlen=_LOGGED_EPISODES)
        self._episode_count = 0

    def reset(self, env_count: int) -> None:
        self._pending: list[tuple[Transitions, np.ndarray, np.ndarray, np.ndarray | None]] = []
        self._episodes, self._running_returns = self._allocate_numbers(env_count), np.zeros(env_count)

    @property
    def size(self) -> int:
        return len(self._pending) * len(self._episodes)

    def add(self, steps: Transitions, dones: np.ndarray, rewards: np.ndarray, log_densities: np.ndarray | None) -> None:
        self._pending.append((steps, dones, rewards, log_densities))

    def flush(self) -> Rollout:
        steps, dones, rewards, log_densities = zip(*self._pending, strict=True)
        self._pending, last, start = [], np.stack(dones), 0
        numbers = np.empty(last.shape, np.int64)
        for end in [*(np.flatnonzero(last.any(axis=1)) + 1), len(last)]:
            numbers[start:end] = self._episodes
            self._running_returns += np.sum(rewards[start:end], axis=0)
            stopped = np.flatnonzero(last[start:end].any(axis=0))
            self.returns.extend(self._running_returns[stopped].tolist())
            self._running_returns[stopped], self._episodes[stopped] = 0, self._allocate_numbers(len(stopped))
            start = end
        return Rollout(
            Transitions.concatenate(steps), numbers.ravel(), last.ravel(), concatenate_batches(log_densities)
        )

    def _allocate_numbers(self, count: int) -> np.ndarray:
        self._episode_count += count
        return np.arange(self._episode_count - count, self._episode_count)


class EpisodeCollector:
    def __init__(self) -> None:
        self._open: dict[int, list[tuple[Transitions, Any]]] = {}

    def add(self, rollout: Rollout, *, longest: int) -> list[tuple[Transitions, Any]]:
        """The episodes that this rollout finishes, each with its log-densities. A longer one is cut at `longest`."""
        numbers, counts = np.unique(rollout.episodes, return_counts=True)
        groups = np.split(np.argsort(rollout.episodes, kind="stable"), np.cumsum(counts)[:-1])
        finished, still_open = [], {}
        for number, rows in zip(numbers.tolist(), groups, strict=True):
            density = take(rollout.log_densities, rows)
            pieces = [*self._open.get(number, []), (rollout.steps.take(rows), density)]
            if rollout.last[rows[-1]] or sum(steps.size for steps, _ in pieces) >= longest:
                finished.append(
                    (
                        Transitions.concatenate([steps for steps, _ in pieces]),
                        concatenate_batches([q for _, q in pieces]),
                    )
                )
            else:
                still_open[number] = pieces
        self._open = still_open
        return finished
