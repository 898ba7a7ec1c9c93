"""Frozen input statistics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from sb3_maxent.common.arrays import Array, get_array_module, select_columns
from sb3_maxent.common.dual_module import DualModule
from sb3_maxent.common.migrations import migrate_buffer_names

_FEW_VALUES = 256


class Scaler(DualModule):
    """Standardises columns of the given kinds ("number", "category" or "pixel").

    With `references`, some columns are first replaced by their difference from another column.
    """

    mean: torch.Tensor
    std: torch.Tensor
    references: torch.Tensor | None

    def __init__(self, kinds: Sequence[str]) -> None:
        super().__init__()
        self.kinds = np.array(kinds)
        self.register_buffer("mean", torch.zeros(len(kinds)))
        self.register_buffer("std", torch.ones(len(kinds)))
        self.set_references([])
        self.register_load_state_dict_pre_hook(migrate_buffer_names)
        self.register_load_state_dict_pre_hook(_adopt_references)

    def set_references(self, references: Sequence[int]) -> None:
        """:param references: for each column, the column to subtract from it, or its own index; or empty for none"""
        indices = torch.tensor(references, dtype=torch.int64, device=self.mean.device)
        is_relative = indices != torch.arange(len(indices), device=indices.device)
        self._has_references, self._views = bool(is_relative.any()), None
        self.register_buffer("references", indices if self._has_references else None)
        self.register_buffer("is_relative", is_relative.float(), persistent=False)

    def _subtract_references(self, columns: Array) -> Array:
        if not self._has_references:
            return columns
        own = self.get_tensors(columns)
        return columns - select_columns(columns, own.references) * own.is_relative

    @property
    def sample_size(self) -> int:
        """How many rows to sample for `fit`: fewer of images, which share one std and would fill the memory."""
        return int(np.clip((1 << 23) // max(1, len(self.kinds)), 32, 2048))

    def fit(self, *samples: np.ndarray) -> None:
        """Take the statistics of an equal mix of the samples."""
        samples = tuple(map(self._subtract_references, samples))
        mean = np.mean([sample.mean(0, dtype=np.float64) for sample in samples], axis=0)
        variance = np.mean(
            [sample.var(0, dtype=np.float64) + (sample.mean(0, dtype=np.float64) - mean) ** 2 for sample in samples],
            axis=0,
        )
        # A rare category or a nearly constant pixel has a tiny std, which would inflate its standardised value.
        variance[self.kinds == "category"] = 0.25
        if (pixels := self.kinds == "pixel").any():
            variance[pixels] = variance[pixels].mean()
        std = np.sqrt(variance)
        constant = std <= 1e-7 * np.abs(mean)
        std[constant] = np.maximum(np.abs(mean[constant]), 1.0)
        self.mean.copy_(torch.from_numpy(mean))
        self.std.copy_(torch.from_numpy(std))

    def forward(self, columns: Array) -> Array:
        own = self.get_tensors(columns)
        return (self._subtract_references(columns) - own.mean) / own.std


def _adopt_references(scaler: Scaler, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
    """Stored statistics hold for the references that were stored with them."""
    scaler.set_references(state_dict.get(prefix + "references", np.empty(0)).tolist())


def asinh_transform(standardised: Array) -> Array:
    """Nearly linear within a standard deviation and logarithmic beyond, so that no outlier dominates a network."""
    if isinstance(standardised, np.ndarray) and standardised.size > _FEW_VALUES:
        # Without AVX-512, NumPy's arcsinh takes seven times as long as its definition. The cap keeps the square finite.
        size = np.minimum(np.abs(standardised), 1e18)
        return np.copysign(np.log(size + np.sqrt(size * size + 1)), standardised)
    return get_array_module(standardised).arcsinh(standardised)
