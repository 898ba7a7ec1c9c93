from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import Ledge, ReplacedReward, random_steps

from sb3_maxent import LearnedReward, MaxEntIRL, VectorLearnedReward, evaluate_reward, record_demonstrations
from sb3_maxent.scripted import balance


def encode_step(state, action, next_state, done):
    return 100 * state[:, 0] + 10 * next_state[:, 0] + action + 1000 * done


def make_ledge():
    return gym.wrappers.TimeLimit(Ledge(), 6)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector_class", [SyncVectorEnv, AsyncVectorEnv])
def test_rewards_and_returns_equal_those_of_wrapping_each_env(vector_class, mode):
    record = gym.wrappers.RecordEpisodeStatistics
    actual = VectorLearnedReward(vector_class([lambda: record(make_ledge())] * 3, autoreset_mode=mode), encode_step)
    expected = SyncVectorEnv([lambda: record(LearnedReward(make_ledge(), encode_step))] * 3, autoreset_mode=mode)
    actual.reset(seed=0), expected.reset(seed=0)
    flags = []
    for actions in np.random.default_rng(0).integers(2, size=(60, 3)):
        (_, rewards, terminated, truncated, infos), reference = actual.step(actions), expected.step(actions)
        np.testing.assert_allclose(rewards, reference[1], rtol=1e-6)
        np.testing.assert_array_equal(infos["env_reward"], -1.0 * terminated)
        flags.append([terminated.any(), truncated.any()])
        if (dones := terminated | truncated).any():
            returns = (side.get("final_info", side)["episode"]["r"] for side in (infos, reference[4]))
            np.testing.assert_allclose(*returns, rtol=1e-6)
            for env in (actual, expected) * (mode == AutoresetMode.DISABLED):
                env.reset(options={"reset_mask": dones})
    actual.close()
    assert np.any(flags, axis=0).all()


@pytest.mark.parametrize("mode", AutoresetMode)
def test_learning_from_a_vector_env_equals_learning_from_a_vec_env_whatever_its_reward(mode):
    demos = record_demonstrations(lambda _: 1, Ledge, seed=0)
    vector = SyncVectorEnv([lambda: ReplacedReward(make_ledge(), np.nan)] * 3, autoreset_mode=mode)
    rewards = [MaxEntIRL(env, demos, seed=0).learn(300).reward for env in (vector, DummyVecEnv([make_ledge] * 3))]
    np.testing.assert_array_equal(*(reward(*random_steps(Ledge())) for reward in rewards))


def test_recording_and_evaluation_take_a_vector_env():
    make_env = partial(gym.make_vec, "CartPole-v1", 2, "sync", max_episode_steps=30)
    demos = record_demonstrations(balance, make_env, episodes=3, seed=0)
    assert [(len(demo), demo.terminated) for demo in demos] == [(30, False)] * 3
    assert evaluate_reward(lambda *step: np.ones(len(step[3])), make_env, demos, steps=100).verdict == "inconclusive"


def test_envs_that_would_be_misread_are_refused():
    with pytest.raises(ValueError, match="vectorization_mode='sync'"):
        record_demonstrations(balance, gym.make_vec("CartPole-v1", 2, "vector_entry_point"))
    with pytest.raises(ValueError, match="NormalizeObservation"):
        VectorLearnedReward(gym.wrappers.vector.NormalizeObservation(SyncVectorEnv([Ledge])), encode_step)
    with pytest.raises(ValueError, match="Gymnasium VectorEnv"):
        VectorLearnedReward(Ledge(), encode_step)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_normalizer_inside_each_env_is_refused(mode, pendulum_irl):
    env = gym.make_vec("Pendulum-v1", 2, mode, wrappers=[gym.wrappers.NormalizeObservation])
    with pytest.raises(ValueError, match="NormalizeObservation"):
        VectorLearnedReward(gym.wrappers.vector.RecordEpisodeStatistics(env), pendulum_irl.reward)
    assert env.reset(seed=0)[0].shape == (2, 3)
    env.close()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_envpool():
    pool = pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=3)
    with pytest.raises(ValueError, match="VectorLearnedReward"):
        LearnedReward(pool, encode_step)
    env, actions, was_done = VectorLearnedReward(pool, encode_step), np.ones(3, int), np.zeros(3, bool)
    state, reset_count = env.reset()[0], 0
    for _ in range(30):
        next_state, rewards, terminated, truncated, _ = env.step(actions)
        np.testing.assert_allclose(rewards, encode_step(state, actions, next_state, terminated) * ~was_done, rtol=1e-5)
        state, was_done, reset_count = next_state, terminated | truncated, reset_count + was_done.sum()
    assert reset_count >= 3

    irl = MaxEntIRL(pool, record_demonstrations(balance, "CartPole-v1", episodes=2, seed=0), seed=0).learn(600)
    steps = irl.callback.reward_trainer.estimator.sample(2000, 1, None, np.random.default_rng(0)).steps
    # CartPole's Euler step, which a transition across a reset would violate.
    np.testing.assert_allclose(steps.next_state[:, 0], steps.state[:, 0] + 0.02 * steps.state[:, 1], atol=1e-5)
    assert steps.done.any()
