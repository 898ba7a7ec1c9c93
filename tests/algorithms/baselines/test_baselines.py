"""Each method's defining property on an exact problem, and that each runs end to end."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Corridor, random_steps, true_return

from sb3_maxent import (
    Apprenticeship,
    Cloning,
    GuidedCost,
    MaxMargin,
    StructuredClassification,
    Trajectory,
    load_reward,
    record_demonstrations,
)
from sb3_maxent.algorithms.baselines import (
    apprenticeship,
    guided_cost,
    max_margin,
    relative_entropy,
    structured_classification,
)
from sb3_maxent.algorithms.registry import METHODS, get_method_class
from sb3_maxent.common.spaces import get_category_counts
from sb3_maxent.data.types import Transitions
from sb3_maxent.rewards.features import Linear

ARMS = np.eye(2)  # a bandit's feature expectations


class Bandit(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, True, {}


def make_bandit_method(method, actions, **options):
    demos = [Trajectory([0, 0], [action], False) for action in actions]
    return method(Bandit, demos, inputs=["action"], features=lambda action: ARMS[action], seed=0, **options)


@pytest.mark.parametrize("form", ["projection", "max-margin"])
def test_apprenticeship_matches_a_mixed_expert(form):
    method = make_bandit_method(Apprenticeship, [0] * 7 + [1] * 3, form=form).learn(1600)
    actions = method.mixture.predict(np.zeros(3000, int))[0]
    assert actions.mean() == pytest.approx(0.3, abs=0.05)
    np.testing.assert_allclose(apprenticeship.compute_mixture_weights(ARMS, np.array([0.7, 0.3])), [0.7, 0.3])


@given(st.integers(0, 1000))
def test_the_mixtures_residual_is_the_max_margin_direction(seed):
    rng = np.random.default_rng(seed)
    policies, expert = rng.random((4, 2)), rng.random(2) + 1
    residual = expert - apprenticeship.compute_mixture_weights(policies, expert) @ policies
    angles = np.linspace(0, 2 * np.pi, 20_000)
    margins = ((expert - policies) @ [np.cos(angles), np.sin(angles)]).min(axis=0)
    assert np.linalg.norm(residual) == pytest.approx(margins.max(), abs=1e-3)


def test_max_margins_regularization_decides_whether_the_loss_outweighs_the_reward():
    def learn_reward_gap(regularization):
        method = make_bandit_method(MaxMargin, [0], regularization=regularization).learn(1600)
        first, second = method.reward(None, np.arange(2), np.zeros(2, int), np.zeros(2, bool))
        assert first > second
        return method.reward_trainer.statistics["feature_gap"]

    # The loss favours the other arm. The solver follows it only if the weights are too small to outweigh it.
    assert 2 * learn_reward_gap(0.01) < learn_reward_gap(1000)


@pytest.mark.parametrize("actions", ["discrete", "multi-discrete", "multi-binary"])
def test_guided_costs_expert_density_sums_to_one(actions):
    env = Corridor("box", actions)
    method = GuidedCost(env, record_demonstrations(env.expert, env, seed=0))
    expert, sampler = method.reward_trainer.expert, method.reward_trainer._expert_sampler
    steps = [
        expert.take([0])._replace(action=np.array([action]))
        for action in np.ndindex(*get_category_counts(env.action_space))
    ]
    assert sum(np.exp(sampler.log_density(step)) for step in steps) == pytest.approx(1)


def test_a_linear_network_gives_max_margins_subgradient():
    term = Linear(2)
    term.weight.data = torch.tensor([0.3, -0.1])
    max_margin.compute_margin_objective(term, torch.eye(2), torch.tensor([-1.0, 1.0]), 0.5).backward()
    np.testing.assert_allclose(
        term.weight.grad, max_margin.compute_subgradient(np.array([0.3, -0.1]), ARMS[1], ARMS[0], 0.5), atol=1e-6
    )


def test_scirls_score_is_the_experts_q_and_it_classifies_the_expert():
    """A chain of three states, whose last absorbs. The expert moves on; the other action stays."""
    gamma, features, theta = 0.9, np.eye(3), np.array([0.3, -1.0, 2.0])
    moving_on = structured_classification.compute_sums_to_go(features[[0, 1] + [2] * 300], gamma, is_truncated=False)[
        :3
    ]
    expectations = np.stack([moving_on, features + gamma * moving_on], axis=1)
    values = np.linalg.solve(np.eye(3) - gamma * features[[1, 2, 2]], theta)
    np.testing.assert_allclose(expectations @ theta, np.column_stack([values, theta + gamma * values]))
    scores = expectations @ structured_classification.fit_classifier(expectations[:2], np.zeros(2, int), 0.01)
    assert (scores[:2, 0] > scores[:2, 1] + 0.9).all()


def test_relative_entropy_matches_to_within_the_slack():
    weights = relative_entropy.fit_weights(ARMS, np.array([0.7, 0.3]), 0.1)
    assert weights[0] - weights[1] == pytest.approx(np.log(1.5), abs=1e-4)


def test_guided_costs_weights_all_equal_z_under_the_ideal_sampler():
    returns = torch.tensor([0.5, -1.0])
    ideal = returns.log_softmax(0)[:, None]
    torch.testing.assert_close(guided_cost.log_weights(returns, ideal), returns.logsumexp(0).expand(2))
    # Two samplers whose mean is the ideal one do as well.
    fused = (ideal.exp() + torch.tensor([[0.1, -0.1], [-0.1, 0.1]])).log()
    torch.testing.assert_close(guided_cost.compute_guided_cost_loss(returns[:1], returns, fused), -ideal[0, 0])


@pytest.fixture(scope="module")
def corridor_demos():
    env = Corridor()
    return record_demonstrations(env.expert, env, seed=0)


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("maxent", "cloning")])
def test_each_method_learns_a_reward_that_saves_and_resumes(name, corridor_demos, tmp_path):
    method = get_method_class(name)(Corridor, corridor_demos, seed=0, run_dir=tmp_path).learn(1600)
    chance, reward = random_steps(Corridor(), 256), load_reward(tmp_path / "reward.safetensors")
    assert reward(*Transitions.of(corridor_demos)).mean() > reward(*chance).mean() + 0.5 * reward(*chance).std()
    # Smooth features blur neighbouring cells.
    (episode,) = record_demonstrations(method.agent, Corridor, episodes=1, seed=0)
    assert (np.abs(episode.observations[10:] - 5) <= 1).all()
    resumed = get_method_class(name)(Corridor, corridor_demos, run_dir=tmp_path, resume=True)
    np.testing.assert_array_equal(resumed.reward(*chance), reward(*chance))
    assert resumed.learn(1800).reward.steps == 1800


def test_the_mixture_draws_a_policy_once_an_episode(corridor_demos):
    mixture = Apprenticeship(Corridor, corridor_demos, seed=0, form="max-margin").learn(1000).mixture
    assert mixture.weights.sum() == pytest.approx(1) and len(mixture.policies) == 4
    mixture.weights, observations = np.full(4, 0.25), np.zeros((40, 1), np.float32)
    _, first = mixture.predict(observations)
    _, second = mixture.predict(observations, first, episode_start=np.arange(40) < 20)
    assert (first[0][20:] == second[0][20:]).all() and (first[0][:20] != second[0][:20]).any()


@pytest.mark.parametrize("actions", ["discrete", "box", "multi-discrete", "multi-binary"])
def test_cloning_copies_the_expert_and_has_no_reward(actions):
    env = Corridor("wild", actions)
    cloning = Cloning(env, record_demonstrations(env.expert, env, seed=0), seed=0).learn(4000)
    assert cloning.reward is None and true_return(env, cloning.agent) > 15


def test_a_method_refuses_a_space_at_construction(pendulum_demos):
    with pytest.raises(ValueError, match="Discrete"):
        StructuredClassification(gym.make("Pendulum-v1"), pendulum_demos)
