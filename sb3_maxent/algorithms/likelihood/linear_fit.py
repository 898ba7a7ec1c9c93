"""Maximum likelihood for a linear reward, by nested pseudo-likelihood (Aguirregabiria and Mira 2002).

For a fixed policy, Q(s, a) = w · ψ(s, a) + H(s, a), with successor features ψ and future entropy H. The likelihood of
the demonstrated actions is then a conditional logit in w. The first policy is cloned (Hotz and Miller 1993), and each
later one is soft-optimal for the last Q.
"""

from collections.abc import Sequence

import numpy as np

from sb3_maxent.algorithms.likelihood.logit import Choices, fit_logit
from sb3_maxent.algorithms.likelihood.soft_q_model import ActionSet, Featurizer, SoftQModel
from sb3_maxent.algorithms.likelihood.summary import (
    NO_EFFECT,
    PRIOR_LIMITED,
    ROUNDING_VARIANCE,
    Fit,
    compute_cluster_covariance,
    diagnose_weights,
)

_SELECTION_ROUNDS = 3
_MAX_ITERATIONS = 10
# Iteration stops when the weights move by this fraction of a standard error.
_TOLERANCE = 0.3
# The solver's steps are drawn with replacement, which at most doubles their variance.
_RESAMPLING_FACTOR = 2.0


class LinearFit:
    """`weights` are for features divided by `scales`. The last is a constant, which matters only with terminations.

    :param inputs: which of "obs", "action" and "next_obs" the features read
    :param prior_std: the prior's standard deviation for the reward, on features of standard deviation 1
    """

    def __init__(self, model: SoftQModel, featurize: Featurizer, inputs: Sequence[str], prior_std: float) -> None:
        self.model, self._featurize, self._inputs = model, featurize, inputs
        observed = featurize(model.steps).astype(np.float64)
        std = np.sqrt(np.average((observed - observed.mean(axis=0)) ** 2, axis=0, weights=model.row_weights))
        size = np.abs(observed).max(axis=0)
        self.scales = np.append(np.where(std > 1e-6 * size, std, np.where(size > 0, size, 1)), 1)
        self._precision = (len(self.scales) - 1) / prior_std**2
        # Features of the next state are unknown for other actions, so the regression predicts them too.
        self._observed = np.column_stack(
            [observed / self.scales[:-1] * ("next_obs" in inputs), np.zeros(len(observed))]
        )
        self._expert_features, self._successor_features = map(self._compute_features, (model.expert, model.successors))
        self.weights, self._is_free = np.zeros(len(self.scales)), np.ones(len(self.scales), bool)
        self._is_free[-1] = model.steps.done.any()

    def _compute_features(self, action_set: ActionSet) -> np.ndarray:
        if "next_obs" in self._inputs:
            features = np.zeros((len(action_set.state_basis), 1, len(self.scales) - 1), np.float32)
        else:
            features = action_set.apply(self._featurize, reads_action="action" in self._inputs)
        return np.concatenate([features, np.ones_like(features[..., :1])], axis=2) / self.scales.astype(np.float32)

    def run(self) -> None:
        model = self.model
        for _ in range(_SELECTION_ROUNDS):
            self._evaluate_policy()
            self._fit_weights()
            if not model.select_penalties(self._compute_backups() @ np.append(self.weights, 1)):
                break
        else:
            self._evaluate_policy()
        self._diagnose()
        self._fit_weights()
        for iteration in range(_MAX_ITERATIONS):
            previous = self.weights
            model.improve_policy(
                self.compute_action_values(model.successors, self._successor_features), 1 / (1 + iteration / 3)
            )
            self._evaluate_policy()
            self._fit_weights()
            change = self.weights - previous
            if change @ self._information @ change < _TOLERANCE**2 * len(change):
                break

    def _evaluate_policy(self) -> None:
        model, features = self.model, self._successor_features
        model.build_operator()
        expected = (
            (model.policy[:, None].astype(np.float32) @ features)[:, 0] if features.shape[1] > 1 else features[:, 0]
        )
        self._targets = model.discounts[:, None] * np.column_stack([expected, model.entropies])
        self._targets[:, :-1] += self._observed
        self._coefficients = model.solve(self._targets)
        candidates = model.expert.candidates
        offsets = candidates.offsets + model.predict(model.expert, self._coefficients[:, -1:])[..., 0]
        successor_features = model.predict(model.expert, self._coefficients[:, :-1])
        if self._expert_features.shape[1] > 1:
            successor_features += self._expert_features - self._expert_features[:, :1]
        self._choices = Choices(successor_features, offsets, candidates.chosen, model.expert_weights)

    def _fit_weights(self) -> None:
        self.weights, self._information = fit_logit(self._choices, self._precision, self.weights, self._is_free)

    def compute_action_values(self, action_set: ActionSet, features: np.ndarray | None = None) -> np.ndarray:
        """Q at each candidate, up to a constant for each state."""
        features = self._compute_features(action_set) if features is None else features
        continuation = self.model.predict(action_set, self._coefficients @ np.append(self.weights, 1)[:, None])
        return continuation[..., 0] + features @ self.weights.astype(np.float32)

    def _compute_residuals(self) -> np.ndarray:
        """Weighted temporal-difference errors: a column for each feature, and one for the entropy."""
        model = self.model
        return model.row_weights[:, None] * (self._compute_backups() - model.products @ self._coefficients)

    def _compute_backups(self) -> np.ndarray:
        return self._targets + self.model.next_products @ self._coefficients[: self.model.size]

    def _diagnose(self) -> None:
        """Find the weights that the data do not identify, and hold at 0 those that no action affects."""
        model, expert = self.model, self.model.expert
        # Under the cloned policy, since a poor fit's policy may be degenerate.
        offsets = expert.candidates.offsets + model.cloned.compute_log_density(
            expert.state_basis, expert.candidates.actions
        )
        cloned, zeros = (
            self._choices._replace(offsets=offsets, multipliers=np.ones(len(offsets))),
            np.zeros_like(self.weights),
        )
        probabilities, information = (
            np.exp(cloned.compute_log_probabilities(zeros)),
            cloned.compute_derivatives(zeros)[1],
        )
        sampled = model.sample_candidates(probabilities)
        centered = model.average_products(expert, np.eye(offsets.shape[1])[sampled] - probabilities)
        # How much each transition's error moves the differences between actions.
        inverse = model.inverse[: model.size]
        metric = inverse.T @ (centered.T @ centered) @ inverse
        leverages, residuals = (
            ((model.products @ metric) * model.products).sum(axis=1),
            self._compute_residuals()[:, :-1],
        )
        leverages[len(offsets) :] *= _RESAMPLING_FACTOR
        noise = residuals.T * leverages @ residuals + ROUNDING_VARIANCE * len(offsets) * np.eye(len(zeros))
        sensitivity = model.variates.compute_sensitivity(model.products, self._coefficients[model.size :, :-1])
        errors = model.variates.compute_errors()
        covariance = errors.T @ errors + (_RESAMPLING_FACTOR - 1) * errors[len(offsets) :].T @ errors[len(offsets) :]
        noise += np.tensordot(metric @ sensitivity @ covariance, sensitivity, ((1, 2), (1, 2)))
        self._notes = diagnose_weights(information, noise)
        # The constant is ours, and must not cost the user's features their identification.
        if self._notes[-1] or not self._is_free[-1]:
            self._notes = np.array([*diagnose_weights(information[:-1, :-1], noise[:-1, :-1]), NO_EFFECT], object)
        if model.is_expert_deterministic:
            # Without noise in the actions, every direction looks collinear with the reward's scale.
            self._notes[self._notes != NO_EFFECT] = PRIOR_LIMITED
        self._is_free = self._notes != NO_EFFECT

    def estimate_uncertainty(self, clusters: np.ndarray) -> Fit:
        """The sandwich covariance, with the error in Θ carried through to the scores (Newey and McFadden 1994)."""
        model, choices = self.model, self._choices
        scores, information = choices.compute_derivatives(self.weights)
        probabilities = np.exp(choices.compute_log_probabilities(self.weights))
        mean_features = (probabilities[:, None].astype(np.float32) @ choices.features)[:, 0]
        probabilities *= model.expert_weights[:, None]
        sensitivity = np.stack(
            [
                model.sum_products(model.expert, probabilities * (choices.features[..., k] - mean_features[:, k, None]))
                for k in range(len(self.weights))
            ]
        )
        instruments, weights = (
            -model.products @ (sensitivity @ model.inverse[: model.size]).T,
            np.append(self.weights, 1),
        )
        influences = (self._compute_residuals() @ weights)[:, None] * instruments
        (dynamics,) = model.variates.compute_sensitivity(
            instruments, self._coefficients[model.size :] @ weights[:, None]
        )
        influences += model.variates.compute_errors() @ dynamics.T
        from_expert, from_rollouts = np.split(influences, [len(scores)])
        covariance = compute_cluster_covariance(scores + from_expert, clusters)
        covariance += _RESAMPLING_FACTOR * from_rollouts.T @ from_rollouts
        return Fit(self.weights, information, covariance, self._precision, self._notes, clusters.max() + 1)
