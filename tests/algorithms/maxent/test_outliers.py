"""Imperfect demonstrations, and weights for episodes."""

from itertools import islice

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Reach, Runner, true_return

from sb3_maxent import MaxEntIRL, OfflineMaxEntIRL, Trajectory, evaluate_reward, record_demonstrations
from sb3_maxent.algorithms.maxent.outliers import find_outliers
from sb3_maxent.data.rollouts import make_random_policy, run_episodes
from sb3_maxent.data.types import Transitions
from sb3_maxent.data.weighting import WeightedSteps
from sb3_maxent.rewards.inputs import RewardInputs
from sb3_maxent.rewards.relations import RelationColumns


def find_in_env(env, demos):
    episodes = islice(run_episodes(env, make_random_policy(env.action_space, 0), seed=0), 5)
    columns = RelationColumns(RewardInputs(env.observation_space, env.action_space).observation, demos)
    return find_outliers(columns, demos, Transitions.of([episode.trajectory for episode in episodes]))


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "Acrobot-v1", "CartPole-v1"])
def test_a_failed_minority_is_found_and_clean_demonstrations_have_none(env_id, demos_of):
    env, demos = gym.make(env_id), demos_of(env_id)
    idle = record_demonstrations(lambda _: [0.0] if env_id == "Pendulum-v1" else 1, env, episodes=4, seed=100)
    assert find_in_env(env, demos) == []
    assert find_in_env(env, [*idle, *demos]) == [0, 1, 2, 3]


def test_a_second_way_of_doing_the_task_is_no_outlier():
    forwards = record_demonstrations(Runner.expert, Runner, episodes=7, seed=0)
    backwards = record_demonstrations(lambda o: Runner.expert(o) * [-1, 1], Runner, episodes=3, seed=1)
    assert find_in_env(Runner(), forwards + backwards) == []


def test_three_successes_among_seven_falls_are_no_outliers():
    demos = record_demonstrations(Runner.expert, Runner, seed=0)
    falls = [Trajectory(demo.observations[:41], demo.actions[:40], True) for demo in demos[3:]]
    assert find_in_env(Runner(), demos[:3] + falls) == []


def test_the_run_names_idle_episodes_and_neither_reward_nor_verdict_counts_them(tmp_path, capsys):
    demos = record_demonstrations(Reach.expert, Reach, episodes=14, seed=0)
    demos += record_demonstrations(lambda _: [0, 0], Reach, episodes=3, seed=100)
    irl = MaxEntIRL(Reach, demos, seed=0, run_dir=tmp_path).learn(1500)
    # An idle episode that happens to start near its goal looks half successful.
    assert {14, 15} <= set(irl.outlier_episodes) <= {14, 15, 16} and str(
        irl.outlier_episodes
    ) in capsys.readouterr().out
    assert MaxEntIRL(Reach, demos, run_dir=tmp_path, resume=True).outlier_episodes == irl.outlier_episodes
    result = evaluate_reward(irl.reward, Reach, demos, steps=3000, agent_count=1)
    assert {14, 15} <= set(result.outlier_episodes) <= {14, 15, 16} and result.verdict == "good"
    assert MaxEntIRL(Reach, demos, episode_weights=[1] * 17).learn(300).outlier_episodes == []


def test_weights_decide_which_episodes_are_followed():
    demos = record_demonstrations(Runner.expert, Runner, episodes=4, seed=0)
    demos += record_demonstrations(lambda o: Runner.expert(o) * [-1, 1], Runner, episodes=1, seed=1)
    assert (
        true_return(Runner(), MaxEntIRL(Runner, demos, episode_weights=[1] * 4 + [200], seed=0).learn(3000).agent)
        < -100
    )


def test_in_the_likelihood_a_weight_of_three_counts_as_three_copies_and_zero_as_none():
    rng, episodes = np.random.default_rng(0), []
    for std in [0.5] * 10 + [1.5] * 10:
        episodes.append(Trajectory(rng.normal(size=(101, 1)), rng.normal(0, std, (100, 1)), False))

    def estimate(demos, weights=None):
        irl = OfflineMaxEntIRL(demos, features=lambda obs, action: action**2, gamma=0.1, episode_weights=weights)
        return irl.learn().summarize_weights()["feature_0"].estimate

    # The weight on a² is -1 / (2 · variance).
    variance = np.average([np.mean(episode.actions**2) for episode in episodes], weights=[3] * 10 + [1] * 10)
    assert estimate(episodes, [3] * 10 + [1] * 10) == pytest.approx(-0.5 / variance, rel=0.1)
    assert estimate(episodes, [2] * 10 + [0] * 10) == estimate(episodes[:10])


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, np.nan], "high"])
def test_bad_weights_are_refused_before_training(weights):
    with pytest.raises(ValueError, match="episode_weights"):
        MaxEntIRL(Runner, record_demonstrations(Runner.expert, Runner, episodes=2), episode_weights=weights)


@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(0, 4)), min_size=1, max_size=6).filter(
        lambda e: e[-1][1] + e[0][1]
    )
)
def test_each_step_is_located_as_often_as_its_weight_says(episodes):
    lengths, weights = np.array(episodes).T
    expected = np.repeat(weights, lengths)
    steps = WeightedSteps(Transitions(None, None, None, np.zeros(len(expected), bool)), lengths, weights.astype(float))
    indices = steps.locate((np.arange(expected.sum()) + 0.5) / expected.sum())
    np.testing.assert_array_equal(np.bincount(indices, minlength=len(expected)), expected)
