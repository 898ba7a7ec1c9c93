"""Soft Q-learning for Discrete, MultiDiscrete and MultiBinary actions: π = softmax(Q / α), with no actor.

Q is a shared column plus one term for each entry of the action, so the softmax factorises and its cost grows with
the sum of the entries' sizes rather than their product.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sb3_maxent.common.docstrings import append_parameters
from sb3_maxent.common.spaces import get_category_counts, to_executed_actions
from sb3_maxent.common.stacked_mlp import StackedMLP
from sb3_maxent.solvers.policy import SoftPolicy
from sb3_maxent.solvers.soft_solver import Minibatch, SoftSolver

_TARGET_ENTROPY_FRACTION = 0.4
_CLONING_WEIGHT = 150.0


class BoltzmannPolicy(SoftPolicy):
    padding: Tensor

    def _build(self, feature_count: int) -> StackedMLP:
        counts = torch.as_tensor(get_category_counts(self.action_space))
        self.largest_entropy = counts.log().sum().item()
        unused = torch.arange(int(counts.max())) >= counts[:, None]
        self.register_buffer("padding", unused * -1e9, persistent=False)
        return StackedMLP(2, [feature_count, *self.net_arch, 1 + unused.numel()], normalize=True)

    def compute_choice_values(self, critic_output: Tensor) -> Tensor:
        """(..., entries, choices)"""
        return critic_output[..., 1:].unflatten(-1, self.padding.shape) + self.padding

    def _logits(self, features: Tensor) -> Tensor:
        return self.compute_choice_values(self.critic.forward(features).mean(0)) / self.log_temperature.exp()

    def act(self, features: Tensor, deterministic: bool) -> Tensor:
        logits = self._logits(features)
        return (logits if deterministic else logits - torch.empty_like(logits).exponential_().log_()).argmax(-1)

    def compute_greedy_value(self, features: Tensor) -> Tensor:
        output = self.critic.forward(features).mean(0)
        return output[:, 0] + self.compute_choice_values(output).amax(-1).sum(-1)

    def log_density(self, features: Tensor, stored_actions: Tensor) -> Tensor:
        return self._logits(features).log_softmax(-1).gather(-1, stored_actions.long()[..., None]).sum((1, 2))

    def to_env_units(self, stored_actions: np.ndarray) -> np.ndarray:
        return to_executed_actions(stored_actions, self.action_space)


@append_parameters(SoftSolver)
class SoftQ(SoftSolver):
    """Soft Q-learning (Haarnoja et al. 2017), for discrete actions: `SoftQ("MlpPolicy", env).learn(steps)`."""

    policy: BoltzmannPolicy
    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(
        ["MlpPolicy", "CnnPolicy", "MultiInputPolicy"], BoltzmannPolicy
    )
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)

    def _compute_entropy_deficit(self, entropy: float) -> float:
        return 1 - entropy / max(_TARGET_ENTROPY_FRACTION * self.policy.largest_entropy, 1e-6)

    def _update(self, batch: Minibatch, expert_row_count: int) -> tuple[Tensor, Tensor]:
        policy, temperature = self.policy, self._temperature
        following = policy.critic_target.forward(batch.next_features)
        soft_maxima = (policy.compute_choice_values(following) / temperature).logsumexp(-1).sum(-1)
        # Entropy counts from its target, so that a high temperature does not become a bonus for staying alive.
        soft_maxima -= _TARGET_ENTROPY_FRACTION * policy.largest_entropy
        targets = batch.rewards.addcmul(batch.discounts, following[..., 0].add(soft_maxima, alpha=temperature).mean(0))

        output = policy.critic.forward(batch.features)
        values = policy.compute_choice_values(output)
        chosen = torch.zeros_like(values[0]).scatter_(-1, batch.actions.long()[..., None], 1.0)
        errors = (output[..., 0] + (values * chosen).sum((2, 3)) - targets)[..., None]
        by_choice = errors[..., None] * chosen
        probabilities = (values.mean(0) / temperature).softmax(-1)
        if expert_row_count:
            expert_rows = slice(-expert_row_count, None)
            by_choice[:, expert_rows] += (probabilities[expert_rows] - chosen[expert_rows]) * (
                _CLONING_WEIGHT * errors.abs().mean()
            )
        input_gradient = self._step_critic(torch.cat([errors, by_choice.flatten(2)], dim=2))
        return torch.special.entr(probabilities).sum() / len(targets), input_gradient
