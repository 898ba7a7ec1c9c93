"""What a checkpoint holds, and when one is taken."""

import io
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_maxent.common.arrays import put, take
from sb3_maxent.common.files import write_atomically
from sb3_maxent.common.tensor_file import read_tree, write_tree
from sb3_maxent.experiments.run_directory import AGENT, AGENT_STATE, CALLBACK_STATE, REWARD
from sb3_maxent.integrations.sb3 import get_counters

AGENT_STATE_VERSION = 1
CHECKPOINTS_PER_RUN = 15
SECONDS_BETWEEN_CHECKPOINTS = 120
# A slower checkpoint, as of an image buffer, delays the next one, which bounds their fraction of a run's time.
_NEGLIGIBLE_SECONDS, _MAX_TIME_FRACTION = 0.5, 0.025
_REPLAY_FIELDS = ("observations", "next_observations", "actions", "dones", "timeouts")


def write_checkpoint(directory: Path, agent: Any, callback: Any) -> None:
    callback.reward.save(directory / REWARD)
    callback.save_state(directory / CALLBACK_STATE)
    save_agent(agent, directory / AGENT)
    state: dict[str, Any] = {"counters": get_counters(agent)}
    if (buffer := getattr(agent, "replay_buffer", None)) is not None:
        rows = {name: take(getattr(buffer, name), slice(buffer.size())) for name in _REPLAY_FIELDS}
        state["replay"] = {"rows": rows, "pos": buffer.pos, "full": buffer.full}
    state["normalizer"] = {name: vars(moments) for name, moments in _get_running_moments(agent).items()}
    write_tree(directory / AGENT_STATE, "agent state", AGENT_STATE_VERSION, state)


def save_agent(agent: Any, path: Path) -> None:
    content = _KeptOpen()
    agent.save(content)
    write_atomically(path, content.getvalue())


class _KeptOpen(io.BytesIO):
    def close(self) -> None:
        """Some SB3 releases close the file that they are given."""


def restore_checkpoint(directory: Path, agent: Any, callback: Any) -> None:
    callback.restore(directory / CALLBACK_STATE, directory / REWARD)
    state = read_tree(directory / AGENT_STATE, "agent state", AGENT_STATE_VERSION)
    # Weights only: SB3's `load` would unpickle the rest of the archive.
    _, parameters, variables = load_from_zip_file(directory / AGENT, load_data=False, device=agent.device)
    agent.set_parameters(parameters, device=agent.device)
    for name, tensor in (variables or {}).items():
        getattr(agent, name).data.copy_(tensor)
    for name, value in state["counters"].items():
        setattr(agent, name, value)
    if replay := state.get("replay"):
        buffer = agent.replay_buffer
        if (env_count := replay["rows"]["dones"].shape[1]) != buffer.n_envs:
            raise ValueError(f"The run was started with {env_count} envs, not {buffer.n_envs}. Resume it with as many.")
        buffer.pos, buffer.full = replay["pos"], replay["full"]
        for name, rows in replay["rows"].items():
            put(getattr(buffer, name), slice(buffer.size()), rows)
    for name, moments in _get_running_moments(agent).items():
        vars(moments).update(state["normalizer"][name])
    if agent.seed is not None:
        # Or the resumed run would replay the first episodes' starts and noise.
        agent.set_random_seed((agent.seed + agent.num_timesteps) % 2**32)


def _get_running_moments(agent: Any) -> dict[str, Any]:
    normalizer = agent.get_vec_normalize_env()
    if normalizer is None:
        return {}
    observations = vars(normalizer).get("obs_rms", {})
    by_key = observations if isinstance(observations, dict) else {"": observations}
    return {"return": normalizer.ret_rms, **{f"obs:{key}": moments for key, moments in by_key.items()}}


class RunInterrupted(KeyboardInterrupt):
    """`learn` stopped on SIGINT or SIGTERM, after it saved a checkpoint."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Checkpointer(BaseCallback):
    """Calls `save` on a schedule in steps and in seconds, and stops training at a step's end after a signal."""

    def __init__(self, save: Callable[[], None], steps: int) -> None:
        super().__init__()
        self._save, self._step_interval = save, max(1, steps // CHECKPOINTS_PER_RUN)
        self.signal_number: int | None = None

    def _on_training_start(self) -> None:
        self._schedule_next(0.0)

    def _schedule_next(self, save_seconds: float) -> None:
        now, self._saved_step = time.monotonic(), self.model.num_timesteps
        self._due_step = self._saved_step + self._step_interval
        self._due_time = now + SECONDS_BETWEEN_CHECKPOINTS
        self._earliest_time = now + (save_seconds / _MAX_TIME_FRACTION if save_seconds > _NEGLIGIBLE_SECONDS else 0)

    def _on_rollout_start(self) -> None:
        # Here the agent and the reward have both learned from every step so far, and at least one more step follows,
        # so no two checkpoints have the same count.
        now, step = time.monotonic(), self.model.num_timesteps
        if (step >= self._due_step or now >= self._due_time) and step > self._saved_step and now >= self._earliest_time:
            self._save()
            self._schedule_next(time.monotonic() - now)

    def _on_step(self) -> bool:
        return self.signal_number is None

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """The first SIGINT or SIGTERM waits for the step to end, so that no update is saved half applied.

        A second SIGINT stops at once. A repeated SIGTERM does not, since schedulers follow up with SIGKILL.
        """
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def record_signal(number: int, _: Any) -> None:
            self.signal_number = number
            signal.signal(signal.SIGINT, signal.default_int_handler)

        previous = {number: signal.signal(number, record_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
