"""Against the real package, which `make test` installs in a virtual environment of its own."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

pytest.importorskip("imitation", reason="imitation runs on its own pinned stack: make test-imitation")

from imitation.algorithms.bc import BC
from imitation.algorithms.mce_irl import mce_occupancy_measures
from imitation.data import rollout, serialize
from imitation.data.wrappers import RolloutInfoWrapper
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from seals.base_envs import TabularModelPOMDP
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import Corridor, Counter, Ledge, assert_same_episodes, random_steps, true_return

from sb3_maxent import (
    MaxEntIRL,
    load_demonstrations,
    load_reward,
    record_demonstrations,
    to_imitation_trajectories,
    to_reward_fn,
    to_reward_net,
)
from sb3_maxent.data.types import Transitions
from sb3_maxent.tabular import TabularMDP, soft_value_iteration, visitation_frequencies


def test_its_rollouts_and_its_dataset_folder(tmp_path):
    env = gym.make("CartPole-v1", max_episode_steps=15)
    venv = DummyVecEnv([lambda: RolloutInfoWrapper(env)])
    venv.seed(0)
    venv.action_space.seed(0)
    theirs = rollout.rollout(None, venv, rollout.make_min_episodes(20), rng=np.random.default_rng(0))
    serialize.save(tmp_path / "dataset", theirs)
    ours = load_demonstrations(theirs, env)
    assert all(t.terminal for t in theirs) and [d.terminated for d in ours] == [len(t) < 15 for t in theirs]
    assert 0 < sum(demo.terminated for demo in ours) < 20
    for source in (tmp_path / "dataset", serialize.load(tmp_path / "dataset")):
        assert_same_episodes(load_demonstrations(source, env), ours)


def test_our_demonstrations_train_its_bc_and_come_back(demos_of):
    env, demos = gym.make("CartPole-v1"), demos_of("CartPole-v1")
    theirs = to_imitation_trajectories(demos)
    assert_same_episodes(load_demonstrations(theirs), demos)
    cloner = BC(
        observation_space=env.observation_space,
        action_space=env.action_space,
        demonstrations=theirs,
        rng=np.random.default_rng(0),
    )
    cloner.train(n_epochs=4, progress_bar=False)
    assert true_return(env, cloner.policy, 3) > 200


@pytest.mark.parametrize(("terminates", "limit"), [(False, 4), (True, 10)])
def test_its_wrapper_does_not_pay_a_time_limit_as_an_ending(terminates, limit):
    venv = DummyVecEnv([lambda: gym.wrappers.TimeLimit(Counter(terminates), limit)])
    wrapped = RewardVecEnvWrapper(venv, to_reward_fn(lambda s, a, n, done: done * 1.0, venv))
    assert [wrapped.step(np.ones((1, 1)))[1][0] for _ in range(8)] == [0, 0, 0, terminates] * 2


def test_our_reward_as_its_reward_net():
    reward, steps = (
        MaxEntIRL(Ledge, record_demonstrations(lambda _: 1, Ledge), seed=0).learn(300).reward,
        random_steps(Ledge()),
    )
    np.testing.assert_allclose(to_reward_net(reward).predict(*steps), reward(*steps), atol=1e-3)
    by_keyword = reward(
        state=steps.state, action=steps.action, next_state=steps.next_state, done=steps.done[:, None] * 1.0
    )
    np.testing.assert_array_equal(by_keyword, reward(*steps))


@pytest.mark.parametrize("net", [BasicRewardNet, BasicShapedRewardNet])
def test_its_reward_net_as_our_model(net, pendulum_demos, tmp_path):
    env = gym.make("Pendulum-v1")
    reward = (
        MaxEntIRL(env, pendulum_demos, seed=0, model=net(env.observation_space, env.action_space)).learn(2500).reward
    )
    steps = random_steps(env)
    assert reward(*Transitions.of(pendulum_demos)).mean() > reward(*steps).mean() + 0.5
    reward.save(tmp_path / "reward")
    loaded = load_reward(tmp_path / "reward", model=net(env.observation_space, env.action_space))
    np.testing.assert_array_equal(loaded(*steps), reward(*steps))


@pytest.mark.parametrize("seed", range(5))
def test_occupancy_measures_agree_with_its_mce_irl(seed):
    rng, horizon = np.random.default_rng(seed), 12
    transitions, initial, reward = rng.dirichlet(np.ones(9), (9, 3)), rng.dirichlet(np.ones(9)), rng.normal(size=9)
    env = TabularModelPOMDP(
        transition_matrix=transitions,
        observation_matrix=np.eye(9),
        reward_matrix=reward,
        horizon=horizon,
        initial_state_dist=initial,
    )
    mdp = TabularMDP(transitions, initial, horizon=horizon)
    ours = visitation_frequencies(mdp, soft_value_iteration(mdp, reward).policy).sum(axis=1)
    # Theirs also counts the state after the last action.
    np.testing.assert_allclose(ours, mce_occupancy_measures(env, reward=reward)[0][:horizon].sum(axis=0), atol=1e-6)


def test_a_stored_reward_on_its_reward_net():
    env, fixtures = Corridor(), Path(__file__).parents[1] / "fixtures" / "version3"
    model = BasicRewardNet(env.observation_space, env.action_space, hid_sizes=(4,))
    reward = load_reward(fixtures / "imitation.safetensors", model=model)
    values = reward(*Transitions.of(record_demonstrations(env.expert, env, episodes=2, seed=0)))[:12]
    np.testing.assert_allclose(values, json.loads((fixtures / "expected.json").read_text())["imitation"], atol=1e-4)
