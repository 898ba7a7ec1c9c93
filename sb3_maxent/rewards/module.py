"""A reward's arithmetic, as a torch module that also runs on NumPy arrays."""

import math
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from sb3_maxent.common.arrays import Array, Batch, get_array_module, softplus, take
from sb3_maxent.common.threads import limit_blas_threads
from sb3_maxent.rewards.models import Term
from sb3_maxent.rewards.preprocessing import FeatureBatch, RewardPreprocessor

_CHUNK_VALUES = 1 << 22
_MAX_CHUNK_ROWS = 256
_ROWS_BEFORE_BLAS_THREADS = 64
SCALARS = (
    "gamma",
    "constant",
    "step_sign",
    "softplus_beta",
    "offset",
    "shaping_constant",
    "terminal_weight",
    "terminal_mean",
    "terminal_reads_state",
    "termination_type",
)


class RewardModule(nn.Module):
    """r(s, a, s', done) = f(Σ_k weight_k · term_k(s, a, s') + constant)
                         · exp(Σ_k weight_k · shaping_k(s, a, s') + shaping_constant) + offset
                       + done · γ / (1 - γ) · terminal_weight · (terminal_reward(s') - terminal_mean)

    f is a softplus with `softplus_beta` for a `step_sign` of 1, its reflection for -1, the identity for 0, and in
    between an interpolation. The exponent is at most 0 and goes with a positive f, so shaping only lowers a reward.
    With `terminal_reads_state`, the terminal reward is the lower of those of s and s': a crash may end at rest too.
    Without `terminal_reward`, every termination has the value 0, as stock agents assume.
    """

    def __init__(
        self,
        preprocessor: RewardPreprocessor,
        terms: Sequence[tuple[float, Term]],
        *,
        gamma: float,
        constant: float = 0.0,
        step_sign: float = 0.0,
        softplus_beta: float = 1.0,
        offset: float = 0.0,
        shaping: Sequence[tuple[float, Term]] = (),
        shaping_constant: float = 0.0,
        termination_type: str | None = None,
        terminal_reward: Term | None = None,
        terminal_weight: float = 1.0,
        terminal_mean: float = 0.0,
        terminal_reads_state: bool = False,
    ) -> None:
        super().__init__()
        self.preprocessor, self.terminal_reward, self.terminal_weight = (
            preprocessor,
            terminal_reward,
            float(terminal_weight),
        )
        self.terms = nn.ModuleList(term for _, term in terms)
        self.gamma, self.constant, self.terminal_mean = float(gamma), float(constant), float(terminal_mean)
        self.step_sign, self.softplus_beta = float(step_sign), float(softplus_beta)
        self.shaping, self.shaping_constant = nn.ModuleList(term for _, term in shaping), float(shaping_constant)
        self.offset, self.termination_type = float(offset), termination_type
        self.terminal_reads_state = terminal_reads_state
        self._chunk = max(1, min(_CHUNK_VALUES // len(preprocessor.names), _MAX_CHUNK_ROWS))
        self._few_rows = 0 if preprocessor.inputs.images else min(self._chunk, _ROWS_BEFORE_BLAS_THREADS)
        # Plain references: nn.Module's attribute look-up and call cost as much as a small layer.
        terms, shaping = ([(float(weight), term) for weight, term in pairs] for pairs in (terms, shaping))
        self._plan = preprocessor, terms, terminal_reward, shaping
        if preprocessor.device.type != "cpu":
            self.to(preprocessor.device)

    @property
    def weighted_terms(self) -> list[tuple[float, Term]]:
        return self._plan[1]

    @property
    def weighted_shaping(self) -> list[tuple[float, Term]]:
        return self._plan[3]

    @property
    def scalars(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SCALARS}

    def replace(self, **changes: Any) -> RewardModule:
        """A module that shares this one's tensors, with some of the constructor's arguments changed."""
        arguments: dict[str, Any] = {
            "terms": self.weighted_terms,
            "terminal_reward": self.terminal_reward,
            "shaping": self.weighted_shaping,
            **self.scalars,
        }
        return RewardModule(self.preprocessor, **arguments | changes)

    def forward(self, state: Batch, action: Batch, next_state: Batch, done: Array) -> Array:
        preprocessor, terms, terminal_reward, shaping = self._plan
        rows = preprocessor.compute_features(state, action, next_state, done)
        total = _sum_terms(terms, self.constant, rows)
        if sign := self.step_sign:
            softened = softplus(math.copysign(self.softplus_beta, sign) * total)
            total = (
                softened / self.softplus_beta
                if sign == 1
                else (1 - abs(sign)) * total + sign / self.softplus_beta * softened
            )
        if shaping:
            total = total * get_array_module(total).exp(_sum_terms(shaping, self.shaping_constant, rows))
        if self.offset:
            total = total + self.offset
        if terminal_reward is None:
            return total
        is_terminal = done.reshape(-1) != 0
        # On tensors every row is scored, since selecting rows would synchronise with the host.
        if isinstance(total, np.ndarray) and not is_terminal.any():
            return total
        indices: Any = is_terminal if isinstance(total, np.ndarray) else slice(None)
        values = self.score_terminations(*(take(field, indices) for field in (state, action, next_state, done)))
        weight = count_absorbed_steps(self.gamma) * self.terminal_weight
        total[indices] += weight * (values - self.terminal_mean) * is_terminal[indices]
        return total

    def score_terminations(self, state: Batch, action: Batch, next_state: Batch, done: Array) -> Array:
        preprocessor, terminal_reward = self.preprocessor, cast(Term, self.terminal_reward)
        observations = preprocessor.get_terminal_observations(state, action, next_state, done)
        values = terminal_reward(preprocessor.compute_terminal_features(observations))
        if not self.terminal_reads_state:
            return values
        return get_array_module(values).minimum(values, terminal_reward(preprocessor.compute_terminal_features(state)))

    def compute_in_chunks(self, state: Batch, action: Batch, next_state: Batch, done: np.ndarray) -> np.ndarray:
        """`forward` on NumPy batches. In chunks, hidden layers stay in the cache and memory does not grow."""
        if len(done) <= self._few_rows:
            return self.forward(state, action, next_state, done)
        chunks = (slice(start, start + self._chunk) for start in range(0, len(done), self._chunk))
        batch = state, action, next_state, done
        with limit_blas_threads():
            return np.concatenate(
                [self._compute_on_device([take(field, chunk) for field in batch]) for chunk in chunks]
            )

    def _compute_on_device(self, batch: list[Batch]) -> np.ndarray:
        if self.preprocessor.device.type == "cpu":
            return self.forward(*batch)
        with torch.no_grad():
            return self.forward(*self.preprocessor.to_device(batch)).cpu().numpy()

    def describe(self) -> list[tuple[float, str]]:
        std = self.preprocessor.scaler.get_tensors(np.empty(0)).std
        return [
            (weight * float(factor), what)
            for weight, term in self.weighted_terms
            for factor, what in term.describe(self.preprocessor.names, std)
        ]


def _sum_terms(terms: list[tuple[float, Term]], constant: Any, rows: FeatureBatch) -> Any:
    for weight, term in terms:
        constant = constant + weight * term.forward(rows)
    return constant


def count_absorbed_steps(gamma: float) -> float:
    """The discounted number of steps that follow a termination."""
    return gamma / (1 - gamma)
