"""What every algorithm's reward trainer has in common."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from sb3_maxent.algorithms.episodes import Rollout
from sb3_maxent.common.arrays import Batch
from sb3_maxent.common.state_dict import as_tensors, copy_state_dict
from sb3_maxent.data.types import Trajectory, Transitions, compute_fingerprint
from sb3_maxent.data.weighting import WeightedSteps
from sb3_maxent.rewards.features import Linear
from sb3_maxent.rewards.module import RewardModule
from sb3_maxent.rewards.options import RewardOptions
from sb3_maxent.rewards.reward import Reward


@dataclass(frozen=True)
class Problem:
    demos: Sequence[Trajectory]
    observation_space: spaces.Space
    action_space: spaces.Space
    options: RewardOptions
    gamma: float = 0.99
    seed: int | None = None
    device: torch.device | str = "cpu"
    on_policy: bool = False
    # None if the solver tunes its temperature, and 0 for a solver without one.
    fixed_temperature: float | None = None
    # A stored state continues with the objective that it was trained on.
    stored_objective: str = ""
    # The user's, which are all positive; or None.
    episode_weights: np.ndarray | None = None
    # A stored state also continues with its encoding.
    detects_categories: bool = True


class SolverState(NamedTuple):
    """What a trainer may read from the solver during one update."""

    temperature: float
    step_count: int
    policy: Any
    # Deterministic actions for a batch of observations, both in env units.
    predict: Callable[[Batch], np.ndarray]
    predict_values: Callable[[Batch], np.ndarray]


class RewardTrainer(ABC):
    """Takes in a solver's rollouts and steps a reward. `current` is what the solver optimises now."""

    name: ClassVar[str]
    needs_log_densities = False
    round_steps = 1  # the minimum number of env steps between two updates
    variant = ""  # distinguishes settings whose saved states are incompatible
    solver_temperature = 0.0  # a solver that tunes its temperature is kept at or above this
    outlier_episodes: Sequence[int] = ()
    reward_version = 0  # counts the assignments to `current`

    def __init__(self, problem: Problem) -> None:
        if not 0 < problem.gamma < 1:
            raise ValueError(f"The agent's gamma is {problem.gamma}. Values need 0 < gamma < 1; use 0.99.")
        self.problem, self.gamma = problem, problem.gamma
        self.rng = np.random.default_rng(problem.seed)
        self.expert = Transitions.of(problem.demos)
        self.weighted_expert = WeightedSteps(self.expert, list(map(len, problem.demos)), problem.episode_weights)
        self.preprocessor = problem.options.build_preprocessor(
            problem.observation_space, problem.action_space, self.expert, detects_categories=problem.detects_categories
        )
        self.preprocessor.hides_terminal_observation = not all(
            demo.terminal_observation_known for demo in problem.demos
        )
        with self.fork_torch_rng():
            self.term = problem.options.build_term(self.preprocessor, self.expert)
        self.fit_normalizer()
        self.statistics: dict[str, float] = {}

    @property
    def current(self) -> RewardModule:
        """A trainer assigns to this after any change to the reward, since replay rewards are cached until then."""
        return self._current

    @current.setter
    def current(self, module: RewardModule) -> None:
        self._current, self.reward_version = module, self.reward_version + 1

    @contextmanager
    def fork_torch_rng(self) -> Iterator[None]:
        """Initialise networks from our seed, and leave the agent's random stream where it was."""
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(int(self.rng.integers(2**31)))
            yield

    def fit_normalizer(self, explored: Transitions | None = None) -> None:
        """Fix the input statistics. Demonstrations alone give no scale for what the expert holds constant."""
        rows = self.preprocessor.terminal_scaler.sample_size
        samples = [source.sample(rows, self.rng) for source in (self.expert, explored) if source is not None]
        self.preprocessor.fit(*samples)
        if isinstance(self.term, Linear):
            self.term.fit_basis(
                [self.preprocessor.compute_features(*sample).transformed for sample in samples], self.rng
            )

    @property
    def has_converged(self) -> bool:
        """Whether more env steps would change neither the reward nor the policy."""
        return False

    def compute_solver_reward(self, *steps: Any) -> np.ndarray:
        return self.current.compute_in_chunks(*steps)

    @abstractmethod
    def update(self, rollout: Rollout, solver: SolverState) -> None:
        """Learn from the solver's latest steps."""

    def finish(self, solver: SolverState) -> None:  # noqa: B027
        """Called as the agent's `learn` ends."""

    def resume(self, solver: SolverState) -> None:  # noqa: B027
        """Called after `load_state_dict`."""

    @abstractmethod
    def build_final_reward(self) -> RewardModule:
        """The reward that users get. It may share tensors with the trainer."""

    def export_reward(self, steps: int) -> Reward:
        """A frozen copy of the final reward."""
        module = self.build_final_reward()
        shared = {
            id(module.preprocessor.inputs): module.preprocessor.inputs,
            id(module.preprocessor.features): module.preprocessor.features,
        }
        return Reward(copy.deepcopy(module, shared).cpu().eval().requires_grad_(False), steps)

    @cached_property
    def expert_fingerprint(self) -> str:
        return compute_fingerprint(self.problem.demos)

    def state_dict(self) -> dict[str, Any]:
        return {
            "rng": self.rng.bit_generator.state,
            "preprocessor": copy_state_dict(self.preprocessor),
            "term": copy_state_dict(self.term),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.preprocessor.load_state_dict(as_tensors(state["preprocessor"]))
        self.term.load_state_dict(as_tensors(state["term"]))
