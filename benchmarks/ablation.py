"""How much each constant of the default reward matters: halved and doubled, with the tuned agent retraining."""

import filecmp

import numpy as np
from bench import scores
from jobs import learn

from sb3_maxent import MaxEntConfig
from sb3_maxent.algorithms.maxent.config import DEFAULT_REWARD_FIELDS, REGULARIZED_FIELDS
from sb3_maxent.evaluation.comparison import format_markdown_table

# One task for each type of termination, and one with relations.
RETRAIN_STEPS = {"Pendulum-v1": 10_000, "CartPole-v1": 10_000, "MountainCar-v0": 10_000, "PointMaze": 15_000}


def learn_with_config(changes, **arguments):
    return learn(config=MaxEntConfig(**changes), **arguments)


def measure_mean_score(bench, label, changes):
    values = []
    for name in bench.among(RETRAIN_STEPS):
        settings = {(label, name, seed): {"changes": changes} for seed in bench.list_seeds(name)}
        keys = [select_reward(bench, key) for key in bench.learn(learn_with_config, settings)]
        results = bench.retrain(keys, "tuned", steps=RETRAIN_STEPS[name])
        values += [value for source in {label, "default"} for value in scores(results, source, name)]
    return np.mean(values)


def select_reward(bench, key):
    """A constant that does not apply to a task leaves the default reward, whose retraining is reused."""
    default = "default", *key[1:]
    return default if filecmp.cmp(bench.reward_path(key), bench.reward_path(default), shallow=False) else key


def ablation(bench):
    default, rows = measure_mean_score(bench, "default", {}), []
    for name in DEFAULT_REWARD_FIELDS + REGULARIZED_FIELDS:
        values = (factor * getattr(MaxEntConfig, name) for factor in (0.5, 2))
        means = (measure_mean_score(bench, f"{name}={value}", {name: value}) for value in values)
        rows.append([name, *(f"{mean - default:+.2f}" for mean in means)])
    return format_markdown_table([f"change in the mean score, from {default:.2f}", "halved", "doubled"], rows)
