"""Hindsight experience replay on a learned reward."""

import numpy as np
import pytest
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from toy_envs import Reach

from sb3_maxent import LearnedReward, MaxEntIRL, MaxEntIRLCallback, VecLearnedReward, record_demonstrations
from sb3_maxent.common.arrays import map_batch


def compute_reward(state, action, next_state, done):
    """Reads every part of a step."""
    before, after = (np.linalg.norm(s["achieved_goal"] - s["desired_goal"], axis=1) for s in (state, next_state))
    return before - 2 * after + action[:, 0] + state["observation"][:, 0]


def make_her_agent(env, **buffer_options):
    options = dict(replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs=buffer_options)
    return SAC("MultiInputPolicy", env, buffer_size=1000, learning_starts=10_000, seed=0, **options)


def check_batch(agent, reward):
    batch = agent.replay_buffer.sample(200)
    fields = batch.observations, batch.actions, batch.next_observations, batch.dones[:, 0]
    steps = [map_batch(lambda tensor: tensor.numpy(), field) for field in fields]
    np.testing.assert_allclose(batch.rewards[:, 0], reward(*steps), atol=1e-4)
    assert len(np.unique(steps[0]["desired_goal"], axis=0)) > 30


@pytest.mark.parametrize(
    ("make_env", "options"),
    [
        (lambda: LearnedReward(Reach(), compute_reward), {}),
        (lambda: VecLearnedReward(DummyVecEnv([Reach] * 2), compute_reward), {}),
        (lambda: SubprocVecEnv([lambda: LearnedReward(Reach(), compute_reward)], "fork"), {"copy_info_dict": True}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_relabelled_steps_carry_the_learned_reward_for_their_new_goal(make_env, options):
    agent = make_her_agent(make_env(), **options).learn(200)
    check_batch(agent, compute_reward)
    agent.get_env().close()


def test_compute_reward_follows_the_goal_env_contract_and_refuses_what_it_cannot_relabel():
    demos = record_demonstrations(Reach.expert, Reach, seed=0)
    for options, needs_info in (({}, True), ({"inputs": ["next_obs"], "ignore": ["observation"]}, False)):
        env = LearnedReward(Reach(), MaxEntIRL(Reach, demos, seed=0, **options).learn(300).reward)
        env.reset(seed=0)
        observation, reward, _, _, info = env.step(np.float32([1, 0]))
        achieved, desired = observation["achieved_goal"], observation["desired_goal"]
        assert env.compute_reward(achieved, desired, info) == pytest.approx(reward)
        assert env.compute_reward(achieved, achieved, info) > reward
        if needs_info:
            with pytest.raises(ValueError, match="more than the two goals"):
                env.compute_reward(achieved, desired, {})
        else:
            assert env.compute_reward(achieved[None], desired[None], [{}]) == pytest.approx([reward])


def test_a_her_agent_can_be_the_inner_solver():
    irl, agent = MaxEntIRLCallback(record_demonstrations(Reach.expert, Reach, seed=0)), make_her_agent(Reach())

    def check_last_step(local, _):
        if agent.num_timesteps == 300:
            check_batch(agent, irl.reward_trainer.compute_solver_reward)
        return True

    agent.learn(300, [irl, ConvertCallback(check_last_step)])
    assert irl.steps == 300 and agent.replay_buffer.env is agent.get_env()
