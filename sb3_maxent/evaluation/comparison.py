"""Several methods and seeds on one set of demonstrations, judged without the env's reward."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_maxent.algorithms.registry import METHODS, check_options, get_method_class, select_options
from sb3_maxent.common.envs import EnvSource, resolve_env
from sb3_maxent.common.extras import require
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.evaluation.evaluate import evaluate_policy_closeness, evaluate_reward
from sb3_maxent.experiments.sweep import Job, Outcome, run_jobs

_NEED_ACTIONS = ("structured-classification", "guided-cost", "cloning")


def compare_methods(
    env: EnvSource,
    demos: Any,
    folder: str | os.PathLike,
    *,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    steps: int | None = None,
    eval_steps: int | None = None,
    workers: int = -1,
    ray: str | None = None,
    **settings: Any,
) -> dict[str, dict[int, Outcome]]:
    """Learn and evaluate a reward for each method and seed. Returns the outcomes by method, then by seed.

    :param env: an id or a factory, since each job makes its own
    :param demos: anything that `load_demonstrations` takes
    :param folder: the directory for each outcome and reward; a rerun does only what is missing there
    :param methods: names as on the command line; by default all that fit the env and the demonstrations
    :param seeds: one job for each
    :param steps: env steps for learning
    :param eval_steps: env steps for each new agent
    :param workers: processes at once; -1 for one a core
    :param ray: a running Ray cluster's address, in place of local processes
    :param settings: constructor arguments such as `inputs` or `gamma`, each for the methods that take it
    """
    if not (isinstance(env, str) or callable(env)):
        raise ValueError("Each job needs an env of its own, and an instance is never copied. Pass an id or a factory.")
    require("ot", "evaluation")
    instance = resolve_env(env)
    episodes = load_demonstrations(demos, instance)
    unfit = set(_NEED_ACTIONS if episodes[0].actions is None else ())
    if not isinstance(instance.action_space, spaces.Discrete):
        unfit.add("structured-classification")
    methods = list(dict.fromkeys(methods or [name for name in METHODS if name not in unfit]))
    check_options(methods, settings)
    shared = {
        "env": env,
        "demos": episodes,
        "steps": steps,
        "eval_steps": eval_steps,
        "directory": str(Path(folder).resolve()),
    }
    jobs = {
        (name, seed): Job(
            f"{name}-seed{seed}",
            _learn_and_evaluate,
            shared | {"name": get_method_class(name).name, "seed": seed, "settings": select_options(name, settings)},
        )
        for name in methods
        for seed in seeds
    }
    outcomes = run_jobs(list(jobs.values()), folder, workers=workers, ray=ray)
    return {name: {seed: outcomes[jobs[name, seed].name] for seed in seeds} for name in methods}


def _learn_and_evaluate(
    name: str,
    env: Any,
    demos: Any,
    seed: int,
    steps: int | None,
    eval_steps: int | None,
    directory: str,
    settings: dict[str, Any],
) -> dict[str, Any]:
    started = time.process_time()
    method = get_method_class(name)(env, demos, seed=seed, **settings).learn(steps)
    cost = {"seconds": time.process_time() - started, "env_steps": 0 if method.reward is None else method.steps}
    if method.reward is None:
        return cost | {
            "verdict": "no reward",
            "closeness": evaluate_policy_closeness(method.agent, env, demos, seed=seed),
        }
    method.reward.save(Path(directory) / f"{name}-seed{seed}.safetensors")
    return evaluate_reward(method.reward, env, demos, seed=seed, steps=eval_steps, workers=1).to_json() | cost


def format_comparison(outcomes: dict[str, dict[int, Outcome]]) -> str:
    """One Markdown table, best median closeness first, and each failure's message below it."""
    rows, failures = [], []
    for name, by_seed in outcomes.items():
        results = [outcome.result for outcome in by_seed.values() if not outcome.error]
        failures += [
            f"{name}, seed {seed}: {o.error.strip().splitlines()[-1]}" for seed, o in by_seed.items() if o.error
        ]
        verdicts = ", ".join("failed" if outcome.error else outcome.result["verdict"] for outcome in by_seed.values())
        if not results:
            rows.append((-np.inf, [name, "", verdicts, "", ""]))
            continue
        closeness, seconds, steps = (
            [result[key] for result in results] for key in ("closeness", "seconds", "env_steps")
        )
        summary = f"{np.median(closeness):.2f} ({min(closeness):.2f} to {max(closeness):.2f})"
        rows.append((np.median(closeness), [name, summary, verdicts, f"{np.median(seconds):.0f}", f"{max(steps):,}"]))
    header = ["method", "closeness", "verdict by seed", "CPU seconds", "env steps"]
    return "\n".join([format_markdown_table(header, [cells for _, cells in sorted(rows, reverse=True)]), *failures])


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)
