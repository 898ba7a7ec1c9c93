"""Trajectory-level maximum entropy over each scene's sampled alternatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_maxent.algorithms.likelihood.logit import Choices, fit_logit
from sb3_maxent.algorithms.likelihood.summary import (
    NO_EFFECT,
    ROUNDING_VARIANCE,
    Fit,
    WeightSummary,
    check_feature_names,
    compute_cluster_covariance,
    diagnose_weights,
)
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.common.arrays import to_numpy


def fit_candidate_sets(
    features: Any,
    chosen_index: Any,
    *,
    feature_names: Sequence[str] | None = None,
    groups: Any = None,
    prior_std: float = MaxEntConfig.prior_std,
) -> WeightSummary:
    """Fit P(candidate) ∝ exp(w · features) within each scene (Ziebart et al. 2008; McFadden 1974).

    :param features: (scenes, candidates, features), or a list of (candidates, features) where scenes differ in size
    :param chosen_index: the index of each scene's demonstrated candidate, or one index for all scenes
    :param feature_names: a name for each feature
    :param groups: an id for each scene, such as its driver's, if scenes with the same id may be dependent
    :param prior_std: the standard deviation of the reward under its Gaussian prior
    """
    scenes = [np.asarray(to_numpy(scene), np.float64) for scene in features]
    if not scenes or any(scene.ndim != 2 or scene.shape[1] != scenes[0].shape[1] or not scene.size for scene in scenes):
        raise ValueError(
            "`features` must hold a (candidates, features) array for each scene, with equal feature counts."
        )
    if invalid := [index for index, scene in enumerate(scenes) if not np.isfinite(scene).all()]:
        raise ValueError(f"Scene {invalid[0]} has a NaN or infinite feature. Leave absent candidates out of its array.")
    counts, chosen, size = np.array(list(map(len, scenes))), to_numpy(chosen_index), scenes[0].shape[1]
    if chosen.shape not in ((), counts.shape) or ((chosen < 0) | (chosen >= counts) | (chosen % 1 != 0)).any():
        raise ValueError(
            f"`chosen_index` must be one index, from 0, into each of the {len(scenes)} scenes' candidates."
        )
    if groups is not None and len(groups) != len(scenes):
        raise ValueError(f"`groups` has {len(groups)} ids. Give one for each of the {len(scenes)} scenes.")
    names, precision = check_feature_names(feature_names, size), size / MaxEntConfig(prior_std=prior_std).prior_std ** 2

    # Only differences within a scene matter.
    differences = np.concatenate([scene - scene[0] for scene in scenes])
    magnitudes = np.max([np.abs(scene).max(axis=0) for scene in scenes], axis=0)
    scales = np.where(differences.std(axis=0) > 1e-7 * magnitudes, differences.std(axis=0), np.inf)
    is_present = np.arange(counts.max()) < counts[:, None]
    padded = np.zeros((*is_present.shape, size))
    padded[is_present] = differences / scales
    indices = np.broadcast_to(chosen, counts.shape).astype(int)
    choices = Choices(padded, np.where(is_present, 0, -np.inf), indices, np.ones(len(counts)))
    notes = diagnose_weights(
        choices.compute_derivatives(np.zeros(size))[1], ROUNDING_VARIANCE * len(scenes) * np.eye(size)
    )
    weights, _ = fit_logit(choices, precision, np.zeros(size), notes != NO_EFFECT)
    scores, information = choices.compute_derivatives(weights)
    clusters = np.arange(len(scenes)) if groups is None else np.unique(groups, return_inverse=True)[1]
    fit = Fit(
        weights, information, compute_cluster_covariance(scores, clusters), precision, notes, int(clusters.max()) + 1
    )
    return fit.summarize(names, scales)
