"""The trainer of the regularised objective (docs/method.md).

At geometric intervals of env steps it keeps a sample of the solver's visitation, and refits the reward against all
those samples. Early mistakes so keep their weight, and the reward keeps a slope for a new agent.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sb3_maxent.algorithms.episodes import Rollout
from sb3_maxent.algorithms.likelihood.summary import REGULARIZED, WeightSummary
from sb3_maxent.algorithms.likelihood.trainer import check_linear
from sb3_maxent.algorithms.maxent.additive import fit_additive
from sb3_maxent.algorithms.maxent.assembly import Samples, add_goal, normalize_score, shift_score
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.algorithms.maxent.convergence import check_convergence
from sb3_maxent.algorithms.maxent.losses import compute_absorbed_mass, compute_likelihood_loss
from sb3_maxent.algorithms.maxent.optimizer import RewardOptimizer
from sb3_maxent.algorithms.maxent.outliers import find_outliers
from sb3_maxent.algorithms.maxent.partition import PartitionEstimator, Visitation, compute_capacity
from sb3_maxent.algorithms.maxent.shaping import (
    add_shaping,
    fit_action_distance,
    fit_value_term,
    make_action_distance,
    make_value_term,
)
from sb3_maxent.algorithms.maxent.terminations import classify_terminations
from sb3_maxent.algorithms.trainer import Problem, RewardTrainer, SolverState
from sb3_maxent.common.arrays import Batch, concatenate_batches, get_batch_size, take, to_device
from sb3_maxent.common.state_dict import as_tensors, copy_state_dict
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.data.weighting import WeightedSteps
from sb3_maxent.rewards.features import Linear
from sb3_maxent.rewards.models import ActionDistance, Convolutional, MLPEnsemble, PiecewiseLinear, StateNetwork
from sb3_maxent.rewards.module import RewardModule, count_absorbed_steps
from sb3_maxent.rewards.relations import Relation, RelationColumns, list_references
from sb3_maxent.rewards.reward import Reward, make_non_finite_error
from sb3_maxent.rewards.serialization import build_module, describe_module

_FIRST_FIT_STEP = 128
_RANDOM_EPISODES, _MAX_RANDOM_STEPS = 5, 1000
_REFIT_SPACING, _FINAL_REFIT_SPACING = 1.3, 1.05
_STAGE_ROWS, _STAGE_TERMINATIONS, _MAX_STAGES = 256, 32, 64
# The network penalises whatever the solver does to exploit the additive model.
_MIN_SOLVER_NETWORK_WEIGHT = 0.5
_NEGLIGIBLE_WEIGHT = 0.02
# The softplus underflows to 0, which is the value of a failure.
_MIN_STEP_REWARD = 1e-12
_UNTRAINED_STAGES = 3
_BATCH, _TERMINAL_BATCH, _BATCHES_AT_ONCE = 64, 16, 4
_SHAPING_ROWS, _MIN_SHAPING_UPDATES, _MAX_SHAPING_UPDATES = 8192, 100, 5000
# Bounds the memory of the encoded rows, with thousands of columns.
_MAX_SHAPING_VALUES = 1 << 23
_ENV_STEPS_PER_UPDATE, _MAX_UPDATES = 8, 256


def count_random_steps(demos: Sequence[Trajectory]) -> int:
    """How many of the solver's first steps stand for a random policy."""
    step_count = _RANDOM_EPISODES * sum(map(len, demos)) // len(demos)
    return min(max(step_count, _FIRST_FIT_STEP), _MAX_RANDOM_STEPS)


class MaxEntTrainer(RewardTrainer):
    name = "maxent"
    round_steps = 32

    def __init__(
        self,
        problem: Problem,
        estimator: PartitionEstimator,
        config: MaxEntConfig,
        *,
        replaces_likelihood: bool = False,
    ) -> None:
        """:param replaces_likelihood: whether the problem has a likelihood, which could not be fitted"""
        super().__init__(problem)
        self._replaces_likelihood = replaces_likelihood
        self.estimator, self.needs_log_densities, self._config = estimator, estimator.needs_log_densities, config
        self.variant = type(estimator).__name__
        inputs = self.preprocessor.inputs
        # Only a CNN repays moving each batch to a GPU.
        device = problem.device if inputs.images else "cpu"
        self.preprocessor.to(device)
        learning_rate = config.reward_learning_rate or (1e-2 if isinstance(self.term, Linear) else 1e-3)
        self._optimizers = [
            RewardOptimizer(self.term.to(device), gradient_penalty=config.gradient_penalty, learning_rate=learning_rate)
        ]
        if self.expert.done.any() and (size := len(inputs.observation.names)):
            images = inputs.observation.images
            with self.fork_torch_rng():
                term = Convolutional(size, images) if images else MLPEnsemble([size, 32])
            self._optimizers.append(
                RewardOptimizer(term.to(device), gradient_penalty=1.0, learning_rate=config.terminal_learning_rate)
            )
        if is_default := problem.options.is_default_model:
            self.preprocessor.scaler.set_references(list_references(self._shift_relations(), len(inputs.names)))
            self.fit_normalizer()
        self._stage_rows = min(_STAGE_ROWS, max(_BATCH, compute_capacity(self.expert) // _MAX_STAGES))
        self._stages: list[Visitation] = []
        self._progress: dict[str, Any] = {"steps": 0, "fitted_steps": 0, "updates": 0, "reward_sum": 0.0, "history": []}
        self._progress |= {
            "terminations": 0,
            "outliers": None if is_default and problem.episode_weights is None else [],
        }
        self.current = RewardModule(self.preprocessor, [(1.0, self.term)], gamma=self.gamma)
        self._task_reward = self._final_reward = self.current

    def update(self, rollout: Rollout, solver: SolverState) -> None:
        progress = self._progress
        self.estimator.add(rollout, self.rng)
        progress["steps"] += rollout.steps.size
        progress["terminations"] += int(rollout.steps.done.sum())
        progress["reward_sum"] += float(_compute_step_rewards(self._task_reward, rollout.steps).sum())
        if progress["outliers"] is None and progress["steps"] >= count_random_steps(self.problem.demos):
            self._detect_outliers(solver)
        if progress["steps"] >= max(
            progress["fitted_steps"] + _FIRST_FIT_STEP, _REFIT_SPACING * progress["fitted_steps"]
        ):
            self._refit(solver)

    def finish(self, solver: SolverState) -> None:
        if self._progress["steps"] >= max(_FIRST_FIT_STEP, _FINAL_REFIT_SPACING * self._progress["fitted_steps"]):
            self._refit(solver)
        if self._stages:
            self._fit_shaping(solver, _SHAPING_ROWS, min(_MAX_SHAPING_UPDATES, self._progress["steps"] // 2))

    def resume(self, solver: SolverState) -> None:
        if not self._progress["fitted_steps"]:
            self.finish(solver)

    @property
    def has_converged(self) -> bool:
        episode_length = self.weighted_expert.mean_length
        return check_convergence(
            self._progress["history"], self._progress["fitted_steps"], episode_length, len(self.preprocessor.names)
        )

    def build_final_reward(self) -> RewardModule:
        return self._final_reward

    def export_reward(self, steps: int) -> Reward:
        reward = super().export_reward(steps)
        # Without its note, the command and the report would show a regularised fit's weights as if they were estimates.
        if self.preprocessor.features and self._replaces_likelihood:
            reward.weight_summary = self.summarize_weights().to_list()
        return reward

    def summarize_weights(self) -> WeightSummary:
        check_linear(self.term)
        ((factor, term),), preprocessor = self._final_reward.weighted_terms, self.preprocessor
        names, std = check_linear(term).name_features(preprocessor.names, preprocessor.scaler.std.numpy(force=True))
        return WeightSummary.from_estimates(names, factor * term.get_tensors(std).weight / std, REGULARIZED)

    def _sample(self, row_count: int, temperature: float) -> Visitation | None:
        return self.estimator.sample(
            row_count, _STAGE_TERMINATIONS, lambda rows: self.compute_solver_reward(*rows) / temperature, self.rng
        )

    @cached_property
    def _columns(self) -> RelationColumns:
        return RelationColumns(self.preprocessor.inputs.observation, self.problem.demos)

    def _detect_outliers(self, solver: SolverState) -> None:
        row_count = min(_MAX_RANDOM_STEPS, compute_capacity(self.expert, 0.1))
        if (random := self._sample(row_count, solver.temperature)) is None:
            return
        self._set_outliers(find_outliers(self._columns, self.problem.demos, random.steps))
        if self.outlier_episodes:
            print(
                f"Demonstrations {self.outlier_episodes} (numbered from 0) resemble a random policy more than they do "
                "the others, and get no weight. To decide this yourself, pass `episode_weights`."
            )

    def _set_outliers(self, outliers: list[int]) -> None:
        self._progress["outliers"] = self.outlier_episodes = outliers
        if outliers:
            weights = np.isin(np.arange(len(self.problem.demos)), outliers, invert=True).astype(float)
            self.weighted_expert = WeightedSteps(self.expert, list(map(len, self.problem.demos)), weights)

    def _refit(self, solver: SolverState) -> None:
        progress, stage = self._progress, self._sample(self._stage_rows, solver.temperature)
        if stage is None:
            return
        if not progress["updates"]:
            self.fit_normalizer(stage.steps)
        self._stages.append(stage)
        policy = Transitions.concatenate([stage.steps for stage in self._stages])
        termination_type, expert_mass, policy_mass = self._classify_terminations()
        goal_count = int(expert_mass * policy.size) if termination_type == "goal" else 0
        samples = Samples(
            self._sample_expert(policy.size, goal_count),
            self.weighted_expert.sample_starts(self._stage_rows, self.rng),
            policy,
        )
        step_count = progress["steps"] - progress["fitted_steps"]
        before = [_compute_step_rewards(self._task_reward, steps) for steps in samples]
        self._train_networks(samples, min(_MAX_UPDATES, step_count // _ENV_STEPS_PER_UPDATE))
        survival_gap = policy_mass / (1 - policy_mass) - expert_mass / (1 - expert_mass)
        self._task_reward, self.current = (
            self._assemble(score, samples, termination_type, survival_gap) for score in self._fit_scores(samples)
        )
        self._fit_shaping(solver, policy.size, _MIN_SHAPING_UPDATES)
        after = [_compute_step_rewards(self._task_reward, steps) for steps in samples]
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = np.corrcoef(np.concatenate(before), np.concatenate(after))[0, 1]
            level = (progress["reward_sum"] / step_count - before[2].min()) / (before[0].mean() - before[2].min())
        excess_rate = progress["terminations"] / step_count - self.weighted_expert.termination_rate
        failures = (termination_type == "failure") * excess_rate / (1 - self.gamma)
        progress["history"].append(np.nan_to_num([correlation, level, failures], posinf=0, neginf=0).tolist())
        progress |= {"fitted_steps": progress["steps"], "reward_sum": 0.0, "terminations": 0}
        self.statistics |= self.estimator.statistics() | {
            "updates": progress["updates"],
            "expert_advantage": float(after[0].mean() - after[2].mean()),
            "reward_correlation": progress["history"][-1][0],
            "policy_progress": progress["history"][-1][1],
        }

    def _classify_terminations(self) -> tuple[str, float, float]:
        """Their type, and the fractions of their time that the expert and the solver spend in the absorbing state."""
        rates = [self.weighted_expert.termination_rate, *(stage.termination_rate for stage in self._stages)]
        expert_mass, *masses = (compute_absorbed_mass(rate, count_absorbed_steps(self.gamma)) for rate in rates)
        fraction, ratio = self.weighted_expert.terminated_fraction, self._config.survival_ratio
        return classify_terminations(fraction, expert_mass, masses, ratio), expert_mass, float(np.mean(masses))

    def _sample_expert(self, row_count: int, goal_count: int) -> Transitions:
        """After a goal, the expert stays at its terminal observation."""
        steps = self.weighted_expert.sample(row_count - goal_count, self.rng)
        if not goal_count:
            return steps
        goals = self.weighted_expert.sample_terminations(goal_count, self.rng)
        goals = goals._replace(state=self.preprocessor.get_terminal_observations(*goals))
        return Transitions.concatenate([steps, goals])

    def _fit_shaping(self, solver: SolverState, row_count: int, update_count: int) -> None:
        previous, self._final_reward = self._final_reward, self._task_reward
        row_count = min(row_count, max(_BATCH, _MAX_SHAPING_VALUES // len(self.preprocessor.names)))
        if not self.problem.options.is_default_model or not (visited := self._sample(row_count, solver.temperature)):
            return
        expert = self.weighted_expert.sample(row_count, self.rng)
        explored = Transitions.concatenate([stage.steps for stage in self._stages[:_UNTRAINED_STAGES]])
        fitted: dict[type, Any] = {type(term): term for term in previous.shaping}
        can_fail = self.current.termination_type == "failure" or self.current.terminal_reward is not None
        with self.fork_torch_rng():
            distance = fitted.get(ActionDistance) or make_action_distance(self.preprocessor)
            value = fitted.get(StateNetwork) or make_value_term(self.preprocessor) if can_fail else None
        if value:
            failures = [stage.terminations for stage in self._stages if stage.terminations is not None]
            steps = Transitions.concatenate([visited.steps, *(stage.steps for stage in self._stages), *failures])
            fit_value_term(value, self.current, expert, steps, solver.predict_values, update_count // 2, self.rng)
        if distance:
            sources = expert, visited.steps, explored
            fit_action_distance(distance, self.preprocessor, *sources, solver.predict, update_count, self.rng)
        # Without an additive model the network is the task reward already, and with goals it favours the demonstrated.
        is_additive = any(isinstance(term, PiecewiseLinear) for term in self._task_reward.terms)
        network = self.term if is_additive and not self._columns.relations else None
        self._final_reward = add_shaping(self._task_reward, distance, network, value, expert, explored, self._config)

    @property
    def _has_terminal_network(self) -> bool:
        return len(self._optimizers) > 1 and self.weighted_expert.termination_rate > 0

    def _train_networks(self, samples: Samples, update_count: int) -> None:
        preprocessor, rng = self.preprocessor, self.rng
        terminal_sources = self._collect_terminal_observations() if self._has_terminal_network else []
        for _ in range(max(1, update_count // _BATCHES_AT_ONCE)):
            batches = (source.sample(_BATCHES_AT_ONCE * _BATCH, rng) for source in (samples.expert, samples.policy))
            rows = [preprocessor.compute_features(*preprocessor.to_device(batch)) for batch in batches]
            loss = self._optimizers[0].run(_BATCHES_AT_ONCE, rows, rng)
            for optimizer in self._optimizers[1 : 1 + self._has_terminal_network]:
                size = _BATCHES_AT_ONCE * _TERMINAL_BATCH
                batches = (take(source, rng.integers(get_batch_size(source), size=size)) for source in terminal_sources)
                rows = [
                    preprocessor.compute_terminal_features(to_device(batch, preprocessor.device)) for batch in batches
                ]
                loss += optimizer.run(_BATCHES_AT_ONCE, rows, rng)
            if not math.isfinite(loss):
                raise make_non_finite_error()
            self._progress["updates"] += _BATCHES_AT_ONCE
        self.statistics["loss"] = loss

    def _collect_terminal_observations(self) -> list[Batch]:
        """Those around the expert's terminations; and those around the solver's, with as many of its other steps."""
        policy = [stage.steps.take(slice(_STAGE_TERMINATIONS)) for stage in self._stages]
        policy += [stage.terminations for stage in self._stages if stage.terminations is not None]
        sources = self.weighted_expert.sample_terminations(self._stage_rows, self.rng), Transitions.concatenate(policy)
        return [
            concatenate_batches([steps.state, self.preprocessor.get_terminal_observations(*steps)]) for steps in sources
        ]

    def _fit_scores(self, samples: Samples) -> list[RewardModule]:
        """Two mixes of the additive model and the network: for the task reward, and for the solver."""
        network = RewardModule(self.preprocessor, [(1.0, self.term)], gamma=self.gamma)
        columns = np.flatnonzero(np.array(self.preprocessor.inputs.kinds) == "number")
        if not (self.problem.options.is_default_model and len(columns)):
            return [network, network]
        sources = samples.expert, samples.policy
        expert, policy = (self.preprocessor.inputs(*steps) for steps in sources)
        term, constant = fit_additive(expert, policy, columns, self._config.sparsity, self._shift_relations())
        additive = network.replace(terms=[(1.0, term)], constant=constant)
        # The reward 0 has the loss 0.
        gains = [
            -compute_likelihood_loss(*(module.compute_in_chunks(*steps) for steps in sources))
            for module in (additive, network)
        ]
        explained = self.statistics["sparse_explained"] = float(max(0, gains[0]) / max(*gains, 1e-9))
        unexplained = (1 - explained) ** self._config.network_exponent
        return [
            network.replace(
                terms=[pair for pair in [(1 - weight, term), (weight, self.term)] if pair[0] > _NEGLIGIBLE_WEIGHT],
                constant=(1 - weight) * constant,
            )
            for weight in (unexplained, max(unexplained, _MIN_SOLVER_NETWORK_WEIGHT))
        ]

    def _shift_relations(self) -> list[Relation]:
        """The relations, on the columns of the last observation that the reward reads."""
        sources = self.preprocessor.inputs.sources
        offsets = [sources.index(name) for name in ("next_obs", "obs") if name in sources]
        return [relation.shift(offset) for offset in offsets[:1] for relation in self._columns.relations]

    def _assemble(
        self, score: RewardModule, samples: Samples, termination_type: str, survival_gap: float
    ) -> RewardModule:
        if self.problem.options.is_default_model:
            reward = normalize_score(score, samples, termination_type, survival_gap, self._config)
        else:
            reward = shift_score(score, samples)
        if termination_type == "goal":
            # The untrained solver's terminations are the evidence that some terminations are failures.
            early_rate = self._stages[:_UNTRAINED_STAGES][-1].termination_rate
            evidence = min(1.0, early_rate / self.weighted_expert.termination_rate)
            terminal_reward = self._optimizers[1].term if evidence and self._has_terminal_network else None
            goals = self.weighted_expert.sample_terminations(self._stage_rows, self.rng)
            reward = add_goal(reward, samples, terminal_reward, goals, self._config.goal_margin)
            reward.terminal_weight *= evidence
        if termination_type == "failure":
            reward = reward.replace(offset=_MIN_STEP_REWARD)
        return reward.replace(termination_type=termination_type)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "modules": [copy_state_dict(module) for module in self._list_modules()],
            "progress": self._progress,
            "stages": [[list(steps), ends and list(ends), rate] for steps, ends, rate in self._stages],
            "estimator": self.estimator.state_dict(),
            "reward": describe_module(self.build_final_reward()),
            "solver_reward": describe_module(self.current),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for module, weights in zip(self._list_modules(), state["modules"], strict=True):
            module.load_state_dict(as_tensors(weights))
        self._progress = state["progress"]
        if self._progress["outliers"]:
            self._set_outliers(self._progress["outliers"])
        self._stages = [
            Visitation(Transitions(*steps), ends and Transitions(*ends), rate) for steps, ends, rate in state["stages"]
        ]
        self.estimator.load_state_dict(state["estimator"])
        if state["reward"]:
            self._final_reward, self.current = (
                build_module({"gamma": self.gamma} | state[key], self.preprocessor, self.problem.options.model)
                for key in ("reward", "solver_reward")
            )
            self._task_reward = self._final_reward.replace(shaping=(), shaping_constant=0.0)

    def _list_modules(self) -> list[Any]:
        return [module for optimizer in self._optimizers for module in (optimizer.term, optimizer.optimizer)]


def _compute_step_rewards(reward: RewardModule, steps: Transitions) -> np.ndarray:
    return reward.replace(terminal_reward=None).compute_in_chunks(*steps)
