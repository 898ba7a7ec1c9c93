"""Behaviour cloning: an SB3 policy fitted to the expert's actions by maximum likelihood. It has no reward."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import Tensor

from sb3_maxent.algorithms.base import Algorithm
from sb3_maxent.common.arrays import take
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.scaler import Scaler
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.data.types import Transitions
from sb3_maxent.experiments.checkpoint import save_agent
from sb3_maxent.experiments.run import Run
from sb3_maxent.experiments.run_directory import AGENT
from sb3_maxent.solvers.factory import get_policy_name

_BATCH = 128
_RATE = 1e-3
_STEPS_PER_UPDATE = 10


class StandardizingExtractor(FlattenExtractor):
    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space)
        self.scaler = Scaler(["number"] * self.features_dim)

    def forward(self, observations: Tensor) -> Tensor:
        return self.scaler(super().forward(observations))


@dataclass(eq=False, repr=False)
class Cloning(Algorithm):
    """Behaviour cloning (Pomerleau 1988). It never steps the env: ten `steps` are one gradient step."""

    name = "cloning"

    def _build_agent(self) -> Any:
        self._expert, self._rng = Transitions.of(self.demos), np.random.default_rng(self.seed)
        if self._expert.action is None:
            raise ValueError("Cloning needs the expert's actions. Use another method, such as maxent.")
        space = self.env.observation_space
        numeric = isinstance(space, spaces.Box) and not Encoder(space).images
        extractor = {"features_extractor_class": StandardizingExtractor} if numeric else {}
        agent: Any = PPO(
            get_policy_name(space),
            self.env,
            policy_kwargs=extractor,
            seed=self.seed,
            device=self.device,
            verbose=self.verbose,
        )
        if numeric:
            agent.policy.features_extractor.scaler.fit(Encoder(space)(self._expert.state))
        agent.set_logger(Logger(None, []))
        self._optimizer = self._make_optimizer(agent.policy)
        # A resumed run starts again from nothing, since cloning costs no env steps.
        return agent

    def _make_optimizer(self, policy: Any) -> torch.optim.Optimizer:
        """SB3's Gaussian is in env units, so its last layer starts, and steps, at the scale of the expert's actions."""
        head, scale = list(policy.action_net.parameters()), 1.0
        if isinstance(self.env.action_space, spaces.Box):
            actions = torch.as_tensor(self._expert.action).flatten(1).float()
            scale = actions.std(0, correction=0).max().item() or 1.0
            policy.action_net.bias.data.copy_(actions.mean(0))
            policy.log_std.data.fill_(np.log(scale))
        body = [parameter for parameter in policy.parameters() if all(parameter is not other for other in head)]
        groups: list[dict[str, Any]] = [{"params": body}, {"params": head, "lr": _RATE * scale}]
        return torch.optim.Adam(groups, _RATE, fused=True)

    @property
    def reward(self) -> None:
        return None

    @property
    def steps(self) -> int:
        return self.agent.num_timesteps

    def _train(self, total: int, callbacks: list[BaseCallback], progress_bar: bool) -> None:
        agent, policy = self.agent, self.agent.policy
        callback = CallbackList([*callbacks, *([ProgressBarCallback()] if progress_bar else [])])
        callback.init_callback(agent)
        callback.on_training_start({"total_timesteps": total}, {})
        with limit_threads():
            while agent.num_timesteps < total:
                if agent.num_timesteps % _STEPS_PER_UPDATE == 0:
                    callback.on_rollout_start()
                    self._update(policy)
                agent.num_timesteps += 1
                if not callback.on_step():
                    break
        callback.on_training_end()

    def _update(self, policy: Any) -> None:
        rows = self._rng.integers(self._expert.size, size=_BATCH)
        actions = torch.as_tensor(self._expert.action[rows], dtype=torch.float32, device=policy.device)
        actions = actions if actions.ndim == 1 and not policy.action_space.shape else actions.reshape(_BATCH, -1)
        _, log_densities, _ = policy.evaluate_actions(policy.obs_to_tensor(take(self._expert.state, rows))[0], actions)
        self._optimizer.zero_grad()
        (-log_densities.mean()).backward()
        self._optimizer.step()
        self.agent.logger.record("train/log_likelihood", log_densities.mean().item())

    def _checkpoint(self, run: Run) -> None:
        run.directory.register([AGENT])
        save_agent(self.agent, run.directory.path / AGENT)
