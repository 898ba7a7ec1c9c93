"""The soft Q-function of a reward, evaluated from logged transitions by least-squares temporal differences.

    Q(s, a) = r(s, a) + g(s, a) · Θ,      g(s, a) · Θ ≈ γ E[V(s') | s, a],      V(s) = E_π[Q(s, a) - log π(a | s)]

V(s) is log Z for the start state s, so its gradient is the partition term. The policy enters only through the
expectation at s', so transitions from any policy serve as data. For a fixed π, Θ is linear in the reward.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_maxent.algorithms.likelihood.basis import StateBasis, make_action_basis
from sb3_maxent.algorithms.likelihood.cloned_policy import Candidates, ClonedPolicy
from sb3_maxent.algorithms.likelihood.control_variates import ControlVariates
from sb3_maxent.algorithms.likelihood.logit import log_softmax
from sb3_maxent.common.arrays import Batch, get_leaves, take
from sb3_maxent.data.types import Transitions

_MAX_CANDIDATES, _MIN_CANDIDATES, _CANDIDATE_ROWS = 48, 12, 1 << 20
_CANDIDATE_VALUES = 1 << 24
_STATISTICS_VALUES = 1 << 22
_CHUNK_ROWS = 1 << 14
_BASE_PENALTY = 1e-4
_PENALTIES = (np.inf, 1e2, 1e1, 1.0, 1e-1, 1e-2)
# A flexible block must lower the Akaike criterion by this much, which chance alone seldom does.
_MIN_EVIDENCE = 20.0
# Maps transitions to (rows, columns).
Featurizer = Callable[[Transitions], np.ndarray]


class ActionSet(NamedTuple):
    """States with candidate actions, and both bases of them."""

    states: Batch
    candidates: Candidates
    state_basis: np.ndarray
    action_basis: np.ndarray

    def take_transitions(self, rows: np.ndarray, columns: np.ndarray) -> Transitions:
        """For a reward that does not read the next state."""
        states = take(self.states, rows)
        return Transitions(states, self.candidates.actions[rows, columns], states, np.zeros(len(rows), bool))

    def apply(self, featurize: Featurizer, *, reads_action: bool) -> np.ndarray:
        """(states, candidates, columns); or (states, 1, columns) if the features do not depend on the action."""
        size, count = self.candidates.offsets.shape if reads_action else (len(self.state_basis), 1)
        rows, columns = np.indices((size, count)).reshape(2, -1)
        step = max(count, min(_CHUNK_ROWS, _STATISTICS_VALUES // _count_values(self.states)))
        chunks = (slice(start, start + step) for start in range(0, len(rows), step))
        return np.concatenate([featurize(self.take_transitions(rows[c], columns[c])) for c in chunks]).reshape(
            size, count, -1
        )


def _count_values(states: Batch) -> int:
    return sum(array[0].size for array in get_leaves(states))


def _multiply_bases(state_basis: np.ndarray, action_basis: np.ndarray, pairs: tuple[np.ndarray, ...]) -> np.ndarray:
    return state_basis.take(pairs[1], axis=-1) * action_basis.take(pairs[0], axis=-1)


class SoftQModel:
    """
    :param expert: the demonstrations, whose actions the likelihood explains
    :param rollouts: more transitions, from which only the dynamics are learned; or None
    :param feature_count: how many values are stored for each candidate action, which bounds their number
    :param expert_weights: the weight of each step of `expert` in the likelihood; by default 1
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        expert: Transitions,
        rollouts: Transitions | None,
        gamma: float,
        rng: np.random.Generator,
        feature_count: int = 1,
        expert_weights: np.ndarray | None = None,
    ) -> None:
        self.expert_weights = np.ones(expert.size) if expert_weights is None else expert_weights
        self._action_basis, action_linear_size = make_action_basis(action_space, expert.action)
        sample = take(
            expert.state, rng.permutation(expert.size)[: min(4096, _STATISTICS_VALUES // _count_values(expert.state))]
        )
        self._state_basis = state_basis = StateBasis(observation_space, sample, action_linear_size + 1, rng)
        self.steps, self.rng = expert, rng
        if rollouts is not None:
            # The basis cannot represent values far outside the demonstrations' range, and the likelihood needs none.
            self.steps = Transitions.concatenate(
                [expert, rollouts.take(state_basis.compute_support_mask(rollouts.state, sample))]
            )
        self.discounts = gamma * ~self.steps.done
        basis, action_basis = state_basis(self.steps.state), self._action_basis(self.steps.action)
        self.cloned = ClonedPolicy(action_space, basis[: expert.size], state_basis.linear_size, expert.action)
        self.is_expert_deterministic = self.cloned.is_deterministic(basis[: expert.size], expert.action)
        row_limit = min(_CANDIDATE_ROWS, _CANDIDATE_VALUES // feature_count)
        self.candidate_count = int(np.clip(row_limit // self.steps.size, _MIN_CANDIDATES, _MAX_CANDIDATES))
        self.expert = self.make_action_set(expert.state, self.candidate_count, expert.action)
        self.successors = self.make_action_set(self.steps.next_state, self.candidate_count)
        # Far from the mean state, values are noisier.
        self.row_weights = 1 / (1 + state_basis.compute_squared_radii(self.steps.state) / 4) ** 2

        # g holds products of the two bases. Block 0 is the quadratic part, which is exact for linear-quadratic tasks.
        # Blocks 1 and 2 add flexibility to the state's effect and to the action's, where the data support it.
        actions, states = np.indices((action_basis.shape[1], state_basis.size))
        action_degree = np.digitize(actions, [1, action_linear_size])
        state_degree = np.digitize(states, [1, state_basis.linear_size, state_basis.quadratic_size])
        is_radial = (state_degree == 3) & (action_degree <= (2 if action_linear_size == 2 else 1))
        is_used = is_radial | (action_degree + state_degree <= 2)
        self._all_pairs = actions[is_used], states[is_used]
        self._blocks = (is_radial * (1 + (action_degree > 0)))[is_used]
        weighted = _multiply_bases(basis, action_basis, self._all_pairs) * np.sqrt(self.row_weights)[:, None]
        products, gram = weighted / np.sqrt(self.row_weights)[:, None], weighted.T @ weighted
        inputs = np.column_stack([basis[:, : state_basis.linear_size], action_basis[:, 1:action_linear_size]])
        next_states = self.successors.state_basis[:, 1 : 1 + state_basis.number_count]
        self.variates = ControlVariates(inputs, next_states, products, gram, self.row_weights)
        # The control variates are the last columns. They take part in the regression, but not in predictions.
        self._all_products = np.column_stack([products, self.variates.columns])
        self._blocks = np.append(self._blocks, np.zeros(self.variates.columns.shape[1], int))
        cross = self._all_products.T @ (self.row_weights[:, None] * self.variates.columns)
        self._all_gram = np.block([[gram, cross[: len(gram)]], [cross.T]])
        self._set_penalties([np.inf, np.inf])
        self.policy = np.exp(
            log_softmax(
                self.successors.candidates.offsets
                + self.cloned.compute_log_density(self.successors.state_basis, self.successors.candidates.actions)
            )
        )

    def make_action_set(self, states: Batch, count: int, chosen: Any = None) -> ActionSet:
        basis = self._state_basis(states)
        candidates = self.cloned.propose(basis, count, self.rng, chosen)
        flat = candidates.actions.reshape(candidates.offsets.size, *candidates.actions.shape[2:])
        return ActionSet(states, candidates, basis, self._action_basis(flat).reshape(*candidates.offsets.shape, -1))

    def _set_penalties(self, penalties: list[float]) -> None:
        self._penalties, diagonal = penalties, np.array([_BASE_PENALTY, *penalties])[self._blocks]
        active = np.isfinite(diagonal)
        self.pairs = tuple(indices[active[: len(indices)]] for indices in self._all_pairs)
        self.size = len(self.pairs[0])
        self._gram = self._all_gram[np.ix_(active, active)] + np.diag(diagonal[active])
        self.products = self._all_products.compress(active, axis=1)

    def select_penalties(self, targets: np.ndarray) -> bool:
        """Choose each flexible block's ridge penalty for the regression of `targets`. Returns whether one changed."""
        weighted, count = self.row_weights * targets, len(targets)
        moments, total = weighted @ self._all_products, weighted @ targets

        @cache
        def compute_criterion(*penalties: float) -> float:
            diagonal = np.array([_BASE_PENALTY, *penalties])[self._blocks]
            active = np.isfinite(diagonal)
            gram = self._all_gram[np.ix_(active, active)]
            inverse = np.linalg.inv(gram + np.diag(diagonal[active]))
            fit = inverse @ moments[active]
            error = max(total - 2 * fit @ moments[active] + fit @ gram @ fit, 1e-9 * total + 1e-30)
            degrees_of_freedom = min((inverse * gram).sum(), count - 0.5)
            return (
                count * np.log(error / (1 - degrees_of_freedom / count) ** 2)
                + _MIN_EVIDENCE * np.isfinite(penalties).sum()
            )

        previous = self._penalties
        state = min(_PENALTIES, key=lambda penalty: compute_criterion(penalty, previous[1]))
        action = min(_PENALTIES, key=lambda penalty: compute_criterion(state, penalty))
        self._set_penalties([state, action])
        return self._penalties != previous

    def average_products(self, action_set: ActionSet, coefficients: np.ndarray) -> np.ndarray:
        """Σ_k coefficients[s, k] · g(s, a_k), for each state."""
        mean = (coefficients[:, None].astype(np.float32) @ action_set.action_basis)[:, 0]
        return _multiply_bases(action_set.state_basis, mean, self.pairs)

    def sum_products(self, action_set: ActionSet, coefficients: np.ndarray) -> np.ndarray:
        """`average_products`, summed over the states."""
        mean = (coefficients[:, None].astype(np.float32) @ action_set.action_basis)[:, 0]
        return (mean.T @ action_set.state_basis)[self.pairs]

    def sample_candidates(self, probabilities: np.ndarray) -> np.ndarray:
        return (probabilities.cumsum(axis=1)[:, :-1] < self.rng.random((len(probabilities), 1))).sum(axis=1)

    def build_operator(self) -> None:
        """Factorise the temporal-difference system of `self.policy`."""
        self.next_products = self.discounts[:, None] * self.average_products(self.successors, self.policy)
        system = self._gram.copy()
        system[:, : self.size] -= self.products.T @ (self.row_weights[:, None] * self.next_products)
        self.inverse = np.linalg.inv(system)
        log_densities = np.log(np.maximum(self.policy, 1e-300)) - self.successors.candidates.offsets
        self.entropies = -(self.policy * np.where(self.policy > 0, log_densities, 0)).sum(axis=1)

    def solve(self, targets: np.ndarray) -> np.ndarray:
        """Θ, with a column for each column of one-step `targets`."""
        return self.inverse @ (self.products.T @ (self.row_weights[:, None] * targets))

    def predict(self, action_set: ActionSet, coefficients: np.ndarray) -> np.ndarray:
        """The part of g(s, a) · Θ that depends on the action, shaped (states, candidates, columns)."""
        size, action_size = len(action_set.state_basis), action_set.action_basis.shape[2]
        by_action = np.zeros((size, action_size, coefficients.shape[1]), np.float32)
        for index in range(1, action_size):
            rows = self.pairs[0] == index
            by_action[:, index] = action_set.state_basis[:, self.pairs[1][rows]] @ coefficients[: self.size][rows]
        return action_set.action_basis @ by_action

    def improve_policy(self, action_values: np.ndarray, step_size: float) -> None:
        """Move the policy towards the softmax of Q at the successors' candidates."""
        self.policy += step_size * (
            np.exp(log_softmax(action_values + self.successors.candidates.offsets)) - self.policy
        )

    def compute_log_densities(
        self, steps: Transitions, action_values: Callable[[ActionSet], np.ndarray], count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """log π(a | s) of `steps` under the softmax of `action_values`, and under the cloned policy."""
        model, cloned, step = [], [], max(1, _CANDIDATE_ROWS // (4 * count))
        for start in range(0, steps.size, step):
            batch = steps.take(slice(start, start + step))
            action_set = self.make_action_set(batch.state, count, batch.action)
            candidates, rows = action_set.candidates, np.arange(batch.size)
            log_probabilities = log_softmax(action_values(action_set) + candidates.offsets)
            model.append(log_probabilities[rows, candidates.chosen] - candidates.offsets[rows, candidates.chosen])
            cloned.append(self.cloned.compute_log_density(action_set.state_basis, batch.action[:, None])[:, 0])
        return np.concatenate(model), np.concatenate(cloned)
