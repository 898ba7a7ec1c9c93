"""The shape that every algorithm has: `Algorithm(env, demos, seed=).learn(steps)`, then `.reward` and `.agent`."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import partial
from typing import Any, ClassVar, Self

from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback
from torch import nn

from sb3_maxent.algorithms.callback import RewardLearningCallback
from sb3_maxent.common.docstrings import append_parameters
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.envs import drop_unsupported_keys, resolve_env
from sb3_maxent.common.spaces import list_unsupported_keys
from sb3_maxent.common.temporary import override_attributes
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.experiments.checkpoint import Checkpointer, RunInterrupted, restore_checkpoint, write_checkpoint
from sb3_maxent.experiments.run import Run
from sb3_maxent.rewards.inputs import as_list
from sb3_maxent.rewards.options import RewardOptions
from sb3_maxent.rewards.reward import Reward
from sb3_maxent.solvers.soft_solver import use_reference_observations

_LARGE_FROM_COLUMNS = 10


def get_default_steps(env: Any) -> int:
    """A budget from the size of the observations alone."""
    return 150_000 if Encoder(env.observation_space).size >= _LARGE_FROM_COLUMNS else 30_000


@dataclass(eq=False, repr=False)
class Algorithm(ABC):
    """A dataclass, so that each subclass has an explicit signature and names itself in a TypeError.

    :param env: an env, an SB3 VecEnv, an id or a factory. Its own reward is never used.
    :param demos: anything that `load_demonstrations` takes
    :param seed: seeds the agent, the env and the reward
    :param device: the agent's torch device, as in SB3
    :param verbose: from 1, print SB3's log
    :param run_dir: a directory for checkpoints, logs and the run's record
    :param resume: continue the run in `run_dir`; the first `learn` then takes the run's total steps
    :param overwrite: replace the run in `run_dir`
    :param notes: plain values to keep in the run's record
    """

    name: ClassVar[str]
    env: Any
    demos: Any
    _: KW_ONLY
    seed: int | None = None
    device: Any = "auto"
    verbose: int = 0
    run_dir: str | os.PathLike | None = None
    resume: bool = False
    overwrite: bool = False
    notes: dict[str, Any] | None = None

    def __init_subclass__(cls) -> None:
        append_parameters(cls.__bases__[0])(cls)

    def __post_init__(self) -> None:
        source, env, self._run = self.env, resolve_env(self.env), None
        self._unsupported_keys = list_unsupported_keys(env.observation_space)
        ignored = as_list(ignore) if (ignore := getattr(self, "ignore", None)) is not None else []
        if keys := [key for key in self._unsupported_keys if key not in ignored]:
            raise ValueError(
                f"The observation key {keys[0]!r} has the space {env.observation_space[keys[0]]}, which is "
                f"not supported. If the task does not depend on it, pass ignore={keys}, or else convert it."
            )
        self.env = drop_unsupported_keys(env)
        self.demos = load_demonstrations(self.demos, self.env)
        if self.run_dir is not None:
            settings = self._list_settings()
            record = {"method": self.name, "seed": self.seed, "settings": settings, "notes": self.notes or {}}
            self._run = Run(self.run_dir, self.env, self.demos, record, resume=self.resume, overwrite=self.overwrite)
            self.seed = self._run.record["seed"]
        elif self.resume or self.overwrite or self.notes:
            raise ValueError("`resume`, `overwrite` and `notes` apply to a run directory. Pass run_dir= as well.")
        self._resuming = self._run is not None and self._run.resumed
        self.env = self._make_training_env(source, self.env)
        self.agent = self._build_agent()

    def _make_training_env(self, source: Any, env: Any) -> Any:
        """:param env: what has been made from `source`"""
        return env

    def _list_settings(self) -> dict[str, Any]:
        """The subclass's own arguments that were given."""
        own_fields = fields(self)[len(fields(Algorithm)) :]
        return {f.name: getattr(self, f.name) for f in own_fields if getattr(self, f.name) is not f.default}

    @abstractmethod
    def _build_agent(self) -> Any: ...

    @property
    @abstractmethod
    def reward(self) -> Reward | None: ...

    @property
    @abstractmethod
    def steps(self) -> int:
        """The steps learned from so far."""

    def learn(self, steps: int | None = None, callback: Any = None, progress_bar: bool = False) -> Self:
        """Learn for `steps` more env steps. Returns self.

        :param steps: by default 30,000, or 150,000 from ten observation columns. `MaxEntIRL` then stops sooner, once
            its reward and its policy have converged.
        :param callback: SB3 callbacks for the agent, so returning False stops learning
        :param progress_bar: show SB3's progress bar
        """
        if steps is not None and steps < 1:
            raise ValueError(f"`steps` must be at least 1, not {steps}.")
        run, resuming, self._resuming = self._run, self._resuming, False
        if run and resuming:
            total = int(steps or run.record["steps"])
        else:
            total = self.steps + int(steps or get_default_steps(self.env))
        stops_early = steps is None and (run.record["stops_early"] if run and resuming else True)
        if total <= self.steps or (stops_early and self._report_convergence()):
            return self
        callbacks = [
            item if isinstance(item, BaseCallback) else ConvertCallback(item)
            for item in (callback if isinstance(callback, list) else [callback])
            if item is not None
        ]
        if stops_early:
            callbacks.append(ConvertCallback(lambda *_: not self._report_convergence()))
        with override_attributes(self.agent, verbose=self.verbose or self.agent.verbose):
            if run is None:
                self._train(total, callbacks, progress_bar)
                return self
            run.record["stops_early"] = stops_early
            checkpointer = Checkpointer(lambda: self._checkpoint(run), total - self.steps)
            with run.open(self.agent, self.steps, total), checkpointer.defer_signals():
                self._train_and_save(run, checkpointer, total, callbacks, progress_bar)
        if checkpointer.signal_number:
            raise RunInterrupted(
                f"Stopped and saved after {self.steps:,} of {total:,} steps. To continue, run the same command with "
                f"--resume (in Python: run_dir={str(run.directory.path)!r}, resume=True).",
                checkpointer.signal_number,
            )
        return self

    @property
    def has_converged(self) -> bool:
        """Whether more env steps would change neither the reward nor the policy."""
        return False

    def _report_convergence(self) -> bool:
        if has_converged := self.has_converged:
            print(f"The reward and the policy have converged after {self.steps:,} env steps. Pass `steps` to go on.")
        return has_converged

    def _train_and_save(
        self, run: Run, checkpointer: Checkpointer, total: int, callbacks: list[BaseCallback], progress_bar: bool
    ) -> None:
        try:
            self._train(total, [checkpointer, *callbacks], progress_bar)
        except EOFError, ConnectionError:
            # A signal to the process group also ends the workers of a SubprocVecEnv.
            if not checkpointer.signal_number:
                raise
        self._checkpoint(run)

    @abstractmethod
    def _train(self, total: int, callbacks: list[BaseCallback], progress_bar: bool) -> None: ...

    @abstractmethod
    def _checkpoint(self, run: Run) -> None: ...


@append_parameters(RewardOptions)
@dataclass(eq=False, repr=False, kw_only=True)
class RewardAlgorithm(Algorithm):
    """An algorithm that learns a reward while an SB3 agent trains on it.

    :param gamma: the discount factor of the solver and of the reward; by default 0.99
    """

    gamma: float | None = None
    inputs: Sequence[str] | None = None
    feature_names: Sequence[str] | None = None
    ignore: Sequence[int | str] | None = None
    model: nn.Module | None = None
    features: Any = None

    def _build_agent(self) -> Any:
        self.callback: Any
        self.callback, agent = self._make_callback_and_agent()
        self.callback.prepare(agent)
        if self._run and self._resuming and (checkpoint := self._run.directory.find_checkpoint()):
            restore_checkpoint(checkpoint, agent, self.callback)
        return agent

    @abstractmethod
    def _make_callback_and_agent(self) -> tuple[RewardLearningCallback, Any]: ...

    def _get_reward_options(self) -> dict[str, Any]:
        options = {f.name: value for f in fields(RewardOptions) if (value := getattr(self, f.name)) is not None}
        if self._unsupported_keys:
            options["ignore"] = [item for item in as_list(options["ignore"]) if item not in self._unsupported_keys]
        return options

    def _reconcile_config(self, config: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
        """Record `config` in a new run. A resumed run keeps its own, and refuses any other that was asked for."""
        if self._run is None:
            return config
        if not self._resuming:
            self._run.record["config"] = config
        recorded = defaults | self._run.record["config"]
        if changed := [name for name, value in config.items() if value not in (defaults[name], recorded[name])]:
            raise ValueError(
                f"The run was started with {changed[0]}={recorded[changed[0]]}, and cannot be resumed with "
                f"{config[changed[0]]}. Leave it out, or start a new run in another directory."
            )
        return recorded

    def _make_schedule(self, total: int) -> list[BaseCallback]:
        """Set the agent up for a run of `total` steps, and return any callbacks that this takes."""
        return []

    @property
    def reward(self) -> Reward:
        """A frozen copy of the final reward, as it stands."""
        return self.callback.reward

    @property
    def steps(self) -> int:
        return self.callback.steps

    @property
    def has_converged(self) -> bool:
        return self.callback.reward_trainer.has_converged

    def _train(self, total: int, callbacks: list[BaseCallback], progress_bar: bool) -> None:
        callbacks = [*self._make_schedule(total), self.callback, *callbacks]
        # A reset: the caller may have stepped the env since the last call.
        self.agent.set_env(self.agent.get_env(), force_reset=True)
        with use_reference_observations(self.agent, self.callback.reward_trainer.expert.state):
            steps = total - self.steps
            self.agent.learn(steps, callback=callbacks, reset_num_timesteps=False, progress_bar=progress_bar)

    def _checkpoint(self, run: Run) -> None:
        run.directory.commit(self.steps, partial(write_checkpoint, agent=self.agent, callback=self.callback))
