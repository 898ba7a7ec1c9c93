"""SCIRL (Klein et al. 2012): a margin classifier whose score θ·μ_E(s, a) is the expert's Q under r = θ·φ.

It needs no solver. The agent only trains on the finished reward.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.algorithms.baselines.base import Baseline, LinearTrainer, check_positive
from sb3_maxent.algorithms.episodes import Rollout
from sb3_maxent.algorithms.trainer import Problem, SolverState
from sb3_maxent.data.types import Transitions

_MAX_EXAMPLES = 4096
_ITERATIONS = 300


def compute_sums_to_go(features: np.ndarray, gamma: float, *, is_truncated: bool) -> np.ndarray:
    """μ_E(s_t, a_t) along one episode. After a time limit, the episode's mean feature stands in for the rest."""
    sums, rest = np.empty_like(features), features.mean(axis=0) / (1 - gamma) * is_truncated
    for step in reversed(range(len(features))):
        sums[step] = rest = features[step] + gamma * rest
    return sums


def fit_classifier(expectations: np.ndarray, actions: np.ndarray, regularization: float) -> np.ndarray:
    """Minimise mean_i [max_a (θ·μ(s_i, a) + 1[a ≠ a_i]) - θ·μ(s_i, a_i)] + λ|θ|²/2 by subgradient descent.

    `expectations` is μ[i, a, feature].
    """
    examples = np.arange(len(actions))
    gaps = expectations - expectations[examples, actions][:, None]
    margins = np.arange(gaps.shape[1]) != actions[:, None]
    weights, mean = np.zeros(gaps.shape[2]), np.zeros(gaps.shape[2])
    for step in range(1, _ITERATIONS + 1):
        worst = (gaps @ weights + margins).argmax(axis=1)
        weights -= (gaps[examples, worst].mean(axis=0) + regularization * weights) / (regularization * step)
        mean += (weights - mean) * 2 / (step + 1)
    return mean


class ClassificationTrainer(LinearTrainer):
    name = "structured-classification"

    def __init__(self, problem: Problem, regularization: float) -> None:
        if not isinstance(problem.action_space, spaces.Discrete):
            raise ValueError(
                f"Structured classification needs a Discrete action space, and the env has {problem.action_space}. "
                "Use another method, such as maxent."
            )
        if problem.demos[0].actions is None:
            raise ValueError(
                "Structured classification needs the expert's actions. Use another method, such as maxent."
            )
        super().__init__(problem)
        sums = []
        for demo in self.demos:
            fraction = min(demo.size, -(-_MAX_EXAMPLES // len(self.demos)))
            to_go = compute_sums_to_go(self.features(demo), self.gamma, is_truncated=not demo.done[-1])
            sums.append(to_go[self.rng.choice(demo.size, fraction, replace=False)])
        expert_sums = np.concatenate(sums)
        # Klein's rule: any other action wastes one step. All others are then alike, so one stands for them.
        expectations = np.stack([expert_sums, self.gamma * expert_sums], axis=1)
        self.memory["constant"] = self.set_weights(
            fit_classifier(
                expectations, np.zeros(len(expert_sums), int), check_positive("regularization", regularization)
            )
        )
        self._assemble()

    def update(self, rollout: Rollout, solver: SolverState) -> None:
        """The reward is finished."""

    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        """The reward is finished."""


@dataclass(eq=False, repr=False, kw_only=True)
class StructuredClassification(Baseline):
    """SCIRL (Klein et al. 2012), for Discrete actions.

    :param regularization: the weight λ of |θ|²/2
    """

    name = ClassificationTrainer.name
    regularization: float = 0.1

    def _make_trainer(self, problem: Problem) -> ClassificationTrainer:
        return ClassificationTrainer(problem, self.regularization)
