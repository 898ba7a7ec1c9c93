"""How close an agent's behaviour is to the demonstrations: 0 for a random policy, 1 for more demonstrations.

In a survival task, episode length would dominate the transport distance, and a stationary agent would look perfect.
There, episode length and behaviour are measured separately, and multiplied. In a goal task, an agent that goes to
the other episodes' goals would look perfect too. There, closeness is at most the rate at which it reaches its own.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_maxent.algorithms.maxent.outliers import find_outliers
from sb3_maxent.data.jpeg import match_encodings
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.evaluation.transport import Difference, Transport, compute_absorbed_fraction
from sb3_maxent.rewards.inputs import Columns
from sb3_maxent.rewards.relations import RelationColumns

# In a survival task, a random policy spends this many times the expert's fraction of time in the absorbing state.
_SURVIVAL_TASK_RATIO = 3
# An episode reaches its goal if it comes as near as the expert does, plus this fraction of the initial distance.
_GOAL_TOLERANCE = 0.15


class Closeness:
    """:param all_columns: `observation_columns` and the ignored ones, since an ignored goal must be reached too"""

    def __init__(
        self,
        observation_columns: Columns,
        demos: Sequence[Trajectory],
        random: Sequence[Trajectory],
        seed: int,
        all_columns: Columns | None = None,
    ) -> None:
        demos = match_encodings(demos)
        random = match_encodings(random, demos)
        columns = RelationColumns(observation_columns, demos)
        self.outliers = find_outliers(columns, demos, Transitions.of(random))
        self._demos = demos = [demo for index, demo in enumerate(demos) if index not in self.outliers]
        goal_columns = RelationColumns(all_columns, demos) if all_columns else columns
        goal_columns = goal_columns if goal_columns.relations else columns
        self._goal = _Goal(goal_columns, demos, random) if goal_columns.relations else None
        # The name of the goal's distance, if that reads an ignored column.
        self.ignored_goal = self._goal.name if self._goal and not self._goal.is_readable(observation_columns) else ""
        self._whole = Transport(columns, demos, random, seed)
        self.is_distinguishable = self._whole.is_distinguishable
        expert_fraction, random_fraction = (
            compute_absorbed_fraction(Transitions.of(source)) for source in (demos, random)
        )
        self._running = None
        if random_fraction > _SURVIVAL_TASK_RATIO * expert_fraction:
            self._running = Transport(columns, _mark_truncated(demos), _mark_truncated(random), seed)
        self._horizon = max(map(len, demos))
        self._expert_length, self._random_length = self._compute_mean_length(demos), self._compute_mean_length(random)

    def differences(self, episodes: Sequence[Trajectory]) -> list[Difference]:
        return self._whole.differences(match_encodings(episodes, self._demos))

    def __call__(self, episodes: Sequence[Trajectory]) -> float:
        episodes = match_encodings(episodes, self._demos)
        similarity = self._compute_similarity(episodes)
        return min(similarity, self._goal.compute_rate(episodes)) if self._goal else similarity

    def _compute_similarity(self, episodes: Sequence[Trajectory]) -> float:
        if self._running is None:
            return self._whole(episodes)
        # An expert that only balances goes nowhere, and then how the agent balances is mostly style.
        dissimilarity = min(1.0, self._running.largest_shift) * np.clip(
            1 - self._running(_mark_truncated(episodes)), 0, 1
        )
        return float(self._compute_survival(episodes) * (1 - dissimilarity))

    def overshoot(self, episodes: Sequence[Trajectory]) -> float:
        """How far the agent outdoes the demonstrations, on the same scale."""
        episodes = match_encodings(episodes, self._demos)
        if self._goal:
            return 0.0
        if self._running is None:
            return self._whole.overshoot(episodes)
        fraction = self._compute_survival(episodes) * min(1.0, self._running.largest_shift)
        return fraction * self._running.overshoot(_mark_truncated(episodes))

    def _compute_mean_length(self, episodes: Sequence[Trajectory]) -> float:
        return float(np.mean([min(len(e), self._horizon) if e.terminated else self._horizon for e in episodes]))

    def _compute_survival(self, episodes: Sequence[Trajectory]) -> float:
        unit = max(self._expert_length - self._random_length, self._expert_length / 2)
        return min(1.0, 1 - (self._expert_length - self._compute_mean_length(episodes)) / unit)


class _Goal:
    """The relation that a random policy advances least, such as an object's distance from its goal."""

    def __init__(self, columns: RelationColumns, demos: Sequence[Trajectory], random: Sequence[Trajectory]) -> None:
        self._columns = columns
        initial, closest = self._measure(demos)
        random_initial, random_closest = self._measure(random)
        self._index = int(np.argmax(random_closest.mean(axis=0) / (random_initial.mean(axis=0) + 1e-30)))
        tolerances = np.median(closest, axis=0) + _GOAL_TOLERANCE * np.median(initial, axis=0)
        self._tolerance = tolerances[self._index]
        self._expert_rate = np.mean(closest[:, self._index] <= self._tolerance)

    @property
    def name(self) -> str:
        return self._columns.relations[self._index].name

    def is_readable(self, columns: Columns) -> bool:
        first, second, offset, _ = self._columns.relations[self._index]
        names = {self._columns.names[start + k] for start in (first, second) for k in range(len(offset))}
        return names <= set(columns.names)

    def _measure(self, episodes: Sequence[Trajectory]) -> tuple[np.ndarray, np.ndarray]:
        """Each episode's initial and smallest distance in each relation."""
        distances = [self._columns(episode.observations)[:, -len(self._columns.relations) :] for episode in episodes]
        return np.array([rows[0] for rows in distances]), np.array([rows.min(axis=0) for rows in distances])

    def compute_rate(self, episodes: Sequence[Trajectory]) -> float:
        """The fraction of `episodes` that reach their goal, relative to the expert's."""
        return float(np.mean(self._measure(episodes)[1][:, self._index] <= self._tolerance) / self._expert_rate)


def _mark_truncated(episodes: Sequence[Trajectory]) -> list[Trajectory]:
    return [replace(episode, terminated=False) for episode in episodes]
