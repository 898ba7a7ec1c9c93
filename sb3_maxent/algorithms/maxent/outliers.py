"""Find the failed episodes among demonstrations, without any reward."""

from collections.abc import Sequence

import numpy as np

from sb3_maxent.algorithms.maxent.losses import compute_absorbed_mass
from sb3_maxent.common.arrays import take
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.rewards.module import count_absorbed_steps
from sb3_maxent.rewards.relations import RelationColumns

_MIN_EPISODES, _ROWS_PER_EPISODE = 3, 32
_ABSORBED_STEPS = count_absorbed_steps(0.99)
# On a scale from 0 for a random policy to 1 for the median demonstration.
_MIN_PROGRESS, _MIN_DEPARTURE, _MATCHING_PROGRESS = 0.5, 0.8, 0.95
# The median must differ from a random policy by this many of the demonstrations' own deviations.
_MIN_SEPARATION = 4.0


def find_outliers(columns: RelationColumns, demos: Sequence[Trajectory], random: Transitions) -> list[int]:
    """The indices of a minority of episodes that resemble a random policy more than they do the other episodes.

    An episode is summarised by its second half's mean and mean distance from the median in each column, and by how soon
    it terminates. One that departs from a random policy as far as the others do, in whatever direction, is another
    way of doing the task.
    """
    if len(demos) < _MIN_EPISODES:
        return []
    numbers = np.flatnonzero(np.array(columns.kinds) == "number")

    def encode(observations: np.ndarray) -> np.ndarray:
        return columns(observations)[:, numbers].astype(np.float64)

    def encode_second_half(demo: Trajectory) -> np.ndarray:
        return encode(take(demo.observations, np.linspace(len(demo) // 2, len(demo), _ROWS_PER_EPISODE).astype(int)))

    episode_rows = [encode_second_half(demo) for demo in demos]
    median = np.median(np.concatenate(episode_rows), axis=0)

    def expand(rows: np.ndarray) -> np.ndarray:
        # An expert may hold a column at the value around which a random policy scatters.
        return np.hstack([rows, np.abs(rows - median)])

    def summarize(rows: np.ndarray, termination_rate: float) -> np.ndarray:
        return np.append(rows.mean(axis=0), compute_absorbed_mass(termination_rate, _ABSORBED_STEPS))

    random_rows = expand(encode(random.next_state) if len(numbers) else np.zeros((1, 0)))
    summaries = [
        summarize(expand(rows), demo.terminated / len(demo)) for rows, demo in zip(episode_rows, demos, strict=True)
    ]
    shifts = np.array(summaries) - summarize(random_rows, random.done.mean())
    typical = np.median(shifts, axis=0)
    deviation = np.median(np.abs(shifts - typical), axis=0)
    # A random policy's own variation keeps a column that is constant by chance from deciding alone.
    noise = deviation**2 + np.append(random_rows.var(axis=0), 0.25) / _MIN_SEPARATION**2
    relevance = typical**2 / (noise + 1e-30) * (np.abs(typical) > _MIN_SEPARATION * deviation)
    if not relevance.max() > _MIN_SEPARATION**2 / 4:
        return []
    ratios, weights = shifts[:, relevance > 0] / typical[relevance > 0], relevance[relevance > 0]
    progress, departure = (np.average(values, axis=1, weights=weights**2) for values in (ratios, np.abs(ratios)))
    # Matching the others in one of the most relevant columns is enough: the rest may not belong to the task.
    has_match = ratios[:, weights >= weights.max() / 2].max(axis=1) > _MATCHING_PROGRESS
    # Where the expert terminates sooner than a random policy, an episode that terminates has reached the goal.
    has_goal = (typical[-1] > 0 and relevance[-1] > 0) & np.array([demo.terminated for demo in demos])
    outliers = np.flatnonzero((progress < _MIN_PROGRESS) & (departure < _MIN_DEPARTURE) & ~has_match & ~has_goal)
    return outliers.tolist() if 2 * len(outliers) < len(demos) else []
