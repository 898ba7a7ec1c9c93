"""An agent's temperature and action densities, and the entropy bonus that makes an on-policy agent soft-optimal."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_maxent.common.spaces import compute_log_volume
from sb3_maxent.integrations.sb3 import get_last_observations
from sb3_maxent.solvers.soft_solver import SoftSolver

ON_POLICY_TEMPERATURE = 0.05


class EntropyAdapter:
    """Densities are relative to the uniform policy, so that they do not depend on the actions' units."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.on_policy = isinstance(model, OnPolicyAlgorithm)
        self.has_densities = self.on_policy or isinstance(model, SoftSolver) or hasattr(model, "log_ent_coef")
        squashed = not self.on_policy or model.policy.squash_output
        self._log_volume = compute_log_volume(model.action_space, squashed=squashed)
        # Noise beyond a Box's bounds is clipped away. Without a floor, widening it would raise the bonus without limit.
        is_box = isinstance(model.action_space, spaces.Box)
        self._floor = -float(np.prod(model.action_space.shape)) if is_box else -np.inf

    @property
    def temperature(self) -> float:
        model = self._model
        if isinstance(model, SoftSolver):
            return model.temperature
        if not hasattr(model, "log_ent_coef"):
            return ON_POLICY_TEMPERATURE if self.on_policy else 0.0
        return (model.ent_coef_tensor if model.log_ent_coef is None else model.log_ent_coef.exp()).item()

    @property
    def fixed_temperature(self) -> float | None:
        return self.temperature if self._get_log_temperature() is None else None

    def _get_log_temperature(self) -> torch.Tensor | None:
        model = self._model
        return model.policy.log_temperature if isinstance(model, SoftSolver) else getattr(model, "log_ent_coef", None)

    def raise_temperature(self, minimum: float) -> None:
        """Lift an automatically tuned temperature to `minimum`."""
        if minimum and (log_temperature := self._get_log_temperature()) is not None:
            log_temperature.data.clamp_(min=np.log(minimum))

    def compute_log_densities(self, step_locals: dict[str, Any]) -> np.ndarray:
        """Of the actions just taken, during `on_step`."""
        model = self._model
        if self.on_policy:
            return step_locals["log_probs"].cpu().numpy() + self._log_volume
        if model.num_timesteps - model.n_envs < model.learning_starts:
            return np.zeros(model.n_envs)
        actions = torch.as_tensor(step_locals["buffer_actions"], device=model.device).reshape(model.n_envs, -1)
        with torch.no_grad():
            if isinstance(model, SoftSolver):
                densities = model.policy.log_density(model.policy.features(get_last_observations(model)), actions)
            else:
                observations, _ = model.policy.obs_to_tensor(get_last_observations(model))
                mean, log_std, extras = model.actor.get_action_dist_params(observations)
                densities = model.actor.action_dist.proba_distribution(mean, log_std, **extras).log_prob(actions)
        return densities.cpu().numpy() + self._log_volume

    def add_entropy_bonus(self, rewards: np.ndarray, log_densities: np.ndarray) -> None:
        """r - α log π, in place. PPO's own `ent_coef` is a loss term that never enters the return."""
        bonus = -ON_POLICY_TEMPERATURE * np.maximum(log_densities, self._floor)
        normalizer = self._model.get_vec_normalize_env()
        if normalizer is not None and normalizer.norm_reward:
            # Until the reward is non-zero its running std is too, and dividing by it would make the bonus dominate.
            bonus /= max(1.0, np.sqrt(normalizer.ret_rms.var))
        rewards += bonus
