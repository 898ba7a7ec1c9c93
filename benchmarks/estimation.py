"""The suite on maximum-likelihood estimates, against known weights. It needs no demonstrations of yours."""

import time

import numpy as np
import torch
from bench import cell
from known_weights import TASKS, sample_scenes

from sb3_maxent import MaxEntIRL, OfflineMaxEntIRL, TabularMaxEntIRL, fit_candidate_sets
from sb3_maxent.data.types import Transitions
from sb3_maxent.evaluation.comparison import format_markdown_table
from sb3_maxent.tabular import TabularMDP

EPISODE_COUNT, COVERAGE_EPISODE_COUNT, DATA_SET_COUNT = 300, 50, 100
ONLINE_STEPS = 10_000
CANDIDATE_WEIGHTS = np.array([1.0, -0.5, 0.2])


class SeparableNetwork(torch.nn.Module):
    """f(state) + g(action). A free function of both would be identified only up to shaping."""

    def __init__(self):
        super().__init__()
        self.state, self.action = (
            torch.nn.Sequential(torch.nn.Linear(size, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)) for size in (2, 1)
        )

    def forward(self, rows):
        return self.state(rows[:, :2]) + self.action(rows[:, 2:])


def fit_task(task, demos, method, seed, **reward):
    settings = {"gamma": task.gamma, "seed": seed} | (reward or {"features": task.compute_features})
    if method == "tabular":
        return TabularMaxEntIRL(TabularMDP(task.transitions, gamma=task.gamma), demos, features=task.table)
    if method == "offline":
        spaces = {"observation_space": task.observation_space, "action_space": task.action_space}
        return OfflineMaxEntIRL(demos, **spaces, **settings).learn()
    return MaxEntIRL(task.make_env, demos, partition=method, device="cpu", **settings).learn(ONLINE_STEPS)


def read_columns(summary):
    """The estimates, and the intervals' lower and upper ends."""
    return np.array([(row.estimate, row.lower, row.upper) for row in summary.values()]).T


def measure_accuracy(name, method, seed):
    task = TASKS[name]
    demos = task.record(EPISODE_COUNT, seed)
    steps, start = Transitions.of(task.record(30, seed + 1000)), time.process_time()
    if method == "network":
        torch.manual_seed(seed)
        irl, error = fit_task(task, demos, "offline", seed, model=SeparableNetwork()), np.nan
    else:
        irl = fit_task(task, demos, method, seed)
        # The gridworld's reference is the exact fit to the same demonstrations.
        is_exact = name == "gridworld"
        expected = (
            read_columns(fit_task(task, demos, "tabular", seed).summarize_weights())[0] if is_exact else task.weights
        )
        error = np.abs(read_columns(irl.summarize_weights())[0] / expected - 1).max()
    seconds = time.process_time() - start
    rewards = irl.reward(*steps), task.compute_features(steps.state, steps.action) @ task.weights
    result = {"error": 100 * error, "correlation": np.corrcoef(rewards)[0, 1], "seconds": seconds}
    if method == "importance":
        statistics = irl.callback.reward_trainer.statistics
        result["effective"] = 100 * statistics["effective_sample_size"] / statistics["segments"]
    return result


def measure_coverage(name, method):
    """For each weight, the percentage of data sets whose interval holds it. A missing interval counts as a miss."""
    weights, hits = CANDIDATE_WEIGHTS if method == "candidate sets" else TASKS[name].weights, []
    for seed in range(DATA_SET_COUNT):
        if method == "candidate sets":
            summary = fit_candidate_sets(*sample_scenes(weights, 200, seed))
        else:
            demos = TASKS[name].record(COVERAGE_EPISODE_COUNT, seed)
            summary = fit_task(TASKS[name], demos, method, seed).summarize_weights()
        _, lower, upper = read_columns(summary)
        hits.append((lower <= weights) & (weights <= upper))
    return (100 * np.mean(hits, axis=0)).tolist()


def time_offline_fit(step_count):
    """CPU seconds with 20 features: the true five, and 15 more nonlinear ones."""
    task, directions = TASKS["two actions"], np.random.default_rng(0).normal(size=(5, 15))
    demos, start = task.record(step_count // task.episode_steps, 0), time.process_time()

    def compute_features(obs, action):
        return np.column_stack(
            [task.compute_features(obs, action), np.cos(np.column_stack([obs, action]) @ directions)]
        )

    fit_task(task, demos, "offline", 0, features=compute_features).summarize_weights()
    return time.process_time() - start


def estimation(bench):
    accuracy = [(name, method) for name in TASKS for method in ("offline", "monte-carlo")]
    accuracy += [("one action", "importance"), ("gridworld", "importance")]
    accuracy += [("inverted pendulum", "network"), ("hill and well", "network")]
    accuracy.sort(key=lambda row: list(TASKS).index(row[0]))
    coverage = [(name, "offline") for name in ("one action", "two actions", "gridworld")]
    coverage += [("gridworld", "tabular"), ("200 scenes", "candidate sets")]
    calls = {("coverage", *row): (measure_coverage, dict(name=row[0], method=row[1])) for row in coverage}
    calls |= {
        (name, method, seed): (measure_accuracy, dict(name=name, method=method, seed=seed))
        for name, method in accuracy
        for seed in bench.list_seeds(name)
    }
    calls |= {("offline time", count): (time_offline_fit, {"step_count": count}) for count in (25_000, 100_000)}
    results = bench.run(calls)

    def format_cell(row, key, digits):
        values = [(results.get((*row, seed)) or {}).get(key, np.nan) for seed in bench.list_seeds(row[0])]
        return "" if np.isnan(values).all() else cell(values, digits)

    columns = {"error": 0, "correlation": 3, "effective": 0, "seconds": 0}
    tables = [
        format_markdown_table(
            ["task", "method", "largest error, %", "correlation", "effective sample size, %", "CPU seconds"],
            [[*row, *(format_cell(row, *column) for column in columns.items())] for row in accuracy],
        ),
        format_markdown_table(
            ["task", "method", "coverage of each weight, %"],
            [[*row, ", ".join(f"{value:.0f}" for value in results.get(("coverage", *row)) or [])] for row in coverage],
        ),
        *(f"Offline, {key[1]:,} steps: {value:.1f} s" for key, value in results.items() if key[0] == "offline time"),
    ]
    return "\n\n".join(tables)
