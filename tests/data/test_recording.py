import gymnasium as gym
import numpy as np
import pygame
import pytest
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecCheckNan, VecFrameStack, VecNormalize
from toy_envs import Counter, assert_same_episodes

from sb3_maxent import load_demonstrations, record_demonstrations
from sb3_maxent.cli.main import main
from sb3_maxent.integrations.agents import load_agent


@pytest.mark.parametrize("name", ["demos.npz", "folder"])
def test_each_episode_is_on_disk_at_once_and_a_crash_loses_none(name, tmp_path):
    path, on_disk = tmp_path / name, []

    def policy(observation):
        if observation[0] == 0:
            on_disk.append(len(load_demonstrations(path)) if on_disk else 0)
        return [9.0 / (3 - on_disk[-1])]

    with pytest.raises(ZeroDivisionError):
        record_demonstrations(policy, Counter, path)
    demos = load_demonstrations(path)
    assert on_disk == [0, 1, 2, 3] and [demo.actions[0, 0] for demo in demos] == [3, 4, 4]
    assert demos[0].observations[:, 0].tolist() == [0, 1, 2, 3, 4]


def test_a_recording_never_replaces_another(tmp_path):
    for _ in range(2):
        record_demonstrations(np.ones_like, Counter, tmp_path / "folder", episodes=2)
    assert len(load_demonstrations(tmp_path / "folder")) == 4
    with pytest.raises(FileExistsError):
        record_demonstrations(np.ones_like, Counter, tmp_path / "folder/episode_00000.npz")


def test_a_normalised_agent_acts_on_its_statistics_and_raw_observations_are_stored(tmp_path, capsys):
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    model = PPO("MlpPolicy", env, n_steps=64, seed=0).learn(64)
    (demo,) = record_demonstrations(model, "Pendulum-v1", episodes=1, seed=0)
    np.testing.assert_allclose(np.hypot(*demo.observations.T[:2]), 1, atol=1e-6)
    np.testing.assert_allclose(
        demo.actions, model.predict(env.normalize_obs(demo.observations[:-1]), deterministic=True)[0], atol=1e-6
    )
    assert_same_episodes(record_demonstrations(model, env, episodes=1, seed=0), [demo])

    model.save(tmp_path / "model.zip")
    env.save(tmp_path / "statistics.pkl")
    command = f"record --env Pendulum-v1 --model {tmp_path}/model.zip --out {tmp_path}/demos.npz --episodes 1".split()
    assert main(command) == 1 and "--vec-normalize" in capsys.readouterr().err
    assert main([*command, "--vec-normalize", f"{tmp_path}/statistics.pkl"]) == 0
    assert_same_episodes(load_demonstrations(tmp_path / "demos.npz"), [demo])


def test_the_keyboard(monkeypatch, tmp_path):
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.event.Event(pygame.KEYDOWN, key=ord("d"))])
    env = gym.make("CartPole-v1", render_mode="rgb_array", max_episode_steps=3)
    demos = record_demonstrations("keyboard", env, tmp_path, episodes=2, seed=0, keys_to_action={"a": 0, "d": 1})
    assert [demo.actions.tolist() for demo in demos] == [[1, 1, 1]] * 2
    assert not np.array_equal(demos[0].observations[0], demos[1].observations[0])
    assert_same_episodes(load_demonstrations(tmp_path), demos)


@pytest.mark.parametrize("outer_wrapper", [VecCheckNan, lambda venv: VecFrameStack(venv, 2)])
def test_a_loaded_agent_acts_through_every_wrapper_outside_the_normalizer(outer_wrapper, tmp_path):
    env = outer_wrapper(normalizer := VecNormalize(make_vec_env("Pendulum-v1", env_kwargs={"max_episode_steps": 9})))
    PPO("MlpPolicy", env, n_steps=64, seed=0).learn(64).save(tmp_path / "agent")
    agent, count = PPO.load(tmp_path / "agent"), normalizer.obs_rms.count
    (demo,) = record_demonstrations(agent, env, episodes=1, seed=0)
    assert normalizer.training and normalizer.obs_rms.count == count
    np.testing.assert_allclose(np.hypot(*demo.observations.T[:2]), 1, atol=1e-6)
    normalizer.training = False
    env.seed(0)
    observations = env.reset()
    for recorded in demo.actions:
        np.testing.assert_array_equal(actions := agent.predict(observations, deterministic=True)[0], [recorded])
        observations = env.step(actions)[0]


def test_a_recurrent_agent_keeps_its_state_within_an_episode_only():
    env = gym.make("Pendulum-v1", max_episode_steps=8)
    agent = RecurrentPPO("MlpLstmPolicy", env, seed=0, policy_kwargs={"lstm_hidden_size": 4})
    for demo in record_demonstrations(agent, env, episodes=2, seed=0):
        state = None
        for observation, recorded in zip(demo.observations, demo.actions, strict=False):
            action, state = agent.predict(observation, state, deterministic=True)
            np.testing.assert_array_equal(recorded, action)


def test_a_saved_maskable_agent_respects_the_action_mask(tmp_path):
    env = ActionMasker(gym.make("CartPole-v1"), lambda _: np.array([False, True]))
    MaskablePPO("MlpPolicy", env, seed=0).save(tmp_path / "agent.zip")
    for source in (env, DummyVecEnv([lambda: env])):
        (demo,) = record_demonstrations(load_agent(tmp_path / "agent.zip"), source, episodes=1, deterministic=False)
        assert demo.actions.all()
