"""Suites on the reward's quality. Each returns a Markdown table."""

from collections import defaultdict
from operator import itemgetter

import numpy as np
from bench import cell, format_control, scores, select_results
from curves import plot_curves
from jobs import learn, learn_with_callback
from tasks import CLASSIC, GOALS, MUJOCO, SCRIPTED, TASKS, TRANSFER

from sb3_maxent.algorithms.registry import METHODS
from sb3_maxent.evaluation.comparison import format_markdown_table

POLICY = itemgetter("policy")
METHOD_STEPS = 10_000
TASK_GROUPS = {"rewards": CLASSIC | SCRIPTED, "locomotion": MUJOCO, "goals": GOALS}
VARIANTS = {
    "without shaping": ([*CLASSIC, "HalfCheetah-v5", "Walker2d-v5"], {}),
    "one demonstration": (["Pendulum-v1", "Acrobot-v1", "HalfCheetah-v5"], {"episodes": 1}),
    "without actions": (["PointMaze"], {"variant": "without actions"}),
    "30% idle": (["Pendulum-v1", "Acrobot-v1"], {"variant": "30% idle"}),
    "30% random": (["Pendulum-v1", "Acrobot-v1"], {"variant": "30% random"}),
    "8 envs": (["Pendulum-v1", "HalfCheetah-v5"], {"n_envs": 8}),
}


def default_runs(bench, names):
    return bench.learn(learn, {("maxent", name, seed): {} for name in names for seed in bench.list_seeds(name)})


def clone_policies(bench, learned):
    """Behaviour cloning on the tasks and seeds of `learned`."""
    return bench.learn(learn, {("cloning", *key[1:]): {"method": "cloning"} for key in learned})


def measure_rewards(bench, suite):
    """Policy and retrain scores with the defaults, beside cloning and the control."""
    if not (learned := default_runs(bench, bench.among(TASK_GROUPS[suite]))):
        return ""
    names = list(dict.fromkeys(key[1] for key in learned))
    cloned = clone_policies(bench, learned)
    retrained = {agent: bench.retrain(learned, agent) for agent in bench.agents}
    controls = {agent: bench.controls(names, agent) for agent in bench.agents}
    rows, runs = [], defaultdict(dict)
    for name in names:
        costs = [cell([np.median(scores(learned, "maxent", name, itemgetter(key)))], 0) for key in ("steps", "seconds")]
        policies = [cell(scores(learned, "maxent", name, POLICY)), cell(scores(cloned, "cloning", name, POLICY))]
        rows.append([name, *costs, *policies])
        for agent in bench.agents:
            rows[-1] += [cell(scores(retrained[agent], "maxent", name)), format_control(controls[agent], name)]
            runs[name][f"learned reward, {agent} agent"] = select_results(retrained[agent], "maxent", name)
            runs[name][f"true reward, {agent} agent"] = [controls[agent].get(name)]
    plot_curves(runs, bench.out / f"{suite}.png")
    return format_markdown_table(
        ["task", "env steps", "CPU s", "policy", "cloning", *_name_agents_and_controls(bench)], rows
    )


def _name_agents(bench):
    return [f"retrain, {agent} agent" for agent in bench.agents]


def _name_agents_and_controls(bench):
    return [title for column in _name_agents(bench) for title in (column, "its control")]


def variants(bench):
    """Other demonstrations, and the reward without its shaping."""
    rows = []
    for label, (names, settings) in VARIANTS.items():
        source = "maxent" if label == "without shaping" else label
        names = bench.among(names)
        keys = [(source, name, seed) for name in names for seed in bench.list_seeds(name)]
        learned = bench.learn(learn, dict.fromkeys(keys, settings))
        cells = defaultdict(list)
        for agent in bench.agents:
            retrained, controls = bench.retrain(learned, agent, shaped=source == label), bench.controls(names, agent)
            for name in names:
                cells[name] += [cell(scores(retrained, source, name)), format_control(controls, name)]
        rows += [[label, name, *cells[name]] for name in names]
    return format_markdown_table(["variant", "task", *_name_agents_and_controls(bench)], rows)


def transfer(bench):
    """The reward without its shaping, under changed dynamics. The control's return there stands for the expert's."""
    rows = []
    for target in bench.among(TRANSFER):
        source, random = target.split("/")[0], TASKS[target].random
        learned = default_runs(bench, [source])
        rows.append([target])
        for agent in bench.agents:
            control = bench.controls([target], agent).get(target)
            results = bench.retrain(learned, agent, target, shaped=False)
            returns = scores(results, "maxent", source, itemgetter("return")) if control else []
            rows[-1].append(cell([(value - random) / (control["return"] - random) for value in returns]))
    return format_markdown_table(["task and change", *_name_agents(bench)], [row for row in rows if any(row[1:])])


def callback(bench):
    """Stock agents with SB3's default settings as the inner solver."""
    runs = {"Pendulum-v1": ("SAC", 15_000), "CartPole-v1": ("PPO", 150_000), "Acrobot-v1": ("PPO", 150_000)}
    rows = []
    for name in bench.among(runs):
        settings = dict(algorithm=runs[name][0], steps=runs[name][1])
        learned = bench.learn(
            learn_with_callback, {("callback", name, seed): settings for seed in bench.list_seeds(name)}
        )
        retrained = bench.retrain(learned, "tuned", steps=METHOD_STEPS)
        cells = [
            cell(scores(learned, "callback", name, POLICY)),
            cell(scores(clone_policies(bench, learned), "cloning", name, POLICY)),
            cell(scores(retrained, "callback", name)),
            format_control(bench.controls([name], "tuned", METHOD_STEPS), name),
        ]
        rows.append([name, "{}, {:,} steps".format(*runs[name]), *cells])
    return format_markdown_table(["task", "agent", "policy", "cloning", "retrain, tuned agent", "its control"], rows)


def methods(bench):
    """Every method on the classic tasks, with one small budget for learning and for the tuned solver's retraining."""
    variants = {f"method {name}": {"method": name} for name in METHODS}
    variants["method apprenticeship, max-margin form"] = {"method": "apprenticeship", "form": "max-margin"}
    rows = []
    for name in bench.among(CLASSIC):
        fitting = [label for label in variants if not ("structured" in label and name == "Pendulum-v1")]
        settings = {
            (label, name, seed): variants[label] | {"steps": METHOD_STEPS}
            for label in fitting
            for seed in bench.list_seeds(name)
        }
        learned = bench.learn(learn, settings)
        budgets = {agent: METHOD_STEPS if agent == "tuned" else None for agent in bench.agents}
        retrained = [bench.retrain(learned, agent, steps=steps) for agent, steps in budgets.items()]
        for label in fitting:
            seconds, is_cloning = scores(learned, label, name, itemgetter("seconds")), "cloning" in label
            quality = ["no reward" if is_cloning else cell(scores(results, label, name)) for results in retrained]
            cost = [f"{np.median(seconds):.1f}" if seconds else "", "0" if is_cloning else f"{METHOD_STEPS:,}"]
            rows.append(
                [name, label.removeprefix("method "), cell(scores(learned, label, name, POLICY)), *quality, *cost]
            )
        controls = [format_control(bench.controls([name], *budget), name) for budget in budgets.items()]
        rows.append([name, "control", "", *controls, "", ""])
    return format_markdown_table(["task", "method", "policy", *_name_agents(bench), "CPU seconds", "env steps"], rows)
