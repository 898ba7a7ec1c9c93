"""The likelihood of demonstrated episodes under the soft-optimal policy (Ziebart 2010).

    L(r) = mean over episodes of Σ_t log π_t(a_t | s_t)

It conditions on the visited states, so it holds for episodes of any length and for any start distribution. Without
actions, a step's probability is Σ_a π_t(a | s_t) P(s_{t+1} | s_t, a).
"""

import copy
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Discrete

from sb3_maxent.algorithms.tabular.mdp import TabularMDP
from sb3_maxent.algorithms.tabular.solve import count_effective_steps, read_indices, soft_value_iteration
from sb3_maxent.common.envs import make_spaces_env
from sb3_maxent.data.loading import Loader
from sb3_maxent.data.types import Trajectory


def load_routes(demos: Any, mdp: TabularMDP, env: gym.Env | None) -> list[Trajectory]:
    """`load_demonstrations`, with the MDP as evidence of the spaces and of terminations."""
    env = env or make_spaces_env(Discrete(mdp.n_states), Discrete(mdp.n_actions), mdp.horizon)

    def is_absorbing(state: Any) -> bool:
        return np.size(state) == 1 and 0 <= state < mdp.n_states and mdp.absorbs(int(state.item()))

    return Loader(env, is_terminal=is_absorbing).load(demos)


class EpisodeLikelihood:
    """`self.mdp` is `mdp` with what the demonstrations add: the terminal states and, if it has none, the starts."""

    def __init__(self, mdp: TabularMDP, demos: Sequence[Trajectory]) -> None:
        routes = [read_indices(mdp, demo, number) for number, demo in enumerate(demos)]
        for demo, (states, actions) in zip(demos, routes, strict=True):
            if not demo.terminal_observation_known:
                states[-1] = mdp.find_terminal_successor(states[-2], actions[-1])
        self.mdp = mdp = _complete_mdp(mdp, demos, routes)
        lengths = [min(len(demo), mdp.horizon or len(demo)) for demo in demos]
        # An outcome is the action if there is one, else the next state.
        steps = [
            (
                np.arange(length) * bool(mdp.horizon),
                states[:length],
                (states[1:] if actions is None else actions)[:length],
            )
            for length, (states, actions) in zip(lengths, routes, strict=True)
        ]
        distinct, self._step_rows, counts = np.unique(
            np.concatenate(steps, axis=1), axis=1, return_inverse=True, return_counts=True
        )
        self._times, self._states, outcomes = distinct
        self._weights, self.lengths, self._has_actions = counts / len(demos), lengths, demos[0].actions is not None
        if self._has_actions:
            self._outcome_probabilities = np.eye(mdp.n_actions)[outcomes]
            return
        self._outcome_probabilities = mdp.get_probabilities(self._states, outcomes)
        if (impossible := ~self._outcome_probabilities.any(axis=1)).any():
            raise ValueError(
                f"A demonstration moves from state {self._states[impossible][0]} to {outcomes[impossible][0]}, which "
                "no action of the MDP does. Check the state numbers and `transitions`."
            )

    def evaluate(self, reward: Any) -> tuple[float, np.ndarray]:
        """L(r), and ∂L/∂r[s, a]."""
        mdp, policy = self.mdp, self._solve(reward)
        probabilities, residuals = self._compute_residuals(policy)
        sources = np.zeros_like(policy)
        np.add.at(sources.swapaxes(1, 2), (self._times, self._states), residuals * self._weights[:, None])
        # Backpropagation through the backups runs forwards in time: ∂L/∂Q_t flows into V_{t+1}, and on by π_{t+1}.
        adjoint, gradient = sources[0], sources[0].copy()
        for step in range(1, count_effective_steps(mdp)):
            inflow = mdp.gamma * mdp.arrivals(adjoint)
            adjoint = policy[step] * inflow + sources[step] if mdp.horizon else policy[0] * inflow
            gradient += adjoint
        return float(self._weights @ np.log(probabilities)), gradient.T

    def compute_derivatives(self, features: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a linear reward on `features[s, a, k]`: each step's score, and the information of all steps."""
        mdp, policy = self.mdp, self._solve(features @ weights)
        immediate, successors = features.swapaxes(0, 1), np.empty((len(self._states), *features.shape[1:]))
        values = np.zeros((mdp.n_states, len(weights)))
        for step in reversed(range(count_effective_steps(mdp))):
            action_values = immediate + mdp.gamma * mdp.expected_next(values)
            values = np.einsum("as,ask->sk", policy[step if mdp.horizon else 0], action_values)
            rows = self._times == step
            successors[rows] = action_values[:, self._states[rows]].swapaxes(0, 1)
        scores = np.einsum("na,nak->nk", self._compute_residuals(policy)[1], successors)[self._step_rows]
        if not self._has_actions:
            return scores, scores.T @ scores
        probabilities = policy[self._times, :, self._states]
        centered = successors - probabilities[:, None] @ successors
        counts = len(self.lengths) * self._weights[:, None]
        weighted = (centered * np.sqrt(counts * probabilities)[..., None]).reshape(-1, len(weights))
        return scores, weighted.T @ weighted

    def _solve(self, reward: Any) -> np.ndarray:
        """π[t, a, s], with one t if the MDP has no horizon."""
        policy = soft_value_iteration(self.mdp, reward).policy.swapaxes(-1, -2)
        return policy if self.mdp.horizon else policy[None]

    def _compute_residuals(self, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each distinct step: its probability, and the posterior over actions less the policy."""
        prior = policy[self._times, :, self._states]
        joint = np.maximum(prior, 1e-200) * self._outcome_probabilities
        probabilities = joint.sum(axis=1)
        return probabilities, joint / probabilities[:, None] - prior


def _complete_mdp(mdp: TabularMDP, demos: Sequence[Trajectory], routes: list[tuple[np.ndarray, Any]]) -> TabularMDP:
    continuation, terminal_states = mdp.get_continuation(), set()
    for demo, (states, actions) in zip(demos, routes, strict=True):
        last_actions = slice(None) if actions is None else actions[-1]
        # Where a row of P sums to less than 1, the MDP itself accounts for the termination.
        can_end = min(np.min(continuation[last_actions, states[-2]]), continuation[:, states[-1]].min()) < 1 - 1e-6
        if demo.terminated and not can_end:
            terminal_states.add(states[-1])
    added = np.array([state for state in terminal_states if not mdp.absorbs(state)], int)
    for number, (states, _) in enumerate(routes if len(added) else ()):
        if (passes := np.isin(states[:-1], added) & (states[:-1] != states[1:])).any():
            raise ValueError(
                f"One demonstration terminates in state {states[:-1][passes][0]} and episode {number} passes through "
                "it, so the state cannot absorb. Add a stop action that leads to an absorbing state, fit each "
                "destination separately, or load the episodes with terminated=False."
            )
    mdp = mdp.with_absorbing(added) if len(added) else copy.copy(mdp)
    if not mdp.has_initial:
        mdp.initial = np.bincount([states[0] for states, _ in routes], minlength=mdp.n_states) / len(routes)
    return mdp
