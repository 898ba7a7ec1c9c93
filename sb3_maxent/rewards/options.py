"""The options that say what a reward sees and which model it is, shared by every method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from sb3_maxent.common.encoder import find_grid_categories
from sb3_maxent.common.spaces import get_subspaces
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.features import Linear, is_builtin_feature_set
from sb3_maxent.rewards.imitation_net import RewardNetEnsemble, is_reward_net
from sb3_maxent.rewards.inputs import RewardInputs, as_list, call_features, check_inputs
from sb3_maxent.rewards.models import Convolutional, MLPEnsemble, ModuleEnsemble, Trainable
from sb3_maxent.rewards.preprocessing import RewardPreprocessor

_TRIAL_ROWS = 4


@dataclass(frozen=True, kw_only=True)
class RewardOptions:
    """
    :param inputs: any of "obs", "action", "next_obs". By default obs, and action if the demonstrations have it
    :param feature_names: a name for each observation column, then optionally for each action column
    :param ignore: observation columns (by position or name) or Dict keys that the reward must not see. An ignored
        key may have any space.
    :param model: a torch module from (rows, input columns), standardised, to one number a row; or a RewardNet
    :param features: for a linear reward: `Polynomial()`, `RBF()`, `RandomFourier()`, or a function that takes one
        NumPy batch for each of `inputs` and returns (rows, features)
    """

    inputs: Sequence[str] | None = None
    feature_names: Sequence[str] | None = None
    ignore: Sequence[int | str] = ()
    model: nn.Module | None = None
    features: Any = None

    def __post_init__(self) -> None:
        if self.inputs is not None:
            check_inputs(self.inputs)
        if self.model is not None and self.features is not None:
            raise ValueError("`model` and `features` each define the reward. Pass one of them.")
        if self.model is not None and not (isinstance(self.model, nn.Module) and list(self.model.parameters())):
            raise ValueError(f"`model` must be a torch module with parameters, not {self.model!r}.")
        if not (self.features is None or self._own_features or is_builtin_feature_set(self.features)):
            raise ValueError("`features` must be a function, or one of Polynomial(), RBF() and RandomFourier().")
        if np.size(self.ignore) and (self._own_features or is_reward_net(self.model)):
            raise ValueError(
                "`ignore` cannot hide columns from your own `features` or RewardNet. Leave them out there."
            )

    @property
    def _own_features(self) -> bool:
        return callable(self.features) and not isinstance(self.features, type)

    @property
    def is_default_model(self) -> bool:
        return self.model is None and self.features is None

    def build_preprocessor(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        expert: Transitions,
        *,
        detects_categories: bool = True,
    ) -> RewardPreprocessor:
        chosen = self.inputs or (("obs",) if expert.action is None else ("obs", "action"))
        if is_reward_net(self.model):
            chosen = ("obs", "action", "next_obs")
        if "action" in check_inputs(chosen) and expert.action is None:
            raise ValueError("The reward is to see actions, but the demonstrations have none. Pass inputs=('obs',).")
        names = None if self._own_features else self.feature_names
        # Options that name single columns refer to the space's own, which one-hot encoding would replace.
        names_columns = names is not None or not set(as_list(self.ignore)) <= set(get_subspaces(observation_space))
        categories = None
        if detects_categories and self.is_default_model and not names_columns:
            categories = find_grid_categories(observation_space, expert.state)
        inputs = RewardInputs(
            observation_space,
            action_space,
            inputs=chosen,
            feature_names=names,
            ignore=self.ignore,
            categories=categories,
        )
        if not self._own_features:
            return RewardPreprocessor(inputs)
        try:
            count = call_features(self.features, inputs.chosen(*expert.take(slice(_TRIAL_ROWS)))).shape[1]
        except TypeError as error:
            raise ValueError(f"`features` is called as features({', '.join(inputs.inputs)}): {error}") from error
        if self.feature_names is not None and len(self.feature_names) != count:
            raise ValueError(f"With `features`, `feature_names` names its {count} outputs. Give one name for each.")
        return RewardPreprocessor(
            inputs, self.features, list(self.feature_names or [f"feature_{k}" for k in range(count)])
        )

    def build_term(self, preprocessor: RewardPreprocessor, expert: Transitions) -> Trainable:
        size = len(preprocessor.names)
        if self.features is not None:
            return Linear(size) if self._own_features else self.features.build_term(size)
        if self.model is None:
            return (
                Convolutional(size, preprocessor.inputs.images)
                if preprocessor.inputs.images
                else MLPEnsemble([size, 64, 64])
            )
        term = (RewardNetEnsemble if is_reward_net(self.model) else ModuleEnsemble)(self.model).eval()
        try:
            with torch.no_grad():
                term(preprocessor.compute_features(*expert.take(np.zeros(_TRIAL_ROWS, int))))
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"`model` must map a (rows, {size}) tensor to one number a row, but: {error}") from error
        return term
