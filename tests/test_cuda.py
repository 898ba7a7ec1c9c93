"""The CUDA path. These run only where there is a GPU."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import DQN, PPO, SAC, TD3
from toy_envs import Corridor, Ledge, Runner, random_steps, true_return

from sb3_maxent import (
    RBF,
    LearnedReward,
    MaxEntIRL,
    MaxEntIRLCallback,
    SoftActorCritic,
    evaluate_reward,
    load_reward,
    record_demonstrations,
)
from sb3_maxent.algorithms.registry import METHODS, get_method_class
from sb3_maxent.common.arrays import map_batch
from sb3_maxent.data.types import Transitions
from sb3_maxent.solvers.factory import make_tuned_solver

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class PicturedLedge(gym.ObservationWrapper):
    """An image beside a number, and episodes that end."""

    def __init__(self):
        super().__init__(Ledge())
        picture = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)
        self.observation_space = gym.spaces.Dict(picture=picture, position=Ledge.observation_space)

    def observation(self, position):
        picture = np.zeros((8, 8, 1), np.uint8)
        picture[:, np.clip(int(6 * position[0]) + 1, 0, 7)] = 255
        return {"picture": picture[::-1], "position": position}


def corridor(observations="box", actions="discrete"):
    env = Corridor(observations, actions)
    return env, record_demonstrations(env.expert, env, episodes=4, seed=0)


def prefers_the_expert(reward, env, demos):
    return np.mean(reward(*Transitions.of(demos))[:, None] > reward(*random_steps(env, 256))) > 0.8


def assert_same_on_the_gpu(reward, steps):
    moved = copy.deepcopy(reward)
    moved.module.to("cuda")
    tensors = [map_batch(lambda array: torch.tensor(array, device="cuda"), field) for field in steps]
    # By default, convolutions on a GPU round to about three digits.
    for values in (moved(*steps), moved.module(*tensors).cpu().numpy()):
        np.testing.assert_allclose(values, reward(*steps), rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize(
    "spaces", [("image-last", "discrete"), ("frame-stack", "box"), ("goal-dict", "multi-discrete"), ("wild", "box")]
)
def test_what_a_gpu_learned_trains_a_new_agent_and_loads_on_the_cpu(spaces, tmp_path):
    env, demos = corridor(*spaces)
    irl = MaxEntIRL(env, demos, seed=0, device="cuda").learn(1200)
    assert irl.agent.device.type == "cuda"
    irl.reward.save(tmp_path / "reward")
    irl.agent.save(tmp_path / "agent")
    reward = load_reward(tmp_path / "reward")
    assert_same_on_the_gpu(reward, random_steps(env, 300))
    reward.module.to("cuda")
    retrained = make_tuned_solver(LearnedReward(env, reward), seed=1, learning_starts=400, gamma=0.9, device="cuda")
    assert true_return(env, retrained.learn(1000)) > 12
    assert true_return(env, type(irl.agent).load(tmp_path / "agent", device="cpu")) > 12


def test_endings_and_ramps_beside_an_image():
    env = PicturedLedge()
    irl = MaxEntIRL(env, record_demonstrations(lambda _: 1, env, seed=0), seed=0, device="cuda").learn(1500)
    assert true_return(env, irl.agent) == 1 and irl.reward.module.terminal_reward is not None
    assert_same_on_the_gpu(irl.reward, random_steps(env, 300))


def test_the_value_factor_is_fitted_to_a_critic_on_the_gpu():
    irl = MaxEntIRL(Runner, record_demonstrations(Runner.expert, Runner, seed=0), seed=0, device="cuda").learn(2000)
    assert any(term.kind == "state-network" for term in irl.reward.module.shaping)
    assert_same_on_the_gpu(irl.reward, random_steps(Runner(), 300))


@pytest.mark.parametrize(
    ("algorithm", "actions", "partition"),
    [
        (PPO, "discrete", "monte-carlo"),
        (PPO, "unit-box", "importance"),
        (SAC, "box", "importance"),
        (TD3, "box", "monte-carlo"),
        (DQN, "discrete", "monte-carlo"),
    ],
)
def test_the_callback_on_stock_agents(algorithm, actions, partition):
    env, demos = corridor("image-first", actions)
    irl = MaxEntIRLCallback(demos, seed=0, partition=partition)
    settings = {"n_steps": 128} if algorithm is PPO else {"buffer_size": 1000, "train_freq": 4}
    algorithm("MlpPolicy", env, seed=0, device="cuda", **settings).learn(768, callback=irl)
    assert irl.reward_trainer.preprocessor.device.type == "cuda" and prefers_the_expert(irl.reward, env, demos)


@pytest.mark.parametrize(
    "options",
    [
        {"model": torch.nn.Linear(8 * 8 * 3, 1)},
        {"features": RBF()},
        {"features": lambda pictures: pictures.mean((1, 3))},
    ],
)
def test_a_users_model_or_features_on_images(options):
    env, demos = corridor("image-last")
    irl = MaxEntIRL(env, demos, inputs=("obs",), seed=0, device="cuda", **options).learn(1200)
    assert prefers_the_expert(irl.reward, env, demos)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_run_resumes_on_another_device(first, then, tmp_path):
    (env, demos), settings = corridor("image-last"), dict(seed=0, run_dir=tmp_path)
    before, steps = MaxEntIRL(env, demos, device=first, **settings).learn(400).reward, random_steps(env)
    resumed = MaxEntIRL(env, demos, device=then, resume=True, **settings)
    np.testing.assert_allclose(resumed.reward(*steps), before(*steps), atol=1e-6)
    assert true_return(env, resumed.learn(1200).agent) > 12


@pytest.mark.parametrize("name", METHODS)
def test_every_method_runs(name):
    env, demos = corridor()
    method = get_method_class(name)(env, demos, seed=0, device="cuda").learn(1000)
    assert method.agent.device.type == "cuda" and env.action_space.contains(method.agent.predict(env.reset()[0])[0])
    assert method.reward is None or method.reward(*random_steps(env)).std() > 0


def test_evaluation_with_an_agent_on_the_gpu(pendulum_demos):
    reward = MaxEntIRL("Pendulum-v1", pendulum_demos, seed=0, device="cuda").learn(6000).reward
    evaluation = evaluate_reward(
        reward,
        "Pendulum-v1",
        pendulum_demos,
        steps=10_000,
        agent=lambda env: SoftActorCritic("MlpPolicy", env, seed=0, device="cuda"),
    )
    assert evaluation.verdict == "good"
