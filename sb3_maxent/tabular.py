"""Exact maximum causal entropy IRL on a finite MDP: a method in its own right, and the oracle for the sampled one."""

from sb3_maxent.algorithms.tabular.algorithm import TabularMaxEntIRL
from sb3_maxent.algorithms.tabular.mdp import TabularMDP
from sb3_maxent.algorithms.tabular.solve import (
    empirical_visitation,
    expected_value_difference,
    log_likelihood,
    soft_value_iteration,
    visitation_frequencies,
)

__all__ = [
    "TabularMDP",
    "TabularMaxEntIRL",
    "empirical_visitation",
    "expected_value_difference",
    "log_likelihood",
    "soft_value_iteration",
    "visitation_frequencies",
]
