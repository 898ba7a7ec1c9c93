"""Shaping: a factor of at most 1, which falls with the distance from a predicted action and with the state's value.

A clone of the demonstrations alone may not recover from its own errors, and a new agent would follow it into them. So
the regression also gets the solver's actions in the solver's states, as in DAgger (Ross et al. 2011).
"""

import copy
import math
from collections.abc import Callable

import numpy as np

from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.regression import fit_regression
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.models import BOUND, ActionDistance, StateNetwork, Term
from sb3_maxent.rewards.module import RewardModule
from sb3_maxent.rewards.preprocessing import RewardPreprocessor


def make_action_distance(preprocessor: RewardPreprocessor) -> ActionDistance | None:
    """None if the reward's inputs do not allow one."""
    sources = preprocessor.inputs.sources
    if not {"obs", "action"} <= set(sources) or preprocessor.inputs.images:
        return None
    # A squared distance is flat near 0, where a small, steady deviation may still change the outcome.
    return ActionDistance(sources.count("obs"), sources.count("action"), exponent=0.5)


def fit_action_distance(
    term: ActionDistance,
    preprocessor: RewardPreprocessor,
    expert: Transitions,
    visited: Transitions,
    explored: Transitions,
    predict: Callable[[Batch], np.ndarray],
    step_count: int,
    rng: np.random.Generator,
) -> None:
    """Continue the regression, and scale it so that the mean squared distance of `explored`'s actions is at most 1."""

    def encode(steps: Transitions) -> tuple[np.ndarray, np.ndarray]:
        rows = preprocessor.compute_features(*steps)
        return rows.transformed[:, term.observation_columns], rows.standardised[:, term.action_columns]

    observations, actions = encode(expert)
    # The solver's actions count as far as they explain the expert's.
    error = np.square(encode(expert._replace(action=predict(expert.state)))[1] - actions).mean()
    explained = max(0.0, 1 - error / (actions.var(axis=0).mean() + 1e-9))
    visited = visited.take(slice(1 + int(explained * visited.size)))
    solver_rows = encode(visited._replace(action=predict(visited.state)))
    inputs, targets = map(np.concatenate, zip((observations, actions), solver_rows, strict=True))
    fit_regression(list(term.parameters()), inputs, targets, step_count, rng)

    term.factors.fill_(1)
    sample = observations[rng.integers(len(observations), size=explored.size)]
    unit = max(float(term.compute_distances(sample, encode(explored)[1]).mean()), 1e-6)
    # A regression that predicts the expert no better than it does random actions gets no weight.
    term.factors.fill_(max(0.0, 1 - float(term.compute_distances(observations, actions).mean()) / unit) / unit)


def make_value_term(preprocessor: RewardPreprocessor) -> StateNetwork | None:
    """None if the reward's inputs do not allow one."""
    if preprocessor.inputs.images or not (size := preprocessor.inputs.sources.count("obs")):
        return None
    term = StateNetwork(size)
    term.set_bounds(-BOUND, 0.0)
    return term


def fit_value_term(
    term: StateNetwork,
    reward: RewardModule,
    expert: Transitions,
    visited: Transitions,
    predict_values: Callable[[Batch], np.ndarray],
    step_count: int,
    rng: np.random.Generator,
) -> None:
    """Continue the regression on log v, where the solver's value v is 0 for a failure and 1 on the expert's steps.

    :param reward: the one that the solver optimises
    """
    steps = Transitions.concatenate([expert, visited])
    values = predict_values(steps.state) - reward.offset / (1 - reward.gamma)
    if (expert_value := values[: expert.size].mean()) <= 0:
        return
    targets = np.log(np.maximum(values / expert_value, math.exp(-BOUND)), dtype=np.float32)
    # The expert goes on from these states, even where the solver cannot.
    targets[: expert.size] = np.maximum(targets[: expert.size], 0)
    inputs = reward.preprocessor.compute_features(*steps).transformed[:, term.observation_columns]
    fit_regression(list(term.parameters()), inputs, targets[:, None], step_count, rng)


def add_shaping(
    reward: RewardModule,
    distance: ActionDistance | None,
    network: Term | None,
    value: StateNetwork | None,
    expert: Transitions,
    explored: Transitions,
    config: MaxEntConfig,
) -> RewardModule:
    """Lower `reward` by `distance`, by `value`, and as far as `network` scores a step below the expert's mean.

    The weights of `distance` and `network` are set by the untrained solver's steps, `explored`: a new agent
    starts there, and needs a signal.
    """

    def compute_mean(terms: list[tuple[float, Term]], steps: Transitions) -> float:
        return float(np.mean(RewardModule(reward.preprocessor, terms, gamma=reward.gamma).compute_in_chunks(*steps)))

    terms: list[tuple[float, Term]] = [(1.0, distance)] if distance else []
    constant = 0.0
    if network:
        network, level = copy.deepcopy(network), compute_mean([(1.0, network)], expert)
        network.set_bounds(-BOUND, level)
        terms.append((config.network_shaping_weight, network))
        constant = -config.network_shaping_weight * level
    factor = config.shaping_weight / max(1.0, -compute_mean(terms, explored) - constant) if terms else 0.0
    terms = [(factor * weight, term) for weight, term in terms] + ([(config.value_exponent, value)] if value else [])
    return reward.replace(shaping=terms, shaping_constant=factor * constant)
