"""A finite MDP without a reward."""

import copy
from importlib.util import find_spec
from typing import Any

import numpy as np

from sb3_maxent.common.envs import EnvSource, get_time_limit, resolve_env
from sb3_maxent.common.extras import require

_SPARSE_FROM_STATES = 100


class TabularMDP:
    """A finite MDP without a reward.

    :param transitions: P[s, a, s'] as an array, or a SciPy sparse matrix with the row `s * n_actions + a`. Where a row
        sums to less than 1, the episode ends with the remaining probability.
    :param initial: the start distribution. By default `TabularMaxEntIRL` takes it from the demonstrations, and
        elsewhere it is uniform.
    :param horizon: steps in an episode; None for no limit, which needs gamma < 1
    :param gamma: the discount factor
    """

    def __init__(
        self, transitions: Any, initial: Any = None, *, horizon: int | None = None, gamma: float = 1.0
    ) -> None:
        is_sparse = hasattr(transitions, "tocsr")
        matrix: Any = transitions.tocsr() if is_sparse else np.asarray(transitions, dtype=np.float64)
        self.n_states = matrix.shape[-1]
        if matrix.shape[0] % self.n_states if is_sparse else (matrix.ndim != 3 or len(matrix) != self.n_states):
            raise ValueError(
                f"`transitions` has shape {matrix.shape}. "
                "Give (states, actions, states), or sparse (states * actions, states)."
            )
        matrix = matrix if is_sparse else matrix.reshape(-1, self.n_states)
        if not (matrix.min() >= 0 and matrix.sum(axis=1).max() <= 1 + 1e-6):
            raise ValueError(
                "`transitions` must hold probabilities: none negative or NaN, and each row's sum at most 1."
            )
        if not 0 < gamma <= 1 or (horizon is None and gamma == 1) or (horizon is not None and horizon < 1):
            raise ValueError("Give a horizon of at least 1 with 0 < gamma <= 1, or no horizon with 0 < gamma < 1.")
        self.n_actions, self.horizon, self.gamma = matrix.shape[0] // self.n_states, horizon, gamma
        self.has_initial = initial is not None
        self.initial = np.full(self.n_states, 1 / self.n_states) if initial is None else np.asarray(initial, float)
        if self.initial.shape != (self.n_states,) or self.initial.min() < 0 or not np.isclose(self.initial.sum(), 1):
            raise ValueError(f"`initial` must be {self.n_states} probabilities that sum to 1.")
        worth_converting = not is_sparse and self.n_states >= _SPARSE_FROM_STATES and find_spec("scipy")
        if worth_converting and np.count_nonzero(matrix) < matrix.size / 10:
            matrix = require("scipy.sparse", "tabular").csr_matrix(matrix)
        # Action-major rows: reducing over a short last axis is several times slower in NumPy.
        self._forward = matrix[np.arange(matrix.shape[0]).reshape(self.n_states, -1).T.ravel()]
        self._backward = self._forward.T

    @classmethod
    def from_env(cls, env: EnvSource, *, horizon: int | None = None, gamma: float = 1.0) -> TabularMDP:
        """From a Gymnasium toy-text env's `P`, whose rewards are not read. The horizon defaults to its time limit.

        Terminal states absorb, so that each has a reward of its own and a goal can differ from a hole.
        """
        env = resolve_env(env)
        if not hasattr(env.unwrapped, "P"):
            raise ValueError(f"{env} has no transition table `P`. Use MaxEntIRL, which needs none.")
        transitions = np.zeros((env.observation_space.n, env.action_space.n, env.observation_space.n))
        terminal = set()
        for state, by_action in env.unwrapped.P.items():
            for action, outcomes in by_action.items():
                for probability, following, _, terminated in outcomes:
                    transitions[state, action, following] += probability
                    if terminated and probability:
                        terminal.add(following)
        for state in terminal:
            transitions[state] = np.arange(len(transitions)) == state
        initial = getattr(env.unwrapped, "initial_state_distrib", None)
        return cls(transitions, initial, horizon=horizon or get_time_limit(env), gamma=gamma)

    def expected_next(self, values: np.ndarray) -> np.ndarray:
        """E[values(s')], shaped (actions, states, ...)."""
        return (self._forward @ values).reshape(self.n_actions, *values.shape)

    def arrivals(self, visits: np.ndarray) -> np.ndarray:
        """Where visits, shaped (actions, states), lead."""
        return self._backward @ visits.ravel()

    def absorbs(self, state: int) -> bool:
        return bool(np.allclose(self._forward[state :: self.n_states, [state]].sum(), self.n_actions))

    def get_probabilities(self, states: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        """P[s, a, s'] for each pair (s, s') and every action, shaped (pairs, actions)."""
        rows = np.arange(self.n_actions) * self.n_states + states[:, None]
        return np.asarray(self._forward[rows.ravel(), np.repeat(next_states, self.n_actions)]).reshape(rows.shape)

    def find_terminal_successor(self, state: int, action: int) -> int:
        """The most probable terminal state after a last step whose outcome was not recorded."""
        row = self._forward[[action * self.n_states + state]]
        probabilities = np.ravel(row if isinstance(row, np.ndarray) else row.toarray())
        successors = np.flatnonzero(probabilities).tolist()
        candidates = [successor for successor in successors if self.absorbs(successor)] or successors
        if len(candidates) > 1 and not self.absorbs(candidates[0]) and probabilities.sum() > 1 - 1e-6:
            raise ValueError(
                f"A demonstration terminates after action {action} in state {state}, but lacks its final state, and "
                "no successor absorbs. Add the final state to the route, or make terminal states absorbing."
            )
        return max(candidates, key=probabilities.__getitem__, default=state)

    def get_continuation(self) -> np.ndarray:
        """The probability that the episode continues after each action, shaped (actions, states)."""
        return self.expected_next(np.ones(self.n_states))

    def with_absorbing(self, states: np.ndarray) -> TabularMDP:
        """A copy in which every action in `states` stays in place."""
        changed, is_absorbing = copy.copy(self), np.isin(np.arange(self.n_states), states)
        rows = np.flatnonzero(mask := np.tile(is_absorbing, self.n_actions))
        if isinstance(self._forward, np.ndarray):
            changed._forward = self._forward * ~mask[:, None]
            changed._forward[rows, rows % self.n_states] = 1
        else:
            loops = type(self._forward)((np.ones(len(rows)), (rows, rows % self.n_states)), self._forward.shape)
            changed._forward = (self._forward.multiply(~mask[:, None]) + loops).tocsr()
        changed._backward = changed._forward.T
        return changed

    def per_action(self, reward: Any) -> np.ndarray:
        """A reward on states or on (state, action), shaped (actions, states)."""
        reward = np.asarray(reward, dtype=np.float64)
        if reward.shape not in ((self.n_states,), (self.n_states, self.n_actions)) or not np.isfinite(reward).all():
            raise ValueError(
                f"The reward must be finite, and shaped ({self.n_states},) or {self.n_states, self.n_actions}."
            )
        return np.ascontiguousarray(np.broadcast_to(reward.T, (self.n_actions, self.n_states)))
