"""Linear rewards, and ready features for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sb3_maxent.common.arrays import Array, get_array_module
from sb3_maxent.common.migrations import migrate_buffer_names
from sb3_maxent.rewards.models import Trainable
from sb3_maxent.rewards.preprocessing import FeatureBatch

_MAX_FEATURES = 20_000


class Linear(Trainable):
    """w · φ + b, where φ is the standardised input itself: the user's features."""

    kind = "linear"

    def __init__(self, size: int) -> None:
        super().__init__()
        self.structure = {"size": size}
        self.weight = nn.Parameter(torch.zeros(size))
        self.bias = nn.Parameter(torch.zeros(()))

    def prepare(self, rows: FeatureBatch) -> Array:
        return rows.standardised

    def outputs(self, prepared: Array) -> Array:
        return self._value(prepared)[None]

    def forward(self, rows: FeatureBatch) -> Array:
        return self._value(self.prepare(rows))

    def _value(self, features: Array) -> Array:
        own = self.get_tensors(features)
        return features @ own.weight + own.bias

    def average_iterates(self, iterates: Sequence[dict[str, Tensor]]) -> Linear:
        mean = type(self)(**self.structure)
        averaged = {name: torch.stack([iterate[name] for iterate in iterates]).mean(0) for name in ("weight", "bias")}
        mean.load_state_dict(iterates[0] | averaged)
        return mean

    def fit_basis(self, samples: Sequence[np.ndarray], rng: np.random.Generator) -> None:
        """Fix whatever the features take from data, given asinh-transformed samples."""

    def name_features(self, names: Sequence[str], std: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Each feature's name, and what `prepare` divides it by."""
        return list(names), std

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        weight, (names, std) = self.get_tensors(std).weight, self.name_features(names, std)
        return [(weight[k] / std[k], names[k]) for k in np.argsort(-np.abs(weight))]


class PolynomialLinear(Linear):
    kind = "polynomial"
    factors: Tensor

    def __init__(self, columns: int, degree: int) -> None:
        if (count := math.comb(columns + degree, degree) - 1) > _MAX_FEATURES:
            raise ValueError(
                f"Degree {degree} on {columns} inputs makes {count:,} features, and the limit is {_MAX_FEATURES:,}. "
                "Lower the degree, or use RandomFourier()."
            )
        super().__init__(count)
        self.structure = {"columns": columns, "degree": degree}
        # Column `columns` is a column of ones, which pads the lower degrees.
        factors = list(combinations_with_replacement(range(columns + 1), degree))[:-1]
        self.register_buffer("factors", torch.tensor(factors), persistent=False)

    def prepare(self, rows: FeatureBatch) -> Array:
        x, library = rows.transformed, get_array_module(rows.raw)
        padded = library.concatenate([x, library.ones_like(x[:, :1])], axis=1)
        return padded[:, self.get_tensors(x).factors].prod(-1)

    def name_features(self, names: Sequence[str], std: np.ndarray) -> tuple[list[str], np.ndarray]:
        products = [
            " * ".join(f"z({names[k]})" for k in factors if k < len(names)) for factors in self.factors.tolist()
        ]
        return products, np.ones(len(products))


class RadialLinear(Linear):
    kind = "rbf"
    anchors: Tensor
    precision: Tensor

    def __init__(self, columns: int, count: int, width: float) -> None:
        super().__init__(count)
        self.structure = {"columns": columns, "count": count, "width": width}
        self.register_buffer("anchors", torch.zeros(columns, count))
        self.register_buffer("precision", torch.tensor(0.5 / (columns * width**2)))
        self.register_load_state_dict_pre_hook(migrate_buffer_names)

    def fit_basis(self, samples: Sequence[np.ndarray], rng: np.random.Generator) -> None:
        count = len(self.weight)
        drawn = np.stack([rng.choice(sample, count) for sample in samples], axis=1)
        self.anchors.copy_(torch.from_numpy(drawn[np.arange(count), np.arange(count) % len(samples)].T))

    def prepare(self, rows: FeatureBatch) -> Array:
        x, own = rows.transformed, self.get_tensors(rows.raw)
        distances = (x * x).sum(1)[:, None] - 2 * x @ own.anchors + (own.anchors * own.anchors).sum(0)
        return get_array_module(x).exp(-own.precision * distances)

    def name_features(self, names: Sequence[str], std: np.ndarray) -> tuple[list[str], np.ndarray]:
        return [f"{self.kind}_{index}" for index in range(len(self.weight))], np.ones(len(self.weight))

    def describe(self, names: Sequence[str], std: np.ndarray) -> list[tuple[float, str]]:
        return [(1.0, f"weighted sum of {len(self.weight)} {self.kind} features of all inputs")]


class FourierLinear(RadialLinear):
    """The anchors are frequencies, and the features approximate the same Gaussian kernel (Rahimi and Recht 2007)."""

    kind = "fourier"

    def __init__(self, columns: int, count: int, width: float) -> None:
        super().__init__(columns, count, width)
        self.register_buffer("phases", torch.zeros(count))

    def fit_basis(self, samples: Sequence[np.ndarray], rng: np.random.Generator) -> None:
        self.anchors.copy_(torch.from_numpy(rng.normal(size=self.anchors.shape))).mul_((2 * self.precision).sqrt())
        self.get_buffer("phases").copy_(torch.from_numpy(rng.uniform(0, 2 * np.pi, len(self.weight))))

    def prepare(self, rows: FeatureBatch) -> Array:
        own = self.get_tensors(rows.raw)
        return get_array_module(rows.raw).cos(rows.transformed @ own.anchors + own.phases)


@dataclass(frozen=True)
class Polynomial:
    """Every product of standardised inputs, up to a degree.

    :param degree: the maximum number of factors
    """

    degree: int = 2

    def build_term(self, columns: int) -> Linear:
        return PolynomialLinear(columns, self.degree)


@dataclass(frozen=True)
class RBF:
    """Gaussian radial basis functions, centred on demonstrated and explored steps.

    :param count: the number of features
    :param width: the kernel's width, in standard deviations per input
    """

    count: int = 128
    width: float = 0.5

    def build_term(self, columns: int) -> Linear:
        return RadialLinear(columns, self.count, self.width)


@dataclass(frozen=True)
class RandomFourier:
    """Cosines of random projections (Rahimi and Recht 2007).

    :param count: the number of features
    :param width: the kernel's width, in standard deviations per input
    """

    count: int = 256
    width: float = 0.5

    def build_term(self, columns: int) -> Linear:
        return FourierLinear(columns, self.count, self.width)


def is_builtin_feature_set(features: Any) -> bool:
    return isinstance(features, Polynomial | RBF | RandomFourier)
