"""Maximum-entropy IRL as a callback on any SB3 agent."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from torch import nn

from sb3_maxent.algorithms.callback import RewardLearningCallback
from sb3_maxent.algorithms.likelihood.summary import LogLikelihood, WeightSummary
from sb3_maxent.algorithms.likelihood.trainer import LikelihoodTrainer, compute_log_likelihood
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.algorithms.maxent.objective import explain_missing_likelihood, make_trainer
from sb3_maxent.algorithms.maxent.partition import PartitionEstimator, make_estimator
from sb3_maxent.algorithms.maxent.trainer import MaxEntTrainer
from sb3_maxent.common.docstrings import append_parameters
from sb3_maxent.common.envs import get_time_limit, make_spaces_env
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.integrations.agents import check_agent_settings
from sb3_maxent.rewards.options import RewardOptions


@append_parameters(RewardOptions)
class MaxEntIRLCallback(RewardLearningCallback):
    """Learns a reward by maximum-entropy IRL (Ziebart et al. 2008), while an SB3 agent trains on it.

    :param demos: anything that `load_demonstrations` takes
    :param episode_weights: a weight for each demonstration. By default they are equal, except that the default reward
        gives none to a minority of failed episodes.
    :param partition: "monte-carlo", "importance", or a `PartitionEstimator` of your own
    :param config: the hyperparameters. Its `gamma` and `solver_learning_rate`, if set, must be the agent's.
    :param seed: by default the agent's
    :param verbose: from 1, print a summary when training ends
    """

    def __init__(
        self,
        demos: Any,
        *,
        inputs: Sequence[str] | None = None,
        feature_names: Sequence[str] | None = None,
        ignore: Sequence[int | str] = (),
        model: nn.Module | None = None,
        features: Any = None,
        episode_weights: Sequence[float] | None = None,
        partition: str | PartitionEstimator = "monte-carlo",
        config: MaxEntConfig | None = None,
        seed: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.config = config or MaxEntConfig()
        options = RewardOptions(
            inputs=inputs, feature_names=feature_names, ignore=ignore, model=model, features=features
        )
        factory = partial(make_trainer, estimator=make_estimator(partition), config=self.config)
        super().__init__(demos, options, factory, episode_weights=episode_weights, seed=seed, verbose=verbose)

    def prepare(self, model: Any) -> None:
        check_agent_settings(model, gamma=self.config.gamma, learning_rate=self.config.solver_learning_rate)
        super().prepare(model)
        self._env = make_spaces_env(
            self.reward_trainer.problem.observation_space, model.action_space, get_time_limit(model.get_env())
        )

    def summarize_weights(self) -> WeightSummary:
        """The weights of `features`, with standard errors and 95% intervals."""
        trainer = self.reward_trainer
        if reason := explain_missing_likelihood(trainer.problem):
            raise ValueError(f"This reward is not a maximum-likelihood estimate: {reason}")
        return cast(LikelihoodTrainer | MaxEntTrainer, trainer).summarize_weights()

    def compute_log_likelihood(self, demos: Any) -> LogLikelihood:
        """The mean log-likelihood of a step, beside a cloned and a uniform policy's.

        :param demos: held-out episodes: anything that `load_demonstrations` takes
        """
        return compute_log_likelihood(self.reward_trainer, load_demonstrations(demos, self._env))
