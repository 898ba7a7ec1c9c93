"""Train a new agent on a frozen reward, and collect its episodes at several stages of training."""

import copy
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import gymnasium as gym
import joblib
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.utils import set_random_seed
from torch import Tensor

from sb3_maxent.common.envs import EnvSource, make_portable
from sb3_maxent.common.state_dict import copy_state_dict
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.common.vec_envs import find_normalizer, list_vec_layers, strip_normalizer
from sb3_maxent.data.rollouts import Policy, as_policy, as_single_env, make_random_policy, run_episodes
from sb3_maxent.data.types import Trajectory, Transitions
from sb3_maxent.integrations.agents import make_agent
from sb3_maxent.rewards.binding import bind_reward
from sb3_maxent.rewards.reward import RewardFunction
from sb3_maxent.rewards.wrappers import LearnedReward, VecLearnedReward
from sb3_maxent.solvers.soft_solver import use_reference_observations

STAGES = (0.25, 0.5, 0.7, 0.85, 1.0)
_FINAL_STAGES = 3
_MIN_EPISODES, _MAX_EPISODES = 3, 10
_NOISE = 0.5
_SEED_SPACING = 1009
# Below this, starting a process takes longer than training an agent.
_MIN_PARALLEL_STEPS = 3000


@dataclass(frozen=True)
class Stage:
    steps: int
    episodes: list[Trajectory]
    returns: np.ndarray


class Retraining(NamedTuple):
    """One agent's episodes at each of `STAGES`, and its weights at the late stage with the highest return."""

    stages: list[Stage]
    best_index: int
    noisy: Stage
    snapshot: _Snapshot

    @property
    def final(self) -> Stage:
        return self.stages[self.best_index]


class RetrainingEvaluator:
    """The env's own reward is never read.

    :param step_budget: each policy runs for as many episodes as fit into this many steps, from three to ten
    """

    def __init__(
        self, reward: RewardFunction, env: Any, *, longest_episode: int, seed: int, step_budget: int | None = None
    ) -> None:
        self.env, self.seed, self._longest = env, seed, longest_episode
        self._reward, self.reward = reward, bind_reward(reward, strip_normalizer(env))
        fitting = _MAX_EPISODES if step_budget is None else step_budget // longest_episode
        self._episode_count = min(max(fitting, _MIN_EPISODES), _MAX_EPISODES)

    def collect_episodes(self, policy: Policy, steps: int = 0, env: Any = None) -> Stage:
        """Every policy gets the same initial states, so that returns compare."""
        running = run_episodes(as_single_env(env or self.env), policy, seed=self.seed + 1, max_steps=self._longest)
        episodes = [episode.trajectory for episode in islice(running, self._episode_count)]
        return Stage(steps, episodes, self.returns(episodes))

    def collect_agent_episodes(self, agent: BaseAlgorithm, policy: Policy, steps: int = 0) -> Stage:
        """`collect_episodes` through the VecNormalize that `agent` was trained under, if any."""
        env = agent.get_env() if agent.get_vec_normalize_env() else strip_normalizer(self.env)
        return self.collect_episodes(policy, steps, env)

    def returns(self, episodes: list[Trajectory]) -> np.ndarray:
        return np.array([self.reward(*Transitions.of([episode])).sum(dtype=np.float64) for episode in episodes])

    def train_agents(
        self, count: int, steps: int, agent: Any, reference_observations: Any, *, source: EnvSource, workers: int
    ) -> tuple[BaseAlgorithm, list[Retraining]]:
        """The first agent, and each agent's results. They are the same for any number of `workers`.

        :param agent: None for the tuned solver, an SB3 algorithm class or agent, or a function from an env to an agent
        :param source: what `env` was made from. Only an id or a factory lets the other agents train in other processes.
        """
        arguments = steps, agent, reference_observations
        process_count = joblib.effective_n_jobs(workers)
        settings = {"longest_episode": self._longest, "seed": self.seed, "step_budget": steps}
        is_parallel = count > 1 and process_count > 1 and steps >= _MIN_PARALLEL_STEPS
        if not (load := is_parallel and make_portable(source, self._reward, settings, arguments)):
            model, first = self._train(0, *arguments)
            return model, [first, *(self._train(index, *arguments)[1] for index in range(1, count))]
        # With one process more than there are cores, three agents share two cores evenly.
        pool = joblib.Parallel(max(2, min(count - 1, process_count - (workers > 0))), "loky", return_as="generator")
        others = pool(joblib.delayed(_train_remotely)(load, index) for index in range(1, count))
        model, first = self._train(0, *arguments)
        return model, [first, *others]

    def _train(
        self, index: int, steps: int, agent: Any, reference_observations: Any
    ) -> tuple[BaseAlgorithm, Retraining]:
        model = self._make_agent(agent, self.seed + index * _SEED_SPACING)
        # One `learn` call, since each call restarts SB3's schedules.
        recorder = _SnapshotRecorder([round(fraction * steps) for fraction in STAGES])
        with use_reference_observations(model, reference_observations):
            model.learn(steps, callback=recorder, reset_num_timesteps=False)
        stages: list[Stage] = []
        for state in recorder.snapshots:
            state.restore(model)
            is_repeated = stages and stages[-1].steps == state.steps
            stages.append(
                stages[-1] if is_repeated else self.collect_agent_episodes(model, as_policy(model), state.steps)
            )
        best = max(range(-_FINAL_STAGES, 0), key=lambda index: (stages[index].returns.mean(), index))
        recorder.snapshots[best].restore(model)
        noisy = self.collect_agent_episodes(model, _NoisyPolicy(as_policy(model), self.env.action_space, self.seed))
        return model, Retraining(stages, best, noisy, recorder.snapshots[best])

    def _make_agent(self, agent: Any, seed: int) -> BaseAlgorithm:
        raw = strip_normalizer(self.env)
        wrap: Callable[..., Any] = LearnedReward if isinstance(raw, gym.Env) else VecLearnedReward
        rewarded = wrap(raw, self._reward)
        # The tuned solver standardises its own inputs, and a function builds its own wrappers.
        if isinstance(agent, BaseAlgorithm | type) and raw is not self.env:
            rewarded = _copy_normalizing_wrappers(self.env, rewarded)
        if isinstance(agent, BaseAlgorithm):
            if agent.get_vec_normalize_env() and raw is self.env:
                raise ValueError("`agent` was trained under VecNormalize. Pass that VecNormalize as `env`.")
            agent.set_env(rewarded)
        elif callable(agent) and not isinstance(agent, type):
            set_random_seed(seed)
            agent = agent(rewarded)
        return make_agent(agent, rewarded, seed=seed)


def _train_remotely(load: Callable[[], tuple[Any, ...]], index: int) -> Retraining:
    env, reward, settings, arguments = load()
    with limit_threads(), closing(env):
        return RetrainingEvaluator(reward, env, **settings)._train(index, *arguments)[1]


def _copy_normalizing_wrappers(env: Any, inner: Any) -> Any:
    """Copies of the VecNormalize of `env` and of the wrappers outside it, around `inner`."""
    layers, normalizer = list_vec_layers(env), find_normalizer(env)
    outer = copy.deepcopy(normalizer)
    outer.set_venv(inner)
    # The original return statistics describe the env's own reward.
    outer.ret_rms = RunningMeanStd(shape=())
    for layer in reversed(layers[: layers.index(normalizer)]):
        inner, outer = outer, object.__new__(type(layer))
        vars(outer).update(vars(layer), venv=inner)
    return outer


class _Snapshot(NamedTuple):
    steps: int
    weights: dict[str, Tensor]
    observation_statistics: Any

    def restore(self, model: BaseAlgorithm) -> None:
        model.policy.load_state_dict(self.weights)
        if self.observation_statistics is not None:
            vars(model.get_vec_normalize_env())["obs_rms"] = self.observation_statistics


class _SnapshotRecorder(BaseCallback):
    """Copies the policy after the first update at or past each of `due_steps`."""

    def __init__(self, due_steps: list[int]) -> None:
        super().__init__()
        self._due_steps = due_steps
        self.snapshots: list[_Snapshot] = []

    def _on_training_start(self) -> None:
        self._first_step = self.model.num_timesteps

    def _on_rollout_start(self) -> None:
        steps = self.model.num_timesteps - self._first_step
        self._record(sum(due <= steps for due in self._due_steps))

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self._record(len(self._due_steps))

    def _record(self, count: int) -> None:
        if (missing := count - len(self.snapshots)) > 0:
            normalizer = self.model.get_vec_normalize_env()
            statistics = copy.deepcopy(vars(normalizer).get("obs_rms")) if normalizer else None
            steps = self.model.num_timesteps - self._first_step
            self.snapshots += [_Snapshot(steps, copy_state_dict(self.model.policy), statistics)] * missing


class _NoisyPolicy:
    """Replaces a fraction of the actions of `policy` with random ones."""

    def __init__(self, policy: Any, space: spaces.Space, seed: int) -> None:
        self._policy, self._random_policy, self._rng = (
            policy,
            make_random_policy(space, seed),
            np.random.default_rng(seed),
        )
        self.start_episode = policy.start_episode

    def __call__(self, observation: Any) -> Any:
        # A recurrent policy must see every observation.
        action = self._policy(observation)
        return self._random_policy(observation) if self._rng.random() < _NOISE else action
