"""Several small perceptrons in one tensor, with the backward pass written out.

At these sizes autograd's bookkeeping costs more than the arithmetic. A test holds the gradients to autograd's.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_relu_backward = torch.ops.aten.threshold_backward.default


class StackedMLP(nn.Module):
    """`ensemble_size` ReLU networks on the same rows. With `normalize`, the last hidden layer has an RMS norm."""

    def __init__(self, ensemble_size: int, sizes: Sequence[int], *, normalize: bool) -> None:
        super().__init__()
        self.ensemble_size, self.sizes, self.normalize = ensemble_size, list(sizes), normalize
        count = sum(ensemble_size * (fan_in + 1) * fan_out for fan_in, fan_out in pairwise(sizes))
        self.flat = nn.Parameter(torch.empty(count), requires_grad=False)
        for weight, bias in self.split_layers(self.flat):
            bound = weight.shape[1] ** -0.5
            weight.uniform_(-bound, bound)
            bias.uniform_(-bound, bound)
        self._backprop: Backprop | None = None

    def split_layers(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Views of a vector shaped like `self.flat`: a (members, in, out) weight and a (members, 1, out) bias each."""
        shapes = [(rows, fan_out) for fan_in, fan_out in pairwise(self.sizes) for rows in (fan_in, 1)]
        chunks = flat.detach().split([self.ensemble_size * rows * columns for rows, columns in shapes])
        views = [chunk.view(self.ensemble_size, *shape) for chunk, shape in zip(chunks, shapes, strict=True)]
        return list(zip(views[0::2], views[1::2], strict=True))

    @property
    def backprop(self) -> Backprop:
        if self._backprop is None:
            with torch.inference_mode(False):
                self._backprop = Backprop(self)
        return self._backprop

    def forward(self, rows: Tensor) -> Tensor:
        return self.backprop.forward(rows)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self._backprop = None
        return super()._apply(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_backprop": None}


class Backprop:
    """Runs a StackedMLP forwards and backwards."""

    def __init__(self, network: StackedMLP) -> None:
        self.weights, self._normalize = network.flat.detach(), network.normalize
        self.gradient = torch.zeros_like(self.weights)
        self._layers, self._gradients = network.split_layers(self.weights), network.split_layers(self.gradient)
        self._width = network.sizes[-2]

    def forward(self, x: Tensor) -> Tensor:
        """(rows, in) to (members, rows, out)."""
        self._inputs = []
        for layers_left, (weight, bias) in zip(range(len(self._layers))[::-1], self._layers, strict=True):
            self._inputs.append(x)
            x = _matmul(x, weight).add_(bias)
            if layers_left == 1 and self._normalize:
                self._gain = self._width**0.5 / torch.linalg.vector_norm(x, dim=-1, keepdim=True).add_(1e-6)
                self._normalized = x.mul_(self._gain)
                x = x.relu()
            elif layers_left:
                x.relu_()
        return x

    def backward(self, g: Tensor, *, to_weights: bool, to_inputs: bool) -> Tensor:
        """Backpropagate `g` through the last `forward`: into `self.gradient`, and to the rows, which is returned."""
        for depth in reversed(range(len(self._layers))):
            x, weight = self._inputs[depth], self._layers[depth][0]
            if to_weights:
                _matmul(x.mT, g, out=self._gradients[depth][0])
                torch.sum(g, 1, keepdim=True, out=self._gradients[depth][1])
            if depth or to_inputs:
                g = g * weight.mT if weight.shape[2] == 1 else _matmul(g, weight.mT)
            if depth:
                g = _relu_backward(g, x, 0)
            if depth == len(self._layers) - 1 and self._normalize:
                along = (g * self._normalized).sum(-1, keepdim=True)
                g.addcmul_(self._normalized, along, value=-1 / self._width).mul_(self._gain)
        return g.sum(0) if to_inputs else g


def _matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    if not left.is_cpu:
        return torch.matmul(left, right, out=out)
    # NumPy's BLAS uses AVX-512 on AMD processors, where torch's does not.
    return torch.from_numpy(np.matmul(left.numpy(), right.numpy(), out=None if out is None else out.numpy()))
