import numpy as np
import pytest
from estimation import measure_coverage, read_columns
from hypothesis import given
from hypothesis import strategies as st
from known_weights import sample_scenes
from scipy.optimize import minimize
from scipy.special import logsumexp

from sb3_maxent import fit_candidate_sets


@given(st.integers(0, 1000))
def test_estimates_equal_a_generic_optimisers_on_ragged_scenes(seed):
    features, chosen = sample_scenes(np.array([0.7, -0.3]), 60, seed)
    scenes = [scene[: max(index + 1, 5)] for scene, index in zip(features, chosen, strict=True)]

    def compute_loss(weights):
        return sum(
            logsumexp(scene @ weights) - scene[index] @ weights for scene, index in zip(scenes, chosen, strict=True)
        )

    expected = minimize(compute_loss, np.zeros(2)).x
    assert read_columns(fit_candidate_sets(scenes, chosen))[0] == pytest.approx(expected, abs=0.01)


def test_intervals_cover_the_true_weights():
    assert all(88 <= coverage <= 99 for coverage in measure_coverage("", "candidate sets"))


def test_repeated_scenes_in_one_group_add_no_precision():
    features, chosen = sample_scenes(np.ones(1), 100, 0)
    repeated = fit_candidate_sets(np.repeat(features, 4, 0), np.repeat(chosen, 4), groups=np.repeat(range(100), 4))
    assert repeated["feature_0"][:2] == pytest.approx(fit_candidate_sets(features, chosen)["feature_0"][:2], rel=0.01)


def test_a_feature_that_is_constant_within_scenes_is_marked():
    features, chosen = sample_scenes(np.array([1.0, 0.0]), 100, 0)
    features[..., 1] = features[:, :1, 1]
    assert [row.identifiable for row in fit_candidate_sets(features, chosen).values()] == [True, False]


@pytest.mark.parametrize(
    ("features", "chosen", "message"),
    [(np.ones((3, 2)), 0, "candidates, features"), (np.ones((3, 2, 1)), 2, "chosen_index"), ([[[np.nan]]], 0, "NaN")],
)
def test_malformed_scenes_are_refused(features, chosen, message):
    with pytest.raises(ValueError, match=message):
        fit_candidate_sets(features, chosen)
