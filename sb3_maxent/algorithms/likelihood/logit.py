"""The conditional logit (McFadden 1974): P(k) ∝ exp(w · features[k] + offsets[k]), fitted by Newton's method."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_MAX_ITERATIONS = 60
_CHUNK_VALUES = 1 << 18
# Half the squared Newton decrement is the log-likelihood that is still to gain.
_TOLERANCE = 1e-4


class Choices(NamedTuple):
    """`features` is (choices, alternatives, weights). An offset of -inf marks an alternative that is absent.

    Each choice's log-probability counts `multipliers` times.
    """

    features: np.ndarray
    offsets: np.ndarray
    chosen: np.ndarray
    multipliers: np.ndarray

    def compute_log_probabilities(self, weights: np.ndarray) -> np.ndarray:
        flat = self.features.reshape(-1, len(weights)) @ weights.astype(self.features.dtype)
        return log_softmax(flat.reshape(self.offsets.shape).astype(np.float64) + self.offsets)

    def compute_log_likelihood(self, weights: np.ndarray) -> float:
        return float(
            self.compute_log_probabilities(weights)[np.arange(len(self.chosen)), self.chosen] @ self.multipliers
        )

    def compute_derivatives(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each choice's score, and the information matrix of all of them."""
        probabilities = np.exp(self.compute_log_probabilities(weights)).astype(self.features.dtype)
        multipliers = self.multipliers[:, None].astype(self.features.dtype)
        count, alternative_count, size = self.features.shape
        scores, information = np.empty((count, size)), np.zeros((size, size))
        step = max(1, _CHUNK_VALUES // (alternative_count * size))
        for rows in (slice(start, start + step) for start in range(0, count, step)):
            centered = self.features[rows] - probabilities[rows, None] @ self.features[rows]
            scores[rows] = centered[np.arange(len(centered)), self.chosen[rows]] * multipliers[rows]
            weighted = (centered * np.sqrt(probabilities[rows] * multipliers[rows])[..., None]).reshape(-1, size)
            information += weighted.T @ weighted
        return scores, information


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def fit_logit(
    choices: Choices, precision: float, start: np.ndarray, is_free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return maximize_posterior(choices.compute_log_likelihood, choices.compute_derivatives, precision, start, is_free)


def maximize_posterior(
    log_likelihood: Callable[[np.ndarray], float],
    derivatives: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    precision: float | np.ndarray,
    start: np.ndarray,
    is_free: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The mode under the prior N(0, 1 / `precision`), and the information. Weights outside `is_free` stay 0."""

    def compute_objective(weights: np.ndarray) -> float:
        return log_likelihood(weights) - (precision * weights) @ weights / 2

    weights = max((start * is_free, np.zeros_like(start)), key=compute_objective)
    objective = compute_objective(weights)
    for _ in range(_MAX_ITERATIONS):
        scores, information = derivatives(weights)
        gradient, step = (scores.sum(axis=0) - precision * weights)[is_free], np.zeros_like(weights)
        step[is_free] = np.linalg.solve(
            (information + precision * np.eye(len(step)))[np.ix_(is_free, is_free)], gradient
        )
        if gradient @ step[is_free] / 2 < _TOLERANCE:
            break
        lengths = ((length, compute_objective(weights + length * step)) for length in 0.5 ** np.arange(20))
        length, objective = next((pair for pair in lengths if pair[1] > objective), (0, objective))
        if not length:
            break
        weights = weights + length * step
    return weights, information
