import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from estimation import fit_task, read_columns
from known_weights import TASKS, LinearQuadratic
from stable_baselines3 import DQN, PPO
from toy_envs import random_steps

from sb3_maxent import (
    LearnedReward,
    MaxEntConfig,
    MaxEntIRL,
    MaxEntIRLCallback,
    OfflineMaxEntIRL,
    StructuredClassification,
    Trajectory,
    WeightSummary,
    load_reward,
    record_demonstrations,
    save_demonstrations,
    weight_table,
)
from sb3_maxent.cli.main import main
from sb3_maxent.data.types import Transitions
from sb3_maxent.scripted import balance

LINEAR, GRID = TASKS["one action"], TASKS["gridworld"]
make_grid_env, compute_grid_features = GRID.make_env, GRID.compute_features


def read_estimates(irl):
    return read_columns(irl.summarize_weights())[0]


@pytest.mark.parametrize("name", ["one action", "two actions"])
def test_offline_recovers_linear_quadratic_weights_and_the_true_likelihood(name):
    task = TASKS[name]
    irl, held_out = fit_task(task, task.record(100, 0), "offline", 0), task.record(20, 1)
    assert read_estimates(irl) == pytest.approx(task.weights, rel=0.3)
    steps = Transitions.of(held_out)
    noise = np.linalg.solve(task.cholesky, (steps.action + steps.state @ task.gain.T).T)
    expected = -(noise**2).sum(axis=0).mean() / 2 - np.log(np.sqrt(2 * np.pi) * task.cholesky.diagonal()).sum()
    model, cloning, uniform = irl.compute_log_likelihood(held_out)
    assert (model, cloning, uniform) == pytest.approx((expected, expected, -len(task.gain) * np.log(12)), abs=0.03)


def test_offline_recovers_a_nonlinear_reward():
    task = TASKS["hill and well"]
    steps, irl = Transitions.of(task.record(10, 1)), fit_task(task, task.record(150, 0), "offline", 0)
    assert np.corrcoef(irl.reward(*steps), task.compute_features(*steps[:2]) @ task.weights)[0, 1] > 0.95


def test_online_recovers_linear_quadratic_weights():
    irl = MaxEntIRL(LINEAR.make_env, LINEAR.record(70, 0), features=LINEAR.compute_features, seed=0).learn(800)
    assert {name: row.estimate for name, row in irl.summarize_weights().items()} == pytest.approx(
        weight_table(irl.reward), rel=1e-4
    )
    assert read_estimates(irl) == pytest.approx(LINEAR.weights, rel=0.3)


@pytest.mark.parametrize("partition", ["monte-carlo", "importance"])
def test_sampled_weights_match_the_exact_ones_in_a_stochastic_gridworld(partition):
    demos = GRID.record(200, 0)
    irl = MaxEntIRLCallback(demos, features=GRID.compute_features, partition=partition)
    PPO("MlpPolicy", GRID.make_env(), gamma=GRID.gamma, n_steps=512, n_epochs=1, seed=0, device="cpu").learn(1024, irl)
    assert read_estimates(irl) == pytest.approx(read_estimates(fit_task(GRID, demos, "tabular", 0)), rel=0.15)
    statistics = irl.reward_trainer.statistics
    assert partition == "monte-carlo" or statistics["effective_sample_size"] > statistics["segments"] / 4


@pytest.mark.parametrize("method", ["offline", "tabular"])
def test_standard_errors_match_the_spread_over_data_sets(method):
    summaries = [fit_task(GRID, GRID.record(50, seed), method, seed).summarize_weights() for seed in range(20)]
    estimates, errors = np.array([[row[:2] for row in summary.values()] for summary in summaries]).T
    assert 0.7 < np.sqrt(np.nanmean(((estimates.T - GRID.weights) / errors.T) ** 2)) < 1.35


def test_a_model_is_fitted_at_temperature_one():
    """With one-hot inputs, a linear layer can express the true reward."""
    torch.manual_seed(0)
    irl, held_out = fit_task(GRID, GRID.record(100, 0), "offline", 0, model=torch.nn.Linear(30, 1)), GRID.record(50, 1)
    steps = Transitions.of(held_out)
    expected = torch.tensor(GRID.action_values).log_softmax(1)[steps.state, steps.action].mean().item()
    assert irl.compute_log_likelihood(held_out).model == pytest.approx(expected, abs=0.02)
    with pytest.raises(ValueError, match="no named weights"):
        irl.summarize_weights()


def test_unidentifiable_weights_get_no_numbers():
    rng = np.random.default_rng(0)
    demos = [
        Trajectory(np.column_stack([demo.observations, rng.normal(size=61)]).astype("f4"), demo.actions, False)
        for demo in LINEAR.record(60, 0)
    ]

    def compute_features(obs, action):
        return np.column_stack([obs[:, :2], 3 * obs[:, 1], action, obs[:, 2], np.ones(len(obs))]) ** 2

    names = ["gap", "speed", "speed again", "effort", "noise", "constant"]
    summary = OfflineMaxEntIRL(demos, features=compute_features, feature_names=names).learn().summarize_weights()
    table = summary.to_dataframe()
    assert list(table.index[table.identifiable]) == ["gap", "effort"] == list(table.estimate.dropna().index)
    assert "collinear" in summary["speed again"].note and "no action affects" in summary["noise"].note
    assert summary["effort"].estimate == pytest.approx(-1, rel=0.1) and "nan" not in str(summary)


def test_an_offline_reward_is_in_the_features_units_and_saves_loads_and_wraps(tmp_path):
    def compute_features(obs, action):
        return LINEAR.compute_features(obs, action) * [1000, 1, 0.001]

    irl = OfflineMaxEntIRL(LINEAR.record(40, 0), features=compute_features).learn()
    assert read_estimates(irl) * [1000, 1, 0.001] == pytest.approx(LINEAR.weights, rel=0.4)
    irl.reward.save(tmp_path / "reward")
    env = LearnedReward(LINEAR.make_env(), load_reward(tmp_path / "reward", features=compute_features))
    obs, action = env.reset(seed=0)[0], np.float32([0.5])
    assert env.step(action)[1] == pytest.approx(
        compute_features(obs[None], action[None])[0] @ read_estimates(irl), rel=1e-4
    )


def test_the_prior_keeps_a_deterministic_experts_weights_finite():
    task = LinearQuadratic(LINEAR.transition, LINEAR.control, LINEAR.weights)
    task.cholesky = np.zeros((1, 1))
    demos = task.record(10, 0)
    weak, strong = (
        OfflineMaxEntIRL(demos, features=task.compute_features, config=MaxEntConfig(prior_std=std)).learn()
        for std in (20, 1)
    )
    assert -np.inf < read_estimates(weak)[2] < read_estimates(strong)[2] < 0
    assert "prior" in weak.summarize_weights()["feature_2"].note


def test_a_deterministic_expert_gets_the_regularised_reward_and_no_intervals(tmp_path):
    demos = record_demonstrations(balance, "CartPole-v1", episodes=2, seed=0)
    irl = MaxEntIRL("CartPole-v1", demos, features=lambda obs, action: obs**2, seed=0).learn(500)
    summary = irl.summarize_weights()
    assert {name: row.estimate for name, row in summary.items()} == pytest.approx(weight_table(irl.reward))
    assert all(np.isnan(row.lower) and "regularised" in row.note for row in summary.values())
    irl.reward.save(tmp_path / "reward")
    stored = load_reward(tmp_path / "reward", features=lambda obs, action: obs**2).weight_summary
    assert str(WeightSummary.from_list(stored)) == str(summary)
    assert irl.reward(*Transitions.of(demos)).mean() > irl.reward(*random_steps(gym.make("CartPole-v1"))).mean()
    assert irl.compute_log_likelihood(demos).uniform == pytest.approx(-np.log(2))


def test_set_ups_without_a_likelihood_say_why():
    demos = GRID.record(5, 0)
    with pytest.raises(ValueError, match="needs a stochastic policy"):
        MaxEntIRL(GRID.make_env, demos, features=GRID.compute_features, agent=DQN).summarize_weights()
    with pytest.raises(ValueError, match="Pass `features`"):
        MaxEntIRL(GRID.make_env, demos).summarize_weights()
    with pytest.raises(ValueError, match="OfflineMaxEntIRL"):
        StructuredClassification(None, demos)
    with pytest.raises(ValueError, match="needs the expert's actions"):
        OfflineMaxEntIRL([Trajectory(demos[0].observations, None, False)], features=np.square)
    with pytest.raises(RuntimeError, match="learn"):
        OfflineMaxEntIRL(demos, features=GRID.compute_features).summarize_weights()


def test_the_command_prints_the_table_resumes_and_reports_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save_demonstrations(GRID.record(40, 0), "demos.npz")
    features = f"--features {__name__}:compute_grid_features"
    train = f"train --env {__name__}:make_grid_env --demos demos.npz --out run --quiet --gamma 0.9 {features}"
    train += " --feature-names distance <mud> effort"
    assert main(f"{train} --steps 64".split()) == main(f"{train} --steps 128 --resume".split()) == 0
    assert "95% interval" in capsys.readouterr().out
    assert (
        main(f"report run {features} --env {__name__}:make_grid_env --steps 100 --json --out run/report.html".split())
        == 0
    )
    assert json.loads(capsys.readouterr().out)["weights"]["distance"]["estimate"] == pytest.approx(-0.5, rel=0.3)
    assert "<td>&lt;mud&gt;</td>" in (tmp_path / "run/report.html").read_text()
