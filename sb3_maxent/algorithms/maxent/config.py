"""The hyperparameters of maximum-entropy IRL. Importing this does not import torch."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Real

DEFAULT_REWARD_FIELDS = [
    "sparsity", "network_exponent", "reward_scale", "discrete_scale_factor", "softplus_beta", "survival_weight",
    "shaping_weight", "network_shaping_weight", "value_exponent",
]  # fmt: skip
# These also shape a regularised fit of `features` or `model`.
REGULARIZED_FIELDS = ["gradient_penalty", "goal_margin", "survival_ratio"]
_MAY_BE_ZERO = (
    "gradient_penalty",
    "sparsity",
    "survival_weight",
    "shaping_weight",
    "network_shaping_weight",
    "value_exponent",
)


@dataclass(frozen=True, kw_only=True)
class MaxEntConfig:
    """Hyperparameters of `MaxEntIRL` and `MaxEntIRLCallback`. `sb3-maxent train` has an option for each.

    :param gamma: the discount factor of the solver and of the reward; by default the agent's, which is 0.99
    :param solver_learning_rate: the agent's learning rate; by default its own, which is 0.001 for the tuned solvers
    :param reward_learning_rate: Adam's learning rate for the reward; by default 0.001, or 0.01 for a linear reward
    :param terminal_learning_rate: Adam's learning rate for the network that scores terminal observations
    :param gradient_penalty: the weight of the penalty on the reward's gradient with respect to its inputs
    :param sparsity: the group lasso's penalty, as a fraction of the smallest one that selects no input
    :param network_exponent: the network's weight is what the additive model leaves unexplained, to this power
    :param reward_scale: by how much the expert's mean step exceeds the task reward's zero
    :param discrete_scale_factor: multiplies that for discrete actions. SAC needs large rewards to outweigh its initial
        entropy bonus, while PPO learns slowly from large values.
    :param softplus_beta: the sharpness of the softplus that keeps the task reward above a failure's, in those units
    :param survival_weight: the reward of a step for not terminating, in those units, if the solver has one
        termination more than the expert in 1 / (1 - gamma) steps. It grows with the square of that number, up to 1.
    :param goal_margin: the fraction by which the reward after a goal exceeds the best step's
    :param survival_ratio: if the solver spends this many times the expert's time terminated, terminations are failures
    :param shaping_weight: minus the mean logarithm of the shaping factor on the untrained solver's steps
    :param network_shaping_weight: the network's weight in that logarithm, where the action distance has the weight 1
    :param value_exponent: where episodes can fail, shaping includes the solver's relative state value to this power
    :param prior_std: with `features` or `model`, the standard deviation of the reward under its Gaussian prior
    """

    gamma: float | None = None
    solver_learning_rate: float | None = None
    reward_learning_rate: float | None = None
    terminal_learning_rate: float = 3e-3
    gradient_penalty: float = 0.1
    sparsity: float = 0.45
    network_exponent: float = 6.0
    reward_scale: float = 8.0
    discrete_scale_factor: float = 0.25
    softplus_beta: float = 64.0
    survival_weight: float = 0.06
    goal_margin: float = 0.25
    survival_ratio: float = 3.0
    shaping_weight: float = 2.8
    network_shaping_weight: float = 0.1
    value_exponent: float = 2.0
    prior_std: float = 20.0

    def __post_init__(self) -> None:
        for field in fields(self):
            value, may_be_zero = getattr(self, field.name), field.name in _MAY_BE_ZERO
            if value is None and field.default is None:
                continue
            limit = 1 if field.name in ("gamma", "sparsity") else math.inf
            if not isinstance(value, Real) or not (0 < float(value) < limit or (may_be_zero and value == 0)):
                interval = f"{'[' if may_be_zero else '('}0, {limit})"
                raise ValueError(f"`{field.name}` must be a number in {interval}, not {value!r}.")
            object.__setattr__(self, field.name, float(value))

    def with_gamma(self, gamma: float | None) -> MaxEntConfig:
        """This config, with a `gamma` that was passed beside it."""
        if gamma is not None and self.gamma not in (None, gamma):
            raise ValueError(f"gamma={gamma} contradicts config.gamma={self.gamma}. Pass one of them.")
        return self if gamma is None else replace(self, gamma=gamma)

    def check_unused(self, names: list[str], context: str) -> None:
        """Raise ValueError if any of `names` was set, since it would have no effect in `context`."""
        if changed := [name for name in names if getattr(self, name) != getattr(MaxEntConfig, name)]:
            raise ValueError(f"`{changed[0]}` does not apply to {context}. Leave it out.")
