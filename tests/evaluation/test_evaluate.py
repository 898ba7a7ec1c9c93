import json

import gymnasium as gym
import numpy as np
import pytest
from matplotlib.figure import Figure
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from toy_envs import Corridor, ReplacedReward, true_return

from sb3_maxent import (
    Trajectory,
    evaluate_reward,
    input_importance,
    plot_episode_rewards,
    plot_reward,
    record_demonstrations,
)
from sb3_maxent.evaluation.closeness import Closeness
from sb3_maxent.evaluation.report import Report
from sb3_maxent.rewards.inputs import RewardInputs
from sb3_maxent.scripted import swing_up


def near(cell):
    return lambda state, action, next_state, done: -np.abs(next_state[:, 0] - cell)


@pytest.fixture(scope="module")
def demos():
    env = Corridor()
    return record_demonstrations(env.expert, env, seed=0)


def test_a_learned_reward_is_good_whatever_the_env_pays(pendulum_irl):
    held_out = record_demonstrations(swing_up, "Pendulum-v1", seed=5)
    result = evaluate_reward(
        pendulum_irl.reward, ReplacedReward(gym.make("Pendulum-v1"), object()), held_out, steps=7000
    )
    assert result.verdict == "good" and not result.hacked and result.ranking["random"] == 1
    assert true_return(gym.make("Pendulum-v1"), result.agent) > -300


def test_a_reward_for_the_wrong_place_is_hacked_and_the_report_says_where(demos):
    name = "<script>alert(1)</script> $\\broken{$"
    result = evaluate_reward(near(7), Corridor, demos, steps=3000, feature_names=[name])
    assert result.verdict in ("bad", "weak") and result.hacked
    assert result.differences[0].name == name and result.differences[0].agent > result.differences[0].demonstrations + 1
    report = Report(result, near(7), Corridor(), title=name, feature_names=[name])
    page = report.to_html()
    assert "<script" not in page and "&lt;script&gt;" in page and "http" not in page.split("base64")[0]
    assert json.loads(json.dumps(report.to_json()))["importance"][name] == 1


def test_a_flipped_reward_is_bad_and_several_rewards_give_a_spread(demos):
    result = evaluate_reward([lambda *step: -near(5)(*step), near(5)], DummyVecEnv([Corridor] * 2), demos, steps=1000)
    assert result.verdict == "bad" and result.ranking["random"] < 0.1 and result.spread == pytest.approx(1)
    assert result.estimated_score <= 0


def test_too_few_steps_are_inconclusive(pendulum_irl, pendulum_demos):
    result = evaluate_reward(
        pendulum_irl.reward,
        "Pendulum-v1",
        pendulum_demos,
        steps=64,
        agent=lambda env: PPO("MlpPolicy", env, n_steps=64, seed=0),
    )
    assert result.verdict == "inconclusive" and "steps=" in result.advice and isinstance(result.agent, PPO)


def test_one_demonstration_without_actions_is_enough(demos):
    result = evaluate_reward(near(5), Corridor, [Trajectory(demos[0].observations, None, False)], steps=1500)
    assert result.verdict == "good"


def runs(speed, steps, *, falls):
    """Ten episodes of (speed, wobble)."""
    rng = np.random.default_rng(steps)
    return [Trajectory(rng.normal([speed, 0], 0.1, (steps + 1, 2)), None, falls) for _ in range(10)]


def closeness_to_a_runner(random):
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return Closeness(RewardInputs(space, space).observation, runs(2, 1000, falls=False), random, seed=0)


def test_lasting_without_running_is_not_close_and_neither_is_running_without_lasting():
    closeness = closeness_to_a_runner(random=runs(0, 20, falls=True))
    assert closeness(runs(2, 999, falls=False)) > 0.95
    assert closeness(runs(0, 1000, falls=False)) < 0.05
    assert closeness(runs(2, 412, falls=True)) == pytest.approx((412 - 20) / (1000 - 20), abs=0.02)


@pytest.mark.parametrize("falls", [False, True])
def test_outrunning_the_expert_lowers_closeness_by_as_much_as_it_overshoots(falls):
    closeness, faster = closeness_to_a_runner(random=runs(0, 20, falls=falls)), runs(3, 1000, falls=False)
    # Standardised, the three speeds are -1, 1 and 2, and distances are taken after arcsinh.
    beyond = (np.arcsinh(2) - np.arcsinh(1)) / (2 * np.arcsinh(1))
    assert (closeness(faster), closeness.overshoot(faster)) == pytest.approx((1 - beyond, beyond), abs=0.02)
    assert closeness.overshoot(runs(1, 1000, falls=False)) == 0


def test_importance_goes_by_each_inputs_variance():
    rng = np.random.default_rng(0)
    episodes = [Trajectory(rng.normal(size=(2001, 3)), rng.normal(size=(2000, 1)), False)]
    shares = input_importance(
        lambda s, a, n, d: 3 * s[:, 0] + n[:, 2], episodes, "Pendulum-v1", feature_names=["x", "y", "z"]
    )
    assert shares == pytest.approx({"x": 0.9, "z": 0.1, "y": 0, "action_0": 0}, abs=0.02)


def test_plots_show_the_reward(pendulum_irl, pendulum_demos):
    surface = plot_reward(pendulum_irl.reward, pendulum_demos, "cos", 2)
    assert isinstance(surface, Figure) and (surface.axes[0].get_xlabel(), surface.axes[0].get_ylabel()) == (
        "cos",
        "speed",
    )
    line = plot_episode_rewards(lambda s, a, n, d: s[:, 1], pendulum_demos).axes[0].lines[0]
    np.testing.assert_array_equal(line.get_ydata(), pendulum_demos[0].observations[:-1, 1])


def test_schedules_run_once_and_env_steps_stay_within_the_documented_bound(demos):
    class StepCounter(gym.Wrapper):
        step_count = 0

        def step(self, action):
            self.step_count += 1
            return *self.env.step(action)[:2], False, False, {}

    env, progress = StepCounter(Corridor()), []

    def get_learning_rate(progress_remaining):
        progress.append(progress_remaining)
        return 1e-3

    evaluate_reward(near(5), env, demos, steps=100, agent=lambda env: A2C("MlpPolicy", env, get_learning_rate))
    assert progress == 3 * sorted(progress[: len(progress) // 3], reverse=True)
    assert np.mean(progress) == pytest.approx(0.5, abs=0.03)
    # A random policy and six for each agent, each for three episodes of twice the longest demonstration.
    assert env.step_count == 3 * 100 + (1 + 3 * 6) * 3 * 40


def test_a_new_agent_trains_under_a_copy_of_the_envs_normalizer(demos):
    env = VecFrameStack(normalizer := VecNormalize(DummyVecEnv([Corridor]), clip_obs=3), 2)
    normalizer.ret_rms.var = np.nan
    agent = evaluate_reward(near(5), env, demos, steps=100, agent=A2C).agent
    copied = agent.get_vec_normalize_env()
    assert agent.observation_space.shape == (2,) and copied.clip_obs == 3 and np.isfinite(copied.ret_rms.var)
    assert copied.obs_rms.count > 100 and normalizer.obs_rms.count < 1
