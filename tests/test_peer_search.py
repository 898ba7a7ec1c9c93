"""The search for imitation's smallest sufficient budget."""

import pytest
from peer import choose_trial


def run_search(name, get_score):
    trials = []
    while trial := choose_trial(name, trials):
        trials.append({"factor": trial[0], "label": trial[1], "score": get_score(*trial)})
    return [(trial["factor"], trial["label"]) for trial in trials]


@pytest.mark.parametrize("threshold", [0.3, 1, 3, 10, 20])
def test_the_smallest_sufficient_factor_is_tried_for_whichever_method_succeeds(threshold):
    trials = run_search("Pendulum-v1", lambda factor, label: float(label == "AIRL+PPO" and factor >= threshold))
    assert (threshold, "AIRL+PPO") in trials and len(set(trials)) == len(trials)
    assert max(factor for factor, _ in trials) == max(3, threshold)


def test_every_method_gets_the_largest_budget_before_the_search_fails():
    trials = run_search("CartPole-v1", lambda *_: 0.89)
    assert trials == [(factor, label) for factor in (3, 10, 20) for label in ("GAIL+PPO", "AIRL+PPO")]
