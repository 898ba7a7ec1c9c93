"""Adam through torch's fused kernel."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class Adam(nn.Module):
    """`torch.optim.Adam` less its bookkeeping, which costs more than a small network's step, and a second to import.

    The moments are buffers, so they move and save with the module that holds this one.
    """

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        super().__init__()
        for index, parameter in enumerate(parameters):
            self.register_buffer(f"mean{index}", torch.zeros_like(parameter))
            self.register_buffer(f"square{index}", torch.zeros_like(parameter))
            self.register_buffer(f"count{index}", torch.zeros((), device=parameter.device))

    def step(self, parameters: Sequence[Tensor], gradients: Sequence[Tensor], learning_rate: float) -> None:
        state: list = list(self._buffers.values())
        weights = [parameter.detach() for parameter in parameters]
        adam(
            weights, list(gradients), state[0::3], state[1::3], [], state[2::3],
            fused=True, amsgrad=False, beta1=0.9, beta2=0.999, lr=learning_rate, weight_decay=0.0, eps=1e-8,
            maximize=False,
        )  # fmt: skip

    def descend(self, loss: Tensor, parameters: Sequence[Tensor], learning_rate: float) -> None:
        gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        self.step(parameters, [gradient.contiguous() for gradient in gradients], learning_rate)


def minimize_loss(compute_loss: Callable[[], Tensor], parameters: Sequence[Tensor], iteration_count: int) -> None:
    """Run L-BFGS on a deterministic loss."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=iteration_count, history_size=20, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss.detach()

    optimizer.step(evaluate)
    optimizer.zero_grad()
