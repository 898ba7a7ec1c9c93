"""Maximum-entropy IRL from logged episodes alone."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from torch import nn

from sb3_maxent.algorithms.likelihood.summary import MAX_FEATURES, LogLikelihood, WeightSummary
from sb3_maxent.algorithms.likelihood.trainer import LikelihoodTrainer, compute_log_likelihood
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.algorithms.trainer import Problem
from sb3_maxent.common.arrays import Batch, concatenate_batches
from sb3_maxent.common.docstrings import append_parameters
from sb3_maxent.common.envs import make_spaces_env
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.types import Transitions
from sb3_maxent.data.weighting import drop_unweighted
from sb3_maxent.rewards.options import RewardOptions
from sb3_maxent.rewards.reward import Reward

_MAX_INFERRED_ACTIONS = 64


@append_parameters(RewardOptions)
class OfflineMaxEntIRL:
    """The maximum-likelihood reward of logged episodes, with no simulator (Hotz and Miller 1993).

    :param demos: anything that `load_demonstrations` takes, with actions
    :param gamma: the demonstrator's discount factor; by default 0.99
    :param episode_weights: a weight for each demonstration in the likelihood; by default equal ones
    :param observation_space: by default an unbounded Box, or for integers a discrete space up to the largest value
    :param action_space: inferred in the same way. Pass it if the actions have bounds, or some were never taken.
    :param config: the hyperparameters
    :param seed: seeds the sampled actions and the basis functions
    """

    def __init__(
        self,
        demos: Any,
        *,
        features: Any = None,
        gamma: float | None = None,
        feature_names: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        ignore: Sequence[int | str] = (),
        model: nn.Module | None = None,
        episode_weights: Sequence[float] | None = None,
        observation_space: spaces.Space | None = None,
        action_space: spaces.Space | None = None,
        config: MaxEntConfig | None = None,
        seed: int | None = 0,
    ) -> None:
        options = RewardOptions(
            inputs=inputs, feature_names=feature_names, ignore=ignore, model=model, features=features
        )
        if options.is_default_model:
            raise ValueError("OfflineMaxEntIRL needs the reward's form. Pass `features` or `model`.")
        self.config = (config or MaxEntConfig()).with_gamma(gamma)
        self.config.check_unused(["solver_learning_rate"], "OfflineMaxEntIRL, which has no agent")
        if observation_space is None or action_space is None:
            logged = Transitions.of(demos := load_demonstrations(demos))
            observation_space = observation_space or _infer_space(
                concatenate_batches([logged.state, logged.next_state])
            )
            action_space = action_space or _infer_action_space(logged.action)
        self._env = make_spaces_env(observation_space, action_space)
        self.demos = load_demonstrations(demos, self._env)
        if self.demos[0].actions is None:
            raise _make_missing_actions_error()
        demos, weights = drop_unweighted(self.demos, episode_weights)
        gamma = self.config.gamma or 0.99
        problem = Problem(demos, observation_space, action_space, options, gamma, seed, episode_weights=weights)
        self._trainer = LikelihoodTrainer(problem, None, self.config)
        self._trainer.check_config()
        if (count := self._trainer.feature_count) > MAX_FEATURES:
            raise ValueError(f"There are {count:,} features, and the limit is {MAX_FEATURES:,}. Use fewer.")

    def learn(self) -> Self:
        """Fit the reward, and return self."""
        with limit_threads():
            self._trainer.finish()
        return self

    @property
    def reward(self) -> Reward:
        """A frozen copy of the reward, which saves, loads and wraps like any other."""
        self._trainer.check_fitted()
        return self._trainer.export_reward(0)

    def summarize_weights(self) -> WeightSummary:
        """The weights of `features`, with standard errors and 95% intervals."""
        return self._trainer.summarize_weights()

    def compute_log_likelihood(self, demos: Any) -> LogLikelihood:
        """The mean log-likelihood of a step, beside a cloned and a uniform policy's.

        :param demos: held-out episodes: anything that `load_demonstrations` takes
        """
        self._trainer.check_fitted()
        return compute_log_likelihood(self._trainer, load_demonstrations(demos, self._env))


def _infer_space(batch: Batch) -> spaces.Space:
    if isinstance(batch, Mapping):
        return spaces.Dict({key: _infer_space(values) for key, values in batch.items()})
    if batch.dtype == np.uint8 and batch.ndim > 2:
        return spaces.Box(0, 255, batch.shape[1:], np.uint8)
    if batch.dtype.kind == "f" or batch.min() < 0:
        return spaces.Box(-np.inf, np.inf, batch.shape[1:] or (1,), np.float32)
    counts = batch.max(axis=0).astype(int) + 1
    return spaces.Discrete(counts.item()) if counts.size == 1 else spaces.MultiDiscrete(counts)


def _infer_action_space(actions: Any) -> spaces.Space:
    if actions is None:
        raise _make_missing_actions_error()
    distinct = np.unique(actions)
    # A table holds integers as floats.
    if not (distinct % 1).any() and distinct[0] >= 0 and distinct[-1] < _MAX_INFERRED_ACTIONS:
        return _infer_space(actions.astype(int))
    if len(distinct) <= _MAX_INFERRED_ACTIONS and len(distinct) ** 2 < len(actions) / 4:
        raise ValueError(
            f"The actions take only the values {distinct.tolist()}, so they may be discrete. Number them from 0, or "
            "pass action_space=Box(...) if they are continuous."
        )
    return _infer_space(actions.astype(np.float32))


def _make_missing_actions_error() -> ValueError:
    return ValueError("OfflineMaxEntIRL needs the expert's actions. Name their columns, or use MaxEntIRL with an env.")
