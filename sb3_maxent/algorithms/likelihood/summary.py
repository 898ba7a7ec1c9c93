"""Estimates with standard errors, and which of them the data identify."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_maxent.common.extras import require

MAX_FEATURES = 2048
NO_EFFECT = "not identified: no action affects it"
COLLINEAR = "not identified: collinear with other features"
PRIOR_LIMITED = "no interval: the prior limits it, as with a deterministic expert"
REGULARIZED = "no interval: a regularised fit, since the likelihood has no usable maximum"
# A direction carries information if that is this many times its estimation noise.
_MIN_SIGNAL_RATIO = 4.0
_RANK_TOLERANCE = 1e-6
_MIN_LOADING = 0.02
# Of a standardised feature, what float32 arithmetic adds to each choice's information.
ROUNDING_VARIANCE = 1e-9
_MAX_PRIOR_FRACTION = 0.1
_SINGLE_EPISODE_BLOCKS = 20


class WeightEstimate(NamedTuple):
    estimate: float
    standard_error: float
    lower: float
    upper: float
    identifiable: bool
    note: str


@dataclass(frozen=True, eq=False, repr=False)
class WeightSummary(Mapping[str, WeightEstimate]):
    """A table of weights in the features' own units. `summary[name]` is one row, and `print` shows all.

    :param rows: by feature name: the estimate, its standard error, the 95% interval, and whether it is identifiable.
        Numbers that would mislead are NaN, and `note` says why.
    """

    rows: dict[str, WeightEstimate]

    def __getitem__(self, name: str) -> WeightEstimate:
        return self.rows[name]

    @classmethod
    def from_list(cls, rows: list[list[Any]]) -> WeightSummary:
        """From the plain rows that a reward file holds."""
        return cls({name: WeightEstimate(*row) for name, *row in rows})

    def to_list(self) -> list[list[Any]]:
        """The inverse of `from_list`."""
        return [[name, *row] for name, row in self.rows.items()]

    @classmethod
    def from_estimates(cls, names: list[str], estimates: np.ndarray, note: str) -> WeightSummary:
        """Without standard errors, for the reason that `note` gives."""
        return cls.from_list(
            [
                [name, float(value), np.nan, np.nan, np.nan, False, note]
                for name, value in zip(names, estimates, strict=True)
            ]
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def to_dataframe(self) -> Any:
        """The table as a pandas DataFrame, indexed by feature name."""
        return (
            require("pandas", "data").DataFrame(list(self.rows.values()), index=list(self.rows)).rename_axis("feature")
        )

    def format_rows(self) -> list[list[str]]:
        """The header, and then the cells of each row."""
        table = [["feature", "estimate", "standard error", "95% interval", "note"]]
        for name, row in self.rows.items():
            estimate, error = ("" if np.isnan(value) else f"{value:.4g}" for value in row[:2])
            table.append([name, estimate, error, f"{row.lower:.4g} to {row.upper:.4g}" if error else "", row.note])
        return table

    def __repr__(self) -> str:
        table = self.format_rows()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, cells, widths, strict=True)).rstrip() for cells in table)


class LogLikelihood(NamedTuple):
    """Mean log-probability of a demonstrated action, in nats; a log-density in env units for Box actions.

    :param model: under the soft-optimal policy of the learned reward
    :param cloning: under a policy that was cloned from the same training episodes
    :param uniform: under the uniform policy
    """

    model: float
    cloning: float
    uniform: float


def diagnose_weights(information: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """For each weight of a standardised feature: "" if the data identify it, else NO_EFFECT or COLLINEAR.

    :param noise: the part of `information` that estimation error and rounding alone would produce
    """
    notes, diagonal = np.full(len(information), "", object), information.diagonal()
    notes[diagonal <= _MIN_SIGNAL_RATIO * noise.diagonal()] = NO_EFFECT
    if not len(rest := np.flatnonzero(notes == "")):
        return notes
    scale = np.outer(diagonal[rest], diagonal[rest]) ** 0.5
    signal, noise = information[np.ix_(rest, rest)] / scale, noise[np.ix_(rest, rest)] / scale
    whitening = np.linalg.inv(np.linalg.cholesky(noise + _RANK_TOLERANCE * np.eye(len(rest))))
    ratios, directions = np.linalg.eigh(whitening @ signal @ whitening.T)
    null_space = np.linalg.qr(whitening.T @ directions[:, ratios < 2]).Q
    notes[rest[np.square(null_space).sum(axis=1) > _MIN_LOADING]] = COLLINEAR
    # An exact dependency may spread thinly over many features, as a one-hot encoding's does.
    values, directions = np.linalg.eigh(signal)
    notes[rest[np.square(directions[:, values < _RANK_TOLERANCE]).sum(axis=1) > 10 * _RANK_TOLERANCE]] = COLLINEAR
    return notes


def check_feature_names(names: Any, count: int) -> list[str]:
    names = [f"feature_{index}" for index in range(count)] if names is None else list(map(str, names))
    if len(set(names)) != count or len(names) != count:
        raise ValueError(f"`feature_names` must be {count} different names, one for each feature, not {names}.")
    return names


def assign_clusters(lengths: Any) -> np.ndarray:
    """Each step's episode. A lone episode is cut into blocks, since one cluster gives no variance."""
    if len(lengths) == 1:
        return np.arange(lengths[0]) * min(lengths[0], _SINGLE_EPISODE_BLOCKS) // lengths[0]
    return np.repeat(np.arange(len(lengths)), lengths)


def compute_cluster_covariance(scores: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """The covariance of the summed scores, allowing any dependence within a cluster (Liang and Zeger 1986)."""
    totals = np.zeros((clusters.max() + 1, scores.shape[1]))
    np.add.at(totals, clusters, scores)
    totals -= totals.mean(axis=0)
    return totals.T @ totals * len(totals) / max(1, len(totals) - 1)


class Fit(NamedTuple):
    """A mode of the posterior, for standardised features."""

    weights: np.ndarray
    information: np.ndarray
    score_covariance: np.ndarray
    precision: float | np.ndarray
    notes: np.ndarray
    cluster_count: int

    def summarize(self, names: list[str], scales: np.ndarray) -> WeightSummary:
        """:param scales: what each feature was divided by"""
        is_free = self.notes != NO_EFFECT
        inverse = (
            np.linalg.inv(self.information * np.outer(is_free, is_free) + self.precision * np.eye(len(is_free)))
            * is_free
        )
        errors = np.sqrt(np.maximum((inverse @ self.score_covariance * inverse).sum(axis=1), 0))
        # One Newton step on the likelihood alone would move the weights by this much.
        pull = np.abs(inverse @ (self.precision * self.weights))
        is_limited = (pull > np.maximum(errors, 1e-3 * np.abs(self.weights))) | (
            self.precision * inverse.diagonal() > _MAX_PRIOR_FRACTION
        )
        quantile, rows = _compute_t_quantile(max(1, self.cluster_count - 1)), {}
        for index, name in enumerate(names):
            note = self.notes[index] or (PRIOR_LIMITED if is_limited[index] or self.cluster_count < 2 else "")
            estimate = np.nan if note in (NO_EFFECT, COLLINEAR) else float(self.weights[index] / scales[index])
            error = np.nan if note else float(errors[index] / scales[index])
            rows[name] = WeightEstimate(
                estimate, error, estimate - quantile * error, estimate + quantile * error, not note, note
            )
        return WeightSummary(rows)


def _compute_t_quantile(degrees_of_freedom: int) -> float:
    """Student's 97.5% quantile, without SciPy: exact up to 4 degrees of freedom, then a Cornish-Fisher series."""
    if degrees_of_freedom <= 4:
        return (12.706, 4.303, 3.182, 2.776)[degrees_of_freedom - 1]
    return float(np.polyval([1.5896, 2.5558, 2.8225, 2.3723, 1.95996], 1 / degrees_of_freedom))
