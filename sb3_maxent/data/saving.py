"""Write demonstrations as one npz of flat arrays (docs/formats.md)."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sb3_maxent.common.files import open_atomically
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.types import Transitions


def save_demonstrations(demos: Any, path: str | os.PathLike, *, rewards: Sequence[float] | None = None) -> None:
    """Write demonstrations as one npz file, atomically.

    :param demos: anything that `load_demonstrations` takes
    :param path: the file to write
    :param rewards: one for each step, only for your own scoring; by default NaN
    """
    episodes = load_demonstrations(demos)
    steps = Transitions.of(episodes)
    truncations = np.zeros(steps.size, bool)
    truncations[np.cumsum([len(episode) for episode in episodes]) - 1] = True
    arrays = {
        "rewards": np.full(steps.size, np.nan, np.float32) if rewards is None else np.reshape(rewards, steps.size),
        "terminations": steps.done,
        "truncations": truncations & ~steps.done,
    }
    for name, batch in {
        "observations": steps.state,
        "actions": steps.action,
        "next_observations": steps.next_state,
    }.items():
        if isinstance(batch, Mapping):
            arrays |= {f"{name}/{key}": array for key, array in batch.items()}
        elif batch is not None:
            arrays[name] = batch
    if not all(episode.terminal_observation_known for episode in episodes):
        known = [episode.terminal_observation_known for episode in episodes]
        arrays["terminal_observation_known"] = np.repeat(known, list(map(len, episodes)))
    if any(episode.jpeg_encoded for episode in episodes):
        arrays["jpeg_encoded"] = np.array(True)
    is_imagery = any(array.dtype == np.uint8 for array in arrays.values())
    with open_atomically(path) as (file,):
        # Floats barely compress, and trying takes twenty times as long.
        (np.savez_compressed if is_imagery else np.savez)(file, **arrays)  # type: ignore[arg-type]
