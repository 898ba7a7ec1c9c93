"""From any source to checked trajectories."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import Batch, get_batch_size, get_leaves, take
from sb3_maxent.common.envs import EnvSource, get_time_limit, resolve_env
from sb3_maxent.common.vec_envs import strip_normalizer
from sb3_maxent.data.episodes import RawEpisode, infer_terminations, split_episodes
from sb3_maxent.data.readers.detect import read_source
from sb3_maxent.data.readers.raw import ReadOptions
from sb3_maxent.data.types import Trajectory
from sb3_maxent.data.validation import check_action_units, check_values, fit_actions, fit_observations


def load_demonstrations(
    source: Any,
    env: EnvSource | None = None,
    *,
    episodes: int | slice | Sequence[int] | None = None,
    terminated: bool | Sequence[bool] | None = None,
    state_after_action: bool = False,
    rows_per_step: int = 1,
    columns: Mapping[str, Any] | None = None,
    observation_keys: Sequence[str] | None = None,
    decimal: str | None = None,
    repeated_flags: bool | None = None,
    clip_actions: bool = False,
) -> list[Trajectory]:
    """Read demonstrations from a file, a directory, an object in memory, or a list of those. Nothing is unpickled.

    :param source: see docs/data.md for the formats
    :param env: checks and casts the data, clips actions, and tells time limits from terminations
    :param episodes: the first so many, a slice, or a list of positions
    :param terminated: whether the selected episodes reached a terminal state; overrides the source
    :param state_after_action: each row holds the state that followed its action
    :param rows_per_step: the log runs at this multiple of the env's rate
    :param columns: a source's own names or column indices, as in {"episode": "run", "obs": ["x", "y"], "action": ["u"]}
    :param observation_keys: the keys of dict observations to keep; joined in this order unless the env's are a Dict
    :param decimal: a CSV file's decimal mark, where its numbers leave that open
    :param repeated_flags: whether an end-of-episode flag can be set inside an episode, where the data leave that open
    :param clip_actions: clip actions to the env's bounds even if most of them lie outside
    """
    loader = Loader(
        env, episodes=episodes, terminated=terminated, state_after_action=state_after_action,
        rows_per_step=rows_per_step, columns=columns, observation_keys=observation_keys, decimal=decimal,
        repeated_flags=repeated_flags, clip_actions=clip_actions,
    )  # fmt: skip
    return loader.load(source)


class Loader:
    """The two halves of `load_demonstrations`, so that `inspect` can report on episodes that it would refuse."""

    def __init__(
        self,
        env: EnvSource | None,
        *,
        episodes: int | slice | Sequence[int] | None = None,
        terminated: bool | Sequence[bool] | None = None,
        state_after_action: bool = False,
        rows_per_step: int = 1,
        clip_actions: bool = False,
        is_terminal: Callable[[Any], bool] | None = None,
        **read_options: Any,
    ) -> None:
        if not isinstance(rows_per_step, int | np.integer) or rows_per_step < 1:
            raise ValueError(f"`rows_per_step` must be a whole number of at least 1, not {rows_per_step!r}.")
        if clip_actions and env is None:
            raise ValueError("`clip_actions` needs the env's action bounds. Pass `env` as well.")
        self.env = None if env is None else strip_normalizer(resolve_env(env))
        self._episodes, self._terminated, self._is_terminal = episodes, terminated, is_terminal
        self._state_after_action, self._stride, self._clip_actions = state_after_action, rows_per_step, clip_actions
        self.options = ReadOptions(**read_options)
        if self.env is not None:
            self.options.rows_per_episode = (limit := get_time_limit(self.env)) and limit * rows_per_step
            self.options.observation_space, self.options.action_space = (
                self.env.observation_space,
                self.env.action_space,
            )

    def load(self, source: Any) -> list[Trajectory]:
        found = self.read(source)
        demos = [self.finish(number, episode) for number, episode in found]
        if len({_describe_shapes(demo) for demo in demos}) > 1:
            odd = next(
                number for number, demo in enumerate(demos) if _describe_shapes(demo) != _describe_shapes(demos[0])
            )
            raise ValueError(
                f"Demonstration episode {odd} has observation and action shapes {_describe_shapes(demos[odd])}, "
                f"but episode 0 has {_describe_shapes(demos[0])}. Use episodes from one env, all with actions or none."
            )
        self.check_action_units([episode for _, episode in found])
        return demos

    def check_action_units(self, episodes: list[RawEpisode]) -> None:
        if self.env is not None and not self._clip_actions and episodes[0].actions is not None:
            check_action_units([episode.actions for episode in episodes], self.env.action_space)

    def read(self, source: Any) -> list[tuple[int, RawEpisode]]:
        """The selected episodes with their indices in the source, each termination decided where it can be."""
        found: list[RawEpisode] = []
        for table in read_source(source, self.options):
            with _name_episode(len(found), table.origin):
                table.observations, table.next_observations = map(
                    self._select_keys, (table.observations, table.next_observations)
                )
                found += split_episodes(table, self.options)
        chosen = [(number, found[number]) for number in self._select_indices(len(found))]
        if not chosen:
            raise ValueError(
                f"There are no episodes in the demonstrations ({len(found)} read, 0 selected). "
                "Pass at least one episode of two or more observations."
            )
        if np.shape(self._terminated) not in ((), (len(chosen),)):  # type: ignore[arg-type]
            raise ValueError(f"`terminated` must be True, False, or one value for each of the {len(chosen)} episodes.")
        self._doubt = infer_terminations(found, self.options.rows_per_episode, self._stride, self._is_terminal)
        for (_, episode), given in zip(chosen, np.broadcast_to(np.array(self._terminated), len(chosen)), strict=True):
            episode.terminated = episode.terminated if given is None else bool(given)
        return chosen

    def _select_indices(self, count: int) -> Sequence[int]:
        requested = self._episodes
        if requested is None or isinstance(requested, slice):
            return range(count)[requested or slice(None)]
        numbers = range(requested) if isinstance(requested, int | np.integer) else requested
        if any(not -count <= number < count for number in numbers):
            raise ValueError(f"`episodes` asks for {requested}, but there are only {count} (numbered from 0).")
        return [number % count for number in numbers]

    def finish(self, number: int, episode: RawEpisode) -> Trajectory:
        with _name_episode(number, episode.table.origin):
            observations, actions, lacks_terminal = self._align(episode)
            check_values(observations, "observation")
            check_values(actions, "action")
            if self.env is not None:
                observations = fit_observations(observations, self.env.observation_space)
                actions = None if actions is None else fit_actions(actions, self.env.action_space)
            if episode.terminated is None:
                raise ValueError(
                    f"nothing says whether it terminated or was cut off: {self._doubt}. Pass the `env` with the time "
                    "limit that it was recorded under, or pass terminated=True, terminated=False, or one value each."
                )
            is_known = episode.terminal_observation_known and not lacks_terminal
            return Trajectory(observations, actions, episode.terminated, is_known, bool(episode.table.jpeg_encoded))

    def _align(self, episode: RawEpisode) -> tuple[Batch, Any, bool]:
        """T+1 observations and the T actions between them, at the env's rate; and whether the last is a placeholder."""
        observations, actions, count = episode.observations, episode.actions, get_batch_size(episode.observations)
        if isinstance(actions, Mapping):
            raise ValueError("its actions are a dict. Join them into one array, as SB3 needs.")
        first = 0
        if self._state_after_action:
            first = self._stride - 1
            actions = actions if actions is None else actions[len(actions) - count + 1 :]
        lacks_terminal = bool(episode.terminated) and actions is not None and len(actions) == count
        if self._stride == 1 and not lacks_terminal:
            return observations, take(actions, slice(count - 1)), False
        rows = np.arange(first, count, self._stride)
        if lacks_terminal or (episode.terminated and len(rows) and rows[-1] != count - 1):
            rows = np.append(rows, count - 1)
        return take(observations, rows), take(actions, rows[:-1]), lacks_terminal

    def _select_keys(self, observations: Batch) -> Batch:
        keys, selected = self.options.observation_keys, self.options.select_keys(observations)
        if observations is None or not (keys or selected):
            return observations
        if not selected:
            held = list(observations) if isinstance(observations, Mapping) else "none"
            raise ValueError(f"`observation_keys` asks for {keys}, but its keys are: {held}.")
        if self.env is not None and self.env.observation_space.shape is None:
            return {key: observations[key] for key in selected}
        parts = [array for key in selected for array in get_leaves(observations[key])]
        return parts[0] if len(parts) == 1 else np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)


@contextmanager
def _name_episode(number: int, origin: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Demonstration episode {number}{f' ({origin})' if origin else ''}: {error}") from None


def _describe_shapes(demo: Trajectory) -> str:
    seen = demo.observations
    shapes = {key: seen[key].shape[1:] for key in sorted(seen)} if isinstance(seen, Mapping) else seen.shape[1:]
    return f"{shapes} and {None if demo.actions is None else demo.actions.shape[1:]}"
