import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_maxent.algorithms.importance import compute_effective_sample_size, compute_importance_weights
from sb3_maxent.algorithms.maxent import partition
from sb3_maxent.algorithms.maxent.losses import compute_likelihood_loss
from sb3_maxent.common.scaler import asinh_transform
from sb3_maxent.data.types import Transitions


@given(st.floats(0.01, 0.99), st.floats(0.01, 0.99))
def test_the_loss_is_least_at_the_scaled_density_difference(expert_probability, policy_probability):
    """Two states, of which the first has these probabilities."""
    counts = np.ceil(100 * np.array([expert_probability, policy_probability]))
    densities = np.column_stack([counts, 100 - counts])
    values = torch.tensor(2 * (densities[0] - densities[1]) / densities.sum(axis=0), requires_grad=True)
    compute_likelihood_loss(*(values.repeat_interleave(torch.tensor(row).long()) for row in densities)).backward()
    assert values.grad.abs().max() < 1e-6


@given(st.floats(-1e6, 1e6))
def test_importance_weights_survive_any_offset(offset):
    weights = compute_importance_weights(offset + np.log([1, 6]), np.log([0.25, 0.5]))
    np.testing.assert_allclose(weights, [0.25, 0.75], rtol=1e-6)
    assert compute_effective_sample_size(weights) == pytest.approx(1.6)


def test_past_rollouts_stay_bounded_and_uniform(monkeypatch):
    monkeypatch.setattr(partition, "MEMORY_STEPS", 2000)
    reservoir, rng = partition.Reservoir(), np.random.default_rng(0)
    for times in np.arange(50_000).reshape(100, -1):
        reservoir.add(Transitions(times, None, times, np.zeros(len(times), bool)), rng)
    assert reservoir.rows.size == 2000
    np.testing.assert_allclose(np.histogram(reservoir.rows.state, 5, (0, 50_000))[0], 400, rtol=0.15)


@given(st.floats(-(2.0**59), 2.0**59, width=32), st.sampled_from([1, 1000]))
def test_squashing_is_the_inverse_hyperbolic_sine_in_any_batch(value, count):
    squashed = asinh_transform(np.full(count, value, np.float32))
    assert squashed.dtype == np.float32
    np.testing.assert_allclose(squashed, math.asinh(value), rtol=1e-6, atol=3e-7)
