"""Relations between inputs, grids of categories, and keys of other spaces."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Corridor, Reach, random_steps, true_return

from sb3_maxent import LearnedReward, MaxEntIRL, Trajectory, evaluate_reward, load_reward, record_demonstrations
from sb3_maxent.common.arrays import map_batch
from sb3_maxent.evaluation.evaluate import evaluate_policy_closeness
from sb3_maxent.evaluation.plots import plot_terms
from sb3_maxent.rewards.inputs import RewardInputs
from sb3_maxent.rewards.relations import find_relations


def find_in_arrays(episodes):
    space = spaces.Box(-np.inf, np.inf, episodes[0].shape[1:])
    return find_relations(RewardInputs(space, space).observation, [Trajectory(rows, None, False) for rows in episodes])


@given(st.integers(0, 1000), st.sampled_from([1e-3, 1, 1e3]))
def test_a_push_is_hand_to_object_and_object_to_goal_and_no_stacked_copy(seed, unit):
    rng, episodes, time = np.random.default_rng(seed), [], np.linspace(0, 3, 60)[:, None]
    for _ in range(10):
        start, goal = rng.uniform(-0.2, 0.2, (2, 3)) + np.array([[1, 1, 1], [2, 2, 1]])
        item = start + np.clip(time - 1, 0, 1) * (goal - start)
        hand = np.where(time < 1, time * start, item)
        frame = np.hstack([hand, rng.normal(size=(60, 1)), item])
        episodes.append(unit * np.hstack([frame, frame[[0, *range(59)]], np.tile(goal, (60, 1))]))
    assert {(r.first, r.second, len(r.offset)) for r in find_in_arrays(episodes)} == {(0, 4, 3), (4, 14, 3)}


@given(st.integers(0, 1000))
def test_columns_that_merely_settle_or_are_noise_are_not_related(seed):
    rng, decay = np.random.default_rng(seed), 0.8 ** np.arange(40)[:, None]
    assert not find_in_arrays([np.hstack([decay * rng.normal(size=6), rng.normal(size=(40, 6))]) for _ in range(10)])


@pytest.mark.parametrize(
    ("is_flat", "name"), [(False, "achieved_goal and desired_goal"), (True, "(obs_0, obs_1) and (obs_4, obs_5)")]
)
def test_the_reward_names_the_distance_and_teaches_new_goals_without_actions(is_flat, name, tmp_path):
    env = Reach(is_flat)
    demos = [Trajectory(d.observations, None, False) for d in record_demonstrations(env.expert, env, seed=0)]
    original = MaxEntIRL(env, demos, seed=0).learn(1500).reward
    original.save(tmp_path / "reward")
    reward, steps = load_reward(tmp_path / "reward"), random_steps(env)
    assert f"distance between {name}" in reward.describe().splitlines()[1]
    assert plot_terms(reward).axes[0].get_xlabel().startswith("distance between")
    np.testing.assert_allclose(
        reward.module(*(map_batch(torch.from_numpy, f) for f in steps)), original(*steps), atol=1e-4
    )
    result = evaluate_reward(reward, env, demos, steps=7000, agent_count=1)
    assert result.verdict == "good" and true_return(env, result.agent) > 0.8 * true_return(env, env.expert)


def test_closeness_sees_that_an_agent_goes_to_a_goal_that_is_not_its_own():
    demos = record_demonstrations(Reach.expert, Reach, episodes=20, seed=0)

    def go_to_mirrored_goal(observation):
        return Reach.expert(observation | {"desired_goal": -observation["desired_goal"]})

    assert evaluate_policy_closeness(Reach.expert, Reach, demos) > 0.8
    assert evaluate_policy_closeness(go_to_mirrored_goal, Reach, demos) < 0.35


@pytest.mark.parametrize(("is_flat", "ignore"), [(False, ["desired_goal"]), (True, [4, 5])])
def test_a_reward_that_ignores_the_goal_is_bad(is_flat, ignore):
    env = Reach(is_flat)
    demos = record_demonstrations(env.expert, env, episodes=20, seed=0)
    reward = MaxEntIRL(env, demos, ignore=ignore, seed=0).learn(1500).reward
    result = evaluate_reward(reward, env, demos, steps=3000, agent_count=1)
    assert true_return(env, result.agent) < 0.3 * true_return(env, env.expert)
    assert result.verdict == "bad" and "without those columns in `ignore`" in result.advice


class GridWithText(gym.ObservationWrapper):
    """As in MiniGrid: a grid of ids, and a mission in words."""

    def __init__(self):
        super().__init__(Corridor("discrete"))
        self.observation_space = spaces.Dict(image=spaces.Box(0, 255, (8, 8, 3), np.uint8), mission=spaces.Text(20))

    def observation(self, cell):
        image = np.ones((8, 8, 3), np.uint8)
        image[0, 5, 0], image[0, cell, 0] = 8, 10
        return {"image": image, "mission": "goal"}


def test_a_grid_of_ids_is_one_hot_and_an_ignored_key_may_be_text(tmp_path):
    env = GridWithText()
    demos = record_demonstrations(env.unwrapped.expert, env, tmp_path / "demos.npz", seed=0)
    with pytest.raises(ValueError, match=r"ignore=\['mission'\]"):
        MaxEntIRL(env, demos)
    irl = MaxEntIRL(env, tmp_path / "demos.npz", ignore=["mission"], seed=0, run_dir=tmp_path / "run").learn(400)
    reward = load_reward(tmp_path / "run/reward.safetensors")
    inputs = reward.module.preprocessor.inputs
    assert set(inputs.kinds) == {"category"} and "image_15=10" in inputs.names
    wrapped = LearnedReward(env, reward)
    assert true_return(wrapped, env.unwrapped.expert) > 2 * true_return(wrapped, lambda _: 0)
    assert true_return(env, irl.agent) > 15
    assert evaluate_reward(reward, env, demos, steps=100, agent_count=1).ranking["random"] == 1
