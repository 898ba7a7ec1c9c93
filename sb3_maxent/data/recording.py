"""Record demonstrations from an agent, a function or a person at the keyboard."""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_maxent.common.envs import EnvSource, resolve_env
from sb3_maxent.common.extras import require
from sb3_maxent.data.readers.detect import get_partial_recording_path
from sb3_maxent.data.rollouts import Episode, EpisodeBuilder, as_policy, as_single_env, run_episodes
from sb3_maxent.data.saving import save_demonstrations
from sb3_maxent.data.types import Trajectory


def record_demonstrations(
    policy: Any,
    env: EnvSource,
    path: str | os.PathLike | None = None,
    *,
    episodes: int = 10,
    seed: int | None = None,
    deterministic: bool = True,
    vec_normalize: Any = None,
    max_steps: int | None = None,
    keys_to_action: dict[Any, Any] | None = None,
) -> list[Trajectory]:
    """Record episodes with the env's raw observations. Each one is on disk as soon as it ends.

    :param policy: an SB3 agent, a function from an observation to an action, or "keyboard"
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param path: a new `.npz` file, or a directory that gets one file an episode
    :param episodes: how many to record
    :param seed: seeds the first reset
    :param deterministic: whether an agent takes its most probable action
    :param vec_normalize: the agent's VecNormalize, if it is neither the agent's env nor `env`
    :param max_steps: cuts episodes off, for an env without a time limit
    :param keys_to_action: for the keyboard, as in Gymnasium's `play`. The env needs render_mode="rgb_array".
    """
    if episodes < 1:
        raise ValueError(f"`episodes` must be at least 1, not {episodes}.")
    if not (callable(policy) or hasattr(policy, "predict") or policy == "keyboard"):
        raise ValueError(f'`policy` must be an SB3 agent, a function or "keyboard", not {policy!r}.')
    env = resolve_env(env)
    if isinstance(policy, str) and vec_normalize is not None:
        raise ValueError("`vec_normalize` applies to an agent or a function, not to the keyboard. Leave it out.")
    if not isinstance(policy, str) and keys_to_action is not None:
        raise ValueError('`keys_to_action` applies to policy="keyboard" only. Leave it out.')
    recording = _Recording(None if path is None else Path(path))
    try:
        if isinstance(policy, str):
            limited = gym.wrappers.TimeLimit(as_single_env(env), max_steps) if max_steps else as_single_env(env)
            _play(limited, recording.add, episodes, seed, keys_to_action)
        else:
            act = as_policy(policy, deterministic=deterministic, normalizer=vec_normalize)
            for episode in islice(run_episodes(as_single_env(env), act, seed=seed, max_steps=max_steps), episodes):
                recording.add(episode)
    finally:
        recording.close()
    return [episode.trajectory for episode in recording.episodes]


class _Recording:
    """One file an episode, merged at the end if one file was asked for: rewriting it each time would be quadratic."""

    def __init__(self, path: Path | None) -> None:
        self.episodes: list[Episode] = []
        self._written: list[Path] = []
        self._file = path if path and path.suffix == ".npz" else None
        self._directory = get_partial_recording_path(self._file) if self._file else path
        for existing in (self._file, self._directory) if self._file else ():
            if existing and existing.exists():
                raise FileExistsError(
                    f"{existing} already exists. Choose another name, or a directory, which is added to."
                )
        earlier = self._directory.glob("episode_*.npz") if self._directory else ()
        self._first_number = 1 + max((int(n) for p in earlier if (n := p.stem[8:]).isdecimal()), default=-1)

    def add(self, episode: Episode) -> None:
        if self._directory:
            path = self._directory / f"episode_{self._first_number + len(self.episodes):05d}.npz"
            save_demonstrations([episode.trajectory], path, rewards=episode.env_rewards)
            self._written.append(path)
        self.episodes.append(episode)

    def close(self) -> None:
        if self._file and self._directory and self.episodes:
            rewards = [reward for episode in self.episodes for reward in episode.env_rewards]
            save_demonstrations([episode.trajectory for episode in self.episodes], self._file, rewards=rewards)
            for path in self._written:
                path.unlink()
            with suppress(OSError):
                self._directory.rmdir()


class _EnoughEpisodes(Exception):
    pass


def _play(env: gym.Env, keep: Callable[[Episode], None], episodes: int, seed: int | None, keys: Any) -> None:
    pygame = require("pygame", "play")
    if env.render_mode != "rgb_array":
        raise ValueError("To play at the keyboard, make the env with render_mode='rgb_array'.")
    if keys is None and not hasattr(env.unwrapped, "get_keys_to_action"):
        if not isinstance(env.action_space, gym.spaces.Discrete) or env.action_space.n > 10:
            raise ValueError("This env has no key bindings. Pass keys_to_action (--keys), as in {'a': 0, 'd': 1}.")
        keys = {str(action): action for action in range(env.action_space.n)}
    # `play` would reuse one seed for every episode.
    env.reset(seed=seed)
    building: list[EpisodeBuilder] = []
    remaining = episodes

    def on_step(before: Any, after: Any, action: Any, reward: Any, terminated: bool, truncated: bool, _: Any) -> None:
        nonlocal remaining
        if not building:
            # At an episode's first step, `play` hands over all that reset() returned.
            building.append(EpisodeBuilder(before[0] if isinstance(before, tuple) else before, env))
        building[0].add(action, after, reward)
        if terminated or truncated:
            keep(building.pop().finish(terminated))
            remaining -= 1
        if not remaining:
            raise _EnoughEpisodes

    idle: Any = 0 if isinstance(env.action_space, gym.spaces.Discrete) else env.action_space.sample() * 0
    with suppress(_EnoughEpisodes):
        require("gymnasium.utils.play", "play").play(env, callback=on_step, keys_to_action=keys, noop=idle)
    pygame.quit()
