import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from sb3_maxent.algorithms.maxent.additive import fit_additive, solve_group_lasso


@given(st.integers(0, 1000), st.floats(0, 0.3))
def test_the_group_lasso_is_no_worse_than_a_generic_optimiser(seed, penalty):
    rng = np.random.default_rng(seed)
    basis, target = rng.normal(size=(30, 6)), rng.normal(size=30)

    def compute_objective(weights):
        norms = np.array([np.linalg.norm(weights.reshape(3, 2)[rows]) for rows in ([0, 2], [1])])
        return np.square(basis @ weights.ravel() - target).mean() / 2 + penalty * norms.sum()

    weights = solve_group_lasso(basis.T @ basis / 30, (target @ basis / 30).reshape(3, 2), np.array([0, 1, 0]), penalty)
    assert weights.min() >= 0
    assert compute_objective(weights) <= minimize(compute_objective, np.ones(6), bounds=[(0, None)] * 6).fun + 1e-5


def test_the_fit_selects_the_informative_columns_whatever_their_units_and_is_concave():
    rng = np.random.default_rng(0)
    expert, policy = rng.normal(size=(2, 4000, 5))
    # The expert is lower in column 2, and steadier in column 3.
    expert[:, 2] -= 2
    expert[:, 3] /= 5
    units = np.float32([1e3, 1, 1e-3, 50, 0])
    term, _ = fit_additive(np.float32(expert) * units, np.float32(policy) * units, np.arange(5), 0.2)
    table = term.tabulate()
    assert set(table) == {2, 3}
    for column in table:
        knots, values = table[column]
        low, high = np.quantile(expert[:, column], [0.24, 0.76])
        assert any(low < peak < high for peak in knots[np.isclose(values, values.max())] / units[column])
        assert np.all(np.diff(np.diff(values) / np.diff(knots / units[column])) < 1e-3)


def test_identical_samples_give_no_terms():
    rows = np.random.default_rng(0).normal(size=(100, 3)).astype(np.float32)
    term, constant = fit_additive(rows, rows, np.arange(3), 0.3)
    assert np.abs(term.slope.numpy()).sum() + abs(constant) < 1e-3
