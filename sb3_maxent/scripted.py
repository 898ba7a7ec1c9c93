"""Scripted controllers that make demonstrations for the demo, the examples and the tests."""

import numpy as np


def swing_up(observation: np.ndarray) -> np.ndarray:
    """Pendulum-v1: pump energy in, and hold near the top."""
    cos, sin, speed = observation
    angle, missing_energy = np.arctan2(sin, cos), 15 * (1 - cos) - speed**2 / 2
    torque = -10 * angle - 2 * speed if cos > 0.9 else np.copysign(1, speed) * missing_energy
    return np.clip([torque], -2, 2)


def balance(observation: np.ndarray) -> int:
    """CartPole-v1: a linear controller."""
    return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)


def pump(observation: np.ndarray) -> int:
    """Acrobot-v1: torque against the first link's swing."""
    return 0 if observation[4] > 0 else 2
