import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from toy_envs import Counter

from sb3_maxent import LearnedReward, VecLearnedReward
from sb3_maxent.common.envs import describe_env, get_time_limit


def digits(state, action, next_state, done):
    """Spells its four arguments out."""
    return 1000 * state[:, 0] + 100 * action[:, 0] + 10 * next_state[:, 0] + done


@pytest.mark.parametrize("terminates", [False, True])
def test_the_reward_sees_each_step_as_it_was_executed(terminates):
    expected = [410, 1420, 2430, 3440 + terminates]
    env = LearnedReward(Counter(terminates), digits)
    env.reset()
    steps = [env.step(np.float32([9])) for _ in range(4)]
    assert [step[1] for step in steps] == expected and steps[0][4] == {"env_reward": 1.0}

    venv = VecLearnedReward(DummyVecEnv([lambda: Counter(terminates)] * 2), digits)
    venv.reset()
    steps = [venv.step(np.float32([[9], [9]])) for _ in range(5)]
    assert [step[1][1] for step in steps] == [*expected, 410] and steps[0][3][1]["env_reward"] == 1.0


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_wrapped_env_passes_both_checkers_and_can_be_remade(pendulum_irl):
    env = LearnedReward(gym.make("Pendulum-v1"), pendulum_irl.reward)
    check_env(env, skip_render_check=True)
    sb3_check_env(env)
    remade = gym.make(env.spec)
    for each in (env, remade):
        each.reset(seed=0)
    assert env.step(np.ones(1))[1] == remade.step(np.ones(1))[1]


def test_worker_processes_pay_the_same_reward(pendulum_irl):
    reward, action = pendulum_irl.reward, np.ones((1, 1), np.float32)

    def make():
        return LearnedReward(gym.make("Pendulum-v1"), reward)

    local = make()
    local.reset(seed=0)
    expected = local.step(action[0])[1]
    theirs, ours = gym.vector.AsyncVectorEnv([make]), SubprocVecEnv([make], start_method="spawn")
    theirs.reset(seed=0)
    ours.seed(0)
    ours.reset()
    for venv in (theirs, ours):
        assert venv.step(action)[1][0] == pytest.approx(expected)
        venv.close()


def test_refusals(pendulum_irl):
    with pytest.raises(ValueError, match="observation space"):
        LearnedReward(gym.make("CartPole-v1"), pendulum_irl.reward)
    with pytest.raises(ValueError, match="inside VecNormalize"):
        VecLearnedReward(VecNormalize(DummyVecEnv([Counter])), digits)
    with pytest.raises(ValueError, match="SB3 VecEnv"):
        VecLearnedReward(gym.vector.SyncVectorEnv([Counter]), digits)
    env = LearnedReward(Counter(), lambda *step: np.array([np.inf]))
    env.reset()
    with pytest.raises(FloatingPointError, match="non-finite"):
        env.step(np.ones(1))


def make_fork_vec_env(env_functions):
    return SubprocVecEnv(env_functions, start_method="fork")


def wrap_as_vec_env(wrapper, make_env, reward, vec_env_class=DummyVecEnv):
    if wrapper is LearnedReward:
        return vec_env_class([lambda: LearnedReward(make_env(), reward)])
    return VecLearnedReward(vec_env_class([make_env]), reward)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, make_fork_vec_env])
@pytest.mark.parametrize("wrapper", [LearnedReward, VecLearnedReward])
def test_the_last_info_holds_the_learned_return_and_the_true_terminal_observation(wrapper, vec_env_class):
    venv = wrap_as_vec_env(wrapper, lambda: Monitor(Counter()), digits, vec_env_class)
    for steps in (2, 8):
        venv.reset()
        info = [venv.step(np.float32([[9]])) for _ in range(steps)][-1][3][0]
    venv.close()
    assert (info["episode"]["r"], info["episode"]["l"], info["env_episode"]["r"]) == (410 + 1420 + 2430 + 3440, 4, 4)
    assert info["terminal_observation"].tolist() == [4]


@pytest.mark.parametrize("wrapper", [LearnedReward, VecLearnedReward])
def test_a_non_finite_terminal_observation_is_refused_even_if_the_reward_ignores_it(wrapper):
    class Diverges(gym.ObservationWrapper):
        def observation(self, observation):
            return np.where(observation == 4, np.float32("nan"), observation)

    venv = wrap_as_vec_env(wrapper, lambda: Diverges(Counter(terminates=True)), lambda state, *_: state[:, 0])
    venv.reset()
    assert [venv.step(np.ones((1, 1)))[1][0] for _ in range(3)] == [0, 1, 2]
    with pytest.raises(FloatingPointError, match="non-finite observation"):
        venv.step(np.ones((1, 1)))


@pytest.mark.parametrize("wrapper", [LearnedReward, VecLearnedReward])
def test_the_same_physical_step_has_the_same_reward_under_rescaled_actions(wrapper, pendulum_irl):
    def get_reward(make_env, action, reward=pendulum_irl.reward):
        venv = wrap_as_vec_env(wrapper, make_env, reward)
        venv.seed(0)
        venv.reset()
        return venv.step(np.float32([[action]]))[1][0]

    def make_stronger_pendulum():
        env = gym.make("Pendulum-v1")
        env.unwrapped.action_space = gym.spaces.Box(-3, 3, (1,))
        return env

    expected = get_reward(lambda: gym.make("Pendulum-v1"), 1.0)
    rescaled = get_reward(
        lambda: gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), np.float32(0), np.float32(8)), 6.0
    )
    assert rescaled == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match="with_bounds"):
        get_reward(make_stronger_pendulum, 1.0)
    assert (
        get_reward(make_stronger_pendulum, 1.0, pendulum_irl.reward.with_bounds(make_stronger_pendulum())) == expected
    )


def test_observations_in_other_units_are_refused_and_other_limits_are_not(pendulum_irl):
    class Halved(gym.ObservationWrapper):
        observation_space = gym.spaces.Box(-4, 4, (3,))

    for wrapper in (Halved, gym.wrappers.NormalizeObservation):
        with pytest.raises(ValueError, match="units"):
            LearnedReward(wrapper(gym.make("Pendulum-v1")), pendulum_irl.reward)
    env = gym.make("Pendulum-v1")
    env.unwrapped.observation_space = Halved.observation_space
    assert LearnedReward(env, pendulum_irl.reward).observation_space == Halved.observation_space


def test_a_vec_env_that_does_not_flag_time_limits_is_refused():
    class Unflagged(DummyVecEnv):
        def step_wait(self):
            *results, infos = super().step_wait()
            return *results, [{k: v for k, v in info.items() if k != "TimeLimit.truncated"} for info in infos]

    venv = VecLearnedReward(Unflagged([Counter]), digits)
    venv.reset()
    with pytest.raises(ValueError, match=r"TimeLimit\.truncated"):
        for _ in range(4):
            venv.step(np.ones((1, 1)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_worker_with_an_unpicklable_wrapper_reports_its_time_limit_and_survives():
    def make_env():
        lock = threading.Lock()
        return gym.wrappers.TransformReward(gym.make("Pendulum-v1", g=7.0, max_episode_steps=9), lambda r: lock and r)

    venv = make_fork_vec_env([make_env])
    assert get_time_limit(venv) == 9 and describe_env(venv)["kwargs"] == {"g": 7.0}
    assert venv.reset().shape == (1, 3)
    venv.close()
