"""Standard errors for a linear tabular reward."""

from functools import partial

import numpy as np

from sb3_maxent.algorithms.likelihood.logit import maximize_posterior
from sb3_maxent.algorithms.likelihood.summary import (
    NO_EFFECT,
    ROUNDING_VARIANCE,
    Fit,
    assign_clusters,
    compute_cluster_covariance,
    diagnose_weights,
)
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.algorithms.tabular.likelihood import EpisodeLikelihood


def fit_posterior_mode(
    likelihood: EpisodeLikelihood, features: np.ndarray, start: np.ndarray, weight_decay: np.ndarray
) -> Fit:
    """:param features: shaped (states, actions, k), and scaled to a standard deviation of 1"""
    episode_count, size = len(likelihood.lengths), len(start)
    information = likelihood.compute_derivatives(features, np.zeros(size))[1]
    notes = diagnose_weights(information, ROUNDING_VARIANCE * sum(likelihood.lengths) * np.eye(size))
    precision = episode_count * weight_decay + size / MaxEntConfig.prior_std**2
    weights, _ = maximize_posterior(
        lambda weights: episode_count * likelihood.evaluate(features @ weights)[0],
        partial(likelihood.compute_derivatives, features),
        precision,
        start,
        notes != NO_EFFECT,
    )
    scores, information = likelihood.compute_derivatives(features, weights)
    clusters = assign_clusters(likelihood.lengths)
    return Fit(weights, information, compute_cluster_covariance(scores, clusters), precision, notes, clusters.max() + 1)
