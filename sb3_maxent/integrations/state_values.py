"""Read an agent's state-value function."""

from typing import Any

import numpy as np
import torch
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from torch import Tensor

from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.vec_envs import normalize_observations
from sb3_maxent.solvers.soft_solver import SoftSolver


def predict_values(model: Any, observations: Batch) -> np.ndarray:
    """The critic's values of the deterministic policy, with `observations` and the result in env units."""
    normalizer = model.get_vec_normalize_env()
    with torch.no_grad():
        values = _evaluate_critic(model, normalize_observations(model, observations))
    return normalizer.unnormalize_reward(values.cpu().numpy()) if normalizer else values.cpu().numpy()


def _evaluate_critic(model: Any, observations: Batch) -> Tensor:
    policy = model.policy
    if isinstance(model, SoftSolver):
        return policy.compute_greedy_value(policy.features(observations))
    policy.set_training_mode(False)
    tensors = policy.obs_to_tensor(observations)[0]
    if hasattr(policy, "q_net"):
        return policy.q_net(tensors).amax(1)
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(tensors).mean(1).amax(1)
    if hasattr(policy, "lstm_actor"):
        row_count = len(next(iter(tensors.values())) if isinstance(tensors, dict) else tensors)
        layer_count, _, width = policy.lstm_hidden_state_shape
        state = torch.zeros(layer_count, row_count, width, device=policy.device)
        return policy.predict_values(tensors, (state, state), torch.ones(row_count, device=policy.device))[:, 0]
    if isinstance(model, OnPolicyAlgorithm):
        return policy.predict_values(tensors)[:, 0]
    values = policy.critic(tensors, policy(tensors, deterministic=True))
    # TQC returns one tensor of quantiles, and the others a tuple of columns.
    return (values.flatten(1) if isinstance(values, Tensor) else torch.cat(values, dim=1)).mean(1)
