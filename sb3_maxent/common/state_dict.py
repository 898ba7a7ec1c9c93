"""Copies of a module's weights."""

from typing import Any

import torch
from torch import Tensor, nn


def copy_state_dict(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.detach().cpu().clone() for name, tensor in module.state_dict().items()}


def as_tensors(state: dict[str, Any]) -> dict[str, Tensor]:
    """A state dict as read from a file, where its values are NumPy arrays."""
    return {name: torch.as_tensor(value) for name, value in state.items()}
