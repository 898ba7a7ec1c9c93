"""Wall time with more envs, more cores and larger observations. Needs a quiet Linux machine with two cores."""

import os
import time
from functools import partial

import gymnasium as gym
import numpy as np
from synthetic_envs import Cycle, Slow, Wide

from sb3_maxent import MaxEntIRL, record_demonstrations
from sb3_maxent.evaluation.comparison import format_markdown_table

SIZE_STEPS = 1500


def time_learning(env, demos, steps=None, **settings):
    """From the constructor on, so the workers' start counts."""
    started = time.perf_counter()
    irl = MaxEntIRL(env, demos, seed=0, **settings).learn(steps)
    seconds = time.perf_counter() - started
    irl.env.close()
    return seconds


def time_on_cores(core_count, *arguments, **settings):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:core_count])
    try:
        return time_learning(*arguments, **settings)
    finally:
        os.sched_setaffinity(0, cores)


def time_step(env):
    demos = record_demonstrations(lambda _: np.ones(env.action_space.shape), env, episodes=3, seed=0)
    return 1e3 * time_learning(env, demos, SIZE_STEPS) / SIZE_STEPS


def time_scaling(demos_path):
    cheetah = partial(gym.make, "HalfCheetah-v5"), demos_path
    slow = partial(Slow, "HalfCheetah-v5"), cheetah[1]
    eight_envs = time_on_cores(2, *cheetah, n_envs=8)
    return [
        ("8 envs that sleep 5 ms a step", time_learning(*slow, n_envs=8), "1 env", time_learning(*slow), "s"),
        ("8 envs on 2 cores", eight_envs, "1 core", time_on_cores(1, *cheetah, n_envs=8), "s"),
        ("8 envs on 2 cores", eight_envs, "1 env", time_learning(*cheetah), "s"),
        ("a step, Discrete(10,000)", time_step(Cycle(10_000)), "Discrete(1,000)", time_step(Cycle(1000)), "ms"),
        ("a step, 4,000 columns", time_step(Wide(4000)), "400 columns", time_step(Wide(400)), "ms"),
    ]


def scaling(bench):
    rows = bench.run_alone(time_scaling, demos_path=bench.demos_path("HalfCheetah-v5"))
    return format_markdown_table(
        ["what", "time", "against", "that", "unit", "that / time"],
        [[what, f"{a:.3g}", other, f"{b:.3g}", unit, f"{b / a:.2f}x"] for what, a, other, b, unit in rows],
    )
