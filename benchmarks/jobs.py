"""The units of work. Only here, for scoring, is the env's own reward read."""

import json
import os
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import stable_baselines3
from tasks import TASKS, stock_agent, train_and_measure, true_return

from sb3_maxent import LearnedReward, MaxEntIRLCallback, load_demonstrations, load_reward, record_demonstrations
from sb3_maxent.algorithms.registry import get_method_class
from sb3_maxent.data.rollouts import make_random_policy
from sb3_maxent.solvers.factory import make_tuned_solver

HERE = Path(__file__).resolve().parent
PEER_PYTHON = HERE.parent / ".venv-imitation/bin/python"
RETRAIN_SEED_OFFSET = 100


def load_variant(name, demos_path, variant="", episodes=None):
    """The demonstrations as they are, "without actions", or with "30% idle" or "30% random" episodes."""
    env = TASKS[name].make_env()
    demos = load_demonstrations(demos_path, env, episodes=episodes)
    if variant == "without actions":
        return [replace(demo, actions=None) for demo in demos]
    if not variant:
        return demos
    # A zero torque, which for Acrobot is action 1.
    idle = np.zeros(env.action_space.shape) if env.action_space.shape else 1
    policy = (lambda _: idle) if variant == "30% idle" else make_random_policy(env.action_space, 0)
    count = round(0.3 * len(demos))
    return demos[count:] + record_demonstrations(policy, env, episodes=count, seed=100)


def learn(name, demos_path, reward_path, seed, method="maxent", episodes=None, steps=None, variant="", **settings):
    """The seconds are CPU time from the constructor on."""
    task, demos = TASKS[name], load_variant(name, demos_path, variant, episodes)
    env, started = task.make_env if "n_envs" in settings else task.make_env(), time.process_time()
    algorithm = get_method_class(method)(env, demos, seed=seed, device="cpu", **settings).learn(steps)
    result = {"seconds": time.process_time() - started, "steps": algorithm.steps}
    if algorithm.reward is not None:
        algorithm.reward.save(reward_path)
    return result | {"policy": task.score(true_return(task, algorithm.agent))}


def learn_with_callback(name, demos_path, reward_path, seed, algorithm, steps):
    """A stock agent with SB3's default settings."""
    task, irl = TASKS[name], MaxEntIRLCallback(demos_path)
    agent = getattr(stable_baselines3, algorithm)("MlpPolicy", task.make_env(), seed=seed, device="cpu")
    agent.learn(steps, callback=irl)
    irl.reward.save(reward_path)
    return {"policy": task.score(true_return(task, agent))}


def retrain(name, seed, agent, reward=None, steps=None):
    """On a reward function, or as the control on the env's own."""
    task = TASKS[name]
    make_env = task.make_env if reward is None else lambda: LearnedReward(task.make_env(), reward)
    if agent == "stock":
        model = stock_agent(make_env, seed)
    else:
        model = make_tuned_solver(make_env(), seed=seed, learning_starts=1000, device="cpu")
    return train_and_measure(task, model, steps)


def retrain_saved(name, seed, agent, reward_path, checksum, steps=None, shaped=True):
    """`checksum` is only there so that a new reward makes a new job."""
    reward = load_reward(reward_path)
    return retrain(name, seed, agent, reward if shaped else reward.without_shaping(), steps)


def run_as_peer(script, **arguments):
    command = [PEER_PYTHON, HERE / script, json.dumps(arguments)]
    finished = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "OMP_NUM_THREADS": "1"})
    if finished.returncode:
        raise RuntimeError(finished.stderr[-2000:])
    return json.loads(finished.stdout.splitlines()[-1])
