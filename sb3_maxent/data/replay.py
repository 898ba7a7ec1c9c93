"""SB3's replay buffers, read in env units."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.common.arrays import take
from sb3_maxent.common.spaces import from_unit_box, to_executed_actions, to_unit_box
from sb3_maxent.data.types import Transitions


def to_stored_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    return to_unit_box(actions, space) if isinstance(space, spaces.Box) else actions.reshape(len(actions), -1)


def read_transitions(buffer: Any, rows: np.ndarray, envs: np.ndarray) -> Transitions:
    index, space = (rows, envs), buffer.action_space
    actions = buffer.actions[index]
    if buffer.optimize_memory_usage:
        next_observations = buffer.observations[(rows + 1) % buffer.buffer_size, envs]
    else:
        next_observations = take(buffer.next_observations, index)
    return Transitions(
        take(buffer.observations, index),
        from_unit_box(actions, space) if isinstance(space, spaces.Box) else to_executed_actions(actions, space),
        next_observations,
        buffer.dones[index] > buffer.timeouts[index],
    )
