"""Episodes, and flat batches of their steps."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sb3_maxent.common.arrays import Batch, concatenate_batches, get_batch_size, get_leaves, map_batch, take, to_numpy


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One episode.

    :param observations: T+1 rows: an array, or a dict of arrays
    :param actions: T rows, or None
    :param terminated: whether the episode reached a terminal state. A time limit is not a termination.
    :param terminal_observation_known: False if the source lacked it, so that the last observation is a placeholder
    :param jpeg_encoded: whether the images have been through Minari's JPEG encoding
    """

    observations: Batch
    actions: np.ndarray | None
    terminated: bool
    terminal_observation_known: bool = True
    jpeg_encoded: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "observations", to_numpy(self.observations))
        object.__setattr__(self, "actions", to_numpy(self.actions))
        if not isinstance(self.terminated, bool | np.bool_):
            raise ValueError(f"`terminated` must be True or False for the whole episode, not {self.terminated!r}.")
        object.__setattr__(self, "terminated", bool(self.terminated))
        lengths = {len(array) if array.ndim else 0 for array in get_leaves(self.observations)}
        if len(lengths) != 1 or min(lengths) < 2:
            raise ValueError(
                f"An episode needs at least two observations, as many for every key; this one has {sorted(lengths)}. "
                "Give one row per step, the final observation included."
            )
        if self.actions is not None and self.actions.shape[:1] != (len(self),):
            raise ValueError(
                f"An episode with {len(self) + 1} observations needs {len(self)} actions, but their shape is "
                f"{self.actions.shape}. Add the final observation, or drop the last action."
            )

    def __len__(self) -> int:
        """The number of steps, T."""
        return get_batch_size(self.observations) - 1


class Transitions(NamedTuple):
    """A batch of steps in env units, in the order that a reward takes them: `reward(*transitions)`.

    :param state: the observations
    :param action: the actions, or None
    :param next_state: the next observations
    :param done: whether each step terminated its episode; a time limit does not count
    """

    state: Batch
    action: Any
    next_state: Batch
    done: np.ndarray

    @classmethod
    def of(cls, episodes: Sequence[Trajectory]) -> Transitions:
        done = np.zeros(sum(map(len, episodes)), bool)
        done[np.cumsum([len(episode) for episode in episodes]) - 1] = [episode.terminated for episode in episodes]
        return cls(
            concatenate_batches([take(episode.observations, slice(None, -1)) for episode in episodes]),
            concatenate_batches([episode.actions for episode in episodes]),
            concatenate_batches([take(episode.observations, slice(1, None)) for episode in episodes]),
            done,
        )

    @classmethod
    def concatenate(cls, batches: Sequence[Transitions]) -> Transitions:
        return cls(*(concatenate_batches(field) for field in zip(*batches, strict=True)))

    @property
    def size(self) -> int:
        return len(self.done)

    def map(self, function: Callable[[Any], Any]) -> Transitions:
        return Transitions(*(map_batch(function, field) for field in self))

    def take(self, index: Any) -> Transitions:
        return self.map(lambda array: array[index])

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        return self.take(rng.integers(self.size, size=count))


def compute_fingerprint(episodes: Sequence[Trajectory]) -> str:
    digest = hashlib.sha256()
    for array in (array for field in Transitions.of(episodes) for array in get_leaves(field)):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
