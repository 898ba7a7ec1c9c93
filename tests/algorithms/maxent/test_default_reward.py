"""The parts of the default reward: the task reward, its shaping and its terminations."""

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import ConvertCallback
from toy_envs import Corridor, Runner, random_steps, true_return

from sb3_maxent import LearnedReward, MaxEntIRL, MaxEntIRLCallback, load_reward, record_demonstrations
from sb3_maxent.algorithms.maxent.convergence import check_convergence
from sb3_maxent.algorithms.maxent.shaping import fit_value_term, make_value_term
from sb3_maxent.algorithms.maxent.terminations import classify_terminations
from sb3_maxent.data.types import Transitions
from sb3_maxent.evaluation.plots import plot_terms


@pytest.fixture(scope="module")
def demos():
    return record_demonstrations(Runner.expert, Runner, seed=0)


@pytest.fixture(scope="module")
def irl(demos):
    return MaxEntIRL(Runner, demos, feature_names=["speed", "lean"], seed=0).learn(1500)


def test_standing_is_rewarded_far_less_than_running_and_a_new_agent_runs(irl):
    reward = irl.reward
    standing, running = reward([[0.0, 0.0], [2.4, 0.0]], [[0.0, 0.0], [0.8, 0.0]], None, [False] * 2)
    assert 0 < standing < running / 2 and reward.termination_type == "failure"
    assert "speed" in reward.describe() and "speed" in [axes.get_xlabel() for axes in plot_terms(reward).axes]
    agent = PPO("MlpPolicy", LearnedReward(Runner(), reward), n_steps=512, seed=1).learn(8000)
    assert true_return(Runner(), agent) > 0.9 * true_return(Runner(), Runner.expert)


def test_shaping_lowers_mainly_other_steps_and_survives_the_file(irl, demos, tmp_path):
    irl.reward.save(tmp_path / "reward")
    reward, expert, random = load_reward(tmp_path / "reward"), Transitions.of(demos), random_steps(Runner(), 256)
    ratios = [reward(*steps) / irl.reward.without_shaping()(*steps) for steps in (expert, random)]
    assert ratios[0].mean() > 0.9 and 0 < ratios[1].min() < ratios[1].mean() < 0.5 and ratios[1].max() <= 1
    np.testing.assert_allclose(reward.module(*map(torch.from_numpy, random)), reward(*random), atol=1e-4)


def test_the_value_term_is_the_log_of_the_value_relative_to_the_experts(irl, demos):
    module, expert, visited = irl.reward.module, Transitions.of(demos), random_steps(Runner(), 2048)
    assert [term.kind for term in module.shaping] == ["action-distance", "perceptrons", "state-network"]

    def predict_values(states):
        return 50 * (1 - np.maximum(0, np.abs(states[:, 1]) - 0.2))

    term = make_value_term(module.preprocessor)
    fit_value_term(term, module, expert, visited, predict_values, 1000, np.random.default_rng(0))
    states = np.float32([[2.4, 0], [0, 0.7], [0, -0.45]])
    rows = module.preprocessor.compute_features(states, np.zeros((3, 2), np.float32), states, np.zeros(3, bool))
    np.testing.assert_allclose(term(rows), np.log([1, 0.5, 0.75]), atol=0.05)


def test_every_agent_and_every_checkpoint_gives_the_same_kind_of_reward(irl, demos):
    callback, lines = MaxEntIRLCallback(demos), []

    def record_last_lines(local, _):
        if local["self"].num_timesteps == 600:
            lines.append(callback.reward.describe().splitlines()[-4:])
        return True

    PPO("MlpPolicy", Runner(), n_steps=256, seed=0).learn(768, [callback, ConvertCallback(record_last_lines)])
    assert lines == [irl.reward.describe().splitlines()[-4:]] and "Shaping" in lines[0][2]


@pytest.mark.parametrize(
    ("terminated_fraction", "expert_mass", "policy_masses", "expected"),
    [
        (0, 0, [0, 0], "none"),
        (0, 0, [0.8, 0.1], "failure"),
        (0.1, 0.01, [0.8, 0.1], "failure"),
        (1, 0.2, [0.8, 0.3], "failure"),
        (1, 0.3, [0.5, 0.4], "goal"),
        (0.2, 0.1, [0, 0], "goal"),
    ],
)
def test_termination_types(terminated_fraction, expert_mass, policy_masses, expected):
    assert classify_terminations(terminated_fraction, expert_mass, policy_masses, 3) == expected


@pytest.mark.parametrize(
    ("history", "step_count", "expected"),
    [
        ([[1, 0.8, 0]] * 3, 5000, True),
        ([[1, 0.8, 0]] * 3, 4000, False),
        ([[1, 0.8, 0.6], [1, 0.8, 0.4], [1, 0.8, 0.3]], 5000, False),
        ([[1, 0.1, 0]] * 3, 5000, False),
        ([[1, 0.6, 0], [1, 0.7, 0], [1, 0.8, 0]], 5000, False),
        ([[1, 0.8, 0], [1, 0.8, 0], [0.5, 0.8, 0]], 5000, False),
    ],
)
def test_convergence_needs_a_stable_reward_a_plateau_and_enough_episodes(history, step_count, expected):
    assert check_convergence(history, step_count, episode_length=300, column_count=4) == expected
    assert not check_convergence(history, step_count, episode_length=300, column_count=20)


def test_learn_without_a_budget_stops_at_convergence_and_says_so(tmp_path, capsys):
    demos = record_demonstrations((env := Corridor()).expert, env, episodes=4, seed=0)
    irl = MaxEntIRL(env, demos, seed=0, run_dir=tmp_path).learn()
    assert f"converged after {irl.steps:,}" in capsys.readouterr().out
    assert irl.steps < 6000 and true_return(env, irl.agent) > 15
    resumed = MaxEntIRL(env, demos, run_dir=tmp_path, resume=True).learn()
    assert resumed.steps == irl.steps and resumed.learn(50).steps == irl.steps + 50
