"""A policy cloned by regression: the first iterate, the proposal for candidate actions, and a baseline likelihood."""

from typing import Any, NamedTuple

import numpy as np
import torch

from sb3_maxent.algorithms.likelihood.logit import log_softmax
from sb3_maxent.common.optimizers import minimize_loss
from sb3_maxent.common.spaces import compute_log_volume, get_category_counts

_MAX_ENUMERATED_ACTIONS = 64
_UNIFORM_FRACTION = 0.2
_PROPOSAL_WIDTH = 1.3
# Of the action range: a deterministic expert would otherwise have a singular covariance.
_MIN_STD_FRACTION = 0.01
# A discrete expert is deterministic if its clone has under this fraction of the uniform policy's entropy.
_MIN_ENTROPY_FRACTION = 0.15
# A continuous one is, if a local linear fit's median error is under this fraction of the clone's standard deviation.
_MIN_NOISE_FRACTION, _LOCAL_FIT_COUNT = 0.2, 128
_PENALTIES = np.logspace(-2, 6, 9)


class Candidates(NamedTuple):
    """Actions for each state, shaped (states, candidates, ...). Σ exp(f + offsets) estimates ∫ exp f over actions."""

    actions: np.ndarray
    offsets: np.ndarray
    chosen: np.ndarray


class ClonedPolicy:
    """A Gaussian, or a softmax for each discrete entry, that is linear in a state basis.

    :param linear_size: how many leading columns of `basis` are exempt from the ridge penalty
    """

    def __init__(self, space: Any, basis: np.ndarray, linear_size: int, actions: np.ndarray) -> None:
        self._space, self._counts, self._linear_size = space, get_category_counts(space), linear_size
        flat = actions.reshape(len(actions), -1).astype(np.float64)
        if self._counts is not None:
            self._coefficients = _fit_softmax(basis, flat.astype(np.int64), self._counts.tolist())
            self.log_volume = compute_log_volume(space)
            return
        # Without bounds, the demonstrated range stands for them.
        self._low = np.where(np.isfinite(space.low).ravel(), space.low.ravel(), flat.min(axis=0))
        self._high = np.where(np.isfinite(space.high).ravel(), space.high.ravel(), flat.max(axis=0))
        widths = np.maximum(self._high - self._low, 1e-6)
        self.log_volume = float(np.log(widths).sum())
        self._coefficients = _fit_ridge(basis, flat, linear_size)
        residuals = flat - self._predict_mean(basis)
        self._cholesky = np.linalg.cholesky(
            residuals.T @ residuals / len(flat) + np.diag(_MIN_STD_FRACTION * widths) ** 2
        )

    def _predict_mean(self, basis: np.ndarray) -> np.ndarray:
        return np.clip(basis @ self._coefficients, self._low, self._high)

    def compute_log_density(self, basis: np.ndarray, actions: np.ndarray, width: float = 1.0) -> np.ndarray:
        """Of `actions`, shaped (states, candidates, ...). `width` multiplies a Gaussian's standard deviation."""
        flat = actions.reshape(*actions.shape[:2], -1)
        if self._counts is not None:
            entries = np.split(basis @ self._coefficients, np.cumsum(self._counts)[:-1], axis=1)
            return np.sum(
                [np.take_along_axis(log_softmax(e), flat[..., k].astype(int), 1) for k, e in enumerate(entries)], axis=0
            )
        noise = (flat - self._predict_mean(basis)[:, None]) @ np.linalg.inv(width * self._cholesky).T
        return (
            -0.5 * np.square(noise).sum(axis=2) - np.log(np.sqrt(2 * np.pi) * width * self._cholesky.diagonal()).sum()
        )

    def is_deterministic(self, basis: np.ndarray, actions: np.ndarray) -> bool:
        """Whether `actions` are nearly a function of the state."""
        if self._counts is not None:
            return -self.compute_log_density(basis, actions[:, None]).mean() < _MIN_ENTROPY_FRACTION * self.log_volume
        states, flat, errors = basis[:, : self._linear_size], actions.reshape(len(actions), -1), []
        for index in range(0, len(states), len(states) // _LOCAL_FIT_COUNT + 1):
            distances = np.square(states - states[index]).sum(axis=1)
            neighbors = np.argsort(distances)[: 3 * self._linear_size]
            neighbors = neighbors[neighbors != index]
            errors.append(states[index] @ np.linalg.lstsq(states[neighbors], flat[neighbors], 1e-6)[0] - flat[index])
        return bool((np.median(np.abs(errors), axis=0) < _MIN_NOISE_FRACTION * self._cholesky.diagonal()).all())

    def propose(self, basis: np.ndarray, count: int, rng: np.random.Generator, chosen: Any = None) -> Candidates:
        """Every action if there are few, else `count` samples, of which `chosen`, if given, replaces the first.

        With these offsets, the logit over sampled alternatives is consistent for any `count` (McFadden 1978).
        """
        size, space, counts = len(basis), self._space, self._counts
        if counts is not None and self.log_volume <= np.log(_MAX_ENUMERATED_ACTIONS):
            actions = np.array(list(np.ndindex(*counts)), space.dtype).reshape(-1, *space.shape)
            indices = (
                np.zeros(size, int) if chosen is None else np.ravel_multi_index(chosen.reshape(size, -1).T, counts)
            )
            return Candidates(np.broadcast_to(actions, (size, *actions.shape)), np.zeros((size, len(actions))), indices)
        flat = self._sample_proposal(basis, count, rng)
        if chosen is not None:
            flat[:, 0] = chosen.reshape(size, -1)
        density = np.log1p(-_UNIFORM_FRACTION) + self.compute_log_density(basis, flat, _PROPOSAL_WIDTH)
        offsets = -np.logaddexp(density, np.log(_UNIFORM_FRACTION) - self.log_volume) - np.log(count)
        if counts is None:
            clipped = np.clip(flat, self._low, self._high)
            # The first candidate always counts: held-out actions may exceed the demonstrated range.
            clipped[:, 0] = flat[:, 0] if chosen is not None else clipped[:, 0]
            offsets[:, 1:][(clipped != flat).any(axis=2)[:, 1:]] = -np.inf
            flat = clipped
        return Candidates(flat.astype(space.dtype).reshape(size, count, *space.shape), offsets, np.zeros(size, int))

    def _sample_proposal(self, basis: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        shape = len(basis), count
        if self._counts is None:
            noise = rng.standard_normal((*shape, len(self._low))) @ (_PROPOSAL_WIDTH * self._cholesky.T)
            cloned, uniform = (
                self._predict_mean(basis)[:, None] + noise,
                rng.uniform(self._low, self._high, noise.shape),
            )
        else:
            entries = np.split(basis @ self._coefficients, np.cumsum(self._counts)[:-1], axis=1)
            cumulative = [np.exp(log_softmax(entry)).cumsum(axis=1)[:, None, :-1] for entry in entries]
            cloned = np.stack([(rng.random((*shape, 1)) > edges).sum(axis=2) for edges in cumulative], axis=2)
            uniform = rng.integers(self._counts, size=cloned.shape)
        return np.where(rng.random((*shape, 1)) < _UNIFORM_FRACTION, uniform, cloned)


def _fit_ridge(basis: np.ndarray, targets: np.ndarray, linear_size: int) -> np.ndarray:
    """The penalty is chosen by generalised cross-validation (Golub et al. 1979)."""
    gram, moments, fits = basis.T @ basis, basis.T @ targets, []
    for penalty in _PENALTIES:
        inverse = np.linalg.inv(gram + np.diag(np.where(np.arange(len(gram)) < linear_size, 1e-6, penalty)))
        error = np.square(basis @ (inverse @ moments) - targets).mean(axis=0) + 1e-12
        fits.append((np.log(error).mean() - 2 * np.log(max(1e-6, 1 - (inverse * gram).sum() / len(basis))), inverse))
    return min(fits, key=lambda fit: fit[0])[1] @ moments


def _fit_softmax(basis: np.ndarray, actions: np.ndarray, counts: list[int]) -> np.ndarray:
    """Multinomial logistic regression, with a standard normal prior."""
    inputs, targets = torch.from_numpy(basis), torch.from_numpy(actions)
    coefficients = torch.zeros(basis.shape[1], sum(counts), dtype=inputs.dtype, requires_grad=True)

    def compute_loss() -> torch.Tensor:
        loss = coefficients.square().sum() / (2 * len(inputs))
        for logits, entry in zip((inputs @ coefficients).split(counts, dim=1), targets.T, strict=True):
            loss = loss + torch.nn.functional.cross_entropy(logits, entry)
        return loss

    minimize_loss(compute_loss, [coefficients], 60)
    return coefficients.detach().numpy()
