"""Modules whose one `forward` runs on torch tensors and on NumPy arrays."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import nn

from sb3_maxent.common.arrays import Array


class DualModule(nn.Module):
    """`self.tensors_for(x).weight` is the tensor for a tensor `x`, and a NumPy view of it for an array.

    On one row, a NumPy call costs a fraction of a torch call. Views share memory, so they follow in-place updates.
    """

    _views: SimpleNamespace | None = None

    def get_tensors(self, x: Array) -> Any:
        if not isinstance(x, np.ndarray):
            return self
        if self._views is not None:
            return self._views
        tensors = dict([*self.named_parameters(recurse=False), *self.named_buffers(recurse=False)])
        views = SimpleNamespace(**{name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})
        if all(tensor.is_cpu for tensor in tensors.values()):
            self._views = views
        return views

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._views = None
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_views": None}
