"""Timings that need no peer. Each row is (what, its time, what it stands against, that one's time, the unit)."""

import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.callbacks import ConvertCallback
from stopwatch import seconds

from sb3_maxent import (
    MaxEntIRL,
    MaxEntIRLCallback,
    SoftActorCritic,
    Trajectory,
    evaluate_reward,
    load_demonstrations,
    load_reward,
    save_demonstrations,
)
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.evaluation.report import Report

ENVS = ("Pendulum-v1", "HalfCheetah-v5")


def solver_update(env_id):
    ours = SoftActorCritic("MlpPolicy", env_id, device="cpu").learn(600)
    size = {"net_arch": ours.policy.net_arch}
    stock = SAC("MlpPolicy", env_id, batch_size=128, policy_kwargs=size, device="cpu").learn(150)
    times = [1e3 * seconds(lambda agent=agent: agent.train(160, 128)) / 160 for agent in (ours, stock)]
    return f"one update, {env_id}, {size['net_arch']}", times[0], "stock SAC", times[1], "ms"


def callback_cost(algorithm, env_id, demos_path):
    """A whole run with SB3's default settings, every fit included."""
    steps = 51_200

    def learn(make_callback):
        algorithm("MlpPolicy", env_id, seed=0, device="cpu").learn(steps, callback=make_callback())

    times = [seconds(partial(learn, make), 1) for make in (partial(MaxEntIRLCallback, demos_path), lambda: None)]
    return f"{steps:,} steps of {algorithm.__name__} with the callback, {env_id}", times[0], "without it", times[1], "s"


def long_demonstrations(steps):
    rng = np.random.default_rng(0)
    return [Trajectory(rng.random((1001, 17)), rng.random((1000, 6), np.float32), False) for _ in range(steps // 1000)]


def step_time(demonstration_steps, stored):
    irl = MaxEntIRL("HalfCheetah-v5", long_demonstrations(demonstration_steps), seed=0, device="cpu").learn(640)
    buffer, agent = irl.agent.replay_buffer, irl.agent
    for array in (buffer.observations, buffer.next_observations, buffer.actions):
        array[:stored] = np.resize(array[:640], array[:stored].shape)
    buffer.pos = stored - 10_000 if stored > 10_000 else stored
    # Between two steps, so that the one pass over the buffer when learning ends is not counted.
    stamps = []
    agent.learn(
        3200,
        [irl.callback, ConvertCallback(lambda *_: stamps.append(time.process_time()) or True)],
        reset_num_timesteps=False,
    )
    return 1e3 * min(np.diff(stamps[::640])) / 640


def loading(directory, steps):
    demos = long_demonstrations(steps)
    columns = {f"obs_{k}": np.concatenate([d.observations[:-1, k] for d in demos]).round(6) for k in range(17)}
    pd.DataFrame({"episode": np.arange(steps) // 1000, **columns, "action_0": 0.5, "terminated": 0}).to_csv(
        directory / "demos.csv", index=False
    )
    return {
        "saving npz": seconds(lambda: save_demonstrations(demos, directory / "demos.npz"), 2),
        "loading npz": seconds(lambda: load_demonstrations(directory / "demos.npz"), 2),
        "loading CSV": seconds(lambda: load_demonstrations(directory / "demos.csv"), 1),
    }


def judging(reward, steps):
    """The new agent's budget is too small to train it, which leaves the work that depends on the demonstrations."""
    env, demos, made = gym.make(ENVS[1]), long_demonstrations(steps), []
    evaluating = seconds(lambda: made.append(evaluate_reward(reward, env, demos, steps=100, agent_count=1)), 1)
    return {"evaluating": evaluating, "the report": seconds(lambda: Report(made[0], reward, env).to_html(), 1)}


def wall_seconds(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def time_interfaces(demos_paths):
    with limit_threads(), TemporaryDirectory() as scratch:
        rows, directory = [solver_update(env_id) for env_id in ENVS], Path(scratch)
        rows += [callback_cost(PPO, env_id, demos_paths[env_id]) for env_id in ENVS]
        small = step_time(10_000, 10_000)
        rows.append(
            ("a MaxEntIRL step, 1M stored transitions", step_time(10_000, 1_000_000), "10k stored", small, "ms")
        )
        rows.append(
            ("a MaxEntIRL step, 1M demonstration steps", step_time(1_000_000, 10_000), "10k of them", small, "ms")
        )
        reward = MaxEntIRL(gym.make(ENVS[1]), demos_paths[ENVS[1]], seed=0).learn(6000).reward
        tenth, whole = (loading(directory, steps) | judging(reward, steps) for steps in (100_000, 1_000_000))
        rows += [(f"{what}, 1M steps", value, "100k steps", tenth[what], "s") for what, value in whole.items()]
        saving = 1e3 * seconds(lambda: reward.save(directory / "reward"))
        rows.append(
            ("loading a reward", 1e3 * seconds(lambda: load_reward(directory / "reward")), "saving it", saving, "ms")
        )
    return [
        *rows,
        (
            "sb3-maxent --help",
            wall_seconds("-m", "sb3_maxent", "--help"),
            "import torch",
            wall_seconds("-c", "import torch"),
            "s",
        ),
    ]
