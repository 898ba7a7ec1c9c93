"""`demo`: the whole loop on Pendulum, from a scripted controller's episodes."""

from argparse import Namespace
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC

from sb3_maxent.algorithms.maxent.algorithm import MaxEntIRL
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.data.recording import record_demonstrations
from sb3_maxent.data.rollouts import as_policy, make_random_policy, run_episodes
from sb3_maxent.rewards.reward import load_reward
from sb3_maxent.rewards.wrappers import LearnedReward
from sb3_maxent.scripted import swing_up

_ENV = "Pendulum-v1"


def demo(arguments: Namespace) -> None:
    print(f"1/3 Recording ten episodes of a scripted controller on {_ENV}.")
    demos = record_demonstrations(swing_up, _ENV, seed=arguments.seed)

    print("2/3 Learning a reward from them. The env's own reward is not used.")
    irl = MaxEntIRL(_ENV, demos, seed=arguments.seed, device="cpu", feature_names=["cos", "sin", "speed", "torque"])
    with TemporaryDirectory() as directory:
        irl.learn(arguments.steps, progress_bar=True).reward.save(f"{directory}/reward.safetensors")
        reward = load_reward(f"{directory}/reward.safetensors")
    reward.describe()

    print("3/3 Training a new, stock SAC agent on that reward alone.")
    settings: dict[str, Any] = dict(
        learning_rate=1e-3, batch_size=128, tau=0.01, policy_kwargs={"net_arch": [128, 128]}
    )
    agent = SAC("MlpPolicy", LearnedReward(gym.make(_ENV), reward), seed=arguments.seed, device="cpu", **settings)
    with limit_threads():
        agent.learn(arguments.steps * 3 // 2, progress_bar=True)

    print("Mean return under the env's own reward, over 20 new episodes:")
    env = gym.make(_ENV)
    for name, policy in {
        "expert": swing_up,
        "random": make_random_policy(env.action_space, 0),
        "retrained": as_policy(agent),
    }.items():
        episodes = islice(run_episodes(env, policy, seed=arguments.seed + 1000), 20)
        print(f"  {name:<10}{np.mean([sum(episode.env_rewards) for episode in episodes]):8.1f}")
