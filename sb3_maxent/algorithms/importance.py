"""Self-normalised importance sampling."""

import numpy as np

from sb3_maxent.common.arrays import Batch, get_leaves

_PROJECTIONS, _MIN_REPEATS, _MIN_GROUP_SIZE = 8, 4, 8


def compute_importance_weights(returns: np.ndarray, log_densities: np.ndarray | float) -> np.ndarray:
    """w_j ∝ exp(R(τ_j)) / q(τ_j), summing to 1. In log space, since R runs into the thousands."""
    log_weights = np.asarray(returns, np.float64) - log_densities
    return np.exp(log_weights - np.logaddexp.reduce(log_weights))


def compute_effective_sample_size(weights: np.ndarray) -> float:
    """Kish's (Σw)² / Σw²: how many equally weighted samples would be as informative."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def compute_conditional_weights(log_weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Weights with mean 1 in each group, which estimates each group's own normaliser."""
    maxima = np.full(groups.max() + 1, -np.inf)
    np.maximum.at(maxima, groups, log_weights)
    weights = np.exp(log_weights - maxima[groups])
    return weights * np.bincount(groups)[groups] / np.bincount(groups, weights)[groups]


def group_similar_states(states: Batch, rng: np.random.Generator) -> np.ndarray:
    """Equal states if few are distinct; otherwise the cells of a k-d tree on random projections."""
    columns = np.concatenate([array.reshape(len(array), -1) for array in get_leaves(states)], axis=1).astype(np.float32)
    columns = (columns - columns.mean(axis=0)) / (columns.std(axis=0) + 1e-9)
    projections = np.einsum("ij,jk", columns, rng.standard_normal((columns.shape[1], _PROJECTIONS), np.float32))
    distinct, groups = np.unique(projections, axis=0, return_inverse=True)
    if len(distinct) <= len(columns) / _MIN_REPEATS:
        return groups
    groups = np.zeros(len(columns), int)
    for depth in range(int(np.log2(max(1, len(columns) / _MIN_GROUP_SIZE)))):
        # Sorted by group and then by value, equal halves of the ranks split every group at its median.
        order = np.lexsort((projections[:, depth % _PROJECTIONS], groups))
        groups[order] = np.arange(len(columns)) * 2 ** (depth + 1) // len(columns)
    return groups
