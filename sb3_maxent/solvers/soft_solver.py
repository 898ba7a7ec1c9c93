"""The training loop that the two tuned solvers share."""

import math
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import TrainFreq
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from torch import Tensor

from sb3_maxent.common.arrays import Batch, compare_rows, get_batch_size, put, take
from sb3_maxent.common.temporary import override_attributes
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.common.vec_envs import normalize_observations
from sb3_maxent.data.replay import read_transitions, to_stored_actions
from sb3_maxent.data.types import Transitions
from sb3_maxent.solvers.policy import SoftPolicy

_TEMPERATURE_RATE = 3e-3
_LOG_TEMPERATURE_RANGE = (-14.0, 14.0)
_MAX_PRETRAINING_STEPS = 1000
_REFIT_GROWTH_FACTOR = 1.25
# SB3's arguments that the solvers cannot honour, with their defaults.
_UNSUPPORTED = {"replay_buffer_class": None, "use_sde": False, "sde_sample_freq": -1, "use_sde_at_warmup": False}


@dataclass
class DemonstrationReplay:
    """Demonstrations for a quarter of each batch and a behaviour-cloning loss. They halve the gradient steps."""

    demonstrations: Transitions
    locate: Callable[[np.ndarray], np.ndarray]  # from uniform numbers in [0, 1) to indices
    get_rewards: Callable[[np.ndarray], np.ndarray]  # of the demonstrations at these indices


class Minibatch(NamedTuple):
    features: Tensor
    actions: Tensor
    next_features: Tensor
    rewards: Tensor
    discounts: Tensor


class _OverlappedSteps(VecEnvWrapper):
    """Calls `work` while the envs step. The order of events is fixed, so a seed still determines the run."""

    def __init__(self, venv: VecEnv, work: Callable[[], None]) -> None:
        # The base constructor would query every worker.
        self.venv, self.num_envs, self._work = venv, venv.num_envs, work

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> Any:
        try:
            self._work()
        finally:
            result = self.venv.step_wait()
        return result


class SoftSolver(OffPolicyAlgorithm):
    """An off-policy SB3 algorithm whose policy is soft-optimal at an automatically tuned temperature.

    `reference_observations`, when set before training, join the warm-up steps in fixing the input statistics.
    Without them, a solver that `refits_normalizer` refits the statistics as its replay buffer grows.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy", which are the same class
    :param env: an env, a VecEnv or an id
    :param learning_rate: Adam's, as a number or a function of the progress remaining
    :param buffer_size: the replay buffer's capacity in steps
    :param learning_starts: random steps before the first update
    :param batch_size: transitions in one update
    :param tau: the target network's Polyak coefficient
    :param gamma: the discount factor
    :param train_freq: env steps between two rounds of updates
    :param gradient_steps: updates in one round; -1 for one a transition
    :param n_steps: the length of the multi-step return
    :param action_noise: SB3 noise to add to Box actions
    :param kwargs: SB3's common arguments, such as `seed`, `device` and `policy_kwargs`
    """

    policy: SoftPolicy
    action_spaces: ClassVar[tuple[type[spaces.Space], ...]]
    refits_normalizer: ClassVar[bool] = False
    # Updates to run during each step of the envs, besides the `gradient_steps` between rollouts.
    overlapped_gradient_steps = 0

    def __init__(
        self,
        policy: str | type[SoftPolicy],
        env: Any,
        *,
        learning_rate: float | Callable[[float], float] = 1e-3,
        buffer_size: int = 1_000_000,
        learning_starts: int = 500,
        batch_size: int = 128,
        tau: float = 0.01,
        gamma: float = 0.99,
        train_freq: int = 16,
        gradient_steps: int = -1,
        n_steps: int = 1,
        action_noise: ActionNoise | None = None,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ) -> None:
        if unsupported := [name for name, default in _UNSUPPORTED.items() if kwargs.get(name, default) != default]:
            raise ValueError(
                f"{type(self).__name__} does not support `{unsupported[0]}`: it has its own exploration and samples "
                "its own batches, so HerReplayBuffer and gSDE do not apply. Leave it out, or use SB3's SAC or DQN."
            )
        if action_noise is not None and spaces.Box not in self.action_spaces:
            raise ValueError(f"`action_noise` needs Box actions, and {type(self).__name__} has none. Leave it out.")
        if n_steps < 1:
            raise ValueError(f"`n_steps` must be at least 1, not {n_steps}.")
        super().__init__(
            policy, env, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma, train_freq,
            gradient_steps, action_noise, support_multi_env=True, sde_support=False,
            supported_action_spaces=self.action_spaces, **kwargs,
        )  # fmt: skip
        self.n_steps = n_steps
        self.demonstration_replay: DemonstrationReplay | None = None
        self.learning_rate_scale = 1.0
        self.reference_observations: Batch = None
        self._recalibrate_at: int | None = None
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        # `_sample` computes n-step returns from a plain buffer, for Dict observations too.
        with override_attributes(self, n_steps=1):
            super()._setup_model()

    def _excluded_save_params(self) -> list[str]:
        temporary = ["demonstration_replay", "learning_rate_scale", "reference_observations"]
        return [*super()._excluded_save_params(), *temporary, "lr_schedule"]

    @property
    def temperature(self) -> float:
        return self.policy.log_temperature.exp().item()

    def learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> Any:
        with limit_threads(include_torch=self.policy.trunk is None):
            return super().learn(total_timesteps, *args, **kwargs)

    def collect_rollouts(self, env: Any, callback: Any, train_freq: TrainFreq, *args: Any, **kwargs: Any) -> Any:
        # SB3 would finish the rollout and overrun the step budget.
        remaining = -((self.num_timesteps - self._total_timesteps) // env.num_envs)
        train_freq = train_freq._replace(frequency=max(1, min(train_freq.frequency, remaining)))
        if self.overlapped_gradient_steps and self.num_timesteps > self.learning_starts and self._stored_steps:
            env = _OverlappedSteps(env, partial(self.train, self.overlapped_gradient_steps, self.batch_size))
        return super().collect_rollouts(env, callback, train_freq, *args, **kwargs)

    def _sample_action(self, learning_starts: int, action_noise: Any = None, n_envs: int = 1) -> tuple[Any, Any]:
        if self.num_timesteps < learning_starts:
            actions = np.array([self.action_space.sample() for _ in range(n_envs)])
            return actions, to_stored_actions(actions, self.action_space)
        with torch.inference_mode():
            stored = self.policy.act(self.policy.features(self._last_obs), deterministic=False).cpu().numpy()
        if action_noise is not None:
            stored = np.clip(stored + action_noise().reshape(stored.shape), -1, 1)
        return self.policy.to_env_units(stored), stored

    def train(self, gradient_steps: int, batch_size: int) -> None:
        policy, expert_row_count = self.policy, batch_size // 4 if self.demonstration_replay else 0
        is_first_call = not policy.calibrated
        if is_first_call or (self._recalibrate_at and self._stored_steps >= self._recalibrate_at):
            self._fit_normalizer()
        if self.demonstration_replay:
            extra_steps = min(_MAX_PRETRAINING_STEPS, self.demonstration_replay.demonstrations.size // 10)
            gradient_steps = max(1, gradient_steps // 2) + is_first_call * extra_steps
        self._learning_rate = self.learning_rate_scale * self.lr_schedule(self._current_progress_remaining)
        # Many batches of images at once would not fit in the cache.
        at_once = 2 if policy.trunk else 16
        critic, target = policy.critic.backprop.weights, policy.critic_target.backprop.weights
        with torch.inference_mode(policy.trunk is None):
            for done in range(0, gradient_steps, at_once):
                self._temperature, entropies = self.temperature, []
                for batch in self._sample(min(at_once, gradient_steps - done), batch_size, expert_row_count):
                    entropies.append(self._update_through_trunk(batch, expert_row_count))
                    target.lerp_(critic, self.tau)
                    self._n_updates += 1
                entropy = torch.stack(entropies).mean().item()
                self._tune_temperature(entropy, len(entropies))
        if not math.isfinite(critic.sum()):
            raise FloatingPointError(
                "The critic's weights became non-finite (NaN or inf). Check that the env's observations and rewards "
                "are finite, the terminal ones included."
            )
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        self.logger.record("train/ent_coef", self._temperature)
        self.logger.record("train/entropy", entropy)

    @abstractmethod
    def _update(self, batch: Minibatch, expert_row_count: int) -> tuple[Tensor, Tensor]:
        """One gradient step. Returns the policy's entropy, and the critic loss's gradient at the critic's input."""

    @abstractmethod
    def _compute_entropy_deficit(self, entropy: float) -> float:
        """How far the entropy is below its target, in units of that target."""

    def _step_critic(self, output_gradient: Tensor) -> Tensor:
        critic = self.policy.critic.backprop
        gradient = critic.backward(output_gradient, to_weights=True, to_inputs=self.policy.trunk is not None)
        self.policy.critic_optimizer.step([critic.weights], [critic.gradient], self._learning_rate)
        return gradient

    def _update_through_trunk(self, batch: Minibatch, expert_row_count: int) -> Tensor:
        trunk = self.policy.trunk
        if trunk is None:
            return self._update(batch, expert_row_count)[0]
        features = trunk(batch.features)
        with torch.no_grad():
            batch = batch._replace(features=features.detach(), next_features=trunk(batch.next_features))
            entropy, gradient = self._update(batch, expert_row_count)
        surrogate = (features * gradient[:, : trunk.size]).sum()
        self.policy.trunk_optimizer.descend(surrogate, list(trunk.parameters()), self._learning_rate)
        return entropy

    def _tune_temperature(self, entropy: float, gradient_steps: int) -> None:
        change = _TEMPERATURE_RATE * gradient_steps * np.clip(self._compute_entropy_deficit(entropy), -1, 1)
        self.policy.log_temperature.add_(float(change)).clamp_(*_LOG_TEMPERATURE_RANGE)

    def _fit_normalizer(self) -> None:
        policy, reference = self.policy, self.reference_observations
        samples = [self._sample_replay(policy.scaler.sample_size)[0].state]
        if reference is not None:
            samples.append(
                take(reference, np.random.randint(get_batch_size(reference), size=policy.scaler.sample_size))
            )
        policy.scaler.fit(*(policy.encoder(normalize_observations(self, sample)) for sample in samples))
        policy.calibrated.fill_(True)
        again = self.refits_normalizer and reference is None
        self._recalibrate_at = round(self._stored_steps * _REFIT_GROWTH_FACTOR) if again else None

    @property
    def _stored_steps(self) -> int:
        assert self.replay_buffer is not None
        return self.replay_buffer.size()

    def _normalize_rewards(self, rewards: np.ndarray) -> np.ndarray:
        return self._vec_normalize_env.normalize_reward(rewards) if self._vec_normalize_env else rewards

    def _sample_replay(self, count: int) -> tuple[Transitions, np.ndarray, np.ndarray]:
        """`count` windows of up to `n_steps` steps: each as one transition, its return, and its bootstrap discount."""
        buffer = self.replay_buffer
        assert buffer is not None
        rows, envs = np.random.randint(buffer.size(), size=count), np.random.randint(buffer.n_envs, size=count)
        if buffer.optimize_memory_usage:
            # The observation at `pos` has been overwritten by the newest next observation.
            rows[rows == buffer.pos] = (buffer.pos - 1) % buffer.buffer_size
        steps, returns = read_transitions(buffer, rows, envs), self._normalize_rewards(buffer.rewards[rows, envs])
        discounts, active = np.full(count, self.gamma), np.arange(count)
        for _ in range(self.n_steps - 1):
            continues = buffer.dones[rows, envs] == 0
            rows = (rows + 1) % buffer.buffer_size
            following = read_transitions(buffer, rows, envs)
            # A reset between two `learn` calls sets no flag, but breaks the chain of observations.
            continues &= (rows != buffer.pos) & compare_rows(take(steps.next_state, active), following.state)
            active, rows, envs = active[continues], rows[continues], envs[continues]
            if not len(active):
                break
            returns[active] += discounts[active] * self._normalize_rewards(buffer.rewards[rows, envs])
            discounts[active] *= self.gamma
            put(steps.next_state, active, take(following.next_state, continues))
            steps.done[active] = following.done[continues]
        return steps, returns, discounts * ~steps.done

    def _sample(self, batches: int, batch_size: int, expert_row_count: int) -> list[Minibatch]:
        """Draw and encode several batches in one go. Demonstrations, if any, are each batch's last rows."""
        sources = [self._sample_replay(batches * (batch_size - expert_row_count))]
        if self.demonstration_replay:
            expert_batch = self.demonstration_replay.demonstrations
            indices = self.demonstration_replay.locate(np.random.random(batches * expert_row_count))
            expert_batch = expert_batch.take(indices)
            sources.append(
                (
                    expert_batch,
                    self._normalize_rewards(self.demonstration_replay.get_rewards(indices)),
                    self.gamma * ~expert_batch.done,
                )
            )
        fields = zip(*(self._encode(*source) for source in sources), strict=True)
        stacked = (torch.cat([part.unflatten(0, (batches, -1)) for part in field], dim=1) for field in fields)
        return [Minibatch(*batch) for batch in zip(*stacked, strict=True)]

    def _encode(self, steps: Transitions, rewards: np.ndarray, discounts: np.ndarray) -> Minibatch:
        actions, rewards_, discounts_ = (
            torch.as_tensor(array, dtype=torch.float32, device=self.device)
            for array in (to_stored_actions(steps.action, self.action_space), rewards, discounts)
        )
        rows, next_rows = (
            self.policy.rows(normalize_observations(self, states)) for states in (steps.state, steps.next_state)
        )
        return Minibatch(rows, actions, next_rows, rewards_, discounts_)


def use_reference_observations(agent: Any, observations: Batch) -> AbstractContextManager[None]:
    """Give a tuned solver `observations` as its reference for one `learn`, and undo any schedule's changes after it."""
    if not isinstance(agent, SoftSolver):
        return nullcontext()
    reference = observations if agent.reference_observations is None else agent.reference_observations
    return override_attributes(
        agent, reference_observations=reference, demonstration_replay=None, learning_rate_scale=1.0
    )
