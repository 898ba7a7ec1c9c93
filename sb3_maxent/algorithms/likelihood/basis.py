"""Basis functions of states and actions, in which expected next-state values are linear."""

from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.spaces import get_category_counts

_MAX_COLUMNS = 24
_MAX_CATEGORY_COLUMNS = 1024
_MAX_CENTERS, _MAX_RADIAL_PRODUCTS, _ROWS_PER_CENTER = 200, 600, 20
_CENTER_CANDIDATES = 4096
_SUPPORT_QUANTILE = 0.99


class StateBasis:
    """Columns in this order: 1, the state, its squares and products, and Gaussian radial basis functions.

    :param states: a sample of the demonstrations' states
    :param product_count: how many action functions multiply each radial one, which bounds their number
    """

    def __init__(self, space: spaces.Space, states: Batch, product_count: int, rng: np.random.Generator) -> None:
        self._encoder = Encoder(space)
        self._is_category = np.array(self._encoder.kinds()) == "category"
        self._is_category &= self._is_category.sum() <= _MAX_CATEGORY_COLUMNS
        columns = self._encoder(states)
        numbers = columns[:, ~self._is_category].astype(np.float64)
        self._mean, std = numbers.mean(axis=0), numbers.std(axis=0)
        self._scale, self._projection = np.where(std > 1e-7 * np.abs(self._mean), std, 1.0), None
        if len(self._mean) > _MAX_COLUMNS:
            _, singular_values, directions = np.linalg.svd((numbers - self._mean) / self._scale, full_matrices=False)
            scales = np.maximum(singular_values[:_MAX_COLUMNS], 1e-3 * singular_values[0] + 1e-9) / np.sqrt(
                len(numbers)
            )
            self._projection = directions[:_MAX_COLUMNS].T / scales
        linear = self._standardize(columns)
        self.number_count = linear.shape[1] - self._is_category.sum()
        self._pairs = np.triu_indices(self.number_count)
        self.linear_size = 1 + linear.shape[1]
        self.quadratic_size = self.linear_size + len(self._pairs[0])
        # One-hot columns already span every function of a Discrete state.
        count = 0 if isinstance(space, spaces.Discrete) and self._is_category.any() else len(linear) // _ROWS_PER_CENTER
        count = min(count, _MAX_CENTERS, _MAX_RADIAL_PRODUCTS // product_count)
        points = np.arcsinh(linear[rng.permutation(len(linear))[:_CENTER_CANDIDATES]])
        self._centers, self._squared_widths = _place_centers(points, count, rng)
        self.size = self.quadratic_size + len(self._centers)

    def _standardize(self, columns: np.ndarray) -> np.ndarray:
        numbers = (columns[:, ~self._is_category] - self._mean) / self._scale
        numbers = numbers if self._projection is None else numbers @ self._projection
        return np.column_stack([numbers, columns[:, self._is_category]])

    def __call__(self, states: Batch) -> np.ndarray:
        linear = self._standardize(self._encoder(states))
        products = linear[:, self._pairs[0]] * linear[:, self._pairs[1]]
        radial = np.exp(-_compute_squared_distances(np.arcsinh(linear), self._centers) / (2 * self._squared_widths))
        return np.column_stack([np.ones(len(linear)), linear, products, radial])

    def compute_support_mask(self, states: Batch, reference: Batch) -> np.ndarray:
        """Whether each state is inside the ellipsoid that holds nearly all of `reference`."""
        points, sample = (
            self._standardize(self._encoder(batch))[:, : self.number_count] for batch in (states, reference)
        )
        precision = np.linalg.inv(sample.T @ sample / len(sample) + 1e-3 * np.eye(self.number_count))
        limit = np.quantile((sample @ precision * sample).sum(axis=1), _SUPPORT_QUANTILE)
        return (points @ precision * points).sum(axis=1) <= limit

    def compute_squared_radii(self, states: Batch) -> np.ndarray:
        """The mean square of each state's standardised numeric columns."""
        numbers = self._standardize(self._encoder(states))[:, : self.number_count]
        return np.square(numbers).sum(axis=1) / max(1, self.number_count)


def _compute_squared_distances(points: np.ndarray, centers: np.ndarray) -> np.ndarray:
    return np.maximum((points**2).sum(axis=1)[:, None] - 2 * points @ centers.T + (centers**2).sum(axis=1), 0)


def _place_centers(points: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """k-means++ seeding (Arthur and Vassilvitskii 2007). A centre's width is the distance to its third neighbour."""
    indices: list[int] = []
    nearest = np.full(len(points), 1e12)
    while len(indices) < count and nearest.sum() > 1e-6:
        indices.append(rng.choice(len(points), p=nearest / nearest.sum()))
        nearest = np.minimum(nearest, np.square(points - points[indices[-1]]).sum(axis=1))
    centers = points[indices if len(indices) > 1 else []]
    distances = np.sort(_compute_squared_distances(centers, centers), axis=1)
    return centers, distances[:, min(3, len(centers) - 1)] if len(centers) else np.zeros(0)


def make_action_basis(space: spaces.Space, actions: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], int]:
    """A function to the columns 1, a, and for a Box the products of a; and the size of the first two parts."""
    encoder = Encoder(space)
    sample = encoder(actions)
    is_box = get_category_counts(space) is None
    mean, std = sample.mean(axis=0), np.where(is_box & (sample.std(axis=0) > 0), sample.std(axis=0), np.float32(1))
    first, second = np.triu_indices(encoder.size * is_box)

    def compute_basis(actions: np.ndarray) -> np.ndarray:
        linear = (encoder(actions) - mean) / std
        return np.column_stack([np.ones(len(linear), np.float32), linear, linear[:, first] * linear[:, second]])

    return compute_basis, 1 + encoder.size
