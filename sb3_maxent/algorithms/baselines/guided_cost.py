"""Guided cost learning (Finn et al. 2016): deep MaxEnt, with importance weights over all past samplers.

    loss = -mean_demo R(τ) + log mean_j exp(R(τ_j)) / mean_k q_k(τ_j)

The demonstrations join the samples, with a fitted Gaussian or categorical as their sampler.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sb3_maxent.algorithms.baselines.base import Baseline, RoundTrainer
from sb3_maxent.algorithms.importance import compute_effective_sample_size
from sb3_maxent.algorithms.trainer import Problem
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.scaler import Scaler, asinh_transform
from sb3_maxent.common.spaces import compute_log_volume, get_category_counts
from sb3_maxent.common.state_dict import as_tensors, copy_state_dict
from sb3_maxent.data.replay import to_stored_actions
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.models import BOUND

_STEPS_PER_ROUND = 25
_EPISODES_PER_SIDE = 5
_CURVATURE_WEIGHT = 1.0
_SAMPLER_FEATURES = 128


def log_weights(returns: Tensor, log_densities: Tensor) -> Tensor:
    """log z_j exp R(τ_j). `log_densities[j, k]` is log q_k(τ_j), and 1 / z_j is the mean of q_k over samplers."""
    return returns - log_densities.logsumexp(dim=1) + np.log(log_densities.shape[1])


def compute_guided_cost_loss(demo_returns: Tensor, sample_returns: Tensor, log_densities: Tensor) -> Tensor:
    return (
        log_weights(sample_returns, log_densities).logsumexp(dim=0) - np.log(len(sample_returns)) - demo_returns.mean()
    )


class FittedSampler:
    """The expert as a sampler: a Gaussian or a categorical, by ridge regression on random features of the state."""

    def __init__(self, expert: Transitions, problem: Problem) -> None:
        rng, self._space = np.random.default_rng(0), problem.action_space
        self._observations, steps = Encoder(problem.observation_space), expert.sample(4096, rng)
        self._scaler, size = Scaler(self._observations.kinds()), self._observations.size
        self._scaler.fit(self._observations(steps.state))
        self._projection = (
            rng.normal(size=(size, _SAMPLER_FEATURES)) / np.sqrt(size),
            rng.normal(size=_SAMPLER_FEATURES),
        )
        features, targets = self._features(steps), self._targets(steps)
        self._weights = np.linalg.solve(features.T @ features + np.eye(_SAMPLER_FEATURES), features.T @ targets)
        self._variance = np.square(features @ self._weights - targets).mean(axis=0) + 1e-3

    def _features(self, steps: Transitions) -> np.ndarray:
        return np.tanh(
            asinh_transform(self._scaler(self._observations(steps.state))) @ self._projection[0] + self._projection[1]
        )

    def _targets(self, steps: Transitions) -> np.ndarray:
        actions, counts = to_stored_actions(steps.action, self._space), get_category_counts(self._space)
        return actions if counts is None else Encoder(spaces.MultiDiscrete(counts))(actions)

    def log_density(self, steps: Transitions) -> float:
        predicted, targets = self._features(steps) @ self._weights, self._targets(steps)
        if isinstance(self._space, spaces.Box):
            return float(
                -0.5 * ((predicted - targets) ** 2 / self._variance + np.log(2 * np.pi * self._variance)).sum()
            )
        counts = np.asarray(get_category_counts(self._space))
        scores = predicted.clip(0.01, 1)
        totals = np.add.reduceat(scores, np.cumsum(counts) - counts, axis=1)
        return float((targets * np.log(scores)).sum() - np.log(totals).sum())


class GuidedCostTrainer(RoundTrainer):
    name = "guided-cost"

    def __init__(self, problem: Problem) -> None:
        if problem.demos[0].actions is None:
            raise ValueError("Guided cost learning needs the expert's actions. Use another method, such as maxent.")
        super().__init__(problem)
        self._constant = torch.zeros((), requires_grad=True)
        self._parameters = [*self.term.parameters(), self._constant]
        self._optimizer = Adam(self._parameters)
        self.memory |= {"samples": [], "policies": []}
        self._expert_sampler = FittedSampler(self.expert, problem)
        self._densities: dict[tuple[int, int], float] = {}

    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        memory = self.memory
        memory["samples"] += [list(episode) for episode in episodes]
        if memory["rounds"] > 1:
            memory["policies"].append(copy_state_dict(policy))
        pool = self.demos + [Transitions(*sample) for sample in memory["samples"]]
        self._constant.data.fill_(memory["constant"])
        policies = [copy.deepcopy(policy) for _ in memory["policies"]]
        for sampler, weights in zip(policies, memory["policies"], strict=True):
            sampler.load_state_dict(as_tensors(weights))
        for _ in range(_STEPS_PER_ROUND):
            expert_rows = self.rng.permutation(len(self.demos))[:_EPISODES_PER_SIDE]
            chosen = [
                *expert_rows,
                *len(self.demos) + self.rng.permutation(len(memory["samples"]))[:_EPISODES_PER_SIDE],
            ]
            densities = torch.tensor([self._log_densities(index, pool[index], policies) for index in chosen])
            self._step([pool[index] for index in chosen], len(expert_rows), densities)
        memory["constant"] = self._constant.item()

    def _step(self, episodes: list[Transitions], expert_rows: int, log_densities: Tensor) -> None:
        steps = Transitions.concatenate(episodes)
        rows = torch.from_numpy(self.term.prepare(self.preprocessor.compute_features(*steps)))
        values = (self.term.outputs(rows)[0].clamp(-BOUND, BOUND) + self._constant).split([e.size for e in episodes])
        returns = torch.stack([value.sum() for value in values])
        # The paper's regulariser: the cost should change at a locally constant rate.
        curvature = torch.cat([value.diff(n=2) for value in values]).square().sum() / len(values)
        loss = compute_guided_cost_loss(returns[:expert_rows], returns, log_densities) + _CURVATURE_WEIGHT * curvature
        self._optimizer.descend(loss, self._parameters, 1e-3)
        weights = log_weights(returns.detach(), log_densities).softmax(dim=0)
        self.statistics["effective_sample_size"] = compute_effective_sample_size(weights.numpy())

    def _log_densities(self, index: int, episode: Transitions, policies: list[Any]) -> list[float]:
        """log q_k(τ) relative to the uniform policy, which is the first round's. The dynamics cancel."""
        space = self.problem.action_space
        actions = to_stored_actions(episode.action, space)
        for number, policy in enumerate([None, *policies]):
            if (index, number) in self._densities:
                continue
            if policy is None:
                density = self._expert_sampler.log_density(episode)
            else:
                stored = torch.as_tensor(actions, dtype=torch.float32, device=policy.device)
                density = policy.log_density(policy.features(episode.state), stored).sum().item()
            self._densities[index, number] = density + episode.size * compute_log_volume(space)
        return [0.0, *(self._densities[index, number] for number in range(len(policies) + 1))]


@dataclass(eq=False, repr=False, kw_only=True)
class GuidedCost(Baseline):
    """Guided cost learning (Finn et al. 2016)."""

    name = GuidedCostTrainer.name

    def _make_trainer(self, problem: Problem) -> GuidedCostTrainer:
        return GuidedCostTrainer(problem)
