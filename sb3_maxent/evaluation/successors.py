"""Sample the next states of logged steps, from a model of the dynamics that is fitted to the log.

Numeric columns are a ridge regression's prediction plus a neighbouring step's residual. Categories and images are
copied from a neighbouring step that has the same ones in its state and action.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import Batch, take
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.scaler import Scaler
from sb3_maxent.common.spaces import get_subspaces, list_boxes
from sb3_maxent.data.types import Transitions

_RANDOM_FEATURES = 256
_NEIGHBOR_FRACTION = 1 / 8
_RIDGE_PENALTIES = np.logspace(-6, 6, 25)


def sample_successors(
    steps: Transitions, queries: np.ndarray, env: Any, count: int, rng: np.random.Generator
) -> list[Batch]:
    """`count` batches of next states, each with one row for each of `steps.take(queries)`."""
    numeric, categorical = _split_columns(steps, env)
    groups = np.unique([hashlib.sha256(row.tobytes()).hexdigest() for row in categorical], return_inverse=True)[1]
    encoded = Encoder(env.observation_space)(steps.next_state)
    sort_keys = encoded @ rng.normal(size=encoded.shape[1])
    neighbors = np.stack([_choose_neighbors(query, groups, numeric, sort_keys, count) for query in queries], axis=1)
    boxes, successors = list_boxes(env.observation_space), {}
    for key, part in get_subspaces(env.observation_space).items():
        values = steps.next_state if key is None else steps.next_state[key]
        successors[key] = values[neighbors]
        if any(part is box for box in boxes) and part.dtype.kind == "f":
            flat = values.reshape(steps.size, -1).astype(np.float64)
            residuals = _compute_residuals(flat, numeric, groups, rng)
            # Centred noise makes the estimate exact for a reward that is linear in the next state.
            noise = residuals[neighbors] - residuals[neighbors].mean(axis=0)
            sampled = ((flat - residuals)[queries] + noise).reshape(successors[key].shape)
            successors[key] = np.clip(sampled, part.low, part.high).astype(values.dtype)
    return [take(successors if isinstance(steps.next_state, Mapping) else successors[None], k) for k in range(count)]


def _split_columns(steps: Transitions, env: Any) -> tuple[np.ndarray, np.ndarray]:
    """The standardised numeric columns of (state, action), and the other columns."""
    sources = [(Encoder(env.observation_space), steps.state), (Encoder(env.action_space), steps.action)]
    sources = sources[: 1 if steps.action is None else 2]
    columns = np.concatenate([encoder(batch) for encoder, batch in sources], axis=1)
    is_numeric = np.concatenate([encoder.kinds() for encoder, _ in sources]) == "number"
    scaler = Scaler(["number"] * is_numeric.sum())
    scaler.fit(columns[:, is_numeric])
    return scaler(columns[:, is_numeric]).astype(np.float64), columns[:, ~is_numeric]


def _choose_neighbors(
    query: int, groups: np.ndarray, numeric: np.ndarray, sort_keys: np.ndarray, count: int
) -> np.ndarray:
    members = np.flatnonzero(groups == groups[query])
    if numeric.shape[1]:
        distances = np.square(numeric[members] - numeric[query]).sum(axis=1)
        members = members[np.argsort(distances)[: max(count, int(_NEIGHBOR_FRACTION * len(members)))]]
    # Stratified by next state, which is less noisy than an independent sample.
    return members[np.argsort(sort_keys[members])][((np.arange(count) + 0.5) * len(members) / count).astype(int)]


def _compute_residuals(
    targets: np.ndarray, numeric: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """What remains of `targets` after each group's mean, a linear fit, and then a fit on random Fourier features."""
    size = numeric.shape[1]
    angles = numeric @ rng.normal(size=(size, _RANDOM_FEATURES)) / np.sqrt(size)
    residuals = _center_by_group(targets, groups)
    for features in (numeric, np.column_stack([numeric, np.cos(angles + rng.uniform(0, 2 * np.pi, _RANDOM_FEATURES))])):
        basis, singular_values, _ = np.linalg.svd(_center_by_group(features, groups), full_matrices=False)
        projected = basis.T @ residuals
        # Each column's penalty is chosen by generalised cross-validation (Golub et al. 1979).
        shrinkage = singular_values**2 / (singular_values**2 + _RIDGE_PENALTIES[:, None])
        errors = (residuals**2).sum(axis=0) - (2 * shrinkage - shrinkage**2) @ projected**2
        scores = errors / (len(targets) - shrinkage.sum(axis=1))[:, None] ** 2
        residuals = residuals - basis @ (shrinkage[scores.argmin(axis=0)].T * projected)
    return residuals


def _center_by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    sums = np.zeros((groups.max() + 1, values.shape[1]))
    np.add.at(sums, groups, values)
    return values - (sums / np.bincount(groups)[:, None])[groups]
