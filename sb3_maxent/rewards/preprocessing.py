"""From transitions to the standardised features that a reward's terms read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from sb3_maxent.common.arrays import Array, Batch, get_array_module, to_device
from sb3_maxent.common.scaler import Scaler, asinh_transform
from sb3_maxent.rewards.inputs import RewardInputs, call_features


class FeatureBatch:
    """One batch in each form that a term may read."""

    __slots__ = ("_transformed", "raw", "standardised", "transitions")

    def __init__(self, transitions: Any, raw: Array, standardised: Array) -> None:
        self.transitions, self.raw, self.standardised, self._transformed = transitions, raw, standardised, None

    @property
    def transformed(self) -> Array:
        if self._transformed is None:
            self._transformed = asinh_transform(self.standardised)
        return self._transformed


class RewardPreprocessor(nn.Module):
    """How a reward sees a step, and an episode's final observation.

    With `hides_terminal_observation`, a terminating step's next state reads as its state. That is all that
    demonstrations without final observations have, so an agent's steps must look the same.
    """

    hides_terminal_observation = False

    def __init__(
        self, inputs: RewardInputs, features: Callable[..., Any] | None = None, names: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.inputs, self.features = inputs, features
        self.names = list(names) if features else inputs.names
        self.scaler = Scaler(["number"] * len(names) if features else inputs.kinds)
        self.terminal_scaler = Scaler(inputs.observation.kinds)

    @property
    def device(self) -> torch.device:
        return self.scaler.mean.device

    def to_device(self, transition: Sequence[Batch]) -> list[Batch]:
        return [to_device(field, self.device) for field in transition]

    def compute_features(self, *transition: Batch) -> FeatureBatch:
        if self.hides_terminal_observation and "next_obs" in self.inputs.inputs:
            transition = _hide_terminal_observations(*transition)
        if self.features is None:
            raw = self.inputs(*transition)
        else:
            raw = call_features(self.features, self.inputs.chosen(*transition))
        return FeatureBatch(transition, raw, self._modules["scaler"].forward(raw))  # type: ignore[union-attr]

    def get_terminal_observations(self, state: Batch, action: Batch, next_state: Batch, done: Array) -> Batch:
        return state if self.hides_terminal_observation else next_state

    def compute_terminal_features(self, final_observations: Batch) -> FeatureBatch:
        raw = self.inputs.observation(final_observations)
        return FeatureBatch(None, raw, self.terminal_scaler(raw))

    def fit(self, *samples: Any) -> None:
        """Take the input statistics from an equal mix of batches of transitions."""
        self.scaler.fit(*(self.compute_features(*sample).raw for sample in samples))
        self.terminal_scaler.fit(*(self.inputs.observation(sample.next_state) for sample in samples))


def _hide_terminal_observations(state: Batch, action: Batch, next_state: Batch, done: Array) -> tuple[Batch, ...]:
    def select(before: Array, after: Array) -> Array:
        return get_array_module(after).where(done.reshape(-1, *[1] * (after.ndim - 1)) != 0, before, after)

    hidden = (
        {key: select(state[key], values) for key, values in next_state.items()}
        if isinstance(state, Mapping)
        else select(state, next_state)
    )
    return state, action, hidden, done
