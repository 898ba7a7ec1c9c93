"""The likelihood of `linear_fit.py` for any differentiable reward, by L-BFGS.

For a fixed policy Θ is linear in the reward's values, so the gradient passes through the temporal-difference solution.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from sb3_maxent.algorithms.likelihood.soft_q_model import ActionSet, SoftQModel
from sb3_maxent.common.optimizers import minimize_loss
from sb3_maxent.data.types import Transitions

_POLICY_ITERATIONS = 4
_STEPS_PER_ITERATION = 30


class NetworkFit:
    """
    :param bind_reward: takes transitions, and returns a function that computes their differentiable rewards
    :param inputs: which of "obs", "action" and "next_obs" the reward reads
    """

    def __init__(
        self, model: SoftQModel, bind_reward: Callable[[Transitions], Callable[[], Tensor]], inputs: Sequence[str]
    ) -> None:
        self.model, self._bind_reward, self._inputs = model, bind_reward, inputs

    def run(self, parameters: Sequence[Tensor] = (), prior_std: float = np.inf) -> None:
        """
        :param parameters: what to fit. Without any, this only solves for the soft-optimal policy.
        :param prior_std: the prior's standard deviation for the reward
        """
        model = self.model
        for iteration in range(_POLICY_ITERATIONS):
            backups = self._evaluate_policy()
            if model.select_penalties(backups):
                self._evaluate_policy()
            if parameters:
                minimize_loss(self._make_loss(prior_std), parameters, _STEPS_PER_ITERATION)
                self._evaluate_policy()
            model.improve_policy(self.compute_action_values(model.successors), 1 / (1 + iteration / 3))
        self._evaluate_policy()

    @torch.no_grad()
    def _compute_rewards(self, steps: Transitions) -> np.ndarray:
        return self._bind_reward(steps)().numpy()[:, None]

    def _compute_direct_rewards(self, action_set: ActionSet) -> np.ndarray:
        if "next_obs" in self._inputs:
            return np.zeros((len(action_set.state_basis), 1))
        return action_set.apply(self._compute_rewards, reads_action="action" in self._inputs)[..., 0]

    def _evaluate_policy(self) -> np.ndarray:
        """Returns the one-step backups."""
        model = self.model
        model.build_operator()
        targets = model.discounts * (
            model.entropies + (model.policy * self._compute_direct_rewards(model.successors)).sum(axis=1)
        )
        if "next_obs" in self._inputs:
            targets += self._compute_rewards(model.steps)[:, 0]
        self._coefficients = model.solve(targets[:, None])
        return targets + model.next_products @ self._coefficients[: model.size, 0]

    def compute_action_values(self, action_set: ActionSet) -> np.ndarray:
        """Q at each candidate, up to a constant for each state."""
        return self.model.predict(action_set, self._coefficients)[..., 0] + self._compute_direct_rewards(action_set)

    def _make_loss(self, prior_std: float) -> Callable[[], Tensor]:
        """The negative log-posterior of a step, under the current policy."""
        model, expert = self.model, self.model.expert
        size, count = expert.candidates.offsets.shape
        arrays = (
            model.inverse[: model.size] @ model.products.T * model.row_weights,
            model.discounts,
            model.entropies,
            expert.candidates.offsets,
            expert.state_basis,
            expert.action_basis,
            model.expert_weights,
        )
        operator, discounts, entropies, offsets, state_basis, action_basis, expert_weights = (
            torch.from_numpy(array).float() for array in arrays
        )
        chosen, pairs = torch.from_numpy(expert.candidates.chosen), tuple(map(torch.from_numpy, model.pairs))
        steps, compute_direct_rewards = model.steps, None
        if "next_obs" not in self._inputs:
            # One sampled action at each successor stands for the policy's mean.
            steps = model.successors.take_transitions(np.arange(steps.size), model.sample_candidates(model.policy))
            if "action" in self._inputs:
                compute_direct_rewards = self._bind_reward(
                    expert.take_transitions(*np.indices((size, count)).reshape(2, -1))
                )
        compute_rewards = self._bind_reward(steps)

        def compute_loss() -> Tensor:
            rewards = compute_rewards()
            targets = (rewards if steps is model.steps else discounts * rewards) + discounts * entropies
            coefficients = torch.zeros(action_basis.shape[2], state_basis.shape[1]).index_put(pairs, operator @ targets)
            logits = offsets + (action_basis * (state_basis @ coefficients.T)[:, None]).sum(2)
            if compute_direct_rewards:
                logits = logits + compute_direct_rewards().reshape(size, count)
            losses = torch.nn.functional.cross_entropy(logits, chosen, reduction="none")
            return losses @ expert_weights / size + rewards.square().mean() / (2 * size * prior_std**2)

        return compute_loss
