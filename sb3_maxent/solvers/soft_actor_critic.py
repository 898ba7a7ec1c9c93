"""Soft actor-critic (Haarnoja et al. 2018) for Box actions, tuned for small networks."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sb3_maxent.common.docstrings import append_parameters
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.spaces import from_unit_box
from sb3_maxent.common.stacked_mlp import StackedMLP
from sb3_maxent.solvers.policy import SoftPolicy
from sb3_maxent.solvers.soft_solver import Minibatch, SoftSolver

_LOG_STD_RANGE = (-6.0, 1.0)
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
# For each action dimension: the more there are, the less reliable is the critic's slope.
_CLONING_WEIGHT = 100.0
_CRITIC_STEPS_PER_ACTOR_STEP = 2


class ActionSample(NamedTuple):
    """A sample from the tanh-squashed Gaussian, and what its gradient needs."""

    action: Tensor
    log_density: Tensor
    deviation: Tensor
    tanh_slope: Tensor
    std_is_free: Tensor


def sample_action(actor_output: Tensor, noise: Tensor | None = None) -> ActionSample:
    mean, raw_log_std = actor_output.chunk(2, dim=-1)
    log_std = raw_log_std.clamp(*_LOG_STD_RANGE)
    noise = torch.randn_like(log_std) if noise is None else noise
    deviation = log_std.exp().mul_(noise)
    action = (mean + deviation).tanh_()
    slope = 1.000001 - action * action
    negative_log_prob = slope.log().add_(log_std).addcmul_(noise, noise, value=0.5).add_(_HALF_LOG_TWO_PI).sum(-1)
    return ActionSample(action, negative_log_prob.neg_(), deviation, slope, log_std == raw_log_std)


def compute_actor_gradient(sample: ActionSample, value_slope: Tensor, temperature: float) -> Tensor:
    """The gradient of Σ (α log π(a|s) - Q(s, a)) at the actor's output, given ∂Q/∂a."""
    by_mean = (sample.action * (2 * temperature)).addcmul_(value_slope, sample.tanh_slope, value=-1)
    by_log_std = (by_mean * sample.deviation).sub_(temperature).mul_(sample.std_is_free)
    return torch.cat([by_mean, by_log_std], dim=1)


class GaussianPolicy(SoftPolicy):
    action_space: spaces.Box

    def _build(self, feature_count: int) -> StackedMLP:
        self.action_size = math.prod(self.action_space.shape)
        self.actor = StackedMLP(1, [feature_count, *self.net_arch, 2 * self.action_size], normalize=False)
        self.actor_optimizer = Adam(self.actor.parameters())
        return StackedMLP(2, [feature_count + self.action_size, *self.net_arch, 1], normalize=True)

    def act(self, features: Tensor, deterministic: bool) -> Tensor:
        mean, log_std = self.actor.forward(features)[0].chunk(2, dim=-1)
        if deterministic:
            return mean.tanh()
        return log_std.clamp(*_LOG_STD_RANGE).exp_().mul_(torch.randn_like(mean)).add_(mean).tanh_()

    def compute_greedy_value(self, features: Tensor) -> Tensor:
        return self.critic.forward(torch.cat([features, self.act(features, deterministic=True)], dim=1)).mean((0, 2))

    def log_density(self, features: Tensor, stored_actions: Tensor) -> Tensor:
        output = self.actor.forward(features)[0]
        mean, log_std = output.chunk(2, dim=-1)
        noise = (stored_actions.clamp(-0.999999, 0.999999).atanh() - mean) / log_std.clamp(*_LOG_STD_RANGE).exp()
        return sample_action(output, noise).log_density

    def to_env_units(self, stored_actions: np.ndarray) -> np.ndarray:
        return from_unit_box(stored_actions, self.action_space)


@append_parameters(SoftSolver)
class SoftActorCritic(SoftSolver):
    """Soft actor-critic (Haarnoja et al. 2018), for Box actions: `SoftActorCritic("MlpPolicy", env).learn(steps)`."""

    policy: GaussianPolicy
    policy_aliases: ClassVar[dict[str, Any]] = dict.fromkeys(
        ["MlpPolicy", "CnnPolicy", "MultiInputPolicy"], GaussianPolicy
    )
    action_spaces = (spaces.Box,)
    # A random policy that terminates early covers little of the range that a trained one reaches.
    refits_normalizer = True

    def _compute_entropy_deficit(self, entropy: float) -> float:
        return -1 - entropy / self.policy.action_size

    def _update(self, batch: Minibatch, expert_row_count: int) -> tuple[Tensor, Tensor]:
        policy = self.policy
        following = sample_action(policy.actor.forward(batch.next_features)[0])
        values = policy.critic_target.forward(torch.cat([batch.next_features, following.action], dim=1)).amin((0, 2))
        targets = batch.rewards.addcmul(batch.discounts, values.sub_(following.log_density * self._temperature))
        errors = policy.critic.forward(torch.cat([batch.features, batch.actions], dim=1)).sub_(targets[:, None])
        input_gradient = self._step_critic(errors)
        if self._n_updates % _CRITIC_STEPS_PER_ACTOR_STEP == 0:
            self._step_actor(batch, expert_row_count)
        return -following.log_density.mean(), input_gradient

    def _step_actor(self, batch: Minibatch, expert_row_count: int) -> None:
        actor, critic, size = self.policy.actor.backprop, self.policy.critic.backprop, self.policy.action_size
        output = actor.forward(batch.features)[0]
        sample = sample_action(output)
        values = critic.forward(torch.cat([batch.features, sample.action], dim=1))
        is_lower = (values == values.amin(0)).float()
        value_slope = critic.backward(is_lower, to_weights=False, to_inputs=True)[:, -size:]
        gradient = compute_actor_gradient(sample, value_slope, self._temperature)
        if expert_row_count:
            # Scaled by the critic's slope, so that the balance does not depend on the reward's units.
            expert_rows, weight = (
                (slice(-expert_row_count, None), slice(size)),
                _CLONING_WEIGHT * size * value_slope.abs().mean(),
            )
            gradient[expert_rows] += (output[expert_rows].tanh() - batch.actions[expert_rows]) * weight
        actor.backward(gradient[None], to_weights=True, to_inputs=False)
        self.policy.actor_optimizer.step([actor.weights], [actor.gradient], self._learning_rate)
