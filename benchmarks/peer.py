"""Against imitation's AIRL and GAIL: the CPU time to a reward on which a new stock agent scores 0.9."""

from itertools import product
from statistics import median_low

import numpy as np
from bench import cell, format_control, scores, select_results
from curves import plot_curves
from jobs import run_as_peer
from quality import default_runs
from tasks import CLASSIC, TASKS

from sb3_maxent.evaluation.comparison import format_markdown_table

TARGET_SCORE = 0.9
# The peer's budgets, as multiples of our time on the same seed. The search starts in the middle.
TIME_FACTORS = (0.3, 1, 3, 10, 20)
TASK_GROUPS = {"peer": list(CLASSIC), "peer-locomotion": ["HalfCheetah-v5", "Hopper-v5"]}


def compare_with_peer(bench, suite):
    bench.build_peer()
    learned = default_runs(bench, bench.among(TASK_GROUPS[suite]))
    retrained = bench.retrain(learned, "stock")
    own_seconds = {key[1:]: result["seconds"] for key, result in learned.items() if result}
    trials = _run_trials(bench, own_seconds)
    rows, runs = [], {}
    for name in dict.fromkeys(name for name, _ in trials):
        best = [_select_best(group) for key, group in trials.items() if key[0] == name]
        own_scores, controls = scores(retrained, "maxent", name), bench.controls([name], "stock")
        seconds = [value for key, value in own_seconds.items() if key[0] == name]
        rows.append(
            [
                name,
                format_control(controls, name),
                cell(seconds, 0),
                cell(own_scores),
                cell([trial["seconds"] for trial in best], 0),
                cell([trial["score"] for trial in best]),
                ", ".join(trial["label"] for trial in best),
                _format_ratio(best, seconds) if np.median(own_scores) >= TARGET_SCORE else "ours misses the target",
            ]
        )
        runs[name] = {
            "sb3_maxent's reward": select_results(retrained, "maxent", name),
            "true reward": controls.values(),
            "imitation's best reward": best,
        }
    if not rows:
        return ""
    plot_curves(runs, bench.out / f"{suite}.png")
    header = [
        "task",
        "control",
        "our CPU s",
        "our retrain score",
        "imitation's CPU s",
        "its retrain score",
        "its method",
    ]
    return format_markdown_table([*header, "its time / ours"], rows)


def _run_trials(bench, own_seconds):
    """The finished trials for each (task, seed) of `own_seconds`. Each round runs the next trial of every search."""
    trials = {key: [] for key in own_seconds}
    while pending := {key: trial for key, group in trials.items() if (trial := choose_trial(key[0], group))}:
        calls = {
            ("peer", *key, *trial): (run_as_peer, _build_arguments(bench, *key, *trial, own_seconds[key]))
            for key, trial in pending.items()
        }
        for (_, name, seed, factor, label), result in bench.require_results(calls).items():
            score = TASKS[name].score(result["return"])
            trials[name, seed].append(result | {"factor": factor, "label": label, "score": score})
    return trials


def _build_arguments(bench, name, seed, factor, label, own_seconds):
    method, solver = label.lower().split("+")
    settings = dict(method=method, solver=solver, seed=seed, budget=round(factor * own_seconds, 1))
    return dict(script="peer_job.py", name=name, demos_path=bench.demos_path(name), **settings)


def choose_trial(name, trials):
    """The next (time factor, method) to try after `trials`, or None once the smallest sufficient factor is known.

    A factor is sufficient if any method reaches the target with it. The search assumes that more time does no harm.
    """
    solvers = ("SAC", "PPO") if TASKS[name].make_env().action_space.shape else ("PPO",)
    labels = ["+".join(pair) for pair in product(("GAIL", "AIRL"), solvers)]
    index, visited = len(TIME_FACTORS) // 2, set()
    while 0 <= index < len(TIME_FACTORS) and index not in visited:
        visited.add(index)
        tried = {trial["label"]: trial["score"] for trial in trials if trial["factor"] == TIME_FACTORS[index]}
        if any(score >= TARGET_SCORE for score in tried.values()):
            index -= 1
        elif untried := [label for label in labels if label not in tried]:
            return TIME_FACTORS[index], untried[0]
        else:
            index += 1
    return None


def _select_best(trials):
    """imitation's earliest reward that reaches the target; without one, its highest-scoring reward."""
    return min(trials, key=lambda trial: (_get_time_to_target(trial), -trial["score"]))


def _get_time_to_target(trial):
    return trial["seconds"] if trial["score"] >= TARGET_SCORE else np.inf


def _format_ratio(best, own_seconds):
    """The median seed's ratio of measured times. The peer may have been as good at any time since its last budget."""
    ratio = median_low(_get_time_to_target(trial) / seconds for trial, seconds in zip(best, own_seconds, strict=True))
    if not np.isfinite(ratio):
        return f"over {TIME_FACTORS[-1]}x"
    return f"at most {ratio:.1f}x" + ": **imitation wins**" * (ratio < 1)
