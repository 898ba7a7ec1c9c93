"""What the EPIC and STARC papers prove, for the sampled and the tabular case."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sb3_maxent import Trajectory, epic_distance, starc_distance, tabular_epic_distance, tabular_starc_distance

GAMMA = 0.9


def assert_is_a_metric_on_rewards(distance, rewards, shaped, negated, maximum):
    first, second, third = rewards
    assert distance(first, shaped) == pytest.approx(0, abs=1e-4)
    assert distance(first, negated) == pytest.approx(maximum)
    between = distance(first, second)
    assert 0.01 < between == pytest.approx(distance(second, first))
    assert distance(first, third) <= between + distance(second, third) + 1e-9


@given(st.integers(0, 1000), st.booleans())
def test_tabular(seed, starc):
    rng = np.random.default_rng(seed)
    rewards, potential, transitions = (
        rng.normal(size=(3, 4, 2, 4)),
        rng.normal(size=4),
        rng.dirichlet(np.ones(4), (4, 2)),
    )
    distance = partial(tabular_starc_distance, transitions=transitions) if starc else tabular_epic_distance
    shaped = 3 * rewards[0] + GAMMA * potential - potential[:, None, None] + 7
    assert_is_a_metric_on_rewards(partial(distance, gamma=GAMMA), rewards, shaped, -rewards[0], 1 + starc)


@settings(max_examples=4)
@given(seed=st.integers(0, 1000), starc=st.booleans())
def test_sampled(pendulum_demos, seed, starc):
    weights = np.random.default_rng(seed).normal(size=(4, 7))
    rewards = [lambda s, a, n, d, w=w: np.sin(np.hstack([s, a, n]) @ w) for w in weights[:3]]

    def shaped(state, action, next_state, done):
        potentials = [np.abs(rows @ weights[3, :3]) for rows in (state, next_state)]
        return 3 * rewards[0](state, action, next_state, done) + GAMMA * potentials[1] - potentials[0] + 7

    distance = partial(
        starc_distance if starc else epic_distance, episodes=pendulum_demos, env="Pendulum-v1", gamma=GAMMA
    )
    assert_is_a_metric_on_rewards(distance, rewards, shaped, lambda *step: -rewards[0](*step), 1 + starc)


def test_epic_of_state_rewards_is_their_pearson_distance():
    first, second = np.array([1.0, 0, 0, 2]), np.array([0.0, 1, 3, 2])
    assert tabular_epic_distance(first, second, gamma=GAMMA) == pytest.approx(
        np.sqrt((1 - np.corrcoef(first, second)[0, 1]) / 2)
    )


def test_only_starc_ignores_transitions_that_cannot_happen():
    reward, transitions = np.random.default_rng(0).normal(size=(3, 2, 3)), np.eye(3)[[[1, 2], [2, 0], [0, 1]]]
    altered = reward + 5 * (transitions == 0)
    assert (
        tabular_starc_distance(reward, altered, transitions, gamma=GAMMA)
        < 1e-9
        < 0.1
        < tabular_epic_distance(reward, altered, gamma=GAMMA)
    )


class SpacesOnly(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def test_sampled_starc_averages_over_continuous_next_states():
    rng, box = np.random.default_rng(0), gym.spaces.Box(-np.inf, np.inf, (1,))
    actions = rng.uniform(-1, 1, (4000, 1))
    episodes = [Trajectory(np.append([[0]], actions + rng.normal(size=(4000, 1)), axis=0), actions, False)]
    distance = partial(starc_distance, episodes=episodes, env=SpacesOnly(box, box))
    # The next state is the action plus noise, so E[a s'] = a².
    assert distance(lambda s, a, n, d: a * a, lambda s, a, n, d: a * n) < 0.1
    assert distance(lambda s, a, n, d: a, lambda s, a, n, d: a * n) == pytest.approx(2**0.5, abs=0.1)


def test_sampled_starc_equals_the_tabular_one_in_a_stochastic_mdp():
    rng, states = np.random.default_rng(0), [0]
    transitions = np.array([[np.roll([0.6, 0.3, 0.1], state + action) for action in range(2)] for state in range(3)])
    for action in (actions := rng.integers(2, size=8000)):
        states.append(rng.choice(3, p=transitions[states[-1], action]))
    tables, env = rng.normal(size=(2, 3, 2, 3)), SpacesOnly(gym.spaces.Discrete(3), gym.spaces.Discrete(2))
    rewards = [lambda s, a, n, d, table=table: table[s, a, n] for table in tables]
    sampled = starc_distance(*rewards, [Trajectory(states, actions, False)], env, gamma=GAMMA)
    assert sampled == pytest.approx(tabular_starc_distance(*tables, transitions, gamma=GAMMA), abs=0.08)
