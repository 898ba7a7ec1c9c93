"""Least squares with a small ReLU network."""

import numpy as np
import torch
from torch import Tensor

from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.stacked_mlp import Backprop, StackedMLP

_BATCH = 128
_LEARNING_RATE = 3e-3
_INPUT_PENALTY = 0.5


def fit_regression(
    layers: list[Tensor], inputs: np.ndarray, targets: np.ndarray, steps: int, rng: np.random.Generator
) -> None:
    """Fit `layers` in place: a (1, in, out) weight and a (1, 1, out) bias for each, in turn."""
    with torch.random.fork_rng([]):
        network = StackedMLP(1, [inputs.shape[1], *(weight.shape[2] for weight in layers[::2])], normalize=False)
    backprop, optimizer = Backprop(network), Adam(network.parameters())
    input_weights = network.split_layers(backprop.weights)[0][0]
    with torch.inference_mode():
        torch.cat([layer.flatten() for layer in layers], out=backprop.weights)
        for left in range(steps, 0, -1):
            rows = rng.integers(len(inputs), size=_BATCH)
            errors = backprop.forward(torch.from_numpy(inputs[rows])).sub_(torch.from_numpy(targets[rows]))
            backprop.backward(errors, to_weights=True, to_inputs=False)
            learning_rate = _LEARNING_RATE * min(1.0, 3 * left / steps)
            optimizer.step([backprop.weights], [backprop.gradient], learning_rate)
            _shrink_inputs(input_weights, learning_rate)
    for layer, fitted in zip(layers, backprop.weights.split([layer.numel() for layer in layers]), strict=True):
        layer.detach().copy_(fitted.view_as(layer))


def _shrink_inputs(weights: Tensor, learning_rate: float) -> None:
    """The proximal step of a group lasso on each input's weights.

    From a few episodes, a network would otherwise recognise each by its irrelevant inputs, and not generalise.
    """
    norms = torch.linalg.vector_norm(weights, dim=2, keepdim=True).add_(1e-9)
    weights.mul_((1 - _INPUT_PENALTY * learning_rate / norms).clamp_(min=0))
