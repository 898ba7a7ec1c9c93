"""Distances between rewards that ignore potential shaping and positive scaling.

EPIC (Gleave et al. 2021) runs from 0 to 1, and STARC (Skalse et al. 2024; VAL canonicalisation, L2 norms) from 0 to 2.
Each reaches its maximum for a reward and its negation.
"""

from typing import Any

import numpy as np

from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.envs import EnvSource, resolve_env
from sb3_maxent.common.scaler import Scaler, asinh_transform
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.types import Transitions
from sb3_maxent.evaluation.successors import sample_successors
from sb3_maxent.rewards.reward import RewardFunction

_SAMPLES = 1024
_MEAN_SAMPLES = 64
_DYNAMICS_SAMPLES, _SUCCESSOR_SAMPLES, _STARC_MEAN_SAMPLES = 8192, 64, 4
_VALUE_FEATURES = 32
_ROUNDING = 1e-5


def epic_distance(
    first: RewardFunction,
    second: RewardFunction,
    episodes: Any,
    env: EnvSource | None = None,
    *,
    gamma: float = 0.99,
    seed: int = 0,
) -> float:
    """The EPIC distance (Gleave et al. 2021), from 0 to 1. Terminal rewards are not compared.

    :param first: a reward
    :param second: the reward to compare it with
    :param episodes: the steps to use: anything that `load_demonstrations` takes
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param gamma: the discount factor
    :param seed: seeds the sampling
    """
    rng, log = np.random.default_rng(seed), Transitions.of(load_demonstrations(episodes, env))
    others, steps = _sample_independently(log, _MEAN_SAMPLES, rng), log.sample(_SAMPLES, rng)
    canonical = (_remove_shaping(reward, steps, others, gamma, [steps.next_state]) for reward in (first, second))
    return _compute_distance(*(_direction(*pair) for pair in canonical)) / 2


def starc_distance(
    first: RewardFunction, second: RewardFunction, episodes: Any, env: EnvSource, *, gamma: float = 0.99, seed: int = 0
) -> float:
    """The STARC distance (Skalse et al. 2024), from 0 to 2. It ignores differences that the dynamics make irrelevant.

    Each reward is averaged over next states from a model that is fitted to the episodes, and the value of the episodes'
    own policy is fitted by least-squares temporal differences. Shaping is first removed as for EPIC, which is exact, so
    that neither fit's error can make a shaped copy look different.

    :param first: a reward
    :param second: the reward to compare it with
    :param episodes: the steps to use: anything that `load_demonstrations` takes
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param gamma: the discount factor
    :param seed: seeds the sampling
    """
    env, rng = resolve_env(env), np.random.default_rng(seed)
    log = Transitions.of(load_demonstrations(episodes, env))
    log = log.take(rng.permutation(log.size)[:_DYNAMICS_SAMPLES])
    queries = rng.integers(log.size, size=_SAMPLES)
    steps, others = log.take(queries), _sample_independently(log, _STARC_MEAN_SAMPLES, rng)
    successors = sample_successors(log, queries, env, _SUCCESSOR_SAMPLES, rng)
    encoder = Encoder(env.observation_space)
    scaler = Scaler(encoder.kinds())
    scaler.fit(encoder(steps.state))
    projection = rng.normal(size=(encoder.size, _VALUE_FEATURES)) / np.sqrt(encoder.size)

    def compute_basis(states: Any) -> np.ndarray:
        angles = asinh_transform(scaler(encoder(states))) @ projection
        return np.column_stack([np.cos(angles), np.sin(angles), np.ones(len(angles))])

    here = compute_basis(steps.state)
    change = here - gamma * np.mean([compute_basis(states) for states in successors], axis=0)
    system = here.T @ change / _SAMPLES + 1e-3 * np.eye(here.shape[1])

    def direction(reward: RewardFunction) -> np.ndarray:
        values, scale = _remove_shaping(reward, steps, others, gamma, successors)
        advantages = values - change @ np.linalg.solve(system, here.T @ values / _SAMPLES)
        return _direction(advantages - advantages.mean(), scale)

    return _compute_distance(direction(first), direction(second))


def tabular_epic_distance(first: Any, second: Any, *, gamma: float) -> float:
    """The exact EPIC distance (Gleave et al. 2021), under uniform distributions.

    :param first: a table r[s], r[s, a] or r[s, a, s']
    :param second: the table to compare it with
    :param gamma: the discount factor
    """

    def direction(reward: np.ndarray) -> np.ndarray:
        leaving = reward.mean(axis=(1, 2))
        canonical = reward + gamma * leaving - leaving[:, None, None]
        return _direction(canonical - canonical.mean(), np.abs(reward).max())

    return _compute_distance(*map(direction, np.broadcast_arrays(_as_table(first), _as_table(second)))) / 2


def tabular_starc_distance(first: Any, second: Any, transitions: Any, *, gamma: float) -> float:
    """The exact STARC distance (Skalse et al. 2024).

    :param first: a table r[s], r[s, a] or r[s, a, s']
    :param second: the table to compare it with
    :param transitions: P[s, a, s']
    :param gamma: the discount factor
    """
    transitions = np.asarray(transitions, dtype=np.float64)

    def direction(reward: np.ndarray) -> np.ndarray:
        expected = (
            (transitions * reward).sum(axis=2)
            if reward.shape[2] > 1
            else np.broadcast_to(reward[..., 0], transitions.shape[:2])
        )
        values = np.linalg.solve(np.eye(len(transitions)) - gamma * transitions.mean(axis=1), expected.mean(axis=1))
        return _direction(expected + gamma * transitions @ values - values[:, None], np.abs(reward).max())

    return _compute_distance(direction(_as_table(first)), direction(_as_table(second)))


def _as_table(reward: Any) -> np.ndarray:
    table = np.asarray(reward, dtype=np.float64)
    if not 1 <= table.ndim <= 3:
        raise ValueError(f"A reward table is r[s], r[s, a] or r[s, a, s'], not of shape {table.shape}.")
    return table.reshape(table.shape + (1,) * (3 - table.ndim))


def _sample_independently(steps: Transitions, count: int, rng: np.random.Generator) -> Transitions:
    """Steps whose actions are independent of their states."""
    return steps.sample(count, rng)._replace(action=steps.sample(count, rng).action)


def _remove_shaping(
    reward: RewardFunction, steps: Transitions, others: Transitions, gamma: float, successors: list[Any]
) -> tuple[np.ndarray, float]:
    """r(s, a, s') + γ E r(s', A, S') - E r(s, A, S'), centred and averaged over `successors`; and the size of r."""
    not_done = np.zeros(steps.size, bool)

    def call(state: Any, action: Any, next_state: Any) -> np.ndarray:
        return np.asarray(reward(state, action, next_state, not_done), dtype=np.float64).reshape(-1)

    def compute_potential(states: Any) -> np.ndarray:
        repeated = (others.take(np.full(steps.size, index)) for index in range(others.size))
        return np.mean([call(states, other.action, other.next_state) for other in repeated], axis=0)

    values = np.stack([call(steps.state, steps.action, states) for states in successors])
    next_potentials = np.mean([compute_potential(states) for states in successors], axis=0)
    canonical = values.mean(axis=0) + gamma * next_potentials - compute_potential(steps.state)
    return canonical - canonical.mean(), float(np.abs(values).max())


def _direction(canonical: np.ndarray, scale: float) -> np.ndarray:
    """A unit vector, or zero for a reward that is nothing but shaping and rounding."""
    if np.abs(canonical).max() <= _ROUNDING * scale:
        return np.zeros_like(canonical)
    return canonical / np.linalg.norm(canonical)


def _compute_distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.linalg.norm(first - second))
