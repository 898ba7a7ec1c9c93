"""Remove the transition noise from value targets, for the state columns whose dynamics are linear.

If s' = F·x + ε with x = (1, s, a), then the products ε ⊗ x have mean 0 for any state and action. As extra regressors
they absorb the first-order noise in V(s'), which otherwise dominates the standard errors. Where the noise's
covariance is constant, the centred products ε ⊗ ε absorb the second-order noise too.
"""

import numpy as np

_MAX_COLUMNS, _MIN_ROWS_PER_COLUMN = 256, 10


class ControlVariates:
    """
    :param inputs: x, one row a transition
    :param next_states: the numeric columns of s'
    :param products: a flexible basis of (s, a), against which linearity is tested
    :param gram: its weighted Gram matrix
    """

    def __init__(
        self,
        inputs: np.ndarray,
        next_states: np.ndarray,
        products: np.ndarray,
        gram: np.ndarray,
        row_weights: np.ndarray,
    ) -> None:
        self._inputs, self._row_weights = inputs, row_weights[:, None]
        self._projection = np.linalg.pinv(inputs.T @ (self._row_weights * inputs), 1e-10, hermitian=True)
        noise = next_states - inputs @ (self._projection @ (inputs.T @ (self._row_weights * next_states)))
        variance = np.average(noise**2, axis=0, weights=row_weights)
        inverse = np.linalg.inv(gram + 0.1 * np.eye(len(gram)))
        degrees = (inverse * gram).sum()

        def is_unpredictable(values: np.ndarray) -> np.ndarray:
            """What `products` explains of pure noise is at most chi-squared."""
            moments = products.T @ (self._row_weights * values)
            limit = np.average(values**2, axis=0, weights=row_weights) * (degrees + 3 * np.sqrt(2 * degrees))
            return (moments * (inverse @ moments)).sum(axis=0) < limit

        is_used = (variance > 1e-8) & is_unpredictable(noise)
        is_used &= is_used.sum() * inputs.shape[1] <= min(_MAX_COLUMNS, len(inputs) / _MIN_ROWS_PER_COLUMN)
        self._noise = noise[:, is_used] / np.sqrt(variance[is_used])
        first, second = np.triu_indices(is_used.sum())
        squares = self._noise[:, first] * self._noise[:, second]
        squares -= np.average(squares, axis=0, weights=row_weights)
        self.columns = np.column_stack([_multiply_rows(self._noise, inputs), squares[:, is_unpredictable(squares)]])

    def compute_errors(self) -> np.ndarray:
        """Each transition's contribution to the estimation error of F, flattened like ε ⊗ x."""
        return _multiply_rows(self._noise, self._row_weights * self._inputs @ self._projection)

    def compute_sensitivity(self, instruments: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """How an error in F changes Σ instruments · residual, shaped (targets, instruments, entries of F).

        :param coefficients: those of `columns`, with a column for each target
        """
        size = self._inputs.shape[1]
        coefficients = coefficients[: self._noise.shape[1] * size]
        if not len(coefficients):
            return np.zeros((coefficients.shape[1], instruments.shape[1], 0))
        moments = np.stack(
            [instruments.T @ (self._row_weights * self._inputs * column[:, None]) for column in self._inputs.T]
        )
        slopes = coefficients.reshape(-1, size, coefficients.shape[1])
        return np.einsum("qip,jqt->tijp", moments, slopes, optimize=True).reshape(
            slopes.shape[2], instruments.shape[1], -1
        )


def _multiply_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first[:, :, None] * second[:, None]).reshape(len(first), first.shape[1] * second.shape[1])
