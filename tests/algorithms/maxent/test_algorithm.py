"""Learning visibly works: the test is always a new agent, or the co-trained one, under the env's own reward."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import A2C, DQN, PPO, SAC
from threadpoolctl import threadpool_info
from toy_envs import ACTIONS, OBSERVATIONS, Corridor, Ledge, ReplacedReward, random_steps, true_return

from sb3_maxent import LearnedReward, MaxEntIRL, MaxEntIRLCallback, Trajectory, load_reward, record_demonstrations
from sb3_maxent.data.types import Transitions
from sb3_maxent.solvers.factory import get_policy_name, make_tuned_solver

SPACES = [(name, "discrete") for name in OBSERVATIONS] + [("box", name) for name in ACTIONS if name != "discrete"]


def test_a_saved_reward_trains_a_new_stock_agent(pendulum_irl, tmp_path):
    pendulum_irl.reward.save(tmp_path / "reward.safetensors")
    env = LearnedReward(gym.make("Pendulum-v1"), load_reward(tmp_path / "reward.safetensors"))
    policy = {"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}}
    agent = SAC("MlpPolicy", env, 1e-3, batch_size=128, tau=0.01, policy_kwargs=policy, seed=1)
    assert true_return(gym.make("Pendulum-v1"), agent.learn(12_000)) > -300
    assert true_return(gym.make("Pendulum-v1"), pendulum_irl.agent) > -300


# One stalled episode costs Acrobot five good ones, so its mean needs more runs.
@pytest.mark.parametrize(
    ("env_id", "at_least", "sign", "seeds"), [("CartPole-v1", 450, 1, 1), ("Acrobot-v1", -120, -1, 3)]
)
def test_surviving_and_finishing_fast(env_id, at_least, sign, seeds, demos_of):
    runs = [MaxEntIRL(env_id, demos_of(env_id), seed=seed).learn(8000) for seed in range(seeds)]
    assert np.mean([true_return(gym.make(env_id), irl.agent, episodes=20) for irl in runs]) > at_least
    steps = random_steps(gym.make(env_id), 256)
    for irl in runs:
        assert np.all(sign * irl.reward(*steps._replace(done=np.zeros(256, bool))) > 0)
        assert np.mean(sign * irl.reward(*steps) > 0) > 0.9
        assert irl.reward.termination_type == ("failure" if sign > 0 else "goal")


def test_an_experts_own_failures_are_not_taken_for_goals():
    def drifting(observation):
        return int((observation - [0, 0.55, 0, 0]) @ [0, 0.3, 3.0, 1.0] > 0)

    demos = record_demonstrations(drifting, "CartPole-v1", seed=0)
    assert all(demo.terminated and len(demo) > 300 for demo in demos)
    reward, shown = MaxEntIRL("CartPole-v1", demos, seed=0).learn(3000).reward, Transitions.of(demos)
    values = reward(*shown)
    assert values.min() > 0
    np.testing.assert_array_equal(values, reward(*shown._replace(done=np.zeros(shown.size, bool))))


def test_good_and_bad_endings_are_told_apart():
    reward = MaxEntIRL(Ledge, record_demonstrations(lambda _: 1, Ledge, seed=0), seed=0).learn(3000).reward
    good, bad = reward(np.float32([[0.95], [0.05]]), [1, 0], np.float32([[1.05], [-0.05]]), [True, True])
    assert good > bad + 20
    agent = PPO("MlpPolicy", LearnedReward(Ledge(), reward), n_steps=256, seed=1).learn(3000)
    assert true_return(Ledge(), agent) == 1


@pytest.mark.parametrize(("observations", "actions"), SPACES)
def test_every_space_with_the_tuned_solver(observations, actions, tmp_path):
    env = Corridor(observations, actions)
    irl = MaxEntIRL(env, record_demonstrations(env.expert, env, episodes=4, seed=0), seed=0).learn(1200)
    irl.reward.save(tmp_path / "reward")
    irl.agent.save(tmp_path / "agent")
    retrained = make_tuned_solver(
        LearnedReward(env, tmp_path / "reward"), seed=1, learning_starts=400, gamma=0.9
    ).learn(1000)
    # The expert earns about 17, and a random policy under 2.
    assert true_return(env, type(irl.agent).load(tmp_path / "agent")) > 12
    assert true_return(env, retrained) > 12


@pytest.mark.parametrize(("observations", "actions"), SPACES)
def test_every_space_with_the_callback(observations, actions):
    env = Corridor(observations, actions)
    demos = record_demonstrations(env.expert, env, episodes=4, seed=0)
    irl = MaxEntIRLCallback(demos, seed=0)
    PPO(get_policy_name(env.observation_space), env, n_steps=128, n_epochs=1, seed=0).learn(768, callback=irl)
    shown, chance = irl.reward(*Transitions.of(demos)), irl.reward(*random_steps(env, 256))
    assert np.mean(shown[:, None] > chance) > 0.8


def test_one_demonstration_without_actions_gives_a_state_only_reward():
    env = Corridor()
    (demo,) = record_demonstrations(env.expert, env, episodes=1, seed=0)
    irl = MaxEntIRL(env, [Trajectory(demo.observations, None, False)], seed=0).learn(2500)
    cells = np.arange(8.0)[:, None]
    assert irl.reward.inputs == ("obs",) and irl.reward(cells, None, cells, np.zeros(8, bool)).argmax() == 5
    assert true_return(env, irl.agent) > 12


def test_the_same_seed_gives_the_same_reward_whatever_the_env_pays(pendulum_demos):
    steps = random_steps(gym.make("Pendulum-v1"))

    def learned(seed, paid):
        return (
            MaxEntIRL(ReplacedReward(gym.make("Pendulum-v1"), paid), pendulum_demos[:2], seed=seed)
            .learn(700)
            .reward(*steps)
        )

    first = learned(0, None)
    np.testing.assert_array_equal(first, learned(0, float("nan")))
    assert not np.allclose(first, learned(1, None))


def test_learn_keeps_its_budget_stops_when_asked_and_leaves_the_threads(pendulum_demos):
    torch.set_num_threads(2)
    pools = threadpool_info()
    irl = MaxEntIRL("Pendulum-v1", pendulum_demos[:1], seed=0)
    assert irl.learn(203, progress_bar=True) is irl and irl.reward.steps == 203
    irl.learn(1000, callback=lambda local, _: local["self"].num_timesteps < 250)
    assert irl.reward.steps == irl.agent.num_timesteps == 250
    assert torch.get_num_threads() == 2 and threadpool_info() == pools
    torch.set_num_threads(1)


def test_a_reward_once_taken_does_not_change(pendulum_demos):
    irl, steps = MaxEntIRL("Pendulum-v1", pendulum_demos[:1], seed=0), random_steps(gym.make("Pendulum-v1"))
    untrained, early = irl.reward, irl.learn(200).reward
    before = early(*steps)
    irl.learn(200)
    np.testing.assert_array_equal(early(*steps), before)
    assert not untrained(*steps).any()


def test_any_sb3_agent_can_be_the_solver(demos_of):
    env = gym.make("CartPole-v1")
    for agent in (A2C, DQN("MlpPolicy", env, learning_starts=100)):
        irl = MaxEntIRL(env, demos_of("CartPole-v1"), agent=agent, seed=0).learn(400)
        assert isinstance(irl.agent, A2C | DQN) and irl.reward(*random_steps(env)).std() > 0
