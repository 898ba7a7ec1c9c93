"""Apprenticeship learning by feature matching (Abbeel and Ng 2004), in its projection and max-margin forms."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_maxent.algorithms.baselines.base import Baseline, LinearTrainer
from sb3_maxent.algorithms.trainer import Problem
from sb3_maxent.common.arrays import get_batch_size, take
from sb3_maxent.common.extras import require
from sb3_maxent.common.state_dict import as_tensors, copy_state_dict
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.module import RewardModule


def project(point: np.ndarray, new: np.ndarray, expert: np.ndarray) -> np.ndarray:
    """The point nearest to μ_E on the segment from `point` to `new`."""
    step = new - point
    return point + step * np.clip(step @ (expert - point) / (step @ step), 0, 1) if step.any() else point


def compute_mixture_weights(policies: np.ndarray, expert: np.ndarray) -> np.ndarray:
    """The λ on the simplex that minimises |μ_E - Σ λ_i μ_i|.

    This is the dual of max_{|w| ≤ 1} min_i w·(μ_E - μ_i): the residual is the margin times the best w. With the
    row of ones, non-negative least squares solves it exactly up to a factor (Lawson and Hanson's least distance).
    """
    gaps = (policies - expert).T
    system = np.vstack([gaps / (np.abs(gaps).max() or 1.0), np.ones(len(policies))])
    weights, _ = require("scipy.optimize", "baselines").nnls(system, np.eye(len(system))[-1])
    return weights / weights.sum()


class ApprenticeshipTrainer(LinearTrainer):
    name = "apprenticeship"

    def __init__(self, problem: Problem, form: str) -> None:
        if form not in ("projection", "max-margin"):
            raise ValueError(f'`form` must be "projection" or "max-margin", not {form!r}.')
        require("scipy.optimize", "baselines")
        super().__init__(problem)
        self.variant = form
        self.memory |= {"sums": [], "policies": [], "weights": []}

    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        memory, expert = self.memory, self.compute_feature_sums(self.demos).mean(axis=0)
        memory["sums"].append(new := self.compute_feature_sums(episodes).mean(axis=0))
        memory["policies"].append(copy_state_dict(policy) if memory["policies"] else None)
        memory["mixture"] = compute_mixture_weights(np.stack(memory["sums"]), expert)
        if self.variant == "projection":
            memory["nearest"] = project(memory.get("nearest", new), new, expert)
        else:
            memory["nearest"] = memory["mixture"] @ np.stack(memory["sums"])
        memory["weights"].append(expert - memory["nearest"])
        memory["constant"] = self.set_weights(memory["weights"][-1])
        self.statistics["margin"] = float(np.linalg.norm(memory["weights"][-1]))

    def build_final_reward(self) -> RewardModule:
        """The last w is what is left unmatched, mostly noise. The final reward is the margin-weighted mean."""
        if not self.memory["weights"]:
            return self.current
        term = copy.deepcopy(self.term)
        return self.build_module(term, self.set_weights(np.mean(self.memory["weights"], axis=0), term))


class MixturePolicy:
    """Follows one of several policies for a whole episode. `predict` draws anew when `episode_start` is true."""

    def __init__(self, policies: list[Any], weights: np.ndarray, action_space: Any, seed: int | None) -> None:
        self.policies, self.weights = policies, weights
        self._actions, self._rng = copy.deepcopy(action_space), np.random.default_rng(seed)
        self._actions.seed(seed)

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> Any:
        """SB3's recurrent signature, on a batch of observations: `state` carries each env's draw."""
        count = get_batch_size(observation)
        drawn = self._rng.choice(len(self.weights), count, p=self.weights)
        if state is not None:
            drawn = np.where(False if episode_start is None else episode_start, drawn, state[0])
        actions = [
            self._actions.sample()
            if policy is None
            else policy.predict(take(observation, row), deterministic=deterministic)[0]
            for row, policy in enumerate(self.policies[choice] for choice in drawn)
        ]
        return np.stack(actions), (drawn,)


@dataclass(eq=False, repr=False, kw_only=True)
class Apprenticeship(Baseline):
    """Apprenticeship learning (Abbeel and Ng 2004). `.mixture` is the policy that matches the feature expectations.

    :param form: "projection" or "max-margin"
    """

    name = ApprenticeshipTrainer.name
    form: str = "projection"

    def _make_trainer(self, problem: Problem) -> ApprenticeshipTrainer:
        return ApprenticeshipTrainer(problem, self.form)

    @property
    def mixture(self) -> MixturePolicy:
        memory, policies = self.reward_trainer.memory, []
        if not memory["policies"]:
            raise RuntimeError("There is no mixture yet. Call learn() first, for at least one episode.")
        for weights in memory["policies"]:
            # The first round's policy is the random one, and has no weights.
            policies.append(weights and copy.deepcopy(self.agent.policy))
            if weights:
                policies[-1].load_state_dict(as_tensors(weights))
        return MixturePolicy(policies, memory["mixture"], self.env.action_space, self.seed)
