"""From a fitted score to a reward: its zero, its scale, its terminations and its shaping (docs/method.md)."""

import copy
from typing import NamedTuple

import numpy as np

from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.common.spaces import get_category_counts
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.models import BOUND, Term
from sb3_maxent.rewards.module import RewardModule

_FAILURE_SCORE_GAP = BOUND / 2
_START_QUANTILE = 0.25


class Samples(NamedTuple):
    """The expert's steps, its episodes' first steps, and the solver's steps."""

    expert: Transitions
    starts: Transitions
    policy: Transitions


def normalize_score(
    score: RewardModule, samples: Samples, termination_type: str, survival_gap: float, config: MaxEntConfig
) -> RewardModule:
    """reward_scale · softplus(P + c), where P is 0 at the start and 1 for the expert, and c rewards survival.

    :param survival_gap: how many more terminations the solver has than the expert, within the discount's horizon
    """
    scores = [score.compute_in_chunks(*steps) for steps in samples]
    expert, start, policy = (float(values.mean()) for values in scores)
    # An expert that balances is no better off later than at the start.
    zero = min(start, policy)
    is_discrete = get_category_counts(score.preprocessor.inputs.action_space) is not None
    scale = config.reward_scale * (config.discrete_scale_factor if is_discrete else 1.0)
    factor = scale / (expert - zero) if expert > zero else 0.0
    if termination_type != "failure":
        # Where initial states differ, the worse ones need a slope too.
        zero = min(zero, float(np.quantile(scores[1], _START_QUANTILE)))
    if any(getattr(term, "relations", None) for term in score.terms):
        # A distance must keep its slope beyond its initial value, where half of all exploration goes.
        zero = min(zero, float(scores[-1].min()))
    # Squared, so that it vanishes where failures are rare: there any reward for survival makes standing still optimal.
    bonus = min(1.0, config.survival_weight * max(0, survival_gap) ** 2)
    return score.replace(
        terms=[(factor * weight, term) for weight, term in score.weighted_terms],
        constant=factor * (score.constant - zero) + scale * bonus,
        step_sign=1.0,
        softplus_beta=config.softplus_beta / scale,
    )


def shift_score(score: RewardModule, samples: Samples) -> RewardModule:
    """For a reward of the user's own form, which must keep it: only a constant makes its values positive."""
    return score.replace(constant=score.constant - min(score.compute_in_chunks(*steps).min() for steps in samples))


def add_goal(
    reward: RewardModule, samples: Samples, terminal_reward: Term | None, goals: Transitions, margin: float
) -> RewardModule:
    """Give the absorbing state after a goal a higher reward than any step's, and subtract that from every step.

    The expert's terminations then have the value 0. One that `terminal_reward` scores clearly lower is a failure,
    which is worse than any step for ever.
    """
    goal_level = (1 + margin) * max(float(reward.compute_in_chunks(*steps).max()) for steps in samples)
    if terminal_reward is None:
        return reward.replace(offset=-goal_level)
    terminal_reward = copy.deepcopy(terminal_reward)
    reward = reward.replace(offset=-goal_level, terminal_reward=terminal_reward, terminal_reads_state=True)
    goal_score = float(np.mean(reward.score_terminations(*goals)))
    terminal_reward.set_bounds(goal_score - _FAILURE_SCORE_GAP, goal_score)
    return reward.replace(terminal_weight=goal_level / _FAILURE_SCORE_GAP, terminal_mean=goal_score)
