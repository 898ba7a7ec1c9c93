"""The exact gradient step, for linear and neural rewards."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from sb3_maxent.algorithms.likelihood.summary import MAX_FEATURES, WeightSummary, check_feature_names
from sb3_maxent.algorithms.tabular.inference import fit_posterior_mode
from sb3_maxent.algorithms.tabular.likelihood import EpisodeLikelihood, load_routes
from sb3_maxent.algorithms.tabular.mdp import TabularMDP
from sb3_maxent.algorithms.tabular.solve import log_likelihood, soft_value_iteration
from sb3_maxent.common.envs import get_time_limit, resolve_env
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.threads import limit_threads


class TabularMaxEntIRL:
    """Maximum causal entropy IRL (Ziebart 2010), or with `model=` deep MaxEnt (Wulfmeier et al. 2015).

    :param mdp: a TabularMDP, or a toy-text env
    :param demos: anything that `load_demonstrations` takes, or the expert's D[s, a] as an array
    :param features: (states, k), or (states, actions, k); by default each state has its own reward
    :param feature_names: a name for each of `features`, for `summarize_weights`
    :param model: a torch module from (..., k) features to one number each; it is trained in place
    :param learning_rate: Adam's; by default 0.1, or 0.01 with `model`
    :param weight_decay: the weight of |w|²/2, against the log-likelihood of one episode
    """

    def __init__(
        self,
        mdp: Any,
        demos: Any,
        *,
        features: Any = None,
        feature_names: Sequence[str] | None = None,
        model: nn.Module | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.0,
    ) -> None:
        env = None if isinstance(mdp, TabularMDP) else resolve_env(mdp)
        self.mdp: TabularMDP = (
            mdp if env is None else TabularMDP.from_env(env, gamma=1.0 if get_time_limit(env) else 0.99)
        )
        shape = self.mdp.n_states, self.mdp.n_actions
        self._likelihood: EpisodeLikelihood | None = None
        if isinstance(demos, np.ndarray) and demos.shape == shape:
            self._evaluate: Any = partial(log_likelihood, self.mdp, expert_visits=demos)
        else:
            likelihood = EpisodeLikelihood(self.mdp, load_routes(demos, self.mdp, env))
            self.mdp, self._evaluate, self._likelihood = likelihood.mdp, likelihood.evaluate, likelihood
        if features is not None and np.shape(features)[:-1] not in (shape[:1], shape):
            raise ValueError(f"`features` has shape {np.shape(features)}. Give ({shape[0]}, k) or {(*shape, 'k')}.")
        self.features = np.eye(shape[0]) if features is None and model is not None else features
        self.model = _LinearTable(shape[0] if features is None else np.shape(features)[-1]) if model is None else model
        self.learning_rate = learning_rate or (0.1 if model is None else 0.01)
        self.weight_decay = weight_decay
        self._names = check_feature_names(feature_names, shape[0] if features is None else np.shape(features)[-1])
        self._parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._optimizer = Adam(self._parameters)
        self.log_likelihoods: list[float] = []

    def _table(self, features: Any) -> torch.Tensor:
        if features is None:
            return self.model(None)
        return self.model(torch.as_tensor(features, dtype=self._parameters[0].dtype)).reshape(np.shape(features)[:-1])

    def gradient(self) -> tuple[float, list[torch.Tensor]]:
        """L, and its gradient with respect to each of the model's parameters."""
        table = self._table(self.features)
        value, by_entry = self._evaluate(table.detach().numpy())
        upstream = torch.as_tensor(by_entry if table.ndim == 2 else by_entry.sum(axis=1), dtype=table.dtype)
        return value, list(torch.autograd.grad(table, self._parameters, upstream, materialize_grads=True))

    def learn(self, iterations: int = 200) -> TabularMaxEntIRL:
        with limit_threads():
            for remaining in range(iterations, 0, -1):
                value, ascent = self.gradient()
                descent = [self.weight_decay * p.detach() - g for p, g in zip(self._parameters, ascent, strict=True)]
                # The rate decays over the second half, so that the last iterate has converged.
                learning_rate = self.learning_rate * min(1.0, 2 * remaining / iterations)
                self._optimizer.step(self._parameters, descent, learning_rate)
                self.log_likelihoods.append(value)
        return self

    def summarize_weights(self) -> WeightSummary:
        """The weights with standard errors and 95% intervals. It first completes the fit, by Newton's method."""
        if self._likelihood is None or not isinstance(self.model, _LinearTable):
            raise ValueError(
                "Standard errors need a linear reward and episodes. Leave out `model`, and pass the episodes."
            )
        if len(self._names) > MAX_FEATURES:
            raise ValueError(
                f"There are {len(self._names):,} weights, and the limit is {MAX_FEATURES:,}. Pass fewer `features`."
            )
        table = np.eye(self.mdp.n_states) if self.features is None else np.asarray(self.features, np.float64)
        table = table.reshape(self.mdp.n_states, -1, table.shape[-1])
        std = table.std(axis=(0, 1))
        scales, weights = (
            np.where(std > 1e-9 * np.abs(table).max(axis=(0, 1)), std, 1),
            self.model.weight.detach().numpy(),
        )
        features = np.broadcast_to(table / scales, (self.mdp.n_states, self.mdp.n_actions, len(scales)))
        fit = fit_posterior_mode(self._likelihood, features, weights * scales, self.weight_decay / scales**2)
        weights[:] = fit.weights / scales
        return fit.summarize(self._names, scales)

    def reward_for(self, features: Any) -> np.ndarray:
        """The learned reward on another world's features."""
        return self._table(features).detach().numpy().astype(np.float64)

    @property
    def reward(self) -> np.ndarray:
        """r[s], or r[s, a] if the features have an action axis."""
        return self.reward_for(self.features)

    @property
    def policy(self) -> np.ndarray:
        return soft_value_iteration(self.mdp, self.reward).policy


class _LinearTable(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(size, dtype=torch.float64))

    def forward(self, features: torch.Tensor | None) -> torch.Tensor:
        """None stands for one-hot states, whose matrix would be quadratic in size."""
        return self.weight if features is None else features @ self.weight
