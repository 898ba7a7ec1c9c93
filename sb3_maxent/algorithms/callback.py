"""The callback: it schedules the reward's updates within an agent's `learn`, and logs them."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecTransposeImage

from sb3_maxent.algorithms.episodes import RolloutAccumulator
from sb3_maxent.algorithms.state import read_state, write_state
from sb3_maxent.algorithms.trainer import Problem, RewardTrainer, SolverState
from sb3_maxent.common.threads import limit_blas_threads
from sb3_maxent.common.vec_envs import strip_normalizer
from sb3_maxent.data.jpeg import add_jpeg_artifacts, match_encodings
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.weighting import drop_unweighted
from sb3_maxent.integrations.agents import check_agent, predict_actions
from sb3_maxent.integrations.entropy import EntropyAdapter
from sb3_maxent.integrations.reward_injection import RewardInjectionWrapper
from sb3_maxent.integrations.state_values import predict_values
from sb3_maxent.rewards.options import RewardOptions
from sb3_maxent.rewards.reward import Reward


class RewardLearningCallback(BaseCallback):
    """Gives an agent a trainer's reward, and the trainer the agent's steps. It never steps the env itself."""

    def __init__(
        self,
        demos: Any,
        options: RewardOptions,
        make_trainer: Callable[[Problem], RewardTrainer],
        *,
        episode_weights: Sequence[float] | None = None,
        seed: int | None = None,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        self._demos, self._options, self._make_trainer, self._seed = demos, options, make_trainer, seed
        self._episode_weights = episode_weights
        self._trainer: RewardTrainer | None = None
        self._state_to_load: str | os.PathLike | None = None
        self._rollouts, self.steps = RolloutAccumulator(), 0
        # Whether the replay buffer holds the last reward after `learn`, for a user who goes on to read it.
        self.refreshes_buffer = True

    @property
    def reward_trainer(self) -> RewardTrainer:
        if self._trainer is None:
            raise RuntimeError("There is no reward yet. Pass this callback to an agent's learn() first.")
        return self._trainer

    @property
    def reward(self) -> Reward:
        """A frozen copy of the final reward, which the agent optimises only in part."""
        return self.reward_trainer.export_reward(self.steps)

    @property
    def outlier_episodes(self) -> list[int]:
        """The indices of the demonstrations that were found to be failures, and have no weight."""
        return list(self.reward_trainer.outlier_episodes)

    def prepare(self, model: Any) -> None:
        """Check the agent and the demonstrations, and build the trainer. `learn` does this before its first step."""
        check_agent(model)
        self.model = model
        env, self._entropy = strip_normalizer(model.get_env()), EntropyAdapter(model)
        self._agent_space = env.observation_space
        if self._trainer is None:
            demos, weights = drop_unweighted(load_demonstrations(self._demos, env), self._episode_weights)
            problem = Problem(
                match_encodings(demos),
                (env.venv if isinstance(env, VecTransposeImage) else env).observation_space,
                env.action_space,
                self._options,
                model.gamma,
                model.seed if self._seed is None else self._seed,
                model.device,
                self._entropy.on_policy,
                self._entropy.fixed_temperature,
                episode_weights=weights,
            )
            self._trainer, self._demos = self._make_trainer(problem), None
        self._trainer.preprocessor.inputs.check_spaces(env.observation_space, env.action_space)
        if self._trainer.needs_log_densities and not self._entropy.has_densities:
            raise ValueError(
                f"Importance weights need action probabilities, which {type(model).__name__} does not give. "
                "Use partition='monte-carlo', or an agent such as SAC or PPO."
            )
        if self._state_to_load is not None:
            self.load_state(self._state_to_load)

    def _on_training_start(self) -> None:
        self.prepare(self.model)
        reward = self.reward_trainer.compute_solver_reward
        self._injection = RewardInjectionWrapper(
            self.model, reward, self.get_reward_version, refresh_on_detach=self.refreshes_buffer
        )
        self._rollouts.reset(self._injection.num_envs)

    def get_reward_version(self) -> int:
        return self.reward_trainer.reward_version

    def _on_step(self) -> bool:
        log_densities = None
        if self._entropy.on_policy or self.reward_trainer.needs_log_densities:
            log_densities = self._entropy.compute_log_densities(self.locals)
            if self._entropy.on_policy:
                self._entropy.add_entropy_bonus(self.locals["rewards"], log_densities)
        self._rollouts.add(*self._injection.latest, log_densities)
        self.steps += self._injection.num_envs
        return True

    def _on_rollout_end(self) -> None:
        # Rollouts run from 1 step to thousands, so the schedule counts env steps.
        if self._rollouts.size >= self.reward_trainer.round_steps:
            self._update()

    def _on_training_end(self) -> None:
        try:
            if self._rollouts.size:
                self._update()
            with limit_blas_threads():
                self.reward_trainer.finish(self._get_solver_state())
        finally:
            self._injection.detach()
        if self.verbose:
            statistics = ", ".join(f"{name} {value:.4g}" for name, value in self.reward_trainer.statistics.items())
            print(f"Learned a reward from {self.steps:,} env steps. {statistics}")

    def _get_solver_state(self) -> SolverState:
        predictors = (partial(predict, self.model) for predict in (predict_actions, predict_values))
        return SolverState(self._entropy.temperature, self.steps, self.model.policy, *predictors)

    def _update(self) -> None:
        trainer, rollout = self.reward_trainer, self._rollouts.flush()
        if trainer.problem.demos[0].jpeg_encoded:
            state, next_state = map(add_jpeg_artifacts, (rollout.steps.state, rollout.steps.next_state))
            rollout = rollout._replace(steps=rollout.steps._replace(state=state, next_state=next_state))
        with limit_blas_threads():
            trainer.update(rollout, self._get_solver_state())
        self._entropy.raise_temperature(trainer.solver_temperature)
        for name, value in trainer.statistics.items():
            self.logger.record(f"irl/{name}", value)
        if returns := self._rollouts.returns:
            self.logger.record("irl/ep_rew_mean", sum(returns) / len(returns))

    def save_state(self, path: str | os.PathLike) -> None:
        """Save what resuming needs, beside your own `model.save`. The file holds no pickle.

        :param path: the file to write
        """
        write_state(path, self.reward_trainer, self.steps)

    def load_state(self, path: str | os.PathLike) -> Self:
        """Continue from `save_state`, in a callback made with the same demonstrations and options. Returns self.

        :param path: the file to read
        """
        self._state_to_load = path
        if self._trainer is not None:
            self.restore(path)
        return self

    def restore(self, path: str | os.PathLike, reward_path: str | os.PathLike | None = None) -> None:
        """`load_state` after `prepare`, with the reward file that a checkpoint holds beside the state."""
        self._trainer, self.steps = read_state(
            path, self.reward_trainer, self._make_trainer, self._agent_space, reward_path
        )
        self._state_to_load = None
        self._trainer.resume(self._get_solver_state())
