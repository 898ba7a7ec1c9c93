"""Maximum-entropy inverse reinforcement learning as a Gymnasium / Stable-Baselines3 plugin."""

import importlib
from typing import TYPE_CHECKING, Any

from sb3_maxent.common import migrations

__version__ = "0.2.0"
migrations.install_module_aliases()

# Names are imported on first use, so that `sb3-maxent --help` does not wait for torch.
_EXPORTS = {
    "algorithms.baselines.apprenticeship": ["Apprenticeship"],
    "algorithms.baselines.cloning": ["Cloning"],
    "algorithms.baselines.guided_cost": ["GuidedCost"],
    "algorithms.baselines.max_margin": ["MaxMargin", "NeuralMaxMargin"],
    "algorithms.baselines.relative_entropy": ["RelativeEntropy"],
    "algorithms.baselines.structured_classification": ["StructuredClassification"],
    "algorithms.likelihood.candidate_sets": ["fit_candidate_sets"],
    "algorithms.likelihood.offline": ["OfflineMaxEntIRL"],
    "algorithms.likelihood.summary": ["LogLikelihood", "WeightSummary"],
    "algorithms.episodes": ["Rollout"],
    "algorithms.maxent.callback": ["MaxEntIRLCallback"],
    "algorithms.maxent.config": ["MaxEntConfig"],
    "evaluation.comparison": ["compare_methods"],
    "data.loading": ["load_demonstrations"],
    "data.recording": ["record_demonstrations"],
    "data.saving": ["save_demonstrations"],
    "data.types": ["Trajectory", "Transitions"],
    "evaluation.distances": ["epic_distance", "starc_distance", "tabular_epic_distance", "tabular_starc_distance"],
    "evaluation.evaluate": ["Evaluation", "evaluate_reward"],
    "evaluation.explain": ["input_importance", "weight_table"],
    "evaluation.plots": ["plot_episode_rewards", "plot_learning_curves", "plot_reward"],
    "integrations.imitation": ["to_imitation_trajectories", "to_reward_fn", "to_reward_net"],
    "algorithms.maxent.algorithm": ["MaxEntIRL"],
    "algorithms.maxent.partition": ["ImportanceWeighted", "MonteCarlo", "PartitionEstimator", "Visitation"],
    "rewards.features": ["Polynomial", "RBF", "RandomFourier"],
    "rewards.reward": ["Reward", "load_reward"],
    "experiments.sweep": ["Job", "Outcome", "run_jobs"],
    "solvers.soft_actor_critic": ["SoftActorCritic"],
    "solvers.soft_q": ["SoftQ"],
    "tabular": ["TabularMDP", "TabularMaxEntIRL"],
    "rewards.vector_wrapper": ["VectorLearnedReward"],
    "rewards.wrappers": ["LearnedReward", "VecLearnedReward"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__


if TYPE_CHECKING:
    from sb3_maxent.algorithms.baselines.apprenticeship import Apprenticeship
    from sb3_maxent.algorithms.baselines.cloning import Cloning
    from sb3_maxent.algorithms.baselines.guided_cost import GuidedCost
    from sb3_maxent.algorithms.baselines.max_margin import MaxMargin, NeuralMaxMargin
    from sb3_maxent.algorithms.baselines.relative_entropy import RelativeEntropy
    from sb3_maxent.algorithms.baselines.structured_classification import StructuredClassification
    from sb3_maxent.algorithms.episodes import Rollout
    from sb3_maxent.algorithms.likelihood.candidate_sets import fit_candidate_sets
    from sb3_maxent.algorithms.likelihood.offline import OfflineMaxEntIRL
    from sb3_maxent.algorithms.likelihood.summary import LogLikelihood, WeightSummary
    from sb3_maxent.algorithms.maxent.algorithm import MaxEntIRL
    from sb3_maxent.algorithms.maxent.callback import MaxEntIRLCallback
    from sb3_maxent.algorithms.maxent.config import MaxEntConfig
    from sb3_maxent.algorithms.maxent.partition import ImportanceWeighted, MonteCarlo, PartitionEstimator, Visitation
    from sb3_maxent.data.loading import load_demonstrations
    from sb3_maxent.data.recording import record_demonstrations
    from sb3_maxent.data.saving import save_demonstrations
    from sb3_maxent.data.types import Trajectory, Transitions
    from sb3_maxent.evaluation.comparison import compare_methods
    from sb3_maxent.evaluation.distances import (
        epic_distance,
        starc_distance,
        tabular_epic_distance,
        tabular_starc_distance,
    )
    from sb3_maxent.evaluation.evaluate import Evaluation, evaluate_reward
    from sb3_maxent.evaluation.explain import input_importance, weight_table
    from sb3_maxent.evaluation.plots import plot_episode_rewards, plot_learning_curves, plot_reward
    from sb3_maxent.experiments.sweep import Job, Outcome, run_jobs
    from sb3_maxent.integrations.imitation import to_imitation_trajectories, to_reward_fn, to_reward_net
    from sb3_maxent.rewards.features import RBF, Polynomial, RandomFourier
    from sb3_maxent.rewards.reward import Reward, load_reward
    from sb3_maxent.rewards.vector_wrapper import VectorLearnedReward
    from sb3_maxent.rewards.wrappers import LearnedReward, VecLearnedReward
    from sb3_maxent.solvers.soft_actor_critic import SoftActorCritic
    from sb3_maxent.solvers.soft_q import SoftQ
    from sb3_maxent.tabular import TabularMaxEntIRL, TabularMDP
