"""Demonstrations with a weight for each episode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_maxent.data.types import Trajectory, Transitions


def check_episode_weights(weights: Any, episode_count: int) -> np.ndarray:
    try:
        values = np.asarray(weights, np.float64)
    except TypeError, ValueError:
        raise ValueError(f"`episode_weights` must be a list of numbers, not {weights!r}.") from None
    if values.shape != (episode_count,):
        raise ValueError(
            f"`episode_weights` has the shape {values.shape}. Give one number for each of the {episode_count} episodes."
        )
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("`episode_weights` must be finite and at least 0, and at least one must be positive.")
    return values


def drop_unweighted(demos: Sequence[Trajectory], weights: Any) -> tuple[Sequence[Trajectory], np.ndarray | None]:
    """The episodes with a positive weight, and those weights. `weights` may be None."""
    if weights is None:
        return demos, None
    weights = check_episode_weights(weights, len(demos))
    return [demo for demo, weight in zip(demos, weights, strict=True) if weight], weights[weights > 0] / weights.max()


class WeightedSteps:
    """Draws an episode's steps in proportion to its weight.

    :param steps: the steps of episodes with `lengths`, in order
    :param weights: one for each episode, or None for equal ones
    """

    def __init__(self, steps: Transitions, lengths: Sequence[int], weights: np.ndarray | None = None) -> None:
        self.steps, self._lengths = steps, np.array(lengths)
        self._weights = np.ones(len(lengths)) if weights is None else weights
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._ends = self._starts + self._lengths - 1
        self._termination_weights = self._weights * steps.done[self._ends]
        self._cumulative = np.cumsum(self._weights * self._lengths)
        self.mean_length = float(np.average(self._lengths, weights=self._weights))
        self.terminated_fraction = float(self._termination_weights.sum() / self._weights.sum())
        self.termination_rate = self.terminated_fraction / self.mean_length

    def compute_step_weights(self) -> np.ndarray:
        """One for each step, with a mean of 1."""
        return np.repeat(self._weights, self._lengths) * self.steps.size / self._cumulative[-1]

    def locate(self, fractions: np.ndarray) -> np.ndarray:
        """The indices of the steps at `fractions`, from [0, 1), of the total weight."""
        positions = fractions * self._cumulative[-1]
        episodes = np.searchsorted(self._cumulative, positions, side="right")
        from_end = np.ceil((self._cumulative[episodes] - positions) / self._weights[episodes]).astype(np.int64)
        return self._ends[episodes] + 1 - np.minimum(from_end, self._lengths[episodes])

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        return self.steps.take(self.locate(rng.random(count)))

    def sample_starts(self, count: int, rng: np.random.Generator) -> Transitions:
        return self.steps.take(rng.choice(self._starts, count, p=self._weights / self._weights.sum()))

    def sample_terminations(self, count: int, rng: np.random.Generator) -> Transitions:
        weights = self._termination_weights
        return self.steps.take(rng.choice(self._ends, count, p=weights / weights.sum()))
