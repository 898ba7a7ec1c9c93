"""An `imitation` RewardNet as our reward model. Duck-typed, so that nothing here imports imitation."""

from typing import Any

import torch
from torch import Tensor, nn

from sb3_maxent.common.arrays import Array, as_float32, get_array_module
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.rewards.models import ModuleEnsemble
from sb3_maxent.rewards.preprocessing import FeatureBatch


def is_reward_net(model: Any) -> bool:
    return hasattr(model, "predict_processed")


class RewardNetEnsemble(ModuleEnsemble):
    """A RewardNet picks its own inputs, so it gets the whole step, one-hot where imitation would make it so."""

    kind = "imitation"

    def __init__(self, model: Any, ensemble_size: int = 1) -> None:
        super().__init__(model, ensemble_size)
        observations = Encoder(model.observation_space)
        if observations.images:
            raise ValueError("A RewardNet cannot be the model for images here. Leave `model` out to use our CNN.")
        self._encoders = [observations, Encoder(model.action_space), observations]

    def prepare(self, rows: FeatureBatch) -> Array:
        *step, done = rows.transitions
        blocks = [encode(batch) for encode, batch in zip(self._encoders, step, strict=True)]
        return get_array_module(done).concatenate([*blocks, as_float32(done.reshape(-1, 1))], axis=1)

    def call(self, member: nn.Module, prepared: Tensor) -> Tensor:
        *step, done = torch.split(prepared, [encoder.size for encoder in self._encoders] + [1], dim=1)
        return member(*step, done[:, 0])
