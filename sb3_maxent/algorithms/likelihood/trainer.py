"""Fits a reward of the user's own form by maximum likelihood, to demonstrations and any further transitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sb3_maxent.algorithms.episodes import Rollout
from sb3_maxent.algorithms.likelihood.linear_fit import LinearFit
from sb3_maxent.algorithms.likelihood.network_fit import NetworkFit
from sb3_maxent.algorithms.likelihood.soft_q_model import SoftQModel
from sb3_maxent.algorithms.likelihood.summary import (
    LogLikelihood,
    WeightSummary,
    assign_clusters,
    check_feature_names,
)
from sb3_maxent.algorithms.maxent.config import REGULARIZED_FIELDS, MaxEntConfig
from sb3_maxent.algorithms.maxent.partition import PartitionEstimator, Visitation, compute_capacity
from sb3_maxent.algorithms.trainer import Problem, RewardTrainer, SolverState
from sb3_maxent.common.temporary import override_attributes
from sb3_maxent.common.threads import limit_blas_threads, limit_threads
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.rewards.features import Linear
from sb3_maxent.rewards.module import RewardModule
from sb3_maxent.rewards.reward import Reward, make_non_finite_error

_FIRST_FIT_STEP, _FIT_SPACING = 2048, 3
# Rows of each source in a fit that only guides the solver, and in the final fit.
_INTERIM_ROWS, _FINAL_ROWS = 4096, 16_384
# A fit fails if it has under this fraction of the clone's gain over uniform, and trails by more than overfitting would.
_MIN_EXPLAINED_FRACTION, _CLONE_OVERFITTING_NATS = 0.5, 0.25
_SCORE_CANDIDATES, _EVALUATION_CANDIDATES = 48, 256
# In standard deviations of the demonstrated rewards.
_LINEAR_REWARD_RANGE = 5.0
# What a network costs for each candidate action, in linear features.
_NETWORK_FEATURE_COUNT = 256
CONSTANT = "(constant)"


class LikelihoodTrainer(RewardTrainer):
    """Refits at geometric intervals of env steps. Without an `estimator` it uses the demonstrations alone."""

    name = "likelihood"
    round_steps = 32

    def __init__(self, problem: Problem, estimator: PartitionEstimator | None, config: MaxEntConfig) -> None:
        super().__init__(problem)
        self.estimator, self._config = estimator, config
        if isinstance(self.term, Linear) and self.preprocessor.features:
            check_feature_names(self.preprocessor.names, len(self.preprocessor.names))
        if estimator:
            self.needs_log_densities, self.variant = estimator.needs_log_densities, type(estimator).__name__
        if not isinstance(self.term, Linear):
            self.term.eval().set_bounds()
        self.feature_count = len(self.term.weight) if isinstance(self.term, Linear) else _NETWORK_FEATURE_COUNT
        self.fit: Any = None
        self._progress: dict[str, Any] = {
            "steps": 0,
            "fitted_steps": 0,
            "reward_mean": 0.0,
            "reward_std": 1.0,
            "summary": None,
        }
        self._build_solver_reward()

    def check_config(self) -> None:
        unused = [*REGULARIZED_FIELDS, "terminal_learning_rate", "reward_learning_rate"]
        self._config.check_unused(unused, "a maximum-likelihood fit of `features` or `model`")

    def fit_demonstrations(self) -> bool:
        """Fit without rollouts. Returns whether finite, identifiable weights explain the actions."""
        with limit_blas_threads():
            model, cloning, uniform = self._refit(is_final=False)
        allowed_gap = max((1 - _MIN_EXPLAINED_FRACTION) * (cloning - uniform), _CLONE_OVERFITTING_NATS)
        if self.fit.model.is_expert_deterministic or cloning - model > allowed_gap:
            return False
        if not isinstance(self.term, Linear):
            return True
        # A built-in feature set spans the shaping terms too, and an arbitrary choice among them teaches poorly.
        is_identified = [row.identifiable for row in self.summarize_weights().values()]
        return any(is_identified) if self.preprocessor.features else all(is_identified)

    def update(self, rollout: Rollout, solver: SolverState) -> None:
        assert self.estimator is not None
        self.estimator.add(rollout, self.rng)
        self._progress["steps"] += rollout.steps.size
        if self._progress["steps"] >= max(_FIRST_FIT_STEP, _FIT_SPACING * self._progress["fitted_steps"]):
            self._refit(is_final=False)

    @property
    def has_converged(self) -> bool:
        """The weights rest mainly on the demonstrations, so this only waits for as many rollouts as a fit uses."""
        return self._progress["steps"] >= _FINAL_ROWS

    def finish(self, solver: SolverState | None = None) -> None:
        self._refit(is_final=True)

    def _refit(self, *, is_final: bool) -> LogLikelihood:
        """Returns the log-likelihood of a sample of the training steps."""
        is_linear, capacity = isinstance(self.term, Linear), compute_capacity(self.expert)
        max_rows = min(capacity, _FINAL_ROWS if is_final else _INTERIM_ROWS)
        rollouts = self._sample_rollouts(max_rows)
        # A network's cost is paid at every gradient step.
        row_count = self.expert.size if is_final and is_linear else min(self.expert.size, max_rows)
        rows = np.sort(self.rng.permutation(self.expert.size)[:row_count])
        spaces = self.problem.observation_space, self.problem.action_space
        expert, weights = self.expert.take(rows), self.weighted_expert.compute_step_weights()[rows]
        model = SoftQModel(*spaces, expert, rollouts, self.gamma, self.rng, self.feature_count, weights)
        if is_linear:
            clusters = assign_clusters([len(demo) for demo in self.problem.demos])[rows]
            self.fit = self._fit_linear(model, np.unique(clusters, return_inverse=True)[1])
        else:
            self.fit = NetworkFit(model, self._bind_reward, self.preprocessor.inputs.inputs)
            self.fit.run([tensor for tensor in self.term.parameters() if tensor.requires_grad], self._config.prior_std)
        rewards = self.build_final_reward().compute_in_chunks(*model.steps)
        if not np.isfinite(rewards).all():
            raise make_non_finite_error()
        # With terminations, a constant is part of the task.
        mean = 0.0 if model.steps.done.any() else np.average(rewards, weights=model.row_weights)
        std = np.sqrt(np.average((rewards - mean) ** 2, weights=model.row_weights))
        self._progress |= {
            "fitted_steps": max(1, self._progress["steps"]),
            "reward_mean": float(mean),
            "reward_std": float(std),
        }
        self._build_solver_reward()
        log_likelihood = _score_steps(self.fit, self.expert.sample(1024, self.rng), _SCORE_CANDIDATES)
        self.statistics["log_likelihood"] = log_likelihood.model
        if len(rewards) > row_count:
            self.statistics["expert_advantage"] = float(rewards[:row_count].mean() - rewards[row_count:].mean())
        return log_likelihood

    def _sample_rollouts(self, max_count: int) -> Transitions | None:
        def compute_score(steps: Transitions) -> np.ndarray:
            """The soft advantage, which is the reward plus shaping: log π, relative to the uniform policy."""
            self.fit = fit = self.fit or _solve_fixed_reward(self)
            log_densities, _ = fit.model.compute_log_densities(steps, fit.compute_action_values, _SCORE_CANDIDATES)
            return log_densities + fit.model.cloned.log_volume

        if self.estimator is None or not self._progress["steps"]:
            return None
        sample = self.estimator.sample(min(max_count, self._progress["steps"]), 1, compute_score, self.rng)
        self.statistics |= self.estimator.statistics()
        if sample is None:
            return None
        return Visitation(*sample).steps.take(slice(int(min(max_count, self.estimator.count_effective_steps()))))

    def _fit_linear(self, model: SoftQModel, clusters: np.ndarray) -> LinearFit:
        term, preprocessor = check_linear(self.term), self.preprocessor
        # Uncentred, so that the reward is w · φ itself.
        if preprocessor.features:
            preprocessor.scaler.mean.zero_()

        def featurize(steps: Transitions) -> np.ndarray:
            if not np.isfinite(features := term.prepare(preprocessor.compute_features(*steps))).all():
                raise make_non_finite_error()
            return features

        fit = LinearFit(model, featurize, preprocessor.inputs.inputs, self._config.prior_std)
        fit.run()
        weight, bias = (term.get_parameter(name).detach().numpy() for name in ("weight", "bias"))
        weight[:], bias[...] = (fit.weights / fit.scales)[:-1], fit.weights[-1]
        names, std = term.name_features(preprocessor.names, preprocessor.scaler.std.numpy())
        names = [*names, CONSTANT] if bias else names
        summary = fit.estimate_uncertainty(clusters).summarize(names, fit.scales * np.array([*std, 1.0]))
        self._progress["summary"] = summary.to_list()
        return fit

    def _bind_reward(self, steps: Transitions) -> Callable[[], torch.Tensor]:
        prepared = torch.from_numpy(self.term.prepare(self.preprocessor.compute_features(*steps)))

        def compute_rewards() -> torch.Tensor:
            if not (rewards := self.term.outputs(prepared)[0]).isfinite().all():
                raise make_non_finite_error()
            return rewards

        return compute_rewards

    def _build_solver_reward(self) -> None:
        """The solver gets the reward times its temperature, which leaves the soft-optimal policy unchanged."""
        self.solver_temperature = min(1 / max(1.0, self._progress["reward_std"]), self.problem.fixed_temperature or 1.0)
        constant = -self.solver_temperature * self._progress["reward_mean"]
        self.current = RewardModule(
            self.preprocessor, [(self.solver_temperature, self.term)], gamma=self.gamma, constant=constant
        )

    def compute_solver_reward(self, *steps: Any) -> np.ndarray:
        """Logarithmic far outside the demonstrated range, where a diverging episode would swamp the critic."""
        return _LINEAR_REWARD_RANGE * np.arcsinh(super().compute_solver_reward(*steps) / _LINEAR_REWARD_RANGE)

    def build_final_reward(self) -> RewardModule:
        return RewardModule(self.preprocessor, [(1.0, self.term)], gamma=self.gamma)

    def export_reward(self, steps: int) -> Reward:
        reward = super().export_reward(steps)
        reward.weight_summary = self._progress["summary"]
        return reward

    def summarize_weights(self) -> WeightSummary:
        check_linear(self.term)
        self.check_fitted()
        return WeightSummary.from_list(self._progress["summary"])

    def check_fitted(self) -> None:
        if not self._progress["fitted_steps"]:
            raise RuntimeError("There is no fit yet. Call learn() first.")

    def state_dict(self) -> dict[str, Any]:
        estimator = self.estimator and self.estimator.state_dict()
        return super().state_dict() | {"progress": self._progress, "estimator": estimator}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self.estimator:
            self.estimator.load_state_dict(state["estimator"])
        self._progress, self.fit = state["progress"], None
        self._build_solver_reward()


def check_linear(term: Any) -> Linear:
    if not isinstance(term, Linear):
        raise ValueError("A `model` has no named weights. Pass `features` for a linear reward.")
    return term


def compute_log_likelihood(trainer: RewardTrainer, demos: list[Trajectory]) -> LogLikelihood:
    """Of `demos`, under any trainer's final reward. Uses its own random numbers, so that it changes no later fit."""
    if demos[0].actions is None or trainer.expert.action is None:
        raise ValueError("The likelihood is that of the actions, and these demonstrations have none.")
    with limit_threads():
        fit = getattr(trainer, "fit", None) or _solve_fixed_reward(trainer)
        with override_attributes(fit.model, rng=np.random.default_rng(0)):
            return _score_steps(fit, Transitions.of(demos), _EVALUATION_CANDIDATES)


def _solve_fixed_reward(trainer: RewardTrainer) -> NetworkFit:
    problem, module, rng = trainer.problem, trainer.build_final_reward(), np.random.default_rng(0)
    rows = rng.permutation(trainer.expert.size)[: min(_FINAL_ROWS, compute_capacity(trainer.expert))]
    model = SoftQModel(
        problem.observation_space,
        problem.action_space,
        trainer.expert.take(rows),
        None,
        trainer.gamma,
        rng,
        _NETWORK_FEATURE_COUNT,
    )
    inputs = [*module.preprocessor.inputs.inputs, *["next_obs"] * (module.terminal_reward is not None)]
    fit = NetworkFit(model, lambda steps: lambda: torch.from_numpy(module.compute_in_chunks(*steps)), inputs)
    fit.run()
    return fit


def _score_steps(fit: Any, steps: Transitions, candidate_count: int) -> LogLikelihood:
    model, cloned = fit.model.compute_log_densities(steps, fit.compute_action_values, candidate_count)
    return LogLikelihood(float(model.mean()), float(cloned.mean()), -fit.model.cloned.log_volume)
