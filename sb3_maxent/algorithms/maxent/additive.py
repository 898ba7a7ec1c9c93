"""The sparse part of the task reward: a concave additive model, fitted with a group lasso (Yuan and Lin 2006)."""

from collections.abc import Sequence

import numpy as np

from sb3_maxent.common.arrays import clip
from sb3_maxent.rewards.models import BOUND, PiecewiseLinear
from sb3_maxent.rewards.relations import Relation, append_distances

_KNOT_QUANTILES = np.array([0.75, 0.5, 0.25, 0.1, 0.01])
_DISTANCE_KNOTS = np.geomspace(1, 1 / 16, 2 * len(_KNOT_QUANTILES))
_MAX_COLUMNS, _CHUNK_COLUMNS, _ITERATIONS = 32, 64, 300


def fit_additive(
    expert: np.ndarray, policy: np.ndarray, columns: np.ndarray, sparsity: float, relations: Sequence[Relation] = ()
) -> tuple[PiecewiseLinear, float]:
    """Minimise the objective, which is least squares on labels of ±BOUND. Returns the term and its constant.

    Each column offers hinges that fall away to either side, with knots at the expert's quantiles. Each distance offers
    ramps that fall from 0 to a knot, so that its function is steepest where precision counts.

    :param expert: rows of all input columns, as many as `policy` has
    :param columns: the indices of those that may be selected
    :param sparsity: the penalty, as a fraction of the smallest one that selects no column
    """
    is_distance = np.arange(len(columns) + len(relations)) >= len(columns)
    columns = np.append(columns, expert.shape[1] + np.arange(len(relations)))
    rows = append_distances(np.concatenate([expert, policy]), relations)[:, columns]
    expert, labels = rows[: len(expert)], np.repeat(np.float32([BOUND, -BOUND]), len(expert))
    # A hinge levels off well outside the data, so that the reward is bounded.
    minimum, maximum = np.quantile(rows, [0.005, 0.995], axis=0).astype(np.float32)
    left, right = (np.quantile(expert, q, axis=0).T.astype(np.float32) for q in (_KNOT_QUANTILES, 1 - _KNOT_QUANTILES))
    margin = (maximum - minimum) / 2
    low = np.hstack([np.minimum(left, (minimum - margin)[:, None]), right])
    high = np.hstack([left, np.maximum(right, (maximum + margin)[:, None])])
    signs = np.tile(np.repeat([1, -1], len(_KNOT_QUANTILES)), (len(columns), 1))
    low[is_distance], signs[is_distance] = 0, -1
    high[is_distance] = (maximum + margin)[is_distance, None] * _DISTANCE_KNOTS
    # In units of the whole column's deviation, so that a hinge that is seldom active does not look important.
    std = rows.std(axis=0, dtype=np.float64)
    scale = (signs / np.where(std > 0, std, np.inf)[:, None]).astype(np.float32)

    def compute_basis(indices: np.ndarray) -> np.ndarray:
        lower, upper = low[indices], high[indices]
        return (clip(rows[:, indices, None], lower, upper) - lower) * scale[indices]

    chunks = np.array_split(np.arange(len(columns)), len(columns) // _CHUNK_COLUMNS + 1)
    moments = np.concatenate([np.tensordot(labels, compute_basis(chunk), 1) for chunk in chunks]) / len(rows)
    strengths = np.linalg.norm(np.maximum(moments, 0), axis=1)
    # The distances form one group, since the stages of a task need a term each and the first would stand for all.
    strengths[is_distance] = np.linalg.norm(strengths[is_distance])
    selected = np.argsort(-strengths)[:_MAX_COLUMNS]
    groups = np.where(is_distance[selected], 0, 1 + np.arange(len(selected)))
    basis = compute_basis(selected).reshape(len(rows), -1).astype(np.float64)
    mean = basis.mean(axis=0)
    gram = basis.T @ basis / len(rows) - np.outer(mean, mean)
    weights = solve_group_lasso(gram, moments[selected], groups, sparsity * strengths.max()).ravel()
    # The penalty selects the direction. Its length is fitted without one.
    if weights.any():
        weights *= weights @ moments[selected].ravel() / (weights @ gram @ weights)
    hinges = {"column": np.broadcast_to(columns[:, None], low.shape), "low": low, "high": high, "slope": scale}
    arrays = {name: values[selected].ravel()[weights > 0] for name, values in hinges.items()}
    arrays["slope"] = arrays["slope"] * weights[weights > 0]
    return PiecewiseLinear.of(relations, **arrays), float(-mean @ weights)


def solve_group_lasso(gram: np.ndarray, moments: np.ndarray, groups: np.ndarray, penalty: float) -> np.ndarray:
    """argmin over w ≥ 0 of w·gram·w / 2 - moments·w + penalty · Σ |w_group|, by FISTA (Beck and Teboulle 2009).

    :param moments: a matrix, whose shape the result has too
    :param groups: the group of each of its rows
    """
    step_size = 1 / (np.linalg.eigvalsh(gram)[-1] + 1e-12)
    weights = lookahead = np.zeros(moments.shape)
    for iteration in range(_ITERATIONS):
        stepped = np.maximum(lookahead + step_size * (moments - (gram @ lookahead.ravel()).reshape(moments.shape)), 0)
        norms = np.sqrt(np.bincount(groups, (stepped * stepped).sum(axis=1)))[groups, None]
        previous, weights = weights, stepped * np.maximum(norms - step_size * penalty, 0) / (norms + 1e-30)
        lookahead = weights + iteration / (iteration + 3) * (weights - previous)
    return weights
