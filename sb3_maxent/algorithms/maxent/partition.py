"""Estimators of the partition term: each turns the solver's rollouts into samples of the model's visitation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from sb3_maxent.algorithms.episodes import EpisodeCollector, Rollout
from sb3_maxent.algorithms.importance import (
    compute_conditional_weights,
    compute_effective_sample_size,
    group_similar_states,
)
from sb3_maxent.common.arrays import get_leaves, put, take
from sb3_maxent.data.types import Transitions

MEMORY_STEPS = 200_000
MEMORY_BYTES = 256 << 20
_MIN_EFFECTIVE_FRACTION, _AMPLE_EFFECTIVE_SIZE, _SEGMENT_SHRINK_FACTOR = 0.5, 1000, 3
Score = Callable[[Transitions], np.ndarray]


class Visitation(NamedTuple):
    """Equally weighted samples of a policy's steps.

    :param steps: transitions from all steps
    :param terminations: terminating transitions, or None if there are none
    :param termination_rate: the fraction of steps that terminate
    """

    steps: Transitions
    terminations: Transitions | None
    termination_rate: float


class PartitionEstimator(ABC):
    """Subclass this to replace the estimator, and pass an instance as `partition=`."""

    needs_log_densities: ClassVar[bool] = False

    @abstractmethod
    def add(self, rollout: Rollout, rng: np.random.Generator) -> None:
        """Take in the solver's latest steps."""

    @abstractmethod
    def sample(self, steps: int, terminations: int, score: Score, rng: np.random.Generator) -> Visitation | None:
        """Draw from the model's visitation; None while there is too little data.

        :param steps: how many transitions to draw from all steps
        :param terminations: how many to draw from the terminating steps
        :param score: reward / temperature. With `features` or `model` it is shaped into the soft advantage.
        :param rng: the trainer's generator
        """

    def count_effective_steps(self) -> float:
        """How many distinct steps the last `sample` was worth. Draws beyond that repeat evidence."""
        return math.inf

    def statistics(self) -> dict[str, float]:
        """Values to log under `irl/`."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Arrays and plain values, for checkpoints."""
        raise NotImplementedError(f"{type(self).__name__} needs state_dict() and load_state_dict() to be saved.")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError


def compute_capacity(steps: Transitions, fraction: float = 1.0) -> int:
    row_bytes = sum(array.nbytes for field in steps for array in get_leaves(field)) / steps.size
    return max(1, int(fraction * min(MEMORY_STEPS, MEMORY_BYTES / row_bytes)))


class Reservoir:
    """A uniform sample, of bounded size, of all the steps ever added."""

    def __init__(self, fraction: float = 1.0) -> None:
        self.fraction, self.seen = fraction, 0
        self._rows: Transitions | None = None

    def add(self, steps: Transitions, rng: np.random.Generator) -> None:
        if not steps.size:
            return
        if self._rows is None:
            capacity = compute_capacity(steps, self.fraction)
            self._rows = steps.map(lambda array: np.zeros((capacity, *array.shape[1:]), array.dtype))
        slots = self.seen + np.arange(steps.size)
        self.seen += steps.size
        if self.seen > self._rows.size:
            slots = np.where(slots < self._rows.size, slots, rng.integers(slots + 1))
            is_kept = slots < self._rows.size
            slots, steps = slots[is_kept], steps.take(is_kept)
        for field, values in zip(self._rows, steps, strict=True):
            put(field, slots, values)

    @property
    def rows(self) -> Transitions | None:
        return self._rows and self._rows.take(slice(self.seen))

    def state_dict(self) -> dict[str, Any]:
        return {"seen": self.seen, "rows": self.rows and list(self.rows)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._rows, self.seen = None, 0
        if state["rows"]:
            self.add(Transitions(*state["rows"]), np.random.default_rng(0))
        self.seen = state["seen"]


class MonteCarlo(PartitionEstimator):
    """Takes the solver's rollouts as samples from the model: all past ones, which makes the fit dual averaging."""

    def __init__(self) -> None:
        self._steps, self._terminations = Reservoir(), Reservoir(fraction=0.05)

    def add(self, rollout: Rollout, rng: np.random.Generator) -> None:
        self._steps.add(rollout.steps, rng)
        if rollout.steps.done.any():
            self._terminations.add(rollout.steps.take(rollout.steps.done), rng)

    def sample(self, steps: int, terminations: int, score: Score, rng: np.random.Generator) -> Visitation | None:
        rows, terminating = self._steps.rows, self._terminations.rows
        return rows and Visitation(
            rows.sample(steps, rng),
            terminating and terminating.sample(terminations, rng),
            self._terminations.seen / self._steps.seen,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self._steps.state_dict(), "terminations": self._terminations.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps.load_state_dict(state["steps"])
        self._terminations.load_state_dict(state["terminations"])


class ImportanceWeighted(PartitionEstimator):
    """Corrects for a solver that lags behind the reward, by weighting segments of its latest episodes.

    A segment's weight is exp(Σ score) / q, normalised among the segments with a similar first state, so that the
    distribution of those states is kept. Segments are as long as leaves an effective sample size of half their number,
    or 1,000. If single steps do not, as at a very low temperature, the weights are tempered by an exponent under 1.

    :param episodes: how many of the latest episodes to keep
    """

    needs_log_densities = True

    def __init__(self, episodes: int = 32) -> None:
        self._max_episodes = episodes
        self._collector = EpisodeCollector()
        self._finished: list[tuple[Transitions, np.ndarray]] = []
        self._statistics: dict[str, float] = {}

    def add(self, rollout: Rollout, rng: np.random.Generator) -> None:
        self._finished += self._collector.add(rollout, longest=compute_capacity(rollout.steps) // self._max_episodes)
        del self._finished[: -self._max_episodes]

    def sample(self, steps: int, terminations: int, score: Score, rng: np.random.Generator) -> Visitation | None:
        if not self._finished:
            return None
        rows = Transitions.concatenate([episode for episode, _ in self._finished])
        log_ratios = score(rows).astype(np.float64) - np.concatenate([densities for _, densities in self._finished])
        times = np.concatenate([np.arange(episode.size) for episode, _ in self._finished])
        length, exponent = int(times.max()) + 1, 1.0
        while True:
            starts = np.flatnonzero(times % length == 0)
            groups = group_similar_states(take(rows.state, starts), rng)
            weights = compute_conditional_weights(exponent * np.add.reduceat(log_ratios, starts), groups)
            effective_size = compute_effective_sample_size(weights)
            if not effective_size < min(_MIN_EFFECTIVE_FRACTION * len(starts), _AMPLE_EFFECTIVE_SIZE):
                break
            length, exponent = (max(1, length // _SEGMENT_SHRINK_FACTOR), exponent) if length > 1 else (1, exponent / 2)
        self._statistics = {
            "effective_sample_size": effective_size,
            "segments": len(starts),
            "segment_length": length,
            "weight_exponent": exponent,
        }

        def sample_rows(row_weights: np.ndarray, count: int) -> Transitions:
            return rows.take(rng.choice(rows.size, count, p=row_weights / row_weights.sum()))

        per_step = np.repeat(weights, np.diff(starts, append=rows.size))
        rate = float(per_step @ rows.done / per_step.sum())
        return Visitation(
            sample_rows(per_step, steps), sample_rows(per_step * rows.done, terminations) if rate else None, rate
        )

    def count_effective_steps(self) -> float:
        return self._statistics["effective_sample_size"] * self._statistics["segment_length"]

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": [[list(steps), log_densities] for steps, log_densities in self._finished]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._finished = [(Transitions(*steps), log_densities) for steps, log_densities in state["episodes"]]


def make_estimator(partition: str | PartitionEstimator) -> PartitionEstimator:
    if isinstance(partition, PartitionEstimator):
        return partition
    estimators: dict[str, Callable[[], PartitionEstimator]] = {
        "monte-carlo": MonteCarlo,
        "importance": ImportanceWeighted,
    }
    if partition not in estimators:
        raise ValueError(f"`partition` must be one of {list(estimators)} or a PartitionEstimator, not {partition!r}.")
    return estimators[partition]()
