"""Plots. Each returns a matplotlib figure, and touches no global state."""

import csv
import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.common.envs import EnvSource, resolve_env
from sb3_maxent.common.extras import require
from sb3_maxent.data.loading import load_demonstrations
from sb3_maxent.data.types import Transitions
from sb3_maxent.evaluation.evaluate import Evaluation
from sb3_maxent.evaluation.explain import Input, Inspection
from sb3_maxent.rewards.binding import bind_reward
from sb3_maxent.rewards.models import PiecewiseLinear
from sb3_maxent.rewards.reward import Reward, RewardFunction

_GRID = 40
_BACKGROUND_STEPS = 16
_MAX_EPISODES = 5
_TERMS_PER_ROW = 4
EXPERT_COLOUR, AGENT_COLOUR = "#1b6ca8", "#d9622b"


def make_figure(panels: int = 1) -> tuple[Any, Any]:
    figure = require("matplotlib.figure", "evaluation").Figure(figsize=(5.6, 1.4 + 2.2 * panels), layout="constrained")
    return figure, figure.subplots(panels, 1, sharex=True, squeeze=False)[:, 0]


def plot_reward(
    reward: RewardFunction,
    demos: Any,
    x: int | str = 0,
    y: int | str = 1,
    *,
    env: EnvSource | None = None,
    feature_names: Sequence[str] | None = None,
    others: Any = None,
) -> Any:
    """The reward over two inputs, averaged over the others, with the demonstrations on top.

    :param reward: a `Reward`, or a function of the batches (state, action, next_state, done)
    :param demos: anything that `load_demonstrations` takes
    :param x: the horizontal input, by index or name
    :param y: the vertical input
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param feature_names: a name for each observation column, then optionally each action column
    :param others: an agent's episodes to draw as well
    """
    seen = Inspection(reward, demos, env, feature_names)
    layers = {"demonstrations": (seen.steps, EXPERT_COLOUR)}
    if others is not None:
        layers = {"new agent": (Inspection(reward, others, env, feature_names).steps, AGENT_COLOUR)} | layers
    pair = [_find(seen.inputs, requested) for requested in (x, y)]
    ticks = [_make_padded_range(np.concatenate([item.values(steps) for steps, _ in layers.values()])) for item in pair]
    heights = np.zeros(_GRID * _GRID)
    for row in range(_BACKGROUND_STEPS):
        steps = seen.steps.take(np.full(len(heights), row))
        for item, values in zip(pair, np.meshgrid(*ticks), strict=True):
            steps = item.replaced(steps, values.ravel(), values.ravel())
        heights += seen.reward(*steps) / _BACKGROUND_STEPS
    figure, (axes,) = make_figure()
    figure.colorbar(axes.contourf(*ticks, heights.reshape(_GRID, _GRID), levels=20, cmap="bone"), label="reward")
    for label, (steps, colour) in layers.items():
        axes.scatter(
            *(item.values(steps) for item in pair), s=9, color=colour, edgecolors="white", linewidths=0.3, label=label
        )
    axes.set_xlabel(pair[0].name, parse_math=False)
    axes.set_ylabel(pair[1].name, parse_math=False)
    figure.legend(loc="outside upper left", ncols=2, frameon=False, markerscale=2)
    return figure


def plot_episode_rewards(
    reward: RewardFunction, demos: Any, *, env: EnvSource | None = None, others: Any = None
) -> Any:
    """The reward at each step of the first few demonstrations.

    :param reward: a `Reward`, or a function of the batches (state, action, next_state, done)
    :param demos: anything that `load_demonstrations` takes
    :param env: an env, an SB3 VecEnv, an id or a factory
    :param others: an agent's episodes to draw as well
    """
    if env is not None:
        reward = bind_reward(reward, env := resolve_env(env))
    figure, (axes,) = make_figure()
    for label, source, colour in (("demonstrations", demos, EXPERT_COLOUR), ("new agent", others, AGENT_COLOUR)):
        for number, episode in enumerate([] if source is None else load_demonstrations(source, env)[:_MAX_EPISODES]):
            axes.plot(
                reward(*Transitions.of([episode])), color=colour, lw=1, alpha=0.7, label=None if number else label
            )
    axes.set(xlabel="step of the episode", ylabel="reward")
    figure.legend(loc="outside upper left", ncols=2, frameon=False)
    return figure


def plot_learning_curves(source: Evaluation | str | os.PathLike) -> Any:
    """Learning curves against env steps.

    :param source: an `Evaluation`, for its new agent; or a run directory, for its `irl/` logs
    """
    if isinstance(source, Evaluation):
        steps, returns, closeness = zip(*source.curve, strict=True)
        figure, panels = make_figure(2)
        for axes, values, label, expert in zip(
            panels,
            (closeness, returns),
            ("closeness", "return under this reward"),
            (1, source.returns["expert"]),
            strict=True,
        ):
            axes.axhline(expert, color=EXPERT_COLOUR, label="demonstrations")
            axes.plot(steps, values, "o-", color=AGENT_COLOUR, label="new agent")
            axes.set_ylabel(label)
        panels[0].set_ylim(bottom=min(0, *closeness))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    else:
        curves = read_curves(Path(source))
        if not curves:
            raise ValueError(f"{source} has no logs/progress.csv with irl/ columns. Give a run directory.")
        figure, panels = make_figure(len(curves))
        for axes, (name, points) in zip(panels, curves.items(), strict=True):
            axes.plot(*zip(*sorted(points), strict=True), color=EXPERT_COLOUR)
            axes.set_ylabel(name)
    panels[-1].set_xlabel("env steps")
    return figure


def read_curves(run_dir: Path) -> dict[str, list[tuple[float, float]]]:
    curves: dict[str, list[tuple[float, float]]] = {}
    for path in run_dir.glob("logs/progress*.csv"):
        for row in csv.DictReader(path.read_text().splitlines()):
            for name in ("irl/ep_rew_mean", "irl/expert_advantage"):
                if row.get(name) and row.get("time/total_timesteps"):
                    curves.setdefault(name, []).append((float(row["time/total_timesteps"]), float(row[name])))
    return curves


def _find(inputs: list[Input], requested: int | str) -> Input:
    numbers = [item for item in inputs if item.column is not None]
    for position, item in enumerate(numbers):
        if requested in (position, item.name):
            return item
    raise ValueError(
        f"There is no numeric input {requested!r}. Choose by position, or from {[i.name for i in numbers][:40]}."
    )


def _make_padded_range(values: np.ndarray) -> np.ndarray:
    padding = 0.1 * np.ptp(values) or 1.0
    return np.linspace(values.min() - padding, values.max() + padding, _GRID)


def plot_terms(reward: Reward) -> Any | None:
    """Each function of the reward's additive model, or None if it has none."""
    curves = [
        (term.name_columns(reward.module.preprocessor.names)[column], knots, weight * (values - values.max()))
        for weight, term in reward.module.weighted_terms
        if isinstance(term, PiecewiseLinear)
        for column, (knots, values) in term.tabulate().items()
    ]
    if not curves:
        return None
    row_count = math.ceil(len(curves) / _TERMS_PER_ROW)
    figure = require("matplotlib.figure", "evaluation").Figure(figsize=(7, 2.2 * row_count), layout="constrained")
    for number, (name, knots, values) in enumerate(sorted(curves, key=lambda curve: curve[2].min()), 1):
        axes = figure.add_subplot(
            row_count, min(len(curves), _TERMS_PER_ROW), number, sharey=next(iter(figure.axes), None)
        )
        axes.plot(knots, values, color=EXPERT_COLOUR)
        axes.set_xlabel(textwrap.fill(name, 28), parse_math=False)
    figure.supylabel("reward, below its peak", fontsize="medium")
    return figure
