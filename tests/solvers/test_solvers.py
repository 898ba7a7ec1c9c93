import numpy as np
import pytest
import torch
from gymnasium import Env, spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.noise import NormalActionNoise
from torch.distributions import Normal, TanhTransform, TransformedDistribution
from toy_envs import Counter

from sb3_maxent import LearnedReward, SoftActorCritic, SoftQ
from sb3_maxent.common.optimizers import Adam
from sb3_maxent.common.stacked_mlp import StackedMLP
from sb3_maxent.solvers.soft_actor_critic import compute_actor_gradient, sample_action


@given(st.integers(1, 3), st.lists(st.integers(2, 6), min_size=2, max_size=4), st.integers(1, 3), st.booleans())
def test_the_written_backward_pass_equals_autograd(members, sizes, outputs, normalize):
    torch.manual_seed(0)
    network = StackedMLP(members, [*sizes, outputs], normalize=normalize)
    rows, upstream = torch.randn(5, sizes[0]), torch.randn(members, 5, outputs)
    output = network(rows)
    by_rows = network.backprop.backward(upstream, to_weights=True, to_inputs=True)

    layers = [[tensor.clone().requires_grad_() for tensor in layer] for layer in network.split_layers(network.flat)]
    x = start = rows.clone().requires_grad_()
    for depth, (weight, bias) in enumerate(layers, 1):
        x = x @ weight + bias
        if normalize and depth == len(layers) - 1:
            x = x / x.square().mean(-1, keepdim=True).sqrt()
        x = x.relu() if depth < len(layers) else x
    x.backward(upstream)
    by_weights = torch.cat([tensor.grad.flatten() for layer in layers for tensor in layer])
    for ours, theirs in ((output, x), (by_rows, start.grad), (network.backprop.gradient, by_weights)):
        torch.testing.assert_close(ours, theirs.detach(), atol=1e-3, rtol=1e-3)


def test_the_actors_density_and_gradient_equal_torchs():
    torch.manual_seed(0)
    output, noise, slope = (
        (0.5 * torch.randn(8, 4)).clamp(max=0.2).requires_grad_(),
        torch.randn(8, 2),
        torch.randn(8, 2),
    )
    mean, std = output[:, :2], output[:, 2:].exp()
    action = (mean + std * noise).tanh()
    density = TransformedDistribution(Normal(mean, std), TanhTransform()).log_prob(action).sum(1)
    (0.3 * density.sum() - (action * slope).sum()).backward()
    sample = sample_action(output.detach(), noise)
    torch.testing.assert_close(sample.log_density, density.detach(), atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(compute_actor_gradient(sample, slope, 0.3), output.grad, atol=1e-3, rtol=1e-3)


def test_adam_equals_torchs():
    ours, theirs = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    optimizer, reference = Adam([ours]), torch.optim.Adam([theirs], 0.1)
    for _ in range(5):
        optimizer.descend((ours**3).sum(), [ours], 0.1)
        reference.zero_grad()
        (theirs**3).sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


class Bandit(Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, payoff):
        self.action_space, self.payoff = action_space, payoff

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, float(self.payoff(action)), True, False, {}


def test_soft_q_is_boltzmann_in_the_true_values():
    payoffs = np.array([0.0, 0.5, 0.7])
    agent = SoftQ("MlpPolicy", Bandit(spaces.Discrete(3), payoffs.__getitem__), seed=0).learn(1500)
    drawn = np.bincount(agent.predict(np.zeros(20_000, int))[0], minlength=3) / 20_000
    odds = np.exp(payoffs / agent.temperature)
    np.testing.assert_allclose(drawn, odds / odds.sum(), atol=0.03)
    assert 0.05 < drawn[1] < 0.4


def test_soft_actor_critic_is_boltzmann_in_the_true_values():
    """exp(-k(a - 1)² / α) is a Gaussian with variance α / 2k."""
    agent = SoftActorCritic("MlpPolicy", Bandit(spaces.Box(-2, 4, (1,)), lambda a: -((a[0] - 1) ** 2)), seed=0).learn(
        2500
    )
    drawn = agent.predict(np.zeros(20_000, int))[0]
    assert drawn.mean() == pytest.approx(1, abs=0.1)
    assert drawn.std() == pytest.approx(np.sqrt(agent.temperature / 2), rel=0.25)


def test_a_loaded_solver_predicts_the_same_and_trains_on(tmp_path):
    agent = SoftActorCritic("MlpPolicy", "Pendulum-v1", seed=0, learning_starts=50).learn(100)
    agent.save(tmp_path / "agent")
    loaded, observation = SoftActorCritic.load(tmp_path / "agent", agent.get_env()), np.float32([1, 0, 0.5])
    before = agent.predict(observation, deterministic=True)[0]
    assert before.shape == (1,) and loaded.predict(observation, deterministic=True)[0] == before
    assert loaded.learn(100).predict(observation, deterministic=True)[0] != before


class Escalator(Env):
    """The observation is the number of steps taken, so that the warm-up shows only the foot of its range."""

    observation_space, action_space = spaces.Box(0, np.inf, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.height = 0
        return np.float32([0]), {}

    def step(self, action):
        self.height += 1
        return np.float32([self.height]), 0.0, False, False, {}


def test_input_statistics_follow_the_states_that_a_solver_reaches():
    scaler = SoftActorCritic("MlpPolicy", Escalator(), seed=0, learning_starts=50).learn(1000).policy.scaler
    # Uniform on 0 to n, for an n between 800 and 1000.
    assert 380 < scaler.mean < 520 and 0.95 * 800 < scaler.std * 12**0.5 < 1.05 * 1000


def test_reference_observations_fix_the_input_statistics_even_after_loading(tmp_path):
    agent = SoftActorCritic("MlpPolicy", Escalator(), seed=0, learning_starts=50)
    agent.reference_observations = np.float32([[100]])
    fitted = agent.learn(64).policy.scaler.mean.item()
    assert fitted == pytest.approx((100 + 63 / 2) / 2, abs=1)
    agent.learn(200).save(tmp_path / "agent")
    assert SoftActorCritic.load(tmp_path / "agent", Escalator()).learn(400).policy.scaler.mean == fitted


def test_a_loaded_solver_keeps_its_statistics_while_its_new_buffer_is_smaller(tmp_path):
    agent = SoftActorCritic("MlpPolicy", Escalator(), seed=0, learning_starts=50).learn(500)
    agent.save(tmp_path / "agent")
    assert (
        SoftActorCritic.load(tmp_path / "agent", Escalator()).learn(200).policy.scaler.mean == agent.policy.scaler.mean
    )


@pytest.mark.parametrize("terminates", [False, True])
def test_n_step_targets_stop_at_episode_ends_resets_and_the_newest_row(terminates):
    agent = SoftActorCritic(
        "MlpPolicy",
        LearnedReward(Counter(terminates), lambda *step: np.ones(1)),
        n_steps=3,
        gamma=0.5,
        learning_starts=99,
        seed=0,
    )
    steps, returns, discounts = agent.learn(6).learn(1)._sample_replay(500)
    windows = set(zip(steps.state[:, 0], steps.next_state[:, 0], returns, discounts, strict=True))
    # Each step has reward 1. The buffer holds steps 0-4, then 0-2, a reset, and 0-1.
    ending = {(start, 4, 2 - 0.5 ** (3 - start), 0.5 ** (4 - start) * (not terminates)) for start in (1, 2, 3)}
    assert windows == ending | {(0, 3, 1.75, 0.125), (0, 2, 1.5, 0.25), (1, 2, 1, 0.5), (0, 1, 1, 0.5)}


def test_action_noise_is_applied_and_what_cannot_be_is_refused():
    noise = NormalActionNoise(np.full(1, 9.0), np.zeros(1))
    agent = SoftActorCritic("MlpPolicy", "Pendulum-v1", action_noise=noise, learning_starts=0).learn(8)
    assert (agent.replay_buffer.actions[:8] == 1).all()
    for name, value in {"action_noise": noise, "replay_buffer_class": HerReplayBuffer, "sde_sample_freq": 4}.items():
        with pytest.raises(ValueError, match=name):
            SoftQ("MlpPolicy", "CartPole-v1", **{name: value})


def test_non_finite_weights_stop_a_lone_solver():
    with pytest.raises(FloatingPointError, match="non-finite"):
        SoftQ("MlpPolicy", Bandit(spaces.Discrete(2), lambda _: np.nan), learning_starts=4).learn(16)
