"""Maximum-entropy IRL with the tuned solver."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, cast

from stable_baselines3.common.callbacks import BaseCallback

from sb3_maxent.algorithms.base import RewardAlgorithm
from sb3_maxent.algorithms.likelihood.summary import LogLikelihood, WeightSummary
from sb3_maxent.algorithms.maxent.callback import MaxEntIRLCallback
from sb3_maxent.algorithms.maxent.config import MaxEntConfig
from sb3_maxent.algorithms.maxent.partition import PartitionEstimator
from sb3_maxent.algorithms.maxent.trainer import count_random_steps
from sb3_maxent.common.parallel_envs import make_parallel_envs
from sb3_maxent.common.reward_cache import RewardCache
from sb3_maxent.integrations.agents import make_agent
from sb3_maxent.rewards.inputs import Columns
from sb3_maxent.rewards.relations import find_relations, list_references
from sb3_maxent.solvers.factory import overlap_updates
from sb3_maxent.solvers.soft_actor_critic import SoftActorCritic
from sb3_maxent.solvers.soft_solver import DemonstrationReplay, SoftSolver

_MAX_RETURN_STEPS = 3
_AVERAGE_DEGREE = 8
_FULL_RATE_STEPS, _MIN_RATE_FRACTION = 4000, 0.1


@dataclass(eq=False, repr=False, kw_only=True)
class MaxEntIRL(RewardAlgorithm):
    """Maximum-entropy IRL (Ziebart et al. 2008): `MaxEntIRLCallback`, and an SB3 agent chosen from the spaces.

    :param agent: an SB3 agent or algorithm class to use in place of the tuned solver
    :param n_envs: step this many copies of the env, each in its own process. `env` must be an id or a factory.
    :param episode_weights: a weight for each demonstration. By default they are equal, except that the default reward
        gives none to a minority of failed episodes.
    :param partition: "monte-carlo", "importance", or a `PartitionEstimator` of your own
    :param config: the hyperparameters
    """

    name = "maxent"
    agent: Any = None
    n_envs: int | None = None
    episode_weights: Sequence[float] | None = None
    partition: str | PartitionEstimator | None = None
    config: MaxEntConfig | None = None

    def _make_training_env(self, source: Any, env: Any) -> Any:
        if self.n_envs is None or self.n_envs == 1:
            return env
        if getattr(self.agent, "env", None) is not None:
            raise ValueError("`agent` already has its envs. Leave out `n_envs`, or pass the agent's class.")
        envs = make_parallel_envs(source, self.n_envs)
        env.close()
        return envs

    def _make_callback_and_agent(self) -> tuple[MaxEntIRLCallback, Any]:
        config = self.config or MaxEntConfig()
        if not isinstance(config, MaxEntConfig):
            raise TypeError(f"MaxEntIRL's `config` must be a MaxEntConfig, not {config!r}.")
        config = config.with_gamma(self.gamma)
        self.config = config = MaxEntConfig(**self._reconcile_config(asdict(config), asdict(MaxEntConfig())))
        partition = self.partition or "monte-carlo"
        callback = MaxEntIRLCallback(
            self.demos, episode_weights=self.episode_weights, partition=partition, config=config, seed=self.seed,
            **self._get_reward_options(),
        )  # fmt: skip
        callback.refreshes_buffer = self.agent is not None
        agent = make_agent(
            self.agent, self.env, seed=self.seed, device=self.device, verbose=self.verbose,
            gamma=config.gamma, learning_rate=config.solver_learning_rate,
        )  # fmt: skip
        if self.agent is None:
            self._configure_solver(cast(SoftSolver, agent))
        return callback, agent

    def _configure_solver(self, solver: SoftSolver) -> None:
        solver.learning_starts = count_random_steps(self.demos)
        relations = find_relations(Columns(solver.policy.encoder, set()), self.demos)
        solver.policy.scaler.set_references(list_references(relations, solver.policy.encoder.size))
        if isinstance(solver, SoftActorCritic):
            # Longer returns spread values faster, but the later actions add variance to one action's value.
            solver.n_steps = min(_MAX_RETURN_STEPS, solver.policy.action_size)
        if solver.n_envs > 1:
            overlap_updates(solver)

    @property
    def outlier_episodes(self) -> list[int]:
        """The indices of the demonstrations that were found to be failures, and have no weight."""
        return self.callback.outlier_episodes

    def summarize_weights(self) -> WeightSummary:
        """The weights of `features`, with standard errors and 95% intervals."""
        return self.callback.summarize_weights()

    def compute_log_likelihood(self, demos: Any) -> LogLikelihood:
        """The mean log-likelihood of a step, beside a cloned and a uniform policy's.

        :param demos: held-out episodes: anything that `load_demonstrations` takes
        """
        return self.callback.compute_log_likelihood(demos)

    def _make_schedule(self, total: int) -> list[BaseCallback]:
        can_replay = isinstance(self.agent, SoftSolver) and self.demos[0].actions is not None
        return [_SolverSchedule(self.callback)] if can_replay else []


class _SolverSchedule(BaseCallback):
    """Gives a tuned solver demonstrations and a falling learning rate. It ends on its actor's recent average."""

    model: SoftSolver

    def __init__(self, irl: Any) -> None:
        super().__init__()
        self._irl = irl

    def _on_training_start(self) -> None:
        trainer = self._irl.reward_trainer
        rewards = RewardCache(
            trainer.expert.size,
            lambda indices: trainer.compute_solver_reward(*trainer.expert.take(indices)),
            self._irl.get_reward_version,
        )
        self.model.demonstration_replay = DemonstrationReplay(
            trainer.expert, lambda fractions: trainer.weighted_expert.locate(fractions), rewards.get
        )
        self._actor = (
            self.model.policy.actor.flat if isinstance(self.model, SoftActorCritic) else self.model.policy.critic.flat
        )
        self._average, self._rollout_count = self._actor.clone(), 0

    def _on_rollout_start(self) -> None:
        fraction = (_FULL_RATE_STEPS / max(_FULL_RATE_STEPS, self._irl.steps)) ** 0.5
        self.model.learning_rate_scale = max(_MIN_RATE_FRACTION, fraction)

        self._rollout_count += 1
        # This weights rollout t by t ** (_AVERAGE_DEGREE - 1), so the average spans a fixed fraction of any run.
        self._average.lerp_(self._actor, _AVERAGE_DEGREE / (self._rollout_count + _AVERAGE_DEGREE - 1))

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._actor.copy_(self._average)
