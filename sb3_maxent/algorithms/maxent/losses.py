"""The maths of the sampled objective, as pure functions.

Demonstrations are modelled as p(τ) = exp(R(τ)) / Z. Their log-likelihood has the gradient

    E_expert[∇r] - E_model[∇r]

whose second term is ∇ log Z: the partition term.
"""

from typing import Any

# The prior (1/4)·E[r²] on each side puts the optimum at 2·(ρ_E - ρ_π) / (ρ_E + ρ_π), and so fixes the scale.
MAGNITUDE_WEIGHT = 0.25


def compute_likelihood_loss(expert: Any, policy: Any) -> Any:
    """Minus the log-likelihood, up to a constant and to first order, plus the prior. On arrays or tensors."""
    return (expert * (MAGNITUDE_WEIGHT * expert - 1)).mean() + (policy * (MAGNITUDE_WEIGHT * policy + 1)).mean()


def compute_absorbed_mass(termination_rate: float, absorbed_step_count: float) -> float:
    """The fraction of all time that is spent in the absorbing state."""
    weight = termination_rate * absorbed_step_count
    return weight / (1 + weight)
