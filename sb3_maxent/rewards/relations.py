"""Relations between inputs: pairs of vectors in the observation that the expert brings together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_maxent.common.arrays import Array, Batch, concatenate_batches, get_array_module, take
from sb3_maxent.data.types import Trajectory
from sb3_maxent.rewards.inputs import Columns

GOAL_KEYS = ("achieved_goal", "desired_goal")
# A position has at most three coordinates. A Dict's key may have any number.
_MAX_RUN_LENGTH = 3
_MAX_COLUMNS, _MAX_EPISODES, _ROWS_PER_EPISODE, _MAX_CANDIDATES, _MAX_RELATIONS = 256, 32, 16, 256, 4
# In this fraction of the episodes, the final distance must be under `_MAX_FINAL_FRACTION` of the initial one.
_MIN_EPISODE_FRACTION, _MAX_FINAL_FRACTION = 2 / 3, 1 / 3
# Final positions must differ between episodes by this fraction of the initial distance. A smaller offset counts as 0.
_MIN_VARIATION = 0.1
# A distance that changes by more than this multiple of its initial value is oscillating.
_MAX_PATH_RATIO = 2.0
_DUPLICATE_TOLERANCE = 0.2


class Relation(NamedTuple):
    """The Euclidean distance between the columns from `first` on, less `offset`, and as many from `second` on."""

    first: int
    second: int
    offset: Sequence[float]
    name: str

    def shift(self, column_count: int) -> Relation:
        return self._replace(first=self.first + column_count, second=self.second + column_count)

    def subtract(self, rows: Array) -> list[Array]:
        return [rows[:, self.first + k] - rows[:, self.second + k] - value for k, value in enumerate(self.offset)]

    def compute_distances(self, rows: Array) -> Array:
        return sum(difference * difference for difference in self.subtract(rows)) ** 0.5


def append_distances(rows: Array, relations: Sequence[Relation]) -> Array:
    if not relations:
        return rows
    distances = [relation.compute_distances(rows)[:, None] for relation in relations]
    return get_array_module(rows).concatenate([rows, *distances], axis=1)


def list_references(relations: Sequence[Relation], column_count: int) -> list[int]:
    """For a `Scaler`. A network that reads a goal relative to the hand generalises to goals that no episode had."""
    references = list(range(column_count))
    for relation in relations:
        for k in range(len(relation.offset)):
            first, second = relation.first + k, relation.second + k
            column, reference = (second, first) if references[second] == second else (first, second)
            references[column] = reference
    return references


def find_relations(columns: Columns, demos: Sequence[Trajectory]) -> list[Relation]:
    """Pairs that start apart and end together, at a position that differs between episodes.

    The first condition excludes two frames of a stack, and the second two columns that merely both settle.
    A third of the episodes may fail them.
    """
    keys = {key: span for key, span in columns.spans.items() if span and columns.kinds[span.start] == "number"}
    if not keys:
        return []
    demos = demos[:: -(-len(demos) // _MAX_EPISODES)]
    sampled = [take(demo.observations, np.linspace(0, len(demo), _ROWS_PER_EPISODE).astype(int)) for demo in demos]
    rows = columns(concatenate_batches(sampled)).reshape(len(demos), _ROWS_PER_EPISODE, -1)
    ranked = _rank_candidates(_list_candidates(rows[:, 0], rows[:, -1], list(keys.values())), rows)
    # Gymnasium's convention for goal envs needs no evidence.
    if set(GOAL_KEYS) <= set(keys) and len(achieved := keys[GOAL_KEYS[0]]) == len(desired := keys[GOAL_KEYS[1]]):
        ranked.insert(0, Relation(achieved.start, desired.start, [0.0] * len(achieved), ""))

    def name_run(start: int, length: int) -> str:
        key = next((key for key, span in keys.items() if span == range(start, start + length)), None)
        return key or (columns.names[start] if length == 1 else f"({', '.join(columns.names[start : start + length])})")

    relations: list[Relation] = []
    for relation in ranked:
        if len(relations) < _MAX_RELATIONS and not _is_implied(relation, relations, rows.reshape(-1, rows.shape[2])):
            first, second = (name_run(start, len(relation.offset)) for start in relation[:2])
            offset = f" + ({', '.join(f'{value:.2g}' for value in relation.offset)})" * any(relation.offset)
            relations.append(relation._replace(name=f"distance between {first} and {second}{offset}"))
    return relations


def _list_candidates(starts: np.ndarray, ends: np.ndarray, spans: list[range]) -> list[Relation]:
    """The relations that the episodes' first and last rows support, in the order of their columns."""
    lengths = range(1, _MAX_RUN_LENGTH + 1) if sum(map(len, spans)) <= _MAX_COLUMNS else ()
    candidates = []
    for length in sorted({*lengths, *map(len, spans)}):
        runs = [span for span in spans if length in lengths or len(span) == length]
        indices = np.array([start for span in runs for start in span[: max(0, len(span) - length + 1)]], np.int64)
        pairs = np.nonzero(indices[:, None] + length <= indices)
        left, right = (indices[side, None] + np.arange(length) for side in pairs)
        differences = ends[:, left] - ends[:, right]
        offsets = np.median(differences, axis=0)
        initial, final, residual = (
            np.quantile(np.linalg.norm(values, axis=2), _MIN_EPISODE_FRACTION, axis=0)
            for values in (starts[:, left] - starts[:, right], differences, differences - offsets)
        )
        shuffled = np.median(
            [np.linalg.norm(ends[:, left] - np.roll(ends, k, 0)[:, right] - offsets, axis=2) for k in (1, 2, 3)],
            axis=(0, 1),
        )
        is_related = (final < _MAX_FINAL_FRACTION * initial) & (residual < _MAX_FINAL_FRACTION * shuffled)
        offsets[np.abs(offsets) < _MIN_VARIATION * initial[:, None]] = 0
        for index in np.flatnonzero(is_related & (shuffled > _MIN_VARIATION * initial)):
            candidates.append(Relation(int(left[index, 0]), int(right[index, 0]), offsets[index].tolist(), ""))
    return sorted(candidates)[:_MAX_CANDIDATES]


def _rank_candidates(candidates: list[Relation], rows: np.ndarray) -> list[Relation]:
    """Most coordinates first, then the nearest pairs: so hand to object and object to goal precede hand to goal.

    :param rows: shaped (episodes, times, columns)
    """
    ranked: dict[tuple[bytes, int], tuple[int, float, Relation]] = {}
    moves = np.ptp(rows, axis=1).any(axis=0)
    for relation in candidates:
        differences = np.stack([np.stack(relation.subtract(episode), axis=1) for episode in rows])
        distances, varies = np.linalg.norm(differences, axis=2), np.ptp(differences, axis=(0, 1)) > 0
        oscillates = np.median(np.abs(np.diff(distances)).sum(axis=1) - _MAX_PATH_RATIO * distances[:, 0]) > 0
        # A stacked frame starts as a copy of the first. Never pair the two, and prefer the first's lower columns.
        first, second = (moves[start : start + len(varies)] for start in relation[:2])
        if not oscillates and differences[:, 0, first & second].any(axis=0).all():
            start = np.abs(rows[:, 0, relation.first] - rows[:, 0, relation.second]).tobytes()
            ranked.setdefault((start, len(relation.offset)), (-int(varies.sum()), distances.mean(), relation))
    return [relation for *_, relation in sorted(ranked.values())]


def _is_implied(relation: Relation, relations: list[Relation], rows: np.ndarray) -> bool:
    """Whether the coordinates of `relations` determine those of `relation`, as they do a stacked frame's copy."""
    own = np.column_stack(relation.subtract(rows))
    known = np.column_stack([np.ones(len(rows)), *(column for other in relations for column in other.subtract(rows))])
    residual = own - known @ np.linalg.lstsq(known, own)[0]
    return bool(np.linalg.norm(residual) < _DUPLICATE_TOLERANCE * np.linalg.norm(own - own.mean(axis=0)))


class RelationColumns:
    """`columns`, and then the distance of each relation that `demos` show."""

    def __init__(self, columns: Columns, demos: Sequence[Trajectory]) -> None:
        self._columns, self.relations = columns, find_relations(columns, demos)
        self.names = [*columns.names, *(relation.name for relation in self.relations)]
        self.kinds = [*columns.kinds, *["number"] * len(self.relations)]

    def __call__(self, observations: Batch) -> Array:
        return append_distances(self._columns(observations), self.relations)
