"""What the two soft policies share: reading observations, the critics and the temperature."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from sb3_maxent.common.arrays import Batch, get_leaves, map_batch, to_device
from sb3_maxent.common.cnn import ImageTrunk
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.scaler import Scaler, asinh_transform
from sb3_maxent.common.spaces import get_subspaces
from sb3_maxent.common.stacked_mlp import StackedMLP

_INITIAL_TEMPERATURE = 0.1
_WIDE_FROM_COLUMNS = 8


class SoftPolicy(BasePolicy):
    """Takes the env's own observations: it standardises them itself, and reads images in either layout."""

    log_temperature: Tensor
    calibrated: Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: Sequence[int] | None = None,
    ) -> None:
        super().__init__(observation_space, action_space, squash_output=isinstance(action_space, spaces.Box))
        self.encoder = Encoder(observation_space)
        self.scaler = Scaler(self.encoder.kinds())
        images = [(self.encoder.columns[key].start, shape) for key, shape in self.encoder.images.items()]
        self.trunk = ImageTrunk(self.encoder.size, images) if images else None
        self.trunk_optimizer = Adam(self.trunk.parameters() if self.trunk else [])
        self.net_arch = list(net_arch or [128 if self.encoder.size >= _WIDE_FROM_COLUMNS else 64] * 2)
        self.register_buffer("log_temperature", torch.tensor(math.log(_INITIAL_TEMPERATURE)))
        self.register_buffer("calibrated", torch.tensor(False))
        self.critic = self._build(self.trunk.size if self.trunk else self.encoder.size)
        self.critic_target = copy.deepcopy(self.critic)
        self.critic_optimizer = Adam(self.critic.parameters())

    @abstractmethod
    def _build(self, feature_count: int) -> StackedMLP:
        """Create the policy's own networks, and return the twin critics."""

    @abstractmethod
    def act(self, features: Tensor, deterministic: bool) -> Tensor:
        """Actions as the replay buffer stores them."""

    @abstractmethod
    def compute_greedy_value(self, features: Tensor) -> Tensor:
        """The critics' mean for the deterministic action."""

    @abstractmethod
    def log_density(self, features: Tensor, stored_actions: Tensor) -> Tensor: ...

    @abstractmethod
    def to_env_units(self, stored_actions: np.ndarray) -> np.ndarray: ...

    def rows(self, observations: Batch) -> Tensor:
        columns = self.encoder(to_device(observations, self.log_temperature.device))
        return torch.as_tensor(asinh_transform(self.scaler.forward(columns)))

    def features(self, observations: Batch) -> Tensor:
        rows = self.rows(observations)
        return rows if self.trunk is None else self.trunk(rows).detach()

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        if isinstance(observation, tuple):
            raise ValueError("predict() got a tuple. Gymnasium's reset() returns (obs, info): pass obs alone.")
        observation = map_batch(np.asarray, observation)
        single = get_leaves(observation)[0].ndim == len(
            next(iter(get_subspaces(self.observation_space).values())).shape
        )
        batch = map_batch(lambda array: array[None], observation) if single else observation
        actions = self.to_env_units(self.act(self.features(batch), deterministic).cpu().numpy())
        return (actions[0, ...] if single else actions), state

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self.act(self.features(map_batch(lambda tensor: tensor.cpu().numpy(), observation)), deterministic)

    def forward(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self._predict(observation, deterministic)

    def set_training_mode(self, mode: bool) -> None:
        """No layer here has two modes, and SB3 calls this at every rollout."""

    def _get_constructor_parameters(self) -> dict[str, Any]:
        spaces_ = {"observation_space": self.observation_space, "action_space": self.action_space}
        return {**spaces_, "lr_schedule": self._dummy_schedule, "net_arch": self.net_arch}
