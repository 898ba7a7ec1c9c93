"""Gradient steps on one trainable term."""

from collections.abc import Sequence

import numpy as np
import torch

from sb3_maxent.algorithms.maxent.losses import compute_likelihood_loss
from sb3_maxent.common.arrays import as_array_like, get_array_module, sample_normal_like
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.rewards.models import Trainable
from sb3_maxent.rewards.preprocessing import FeatureBatch

_FINITE_DIFFERENCE_STEP = 0.1


class RewardOptimizer:
    """Minimises the likelihood loss plus `gradient_penalty` · |∇ₓr|², taken between expert and policy rows."""

    def __init__(self, term: Trainable, *, gradient_penalty: float, learning_rate: float) -> None:
        self.term, self.gradient_penalty, self.learning_rate = term.eval(), gradient_penalty, learning_rate
        self._parameters = [parameter for parameter in term.parameters() if parameter.requires_grad]
        self.optimizer = Adam(self._parameters)

    def run(self, steps: int, batches_by_source: Sequence[FeatureBatch], rng: np.random.Generator) -> float:
        """A step on each of `steps` batches of (expert, policy) rows. Returns the last loss."""
        expert_batch, policy_batch = (self.term.prepare(rows) for rows in batches_by_source)
        expert_batch, policy_batch = (rows.reshape(steps, -1, rows.shape[1]) for rows in (expert_batch, policy_batch))
        size, penalty_rows = expert_batch.shape[1], expert_batch.shape[1] // 2
        # A finite difference in a random direction estimates |∇ₓr|² without a second backward pass.
        mix = as_array_like(expert_batch, rng.random((steps, penalty_rows, 1), np.float32))
        interpolated = mix * expert_batch[:, :penalty_rows] + (1 - mix) * policy_batch[:, :penalty_rows]
        perturbed = interpolated + _FINITE_DIFFERENCE_STEP * sample_normal_like(interpolated, rng)
        batches = torch.as_tensor(
            get_array_module(expert_batch).concatenate([expert_batch, policy_batch, interpolated, perturbed], axis=1)
        )
        penalty_weight = self.gradient_penalty / _FINITE_DIFFERENCE_STEP**2
        with torch.enable_grad():
            for batch in batches:
                on_expert, on_policy, on_interpolated, on_perturbed = self.term.outputs(batch)[0].split(
                    [size, size, penalty_rows, penalty_rows]
                )
                loss = (
                    compute_likelihood_loss(on_expert, on_policy)
                    + penalty_weight * (on_interpolated - on_perturbed).square().mean()
                )
                self.optimizer.descend(loss, self._parameters, self.learning_rate)
        return loss.item()
