"""Relative-entropy IRL (Boularias et al. 2011): the distribution nearest to a baseline policy's that matches the
expert's feature sums to within ε. It needs no solver, only the baseline's episodes: here the uniform policy's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_maxent.algorithms.baselines.base import Baseline, LinearTrainer
from sb3_maxent.algorithms.importance import compute_effective_sample_size, compute_importance_weights
from sb3_maxent.algorithms.trainer import Problem
from sb3_maxent.data.types import Transitions

_ITERATIONS = 500


def fit_weights(sums: np.ndarray, expert: np.ndarray, slack: np.ndarray | float) -> np.ndarray:
    """Ascend μ_E - Σ_j u_j f_j - ε sign(θ), with u = softmax(θ·f).

    The ε term is applied as a proximal step, which lets a weight rest at exactly 0.
    """
    rate = 1 / max(np.square(sums - expert).sum(axis=1).max(), 1e-12)
    weights = np.zeros_like(expert)
    for _ in range(_ITERATIONS):
        weights += rate * (expert - compute_importance_weights(sums @ weights, 0.0) @ sums)
        weights = np.sign(weights) * np.maximum(np.abs(weights) - rate * slack, 0)
    return weights


def compute_hoeffding_slack(
    ranges: np.ndarray, demonstrations: int, horizon: int, gamma: float, confidence: float
) -> np.ndarray:
    return ranges * np.sqrt(-np.log(1 - confidence) / (2 * demonstrations)) * (1 - gamma ** (horizon + 1)) / (1 - gamma)


class RelativeEntropyTrainer(LinearTrainer):
    name = "relative-entropy"

    learning_fraction = 0.4

    def __init__(self, problem: Problem, confidence: float) -> None:
        super().__init__(problem)
        self._confidence = confidence

    def plan_rounds(self, total: int, step_count: int) -> int:
        """The baseline policy runs first. The remaining steps train an agent on the finished reward."""
        super().plan_rounds(total, step_count)
        return self.memory["last_step"]

    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        memory = self.memory
        memory["sums"] = np.concatenate(
            [*([memory["sums"]] if "sums" in memory else []), self.compute_feature_sums(episodes)]
        )
        features = self.features(Transitions.concatenate([self.expert.sample(1024, self.rng), *episodes]))
        ranges = np.ptp(features, axis=0)
        ranges[-1] *= 1 - self.gamma
        slack = compute_hoeffding_slack(
            ranges, len(self.demos), max(d.size for d in self.demos), self.gamma, self._confidence
        )
        weights = fit_weights(memory["sums"], self.compute_feature_sums(self.demos).mean(axis=0), slack)
        memory["constant"] = self.set_weights(weights)
        self.statistics["effective_sample_size"] = compute_effective_sample_size(
            compute_importance_weights(memory["sums"] @ weights, 0.0)
        )


@dataclass(eq=False, repr=False, kw_only=True)
class RelativeEntropy(Baseline):
    """Relative-entropy IRL (Boularias et al. 2011), from the uniform policy's episodes.

    :param confidence: δ in Hoeffding's bound on the feature sums; a larger one allows a larger mismatch
    """

    name = RelativeEntropyTrainer.name
    confidence: float = 0.01

    def _make_trainer(self, problem: Problem) -> RelativeEntropyTrainer:
        return RelativeEntropyTrainer(problem, self.confidence)
