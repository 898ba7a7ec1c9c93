"""The optimal-transport distance between an agent's states and the demonstrations'.

An ended episode stays in an absorbing state, as in learning. Each column counts by how well it tells the
demonstrations from a random policy, so that the task weighs more than the style in which it is done.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_maxent.algorithms.maxent.losses import compute_absorbed_mass
from sb3_maxent.common.arrays import take
from sb3_maxent.common.extras import require
from sb3_maxent.common.scaler import Scaler, asinh_transform
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.rewards.module import count_absorbed_steps
from sb3_maxent.rewards.relations import RelationColumns

_POINTS = 600
_SPLITS = 3
_BLOCK_STEPS = 10
_ABSORBED_STEPS = count_absorbed_steps(0.99)
_RELEVANCE_POWER = 3
# Having ended counts as four standard deviations, and how it ended for less than a state does.
_TERMINATION_DISTANCE, _FINAL_STATE_WEIGHT = 4.0, 0.3


class Difference(NamedTuple):
    """A column in which an agent departs from the demonstrations."""

    name: str
    demonstrations: float
    agent: float
    distance: float


class Transport:
    """Distances from the demonstrations, scaled by a random policy's and by their own."""

    def __init__(
        self, columns: RelationColumns, demos: Sequence[Trajectory], random: Sequence[Trajectory], seed: int
    ) -> None:
        self._ot, self._columns, self._rng = require("ot", "evaluation"), columns, np.random.default_rng(seed)
        self._demos, self._scaler = Transitions.of(demos), Scaler(columns.kinds)
        random_rollouts = Transitions.of(random)
        self._scaler.fit(self._encode(self._demos), self._encode(random_rollouts))
        halves = [self._split_in_halves(demos) for _ in range(_SPLITS)]

        # Half as many episodes on each side are farther apart by about √2.
        noise = np.mean(
            [self._compute_column_distances(*map(self._sample_points, pair)) for pair in halves], axis=0
        ) / np.sqrt(2)
        self._reference = self._sample_points(self._demos)
        relevance = np.maximum(
            self._compute_column_distances(self._reference, self._sample_points(random_rollouts)) - noise, 1e-9
        )
        self._weights = (relevance / relevance.max()) ** _RELEVANCE_POWER
        self.floor = float(np.mean([self._distance(*map(self._sample_points, pair)) for pair in halves]))
        self.ceiling = self._distance(self._reference, random_points := self._sample_points(random_rollouts))
        self._progress_direction = self._weights * (self._reference.mean(axis=0) - random_points.mean(axis=0))

    @property
    def is_distinguishable(self) -> bool:
        """Whether the demonstrations differ from a random policy by more than from each other."""
        return self.ceiling > 1.2 * self.floor

    def __call__(self, episodes: Sequence[Trajectory]) -> float:
        distance = self._distance(self._reference, self._sample_points(Transitions.of(episodes)))
        return (self.ceiling - distance) / max(self.ceiling - self.floor, 1e-9)

    @property
    def largest_shift(self) -> float:
        """How far the demonstrations' mean lies from a random policy's in any column, in standard deviations."""
        return float(np.abs(self._progress_direction).max())

    def overshoot(self, episodes: Sequence[Trajectory]) -> float:
        """How far the agent goes past the demonstrations, on the line from a random policy to them, on this scale."""
        shift = self._weights * (
            self._sample_points(Transitions.of(episodes)).mean(axis=0) - self._reference.mean(axis=0)
        )
        beyond = shift @ self._progress_direction / max(float(np.linalg.norm(self._progress_direction)), 1e-9)
        return max(0.0, float(beyond)) / max(self.ceiling - self.floor, 1e-9)

    def differences(self, episodes: Sequence[Trajectory], max_count: int = 3) -> list[Difference]:
        expert_batch, policy_batch = self._encode(self._demos), self._encode(steps := Transitions.of(episodes))
        distances = self._compute_column_distances(self._reference, self._sample_points(steps)) * self._weights
        names = [*self._columns.names, "terminations per 1,000 steps"]
        means = [
            np.append(rows.mean(axis=0), 1000 * source.done.mean())
            for rows, source in ((expert_batch, self._demos), (policy_batch, steps))
        ]
        order = np.argsort(-distances)[:max_count]
        return [Difference(names[k], float(means[0][k]), float(means[1][k]), float(distances[k])) for k in order]

    def _encode(self, steps: Transitions) -> np.ndarray:
        return self._columns(take(steps.next_state, self._sample_stratified(steps.size, _POINTS)))

    def _sample_stratified(self, size: int, count: int) -> np.ndarray:
        """Stratified positions, which are less noisy than independent ones."""
        return ((np.arange(count) + self._rng.random(count)) * size / max(count, 1)).astype(np.int64)

    def _sample_points(self, steps: Transitions) -> np.ndarray:
        absorbed = round(_POINTS * compute_absorbed_fraction(steps))
        terminations = np.flatnonzero(steps.done)
        rows = np.append(
            self._sample_stratified(steps.size, _POINTS - absorbed),
            terminations[self._sample_stratified(len(terminations), absorbed)],
        )
        points = asinh_transform(self._scaler(self._columns(take(steps.next_state, rows))))
        is_absorbed = np.arange(_POINTS) >= _POINTS - absorbed
        points[is_absorbed] *= _FINAL_STATE_WEIGHT
        return np.column_stack([points, _TERMINATION_DISTANCE * is_absorbed]).astype(np.float64)

    def _split_in_halves(self, demos: Sequence[Trajectory]) -> tuple[Transitions, Transitions]:
        if len(demos) > 1:
            order = self._rng.permutation(len(demos)).tolist()
            first, second = (Transitions.of([demos[k] for k in half]) for half in (order[0::2], order[1::2]))
            return first, second
        # One episode: alternate blocks of it, each with its last step.
        size = self._demos.size
        in_first = np.arange(size) // max(1, min(_BLOCK_STEPS, size // 4)) % 2 == 0
        first, second = (self._demos.take([*np.flatnonzero(rows)] * 2 + [size - 1]) for rows in (in_first, ~in_first))
        return first, second

    def _compute_column_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._ot.wasserstein_1d(first, second, p=1)

    def _distance(self, first: np.ndarray, second: np.ndarray) -> float:
        costs = self._ot.dist(first * self._weights, second * self._weights, metric="euclidean")
        return float(self._ot.emd2([], [], costs))


def compute_absorbed_fraction(steps: Transitions) -> float:
    return compute_absorbed_mass(steps.done.mean(), _ABSORBED_STEPS)
