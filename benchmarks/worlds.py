"""Deep against linear MaxEnt on the worlds of examples/deep_maxent_worlds.py."""

import runpy
from itertools import product
from operator import itemgetter

from bench import cell, scores, select_results
from jobs import HERE

from sb3_maxent.evaluation.comparison import format_markdown_table

ITERATIONS = 300
WORLDS, MODELS = ("objectworld", "binaryworld"), ("linear", "deep")
COLUMNS = {
    f"{model}, {worlds}": (model, index)
    for (index, worlds), model in product({1: "training world", 2: "four new worlds"}.items(), MODELS)
}


def load_example():
    return runpy.run_path(str(HERE.parent / "examples/deep_maxent_worlds.py"))


def measure_world(name, seed):
    """Each column's expected value difference, and the true and learned rewards."""
    example = load_example()
    results, true_reward = example["compare"](example[name], ITERATIONS, seed)
    differences = {column: results[model][index] for column, (model, index) in COLUMNS.items()}
    return differences | {"rewards": {"true": true_reward} | {model: results[model][0] for model in MODELS}}


def compare_on_worlds(bench):
    keys = [("world", name, seed) for name in WORLDS for seed in bench.list_seeds(name)]
    results = bench.run({key: (measure_world, {"name": key[1], "seed": key[2]}) for key in keys})
    first_results = {name: next(filter(None, select_results(results, "world", name))) for name in WORLDS}
    rewards = {name: result["rewards"] for name, result in first_results.items()}
    load_example()["plot_rewards"](rewards, bench.out / "worlds.png")
    rows = [
        [name, *(cell(scores(results, "world", name, itemgetter(column)), 1) for column in COLUMNS)] for name in WORLDS
    ]
    return format_markdown_table(["world", *COLUMNS], rows)
