"""Files that a release wrote must open whole in every later one. Never regenerate these: add new ones beside them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from known_weights import TASKS
from stable_baselines3 import PPO
from toy_envs import Corridor, Ledge, Reach, Runner, assert_same_episodes

from sb3_maxent import (
    Job,
    MaxEntIRL,
    MaxEntIRLCallback,
    Polynomial,
    SoftActorCritic,
    SoftQ,
    load_demonstrations,
    load_reward,
    record_demonstrations,
    run_jobs,
)
from sb3_maxent.algorithms.registry import METHODS, get_method_class
from sb3_maxent.data.types import Transitions

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version1"
EXPECTED = json.loads((VERSION_1 / "expected.json").read_text())


@pytest.fixture
def run(tmp_path):
    return Path(shutil.copytree(VERSION_1 / "run", tmp_path / "run"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_reward_gives_the_values_it_gave_then(name):
    steps = Transitions.of(load_demonstrations(VERSION_1 / "run/demonstrations.npz"))
    np.testing.assert_allclose(load_reward(VERSION_1 / name)(*steps), EXPECTED[name], atol=1e-3)


def test_a_version_2_reward_keeps_its_softplus_and_tolerance():
    """It holds softplus(3 · (0.3 + 1.5 · obs - max(0, action² - 0.4))) / 3."""
    reward = load_reward(VERSION_1.with_name("version2") / "reward.safetensors")
    values = reward([[0.0], [0.0], [2.0]], [[0.5], [1.0], [0.0]], None, [False] * 3)
    np.testing.assert_allclose(values, np.log1p(np.exp(3 * np.array([0.3, -0.3, 3.3]))) / 3, rtol=1e-4)


def test_a_version_3_reward_keeps_its_state_value_term():
    """It holds 0.3 + 2.5 · min(2, 3 · max(0, arcsinh(obs)) - 1)."""
    reward = load_reward(VERSION_1.with_name("version3") / "reward.safetensors")
    values = reward([[-1.0], [0.5], [9.0]], [[0.0]] * 3, None, [False] * 3)
    np.testing.assert_allclose(values, [-2.2, 7.5 * np.arcsinh(0.5) - 2.2, 5.3], rtol=1e-5)


def test_own_features_that_learned_on_transposed_images_go_on_seeing_them_so():
    def by_column(to_channels_first):
        return to_channels_first.mean((1, 2))

    env, stored = Corridor("image-last"), VERSION_1.with_name("version3")
    demos = record_demonstrations(env.expert, env, episodes=2, seed=0)
    callback = MaxEntIRLCallback(demos, inputs=("obs",), features=by_column).load_state(stored / "transposed.state")
    callback.prepare(agent := PPO("MlpPolicy", env, n_steps=128, seed=0))
    for reward in (load_reward(stored / "transposed.safetensors", features=by_column), callback.reward):
        np.testing.assert_allclose(reward(*Transitions.of(demos))[:4], [-0.0754, -0.0986, 0.0122, 0.1112], atol=1e-4)
    agent.learn(128, callback=callback)
    assert callback.reward.steps == 384


def test_a_checkpoint_resumes_and_its_agent_loads(run):
    irl = MaxEntIRL(Ledge, run / "demonstrations.npz", run_dir=run, resume=True)
    np.testing.assert_allclose(irl.reward(*Transitions.of(irl.demos)), EXPECTED["run/reward.safetensors"], atol=1e-3)
    assert SoftQ.load(run / "agent.zip").num_timesteps == irl.steps == 128
    assert irl.learn(160).reward.steps == 160


def test_a_newer_or_damaged_run_is_refused(run):
    state = run / "checkpoints/128/callback.safetensors"
    state.write_bytes(state.read_bytes()[:-1])
    with pytest.raises(ValueError, match="damaged"):
        MaxEntIRL(Ledge, run / "demonstrations.npz", run_dir=run, resume=True)
    (run / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="newer"):
        MaxEntIRL(Ledge, run / "demonstrations.npz", run_dir=run, resume=True)


VERSION_3 = VERSION_1.with_name("version3")
EXPECTED_3 = json.loads((VERSION_3 / "expected.json").read_text())


def record_corridor(observations="box"):
    env = Corridor(observations)
    return record_demonstrations(env.expert, env, episodes=2, seed=0)


def assert_stored_values(reward, demos, name):
    np.testing.assert_allclose(reward(*Transitions.of(demos))[:12], EXPECTED_3[name], atol=1e-4)


def make_model():
    return torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1))


def test_a_stored_soft_actor_critic_predicts_the_same_and_trains():
    agent = SoftActorCritic.load(VERSION_3 / "soft_actor_critic.zip", Runner())
    actions = agent.predict(np.float32([[0.5, -0.2], [0, 0.3]]), deterministic=True)[0]
    np.testing.assert_allclose(actions, EXPECTED_3["soft_actor_critic"], atol=1e-5)
    assert agent.learn(64, reset_num_timesteps=False).num_timesteps == 264


def test_stored_convolutional_and_user_model_rewards():
    convolutional = load_reward(VERSION_3 / "convolutional.safetensors")
    assert_stored_values(convolutional, record_corridor("image-last"), "convolutional")
    assert_stored_values(load_reward(VERSION_3 / "model.safetensors", model=make_model()), record_corridor(), "model")


@pytest.mark.parametrize(
    ("name", "options"),
    [("model", {"model": make_model()}), ("importance", {"partition": "importance", "features": Polynomial(2)})],
)
def test_a_stored_callback_state_resumes(name, options):
    demos, agent = record_corridor(), PPO("MlpPolicy", Corridor(), n_steps=128, seed=0)
    callback = MaxEntIRLCallback(demos, **options).load_state(VERSION_3 / f"{name}.state")
    callback.prepare(agent)
    assert_stored_values(callback.reward, demos, name)
    agent.learn(128, callback=callback)
    assert callback.reward.steps == 384


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("maxent", "cloning")])
def test_a_stored_baseline_state_resumes(name):
    options = {"model": torch.nn.Linear(4, 1)} if name in ("neural", "guided-cost") else {"features": Polynomial(2)}
    method = get_method_class(name)(Corridor, demos := record_corridor(), **options)
    method.callback.load_state(VERSION_3 / f"{name}.state")
    assert_stored_values(method.reward, demos, name)
    assert method.learn(200).reward.steps == 400


def test_stored_dict_demonstrations():
    assert_same_episodes(load_demonstrations(VERSION_3 / "dict_demonstrations.npz"), record_corridor("goal-dict"))


def test_stored_sweep_outcomes_are_not_recomputed(tmp_path):
    jobs = [Job("finished", pytest.fail, {"value": 4}), Job("array", pytest.fail, {"a": np.arange(3)})]
    outcomes = run_jobs(jobs, shutil.copytree(VERSION_3 / "sweep", tmp_path / "sweep"), workers=1)
    assert [outcome.result for outcome in outcomes.values()] == [0.25, 3]


def test_a_run_on_demonstrations_without_final_observations_resumes(tmp_path):
    run = shutil.copytree(VERSION_3 / "no_final_observation", tmp_path / "run")

    def resume():
        agent = SoftQ("MlpPolicy", Ledge(), learning_starts=64, policy_kwargs={"net_arch": [4, 4]})
        demos = VERSION_3 / "no_final_observation.npz"
        return MaxEntIRL(Ledge, demos, agent=agent, features=Polynomial(2), run_dir=run, resume=True)

    demos = record_demonstrations(lambda _: 1, Ledge, episodes=3, seed=0)
    assert_stored_values(resume().reward, demos, "no_final_observation")
    assert resume().learn(200).reward.steps == resume().reward.steps == 200


def test_a_stored_cloned_agent_loads():
    actions = PPO.load(VERSION_3 / "cloning.zip").predict(np.float32([[0], [3], [5]]), deterministic=True)[0]
    assert actions.tolist() == [2, 2, 1]


def test_a_stored_likelihood_reward_and_state_keep_their_weights():
    stored, task = VERSION_1.with_name("version4"), TASKS["gridworld"]
    expected = json.loads((stored / "expected.json").read_text())["estimates"]
    steps = Transitions.of(demos := load_demonstrations(stored / "demonstrations.npz"))
    reward = load_reward(stored / "likelihood.safetensors", features=task.compute_features)
    callback = MaxEntIRLCallback(demos, features=task.compute_features).load_state(stored / "likelihood.state")
    callback.prepare(agent := PPO("MlpPolicy", task.make_env(), gamma=0.9, n_steps=64, seed=0))
    assert [row[1] for row in reward.weight_summary] == expected
    assert [row.estimate for row in callback.summarize_weights().values()] == expected
    for restored in (reward, callback.reward):
        np.testing.assert_allclose(restored(*steps), task.compute_features(*steps[:2]) @ expected, atol=1e-4)
    assert callback.compute_log_likelihood(demos).model > -np.log(5) + 0.2
    agent.learn(64, callback=callback)
    assert callback.reward.steps == 128


def test_a_stored_reward_and_state_with_relations_and_shaping():
    stored, env = VERSION_1.with_name("version5"), Reach()
    expected = json.loads((stored / "expected.json").read_text())
    steps = Transitions.of(demos := load_demonstrations(stored / "demonstrations.npz")).take(slice(8))
    callback = MaxEntIRLCallback(demos).load_state(stored / "relations.state")
    callback.prepare(agent := PPO("MultiInputPolicy", env, n_steps=64, seed=0))
    for reward in (load_reward(stored / "relations.safetensors"), callback.reward):
        np.testing.assert_allclose(reward(*steps), expected["shaped"], rtol=1e-3, atol=1e-4)
        np.testing.assert_allclose(reward.without_shaping()(*steps), expected["unshaped"], rtol=1e-3, atol=1e-4)
    agent.learn(64, callback=callback)
    assert callback.reward.steps == 192


def test_a_stored_reward_with_all_three_shaping_terms():
    reward = load_reward(VERSION_1.with_name("version5") / "failure.safetensors")
    states, actions = [[2.4, 0], [0.5, 0.9], [0, -0.5]], [[0.8, 0], [0, -1], [0.5, 0.5]]
    np.testing.assert_allclose(reward(states, actions, None, [False] * 3), [16.8012, 0.46925, 2.66856], rtol=1e-3)
