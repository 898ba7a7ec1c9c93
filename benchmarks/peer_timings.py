"""Runs inside the peer's virtual environment, with both libraries in one process. Prints rows as timings.py makes."""

import json
import sys

import gymnasium as gym
import numpy as np
import scipy.sparse
import torch
from imitation.algorithms.mce_irl import MCEIRL
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.rewards.reward_wrapper import RewardVecEnvWrapper
from imitation.util import logger
from imitation.util.networks import RunningNorm
from seals.base_envs import TabularModelPOMDP
from stable_baselines3.common.vec_env import DummyVecEnv
from stopwatch import seconds

from sb3_maxent import LearnedReward, TabularMaxEntIRL, TabularMDP, VecLearnedReward, load_reward
from sb3_maxent.common.threads import limit_threads

HORIZON, ACTIONS, SUCCESSORS = 20, 4, 3


class Idle(gym.Env):
    """HalfCheetah's shapes, with no simulation to blur the difference."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (17,)), gym.spaces.Box(-1, 1, (6,))
    observation = np.ones(17, np.float32)

    def reset(self, *, seed=None, options=None):
        return self.observation, {}

    def step(self, action):
        return self.observation, 0.0, False, False, {}


def microseconds(env, count=None):
    env.reset()
    action = np.zeros((count, 6) if count else 6, np.float32)
    return 1e6 * seconds(lambda: env.step(action), repeats=7, calls=500)


def wrapper_rows(reward_path):
    """A default reward of HalfCheetah's, against imitation's default network."""
    ours = load_reward(reward_path).with_bounds(Idle())
    theirs = BasicRewardNet(Idle.observation_space, Idle.action_space, normalize_input_layer=RunningNorm)
    for count in (1, 8, 64):
        venv = DummyVecEnv([Idle] * count)
        bare = microseconds(venv, count)
        peer = microseconds(RewardVecEnvWrapper(venv, theirs.predict_processed), count) - bare
        if count == 1:
            yield (
                "LearnedReward's overhead",
                microseconds(LearnedReward(Idle(), ours)) - microseconds(Idle()),
                "RewardVecEnvWrapper",
                peer,
                "µs",
            )
        yield (
            f"VecLearnedReward's overhead, {count} envs",
            microseconds(VecLearnedReward(venv, ours), count) - bare,
            "RewardVecEnvWrapper",
            peer,
            "µs",
        )


def tabular_row(states):
    rng = np.random.default_rng(0)
    rows = np.repeat(np.arange(states * ACTIONS), SUCCESSORS)
    sparse = scipy.sparse.csr_matrix(
        (np.full(len(rows), 1 / SUCCESSORS), (rows, rng.integers(states, size=len(rows)))), (states * ACTIONS, states)
    )
    features, visits = (
        rng.normal(size=(states, 16)).astype(np.float32),
        rng.dirichlet(np.ones(states * ACTIONS)).reshape(states, ACTIONS) * HORIZON,
    )
    ours = TabularMaxEntIRL(TabularMDP(sparse, horizon=HORIZON), visits, features=features)
    env = TabularModelPOMDP(
        transition_matrix=sparse.toarray().reshape(states, ACTIONS, states),
        observation_matrix=features,
        reward_matrix=np.zeros(states),
        horizon=HORIZON,
        initial_state_dist=np.full(states, 1 / states),
    )
    net = BasicRewardNet(env.observation_space, env.action_space, use_action=False, hid_sizes=[])
    theirs = MCEIRL(
        visits.sum(axis=1), env, net, rng, log_interval=None, custom_logger=logger.configure(format_strs=[])
    )
    # One step of theirs, without the solve that `train` adds at its end.
    peer = seconds(lambda: theirs._train_step(torch.as_tensor(features)), repeats=2)
    return (
        f"a tabular iteration, {states:,} states",
        1e3 * seconds(lambda: ours.learn(10)) / 10,
        "MCEIRL",
        1e3 * peer,
        "ms",
    )


if __name__ == "__main__":
    with limit_threads():
        print(json.dumps([*wrapper_rows(**json.loads(sys.argv[1])), tabular_row(1000), tabular_row(10_000)]))
