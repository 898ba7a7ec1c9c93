"""What the baselines share: feature sums over whole episodes, and a loop that goes in rounds."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_maxent.algorithms.base import RewardAlgorithm
from sb3_maxent.algorithms.callback import RewardLearningCallback
from sb3_maxent.algorithms.episodes import EpisodeCollector, Rollout
from sb3_maxent.algorithms.trainer import Problem, RewardTrainer, SolverState
from sb3_maxent.data.types import Transitions
from sb3_maxent.integrations.agents import make_agent
from sb3_maxent.rewards.features import RBF
from sb3_maxent.rewards.module import RewardModule, count_absorbed_steps
from sb3_maxent.rewards.options import RewardOptions

_ROUNDS = 20
_MIN_ROUND_STEPS = 200


def check_positive(name: str, value: float) -> float:
    if not value > 0:
        raise ValueError(f"`{name}` must be greater than 0, not {value}.")
    return value


class RoundTrainer(RewardTrainer):
    """Updates once a round, from the episodes that one frozen policy finished in it.

    `memory` holds all that a subclass keeps between rounds, as arrays and plain values, so that it checkpoints.
    """

    # After this fraction of the budget the reward is frozen, and the agent trains on the final reward.
    learning_fraction = 0.75

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.demos = [Transitions.of([demo]) for demo in problem.demos]
        self.memory: dict[str, Any] = {"rounds": 0, "constant": 0.0, "finished": False}
        self._collector = EpisodeCollector()
        self._assemble()

    def plan_rounds(self, total: int, step_count: int) -> int:
        """Take in the budget, and return how many of its steps should be random."""
        # Whole episodes, where they have one length, so that none straddles two policies.
        length = max(demo.size for demo in self.demos)
        self.round_steps = length * max(round(total / _ROUNDS / length), -(-_MIN_ROUND_STEPS // length))
        self.memory["last_step"] = self.round_steps * max(1, round(self.learning_fraction * total / self.round_steps))
        self.memory["finished"] = step_count >= self.memory["last_step"]
        self._assemble()
        return self.round_steps

    def update(self, rollout: Rollout, solver: SolverState) -> None:
        if self.memory["finished"]:
            return
        episodes = [steps for steps, _ in self._collector.add(rollout, longest=2 * self.round_steps)]
        if not episodes:
            return
        if not self.memory["rounds"]:
            self.fit_normalizer(Transitions.concatenate(episodes))
        self.memory["rounds"] += 1
        self.update_from_episodes(episodes, solver.policy)
        self.memory["finished"] = solver.step_count >= self.memory["last_step"]
        self._assemble()

    @abstractmethod
    def update_from_episodes(self, episodes: list[Transitions], policy: Any) -> None:
        """Step `self.term`, and `memory["constant"]`: each step's reward relative to the absorbing state's."""

    def _assemble(self) -> None:
        self.current = self.build_module(self.term, self.memory["constant"])
        if self.memory["finished"]:
            self.current = self.build_final_reward()

    def build_module(self, term: Any, constant: float) -> RewardModule:
        return RewardModule(self.preprocessor, [(1.0, term)], gamma=self.gamma, constant=constant)

    def build_final_reward(self) -> RewardModule:
        return self.current

    def discounts(self, episode: Transitions) -> np.ndarray:
        return self.gamma ** np.arange(episode.size)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"memory": self.memory}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.memory = state["memory"]
        self._assemble()


class LinearTrainer(RoundTrainer):
    """r = w·φ. The last feature marks the absorbing state that follows a termination."""

    def __init__(self, problem: Problem) -> None:
        if problem.options.model is not None:
            raise ValueError("This method's reward is linear in features. Pass `features`, not `model`.")
        super().__init__(replace(problem, options=replace(problem.options, features=problem.options.features or RBF())))

    def features(self, steps: Transitions) -> np.ndarray:
        """One row a step. A terminating step also carries the discounted time in the absorbing state."""
        own = self.term.prepare(self.preprocessor.compute_features(*steps)).astype(np.float64)
        return np.column_stack(
            [own, steps.done * count_absorbed_steps(self.gamma) * self._compute_absorbing_scale(own)]
        )

    def _compute_absorbing_scale(self, features: np.ndarray) -> float:
        # As long as a typical feature vector, or the other features would dominate it.
        return float(np.sqrt(features.shape[1]) / 2)

    def compute_feature_sums(self, episodes: Sequence[Transitions]) -> np.ndarray:
        """μ = Σ γ^t φ_t, one row an episode."""
        return np.stack([self.discounts(episode) @ self.features(episode) for episode in episodes])

    def set_weights(self, weights: np.ndarray, term: Any = None) -> float:
        """Load w into the term, and return the constant that gives the absorbing state a reward of 0.

        A positive scale changes no optimal policy; rescaling gives the demonstrations' steps a root mean square of 1.
        """
        features = self.features(self.expert.take(slice(None, None, max(1, self.expert.size // 1024))))[:, :-1]
        constant = -weights[-1] * self._compute_absorbing_scale(features)
        scale = np.sqrt(np.mean((features @ weights[:-1] + constant) ** 2))
        with torch.no_grad():
            (term or self.term).get_parameter("weight").copy_(torch.from_numpy(weights[:-1] / (scale or 1.0)))
        return float(constant / (scale or 1.0))


class Baseline(RewardAlgorithm):
    """The tuned solver collects a round with its policy frozen, the reward steps, and the solver then trains."""

    @abstractmethod
    def _make_trainer(self, problem: Problem) -> RoundTrainer: ...

    def _make_callback_and_agent(self) -> tuple[RewardLearningCallback, Any]:
        gamma = self._reconcile_config({"gamma": self.gamma}, {"gamma": None})["gamma"]
        options = RewardOptions(**self._get_reward_options())
        callback = RewardLearningCallback(self.demos, options, self._make_trainer, seed=self.seed)
        callback.refreshes_buffer = False
        return callback, make_agent(
            None, self.env, seed=self.seed, device=self.device, verbose=self.verbose, gamma=gamma
        )

    @property
    def reward_trainer(self) -> Any:
        return self.callback.reward_trainer

    def _make_schedule(self, total: int) -> list[BaseCallback]:
        random_steps = self.reward_trainer.plan_rounds(total, self.agent.num_timesteps)
        rollout_steps = -(-self.reward_trainer.round_steps // self.agent.n_envs)
        self.agent.train_freq = TrainFreq(rollout_steps, TrainFrequencyUnit.STEP)
        # SB3 acts at random below this count, and trains only above it.
        self.agent.learning_starts = random_steps - 0.5
        return []
