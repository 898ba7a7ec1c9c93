"""The exact method against independent numbers, and the sampled estimators against the exact method."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from sb3_maxent import ImportanceWeighted, MonteCarlo, Trajectory, record_demonstrations
from sb3_maxent.algorithms.episodes import Rollout
from sb3_maxent.algorithms.tabular.likelihood import EpisodeLikelihood
from sb3_maxent.data.types import Transitions
from sb3_maxent.tabular import (
    TabularMaxEntIRL,
    TabularMDP,
    empirical_visitation,
    expected_value_difference,
    log_likelihood,
    soft_value_iteration,
    visitation_frequencies,
)

STATES, ACTIONS, HORIZON = 4, 2, 3


def random_transitions(rng):
    return rng.dirichlet(np.ones(STATES), (STATES, ACTIONS))


@given(st.integers(0, 1000), st.sampled_from([(5, 1.0), (5, 0.8), (None, 0.7)]), st.booleans())
def test_the_gradient_equals_a_finite_difference(seed, timing, neural):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    mdp = TabularMDP(0.9 * random_transitions(rng), horizon=timing[0], gamma=timing[1])
    model = (
        torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.Tanh(), torch.nn.Linear(2, 1)).double() if neural else None
    )
    irl = TabularMaxEntIRL(
        mdp, rng.random((STATES, ACTIONS)), features=rng.normal(size=(STATES, ACTIONS, 3)), model=model
    )
    _, gradients = irl.gradient()
    for parameter, gradient in zip(irl.model.parameters(), gradients, strict=True):
        direction, values = torch.tensor(rng.normal(size=parameter.shape)), []
        for step in (1e-4, -2e-4):
            parameter.data += step * direction
            values.append(irl.gradient()[0])
        parameter.data += 1e-4 * direction
        assert (values[0] - values[1]) / 2e-4 == pytest.approx((gradient * direction).sum().item(), abs=1e-4)


def test_the_backup_is_causal():
    """A fair gamble of ±3 is taken half the time. The 2008 backup would take it with cosh 3 / (1 + cosh 3) = 0.91."""
    transitions = np.zeros((4, 2, 4))
    transitions[0, 0, 1], transitions[0, 1, 2:] = 1, 0.5
    policy = soft_value_iteration(TabularMDP(transitions, horizon=2), [0, 0, 3, -3]).policy
    np.testing.assert_allclose(policy[0, 0], [0.5, 0.5])


def test_a_bandit_matches_the_experts_frequencies():
    mdp = TabularMDP(np.ones((1, 2, 1)), horizon=1)
    demos = [Trajectory([0, 0], [int(number >= 7)], False) for number in range(10)]
    irl = TabularMaxEntIRL(mdp, demos, features=np.eye(2)[None]).learn(300)
    np.testing.assert_allclose(irl.policy[0, 0], [0.7, 0.3], atol=1e-3)
    assert irl.log_likelihoods[-1] == pytest.approx(0.7 * np.log(0.7) + 0.3 * np.log(0.3), abs=1e-5)
    assert expected_value_difference(mdp, [[1, 5]], irl.reward) == 4


def test_sparse_and_dense_transitions_agree():
    rng = np.random.default_rng(0)
    dense, reward = random_transitions(rng), rng.normal(size=STATES)
    results = [
        log_likelihood(TabularMDP(matrix, horizon=4), reward, np.ones((STATES, ACTIONS)))
        for matrix in (dense, scipy.sparse.csr_matrix(dense.reshape(-1, STATES)))
    ]
    np.testing.assert_allclose(results[0][1], results[1][1])


def test_it_solves_a_toy_text_env_from_its_table():
    env = gym.make("FrozenLake-v1", is_slippery=False)
    route = {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}
    irl = TabularMaxEntIRL(env, record_demonstrations(route.get, env, episodes=2))
    policy = irl.learn(150).policy
    assert irl.reward.argmax() == 15
    assert [policy[step, state].argmax() for step, state in enumerate(route)] == list(route.values())


def rollout_of(transitions, policy, episodes, rng):
    states, actions = np.zeros((HORIZON + 1, episodes), int), np.zeros((HORIZON, episodes), int)

    def choose(probabilities):
        return (probabilities.cumsum(1) < rng.random((episodes, 1))).sum(1)

    for step in range(HORIZON):
        actions[step] = choose(policy[step, states[step]])
        states[step + 1] = choose(transitions[states[step], actions[step]])
    step = np.repeat(np.arange(HORIZON), episodes)
    steps = Transitions(states[:-1].ravel(), actions.ravel(), states[1:].ravel(), np.zeros(len(step), bool))
    return Rollout(
        steps,
        np.tile(np.arange(episodes), HORIZON),
        step == HORIZON - 1,
        np.log(policy[step, steps.state, steps.action]),
    )


@pytest.mark.parametrize("weighted", [False, True])
def test_the_sampled_estimators_converge_to_the_exact_partition_term(weighted):
    """Monte Carlo needs the soft-optimal policy. Weights correct a uniform one, under deterministic dynamics."""
    rng = np.random.default_rng(0)
    transitions = np.eye(STATES)[rng.integers(STATES, size=(STATES, ACTIONS))] if weighted else random_transitions(rng)
    mdp, reward = TabularMDP(transitions, np.eye(STATES)[0], horizon=HORIZON), rng.normal(size=(STATES, ACTIONS))
    optimal = soft_value_iteration(mdp, reward).policy
    sampler, exact = np.full_like(optimal, 0.5) if weighted else optimal, visitation_frequencies(mdp, optimal)

    def error(episodes):
        estimator = ImportanceWeighted(episodes) if weighted else MonteCarlo()
        estimator.add(rollout_of(transitions, sampler, episodes, rng), rng)
        drawn = estimator.sample(200_000, 1, lambda steps: reward[steps.state, steps.action], rng).steps
        counts = np.bincount(drawn.state * ACTIONS + drawn.action, minlength=exact.size)
        return np.abs(counts.reshape(exact.shape) / 200_000 * HORIZON - exact).max()

    assert error(8000) < 0.03 < np.mean([error(10) for _ in range(3)])
    assert not weighted or np.abs(visitation_frequencies(mdp, sampler) - exact).max() > 0.2


def test_importance_weights_keep_the_start_distribution_and_correct_the_actions():
    """Each of two absorbing start states has half of the episodes, and one has a far higher return."""
    rng, count = np.random.default_rng(0), 4000
    states, actions = np.arange(count) % 2, rng.integers(2, size=count)
    steps = Transitions(states, actions, states, np.zeros(count, bool))
    estimator = ImportanceWeighted(count)
    estimator.add(Rollout(steps, np.arange(count), np.ones(count, bool), np.zeros(count)), rng)
    drawn = estimator.sample(100_000, 1, lambda rows: 3.0 * rows.state + rows.action, rng).steps
    assert (drawn.state.mean(), drawn.action.mean()) == pytest.approx((0.5, np.e / (1 + np.e)), abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": np.ones((2, 2, 3)) / 3, "horizon": 2}, "shape"),
        ({"transitions": np.ones((2, 2, 2)), "horizon": 2}, "probabilities"),
        ({"transitions": np.ones((2, 2, 2)) / 2}, "horizon"),
    ],
)
def test_a_malformed_mdp_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        TabularMDP(**arguments)


@given(st.integers(0, 1000), st.sampled_from([(4, 1.0), (4, 0.8), (None, 0.7)]), st.booleans())
def test_the_episode_likelihood_is_the_sum_of_log_probabilities_and_its_gradient_is_exact(seed, timing, with_actions):
    rng = np.random.default_rng(seed)
    transitions, reward = random_transitions(rng), rng.normal(size=(STATES, ACTIONS))
    mdp = TabularMDP(transitions, horizon=timing[0], gamma=timing[1])
    routes = [(rng.integers(STATES, size=length + 1), rng.integers(ACTIONS, size=length)) for length in (1, 3, 4)]
    likelihood = EpisodeLikelihood(mdp, [Trajectory(s, a if with_actions else None, False) for s, a in routes])
    policy = np.broadcast_to(soft_value_iteration(mdp, reward).policy, (4, STATES, ACTIONS))
    probabilities = [
        policy[t, s[t], a[t]] if with_actions else policy[t, s[t]] @ transitions[s[t], :, s[t + 1]]
        for s, a in routes
        for t in range(len(a))
    ]
    value, gradient = likelihood.evaluate(reward)
    assert value == pytest.approx(np.log(probabilities).sum() / 3)
    step = 1e-4 * rng.normal(size=reward.shape)
    difference = likelihood.evaluate(reward + step)[0] - likelihood.evaluate(reward - step)[0]
    assert difference / 2 == pytest.approx((gradient * step).sum(), abs=1e-7)


def test_episodes_shorter_than_the_horizon_give_the_experts_frequencies():
    mdp = TabularMDP(np.ones((1, 2, 1)), horizon=10)
    demos = [Trajectory([0, 0], [int(number >= 7)], False) for number in range(10)]
    irl = TabularMaxEntIRL(mdp, demos, features=np.eye(2)[None]).learn(300)
    assert irl.log_likelihoods[-1] == pytest.approx(0.7 * np.log(0.7) + 0.3 * np.log(0.3), abs=1e-5)
    with pytest.raises(ValueError, match="unbounded"):
        log_likelihood(mdp, np.zeros(1), empirical_visitation(mdp, demos))


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("with_actions", [False, True])
def test_routes_give_the_start_distribution_and_the_terminal_state(with_actions, is_sparse):
    chain = np.eye(5)[np.clip(np.arange(5)[:, None] + [-1, 1], 0, 4)]
    mdp = TabularMDP(scipy.sparse.csr_matrix(chain.reshape(10, 5)) if is_sparse else chain, horizon=8)

    def make_route(*states):
        return Trajectory(states, np.ones(len(states) - 1, int) if with_actions else None, True)

    irl = TabularMaxEntIRL(mdp, [make_route(0, 1, 2, 3)]).learn(200)
    assert irl.reward.argmax() == 3 and not mdp.absorbs(3)
    np.testing.assert_allclose(visitation_frequencies(irl.mdp, irl.policy).sum(axis=1), [1, 1, 1, 5, 0], atol=0.05)
    with pytest.raises(ValueError, match="state 3 and episode 1 passes through"):
        TabularMaxEntIRL(mdp, [make_route(2, 3), make_route(2, 3, 4)])
