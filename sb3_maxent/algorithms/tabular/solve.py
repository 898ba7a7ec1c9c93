"""Soft value iteration, visitation frequencies and the likelihood.

    Q_t(s, a) = r(s, a) + γ Σ P(s'|s, a) V_{t+1}(s'),   V_t = log Σ_a exp Q_t,   π_t = exp(Q_t - V_t)
    L(r) = Σ D_expert · r - Σ p_0 · V_0,                ∂L/∂r = D_expert - D_π

where D(s, a) = Σ_t γ^t P(s_t = s, a_t = a) is the visitation frequency.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_maxent.algorithms.tabular.mdp import TabularMDP
from sb3_maxent.data.types import Trajectory

_TOLERANCE = 1e-10
_MIN_VISIT_FRACTION = 0.99


class Solution(NamedTuple):
    """`values` is V_0. `policy` is π[t, s, a], or π[s, a] if the MDP has no horizon."""

    values: np.ndarray
    policy: np.ndarray


def soft_value_iteration(mdp: TabularMDP, reward: Any, *, temperature: float = 1.0) -> Solution:
    """The soft-optimal policy under the causal backup (Ziebart 2010).

    :param mdp: the MDP
    :param reward: r[s] or r[s, a]
    :param temperature: 0 gives the optimal policy
    """
    reward, values = mdp.per_action(reward), np.zeros(mdp.n_states)
    policy = np.empty((mdp.horizon or 1, mdp.n_actions, mdp.n_states))

    def back_up(values: np.ndarray, out: np.ndarray) -> np.ndarray:
        q = mdp.expected_next(mdp.gamma * values)
        q += reward
        best = q.max(axis=0)
        q -= best
        if temperature:
            np.exp(q if temperature == 1 else q / temperature, out=out)
        else:
            out[:] = q >= -1e-9
        total = out.sum(axis=0)
        out /= total
        return best + temperature * np.log(total)

    if mdp.horizon:
        for step in reversed(range(mdp.horizon)):
            values = back_up(values, policy[step])
        return Solution(values, policy.swapaxes(1, 2))
    while True:
        values, before = back_up(values, policy[0]), values
        if np.abs(values - before).max() <= _TOLERANCE * max(1.0, np.abs(values).max()):
            return Solution(values, policy[0].T)


def visitation_frequencies(mdp: TabularMDP, policy: np.ndarray) -> np.ndarray:
    """D[s, a]: expected discounted visits in one episode.

    :param mdp: the MDP
    :param policy: π[t, s, a], or π[s, a]
    """
    by_action = policy.swapaxes(-1, -2)
    present, total = mdp.initial, np.zeros((mdp.n_actions, mdp.n_states))
    for step in range(count_effective_steps(mdp)):
        visits = (by_action[step] if policy.ndim == 3 else by_action) * present
        total += visits
        present = mdp.gamma * mdp.arrivals(visits)
    return total.T


def empirical_visitation(mdp: TabularMDP, demos: Sequence[Trajectory]) -> np.ndarray:
    """D[s, a] of demonstrations whose observations are state numbers, under the MDP's horizon and discount.

    An episode that terminates in an absorbing state stays there until the horizon.

    :param mdp: the MDP
    :param demos: trajectories of state indices, with actions
    """
    visits = np.zeros((mdp.n_states, mdp.n_actions))
    for number, demo in enumerate(demos):
        if demo.actions is None:
            raise ValueError(f"Demonstration episode {number} has no actions, which D[s, a] needs.")
        states, actions = (indices[: len(demo)][: mdp.horizon] for indices in read_indices(mdp, demo, number))
        np.add.at(visits, (states, actions), mdp.gamma ** np.arange(len(states)))
        final = int(demo.observations.ravel()[-1])
        if not demo.terminal_observation_known:
            final = mdp.find_terminal_successor(states[-1], actions[-1])
        if demo.terminated and mdp.absorbs(final):
            visits[final] += (mdp.gamma ** np.arange(len(states), count_effective_steps(mdp))).sum() / mdp.n_actions
    return visits / len(demos)


def read_indices(mdp: TabularMDP, demo: Trajectory, number: int) -> tuple[np.ndarray, Any]:
    """The T+1 states and T actions (or None) of episode `number`, as checked integer arrays."""
    for array, size in ((demo.observations, mdp.n_states), (demo.actions, mdp.n_actions)):
        if array is not None and (array.size != len(array) or ((array < 0) | (array >= size) | (array % 1 != 0)).any()):
            raise ValueError(
                f"Demonstration episode {number} has a state or action outside the MDP. Number both from 0."
            )
    return demo.observations.ravel().astype(int), None if demo.actions is None else demo.actions.ravel().astype(int)


def count_effective_steps(mdp: TabularMDP) -> int:
    return mdp.horizon or int(np.log(_TOLERANCE) / np.log(mdp.gamma)) + 1


def log_likelihood(mdp: TabularMDP, reward: Any, expert_visits: np.ndarray) -> tuple[float, np.ndarray]:
    """L(r), and ∂L/∂r[s, a].

    :param mdp: the MDP
    :param reward: r[s] or r[s, a]
    :param expert_visits: D[s, a] of whole episodes, up to the horizon
    """
    expected = (mdp.gamma ** np.arange(count_effective_steps(mdp))).sum()
    if expert_visits.sum() < _MIN_VISIT_FRACTION * expected and np.allclose(mdp.get_continuation(), 1):
        raise ValueError(
            f"The expert's visits sum to {expert_visits.sum():.4g}, but an episode of this MDP has {expected:.4g}, so "
            "the objective is unbounded. For episodes that stop before the horizon, pass the episodes themselves to "
            "TabularMaxEntIRL."
        )
    solution = soft_value_iteration(mdp, reward)
    value = (expert_visits * mdp.per_action(reward).T).sum() - mdp.initial @ solution.values
    return float(value), expert_visits - visitation_frequencies(mdp, solution.policy)


def expected_value_difference(mdp: TabularMDP, true_reward: Any, learned_reward: Any) -> float:
    """The true return that is lost by acting optimally for the learned reward.

    :param mdp: the MDP
    :param true_reward: r[s] or r[s, a]
    :param learned_reward: r[s] or r[s, a]
    """
    optimal = soft_value_iteration(mdp, true_reward, temperature=0)
    visits = visitation_frequencies(mdp, soft_value_iteration(mdp, learned_reward, temperature=0).policy)
    return float(mdp.initial @ optimal.values - (visits * mdp.per_action(true_reward).T).sum())
