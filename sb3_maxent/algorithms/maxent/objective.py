"""Choose the objective: the likelihood wherever it has a usable maximum, and otherwise the regularised one."""

from sb3_maxent.algorithms.likelihood.summary import MAX_FEATURES
from sb3_maxent.algorithms.likelihood.trainer import LikelihoodTrainer
from sb3_maxent.algorithms.maxent.config import DEFAULT_REWARD_FIELDS, MaxEntConfig
from sb3_maxent.algorithms.maxent.partition import PartitionEstimator
from sb3_maxent.algorithms.maxent.trainer import MaxEntTrainer
from sb3_maxent.algorithms.trainer import Problem, RewardTrainer


def make_trainer(problem: Problem, estimator: PartitionEstimator, config: MaxEntConfig) -> RewardTrainer:
    """Fits the demonstrations alone first, unless a stored state has already decided."""
    if not problem.options.is_default_model:
        config.check_unused(DEFAULT_REWARD_FIELDS, "a reward of your own `features` or `model`")
    if reason := explain_missing_likelihood(problem):
        config.check_unused(["prior_std"], "the regularised objective")
    elif problem.stored_objective != MaxEntTrainer.name:
        trainer = LikelihoodTrainer(problem, estimator, config)
        is_supported = trainer.feature_count <= MAX_FEATURES and not trainer.preprocessor.inputs.images
        if problem.stored_objective or (is_supported and trainer.fit_demonstrations()):
            trainer.check_config()
            return trainer
    return MaxEntTrainer(problem, estimator, config, replaces_likelihood=not reason)


def explain_missing_likelihood(problem: Problem) -> str:
    """Why `problem` cannot be posed as a likelihood, or "" if it can."""
    if problem.options.is_default_model:
        return "the default reward is made for training new agents. Pass `features` or `model`."
    if problem.fixed_temperature == 0:
        return "the likelihood needs a stochastic policy, which TD3 and DQN lack. Use the default agent, SAC or PPO."
    if problem.demos[0].actions is None:
        return "the likelihood is that of the expert's actions, and the demonstrations have none."
    return ""
