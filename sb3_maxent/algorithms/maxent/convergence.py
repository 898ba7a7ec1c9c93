"""Decide when more env steps would change neither the reward nor the policy. The env's reward takes no part."""

from collections.abc import Sequence
from statistics import fmean

# Three refits span a little more than a doubling of the step count.
_WINDOW = 3
_MIN_CORRELATION = 0.9
_MIN_PROGRESS, _MAX_IMPROVEMENT = 0.5, 0.1
_NEGLIGIBLE_FAILURES, _SAFER_FRACTION = 0.1, 0.9
# Over fewer, one episode's luck would decide.
_MIN_EPISODES, _MIN_STEPS = 15, 2000
# The networks need samples in proportion to their inputs.
_STEPS_PER_COLUMN, _MAX_COLUMNS = 400, 40


def check_convergence(
    history: Sequence[Sequence[float]], step_count: int, episode_length: float, column_count: int
) -> bool:
    """
    :param history: for each refit, its task reward's correlation with the previous one, and the solver's mean task
        reward since then, on a scale from 0 for its earlier mistakes to 1 for the expert; and its failures since then,
        beyond the expert's, for each 1 / (1 - gamma) steps
    :param episode_length: the demonstrations' mean
    :param column_count: the number of the reward's inputs
    """
    min_steps = max(_MIN_STEPS, _MIN_EPISODES * episode_length, _STEPS_PER_COLUMN * min(column_count, _MAX_COLUMNS))
    if len(history) < _WINDOW or step_count < min_steps:
        return False
    correlations, progress, failures = zip(*history[-_WINDOW:], strict=True)
    has_plateaued = progress[-1] > _MIN_PROGRESS and min(1.0, progress[-1]) - fmean(progress[:-1]) < _MAX_IMPROVEMENT
    has_halved = failures[-1] < max(row[2] for row in history) / 2
    is_steady = failures[-1] < _NEGLIGIBLE_FAILURES or (
        has_halved and failures[-1] > _SAFER_FRACTION * fmean(failures[:-1])
    )
    return has_plateaued and is_steady and min(correlations[1:]) > _MIN_CORRELATION
