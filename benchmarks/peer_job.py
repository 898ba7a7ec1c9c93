"""Runs inside the peer's virtual environment: one of imitation's adversarial methods on one task.

Usage: python peer_job.py '<JSON arguments of run>'. The last line printed is the result, as JSON.
"""

import json
import sys
import time
from dataclasses import replace
from functools import partial
from importlib.resources import files

import numpy as np
import torch
from imitation.algorithms.adversarial.airl import AIRL
from imitation.algorithms.adversarial.gail import GAIL
from imitation.policies.base import FeedForward32Policy, NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet, BasicShapedRewardNet, NormalizedRewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from imitation.util import logger
from imitation.util.networks import RunningNorm
from jobs import RETRAIN_SEED_OFFSET
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv
from tasks import TASKS, stock_agent, train_and_measure

from sb3_maxent import to_imitation_trajectories

np.float_ = np.float64  # Gymnasium 0.29's Acrobot uses it
TUNED_NAMES = {"HalfCheetah": "half_cheetah", "Hopper": "hopper", "Walker2d": "walker", "Ant": "ant"}


def settings_for(method, solver, env_id):
    """imitation's tuned settings where it ships some for the task, and else its training script's defaults."""
    tuned = TUNED_NAMES.get(env_id.split("-")[0])
    if solver == "ppo" and tuned:
        path = files("imitation") / f"scripts/config/tuned_hps/{method}_seals_{tuned}_best_hp_eval.json"
        config = json.loads(path.read_text())
        return config["rl"]["batch_size"], config["rl"]["rl_kwargs"], config["algorithm_kwargs"]
    steps = 2048 if solver == "ppo" else 256
    return steps, {}, dict(demo_batch_size=1024, n_disc_updates_per_round=4, gen_replay_buffer_capacity=steps)


def build(method, solver, task, demos, seed):
    round_steps, agent_settings, settings = settings_for(method, solver, task.env_id)
    venv = DummyVecEnv([task.make_env] * (8 if solver == "ppo" else 1))
    if solver == "ppo":
        policy = {"features_extractor_class": NormalizeFeaturesExtractor}
        agent = PPO(
            FeedForward32Policy, venv, n_steps=round_steps // 8, policy_kwargs=policy, seed=seed, **agent_settings
        )
    else:
        agent = SAC("MlpPolicy", venv, seed=seed)
    net = (BasicShapedRewardNet if method == "airl" else BasicRewardNet)(
        venv.observation_space, venv.action_space, normalize_input_layer=RunningNorm
    )
    settings["demo_batch_size"] = min(settings["demo_batch_size"], 2 ** int(np.log2(sum(map(len, demos)))))
    return (AIRL if method == "airl" else GAIL)(
        demonstrations=demos,
        venv=venv,
        gen_algo=agent,
        reward_net=NormalizedRewardNet(net, RunningNorm),
        gen_train_timesteps=round_steps,
        allow_variable_horizon=True,
        custom_logger=logger.configure(format_strs=[]),
        **settings,
    )


def run(name, demos_path, method, solver, seed, budget):
    """Learn for `budget` CPU seconds, to the end of a round, and retrain a stock agent on the reward."""
    # This Gymnasium has the same bodies under older names.
    task = replace(TASKS[name], env_id=TASKS[name].env_id.replace("-v5", "-v4"), env_kwargs={})
    demos = to_imitation_trajectories(demos_path, task.make_env())
    started = time.process_time()
    trainer = build(method, solver, task, demos, seed)
    while (seconds := time.process_time() - started) < budget:
        trainer.train(trainer.gen_train_timesteps)
    reward = partial(trainer.reward_test.predict_processed, update_stats=False)
    agent = stock_agent(task.make_env, seed + RETRAIN_SEED_OFFSET, partial(RewardVecEnvWrapper, reward_fn=reward))
    return train_and_measure(task, agent) | {"seconds": seconds}


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(run(**json.loads(sys.argv[1]))))
