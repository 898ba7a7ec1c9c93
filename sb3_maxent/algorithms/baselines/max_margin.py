"""Maximum margin planning (Ratliff et al. 2006), and a variant of it with a neural reward.

Both descend  E_π*[Σ γ^t r] - E_expert[Σ γ^t r] + λ|w|²/2,  where π* is optimal for r + l, and the loss l is a bounded
distance to the nearest demonstrated step. l is only ever given to the solver: it is no part of the reward.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sb3_maxent.algorithms.baselines.base import Baseline, LinearTrainer, RoundTrainer, check_positive
from sb3_maxent.algorithms.trainer import Problem
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.state_dict import as_tensors, copy_state_dict
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.models import BOUND, Trainable
from sb3_maxent.rewards.module import RewardModule, count_absorbed_steps

_LOSS_SCALE = 0.1
_ANCHORS = 256
_NEURAL_STEPS_PER_ROUND = 20
_MAX_AVERAGED = 10


def compute_subgradient(
    weights: np.ndarray, solved: np.ndarray, expert: np.ndarray, regularization: float
) -> np.ndarray:
    """`solved` and `expert` are the feature expectations of π* and of the demonstrations."""
    return solved - expert + regularization * weights


def compute_margin_objective(
    term: Trainable, rows: torch.Tensor, signed_discounts: torch.Tensor, regularization: float
) -> torch.Tensor:
    """The objective for any model. A row's discount is positive if π* took it, and negative if the expert did."""
    values = term.outputs(rows)[0]
    # Past the bound the reward is clipped, so nothing is gained by pushing further.
    values = torch.where(signed_discounts > 0, values.clamp(min=-BOUND), values.clamp(max=BOUND))
    return values @ signed_discounts + regularization / 2 * sum(p.square().sum() for p in term.parameters())


class _LossAugmented(RoundTrainer):
    loss_scale = _LOSS_SCALE

    def compute_solver_reward(self, *steps: Any) -> np.ndarray:
        if "anchors" not in self.memory or self.memory["finished"]:
            return super().compute_solver_reward(*steps)
        rows, anchors = self.preprocessor.compute_features(*steps).transformed, self.memory["anchors"]
        nearest = ((anchors**2).sum(axis=1) - 2 * rows @ anchors.T).min(axis=1) + (rows**2).sum(axis=1)
        return super().compute_solver_reward(*steps) + self.loss_scale * (
            1 - np.exp(-np.maximum(nearest, 0) / rows.shape[1])
        )

    def _sample_anchors(self) -> None:
        if "anchors" not in self.memory:
            self.memory["anchors"] = self.preprocessor.compute_features(
                *self.expert.sample(_ANCHORS, self.rng)
            ).transformed


class MaxMarginTrainer(_LossAugmented, LinearTrainer):
    name = "max-margin"

    def __init__(self, problem: Problem, regularization: float) -> None:
        super().__init__(problem)
        self._regularization = check_positive("regularization", regularization)
        # The weights are proportional to 1 / λ and are then normalised, so the loss grows by λ relative to them.
        self.loss_scale = _LOSS_SCALE * regularization

    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        self._sample_anchors()
        memory, count = self.memory, self.memory["rounds"]
        solved, expert = (self.compute_feature_sums(source).mean(axis=0) for source in (episodes, self.demos))
        weights = memory.get("weights", np.zeros_like(expert))
        # The step 1 / (λt) suits a λ-strongly convex objective.
        memory["weights"] = weights - compute_subgradient(weights, solved, expert, self._regularization) / (
            self._regularization * count
        )
        memory["sum"] = memory.get("sum", 0) + memory["weights"]
        memory["constant"] = self.set_weights(memory["weights"])
        self.statistics["feature_gap"] = float(np.linalg.norm(solved - expert))

    def build_final_reward(self) -> RewardModule:
        """A subgradient step may raise the objective, so the mean of the iterates is kept."""
        if "sum" not in self.memory:
            return self.current
        term = copy.deepcopy(self.term)
        return self.build_module(term, self.set_weights(self.memory["sum"], term))


class NeuralMarginTrainer(_LossAugmented):
    name = "neural"

    def __init__(self, problem: Problem, regularization: float) -> None:
        super().__init__(problem)
        self._regularization, self._optimizer = regularization, Adam(self.term.parameters())
        self.memory |= {"iterates": [], "constants": []}

    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        self._sample_anchors()
        expert_batch = [self.demos[k] for k in self.rng.permutation(len(self.demos))[:10]]
        steps, discounts = (
            Transitions.concatenate(episodes + expert_batch),
            self._compute_signed_discounts(episodes, expert_batch),
        )
        rows = torch.from_numpy(self.term.prepare(self.preprocessor.compute_features(*steps)))
        parameters = list(self.term.parameters())
        for _ in range(_NEURAL_STEPS_PER_ROUND):
            objective = compute_margin_objective(
                self.term, rows, torch.from_numpy(discounts).float(), self._regularization
            )
            self._optimizer.descend(objective, parameters, 1e-3)
        # The absorbing state's reward is one more parameter, and the constant is its negative.
        absorbed_gap = discounts @ steps.done * count_absorbed_steps(self.gamma)
        self.memory["constant"] = float(np.clip(self.memory["constant"] + 4 * absorbed_gap, -BOUND, BOUND))
        self.memory["iterates"].append(copy_state_dict(self.term))
        self.memory["constants"].append(self.memory["constant"])
        self.statistics["objective"] = objective.item()

    def _compute_signed_discounts(
        self, solved: Sequence[Transitions], expert_batch: Sequence[Transitions]
    ) -> np.ndarray:
        sides = ((solved, 1 / len(solved)), (expert_batch, -1 / len(expert_batch)))
        return (1 - self.gamma) * np.concatenate(
            [fraction * self.discounts(e) for source, fraction in sides for e in source]
        )

    def build_final_reward(self) -> RewardModule:
        iterates = self.memory["iterates"]
        if not iterates:
            return self.current
        chosen = [as_tensors(iterate) for iterate in iterates[:: -(-len(iterates) // _MAX_AVERAGED)]]
        return self.build_module(self.term.average_iterates(chosen), np.mean(self.memory["constants"]))


@dataclass(eq=False, repr=False, kw_only=True)
class MaxMargin(Baseline):
    """Maximum margin planning (Ratliff et al. 2006), with a linear reward.

    :param regularization: the weight λ of |w|²/2; a larger one gives the margin more weight in the solver
    """

    name = MaxMarginTrainer.name
    regularization: float = 1.0

    def _make_trainer(self, problem: Problem) -> MaxMarginTrainer:
        return MaxMarginTrainer(problem, self.regularization)


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralMaxMargin(Baseline):
    """The objective of maximum margin planning (Ratliff et al. 2006), with a neural reward.

    :param regularization: the weight decay of the network
    """

    name = NeuralMarginTrainer.name
    regularization: float = 0.01

    def _make_trainer(self, problem: Problem) -> NeuralMarginTrainer:
        return NeuralMarginTrainer(problem, self.regularization)
