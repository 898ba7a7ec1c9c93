import pickle
from contextlib import nullcontext

import gymnasium as gym
import numpy as np
import pytest
import torch
from sb3_contrib import TQC, TRPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize
from toy_envs import ReplacedReward, random_steps

from sb3_maxent import MaxEntIRLCallback, Trajectory

ON_POLICY = (PPO, A2C, TRPO)


def small(algorithm, env, **settings):
    if algorithm in ON_POLICY:
        settings |= {"n_steps": 64} | ({} if algorithm is A2C else {"batch_size": 64})
    else:
        settings |= {"learning_starts": 50, "batch_size": 16, "train_freq": 8, "buffer_size": 2000}
    return algorithm("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [16]}, device="cpu", **settings)


def env_id_for(algorithm):
    return "CartPole-v1" if algorithm is DQN else "Pendulum-v1"


def weights(model):
    return torch.cat([parameter.flatten() for parameter in model.policy.parameters()])


class Each(BaseCallback):
    def __init__(self, step=None, rollout=None):
        super().__init__()
        self.step, self.rollout = step, rollout

    def _on_step(self):
        if self.step:
            self.step(self)
        return True

    def _on_rollout_end(self):
        if self.rollout:
            self.rollout(self)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3])
def test_the_envs_reward_never_reaches_the_agent(algorithm, normalize, pendulum_demos):
    def trained(replacement):
        env = DummyVecEnv([lambda: ReplacedReward(gym.make("Pendulum-v1"), replacement)])
        model = small(algorithm, VecNormalize(env) if normalize else env)
        before = weights(model)
        after = weights(model.learn(300, callback=MaxEntIRLCallback(pendulum_demos[:1], seed=0)))
        assert not torch.equal(before, after)
        return after

    own, zero, nan = trained(None), trained(0.0), trained(float("nan"))
    assert torch.equal(own, zero) and torch.equal(own, nan)


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("algorithm", [PPO, A2C, SAC, TD3, DQN, TQC, TRPO])
def test_works_beside_other_callbacks_and_after_reloading(algorithm, normalize, demos_of, tmp_path):
    env_id = env_id_for(algorithm)
    env, eval_env = make_vec_env(env_id, 2), make_vec_env(env_id)
    if normalize:
        env, eval_env = VecNormalize(env), VecNormalize(eval_env, training=False)
    inner = env.venv if normalize else None
    irl, model = MaxEntIRLCallback(demos_of(env_id)[:2], seed=0), small(algorithm, env)
    evaluation = EvalCallback(eval_env, eval_freq=100, n_eval_episodes=1, verbose=0)
    checkpoints = CheckpointCallback(100, tmp_path, save_replay_buffer=True, save_vecnormalize=True)
    model.learn(256, callback=[evaluation, irl, checkpoints])
    steps = random_steps(gym.make(env_id))
    first = irl.reward(*steps)
    assert np.isfinite(evaluation.last_mean_reward) and first.std() > 0
    assert model.get_env() is env and (not normalize or env.venv is inner)
    assert not any(b"sb3_maxent" in path.read_bytes() for path in tmp_path.glob("*.pkl"))

    model.save(tmp_path / "model")
    algorithm.load(tmp_path / "model", env).learn(256, callback=irl)
    assert irl.reward.steps == 512 and not np.allclose(irl.reward(*steps), first)


def test_subprocess_envs_give_the_same_reward_as_in_process_ones(pendulum_demos):
    values = []
    for vec_env, options in ((DummyVecEnv, {}), (SubprocVecEnv, {"start_method": "fork"})):
        env, irl = (
            make_vec_env("Pendulum-v1", 2, vec_env_cls=vec_env, vec_env_kwargs=options),
            MaxEntIRLCallback(pendulum_demos[:2]),
        )
        small(SAC, env).learn(256, callback=irl)
        env.close()
        values.append(irl.reward(*random_steps(gym.make("Pendulum-v1"))))
    np.testing.assert_array_equal(*values)


@pytest.mark.parametrize("normalize", [False, True])
def test_replay_batches_carry_the_current_reward(normalize, pendulum_demos):
    env = make_vec_env("Pendulum-v1", 2)
    irl, sizes = MaxEntIRLCallback(pendulum_demos[:2], inputs=("obs", "action", "next_obs")), []

    def check(callback):
        batch = callback.model.replay_buffer.sample(32)
        torques = 2 * batch.actions.numpy()
        expected = irl.reward_trainer.compute_solver_reward(
            batch.observations.numpy(), torques, batch.next_observations.numpy(), np.zeros(32, bool)
        )
        np.testing.assert_allclose(batch.rewards.numpy()[:, 0], expected, atol=1e-5)
        sizes.append(np.abs(expected).max())

    model = small(SAC, VecNormalize(env) if normalize else env).learn(100)
    model.learn(400, callback=[irl, Each(rollout=check)])
    assert sizes[-1] > 0.1
    assert type(model.replay_buffer.rewards) is np.ndarray
    check(type("After", (), {"model": model}))


@pytest.mark.skipif("n_steps" not in SAC.__init__.__code__.co_varnames, reason="this SB3 has no n-step returns")
def test_n_step_returns_sum_the_current_reward(pendulum_demos):
    irl, model, seen = MaxEntIRLCallback(pendulum_demos[:2]), small(SAC, "Pendulum-v1", n_steps=3), []

    def check(callback):
        buffer = model.replay_buffer
        rows = buffer.observations[:3, 0], 2 * buffer.actions[:3, 0], buffer.next_observations[:3, 0], np.zeros(3, bool)
        seen.append(irl.reward_trainer.compute_solver_reward(*rows) @ 0.99 ** np.arange(3))
        assert buffer._get_samples(np.array([0])).rewards.item() == pytest.approx(seen[-1], abs=1e-5)

    model.learn(300, callback=[irl, Each(rollout=check)])
    assert seen[-1] != seen[0]


def test_on_policy_agents_get_the_reward_minus_the_log_probability(demos_of):
    irl, checked = MaxEntIRLCallback(demos_of("CartPole-v1")[:1], inputs=("obs",)), []

    def check(callback):
        state = callback.model._last_obs
        reward = irl.reward_trainer.compute_solver_reward(state, None, state, np.zeros(1, bool))
        bonus = -0.05 * (callback.locals["log_probs"].numpy() + np.log(2))
        np.testing.assert_allclose(callback.locals["rewards"], reward + bonus, atol=1e-6)
        checked.append(abs(bonus[0]))

    small(PPO, "CartPole-v1", learning_rate=0.01).learn(256, callback=[irl, Each(step=check)])
    assert max(checked) > 1e-4


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("env_count", [1, 2])
def test_td3_explores_while_learning_and_is_left_and_saved_as_it_was(env_count, fails, pendulum_demos, tmp_path):
    env = make_vec_env("Pendulum-v1", env_count, env_kwargs={"max_episode_steps": 5})
    model, noises = small(TD3, env), []

    def inspect_step(callback):
        noises.append(callback.model.action_noise())
        if len(noises) == 12:
            callback.model.save(tmp_path / "model")
            assert not fails

    with pytest.raises(AssertionError) if fails else nullcontext():
        model.learn(32, callback=[MaxEntIRLCallback(pendulum_demos), Each(step=inspect_step)])
    assert np.shape(noises)[1:] == (env_count, 1) and 0.05 < np.std(noises) < 0.2
    assert model.action_noise is None and TD3.load(tmp_path / "model").action_noise is None
    assert model.get_env() is env and type(model.replay_buffer.rewards) is np.ndarray


@pytest.mark.parametrize("algorithm", [PPO, SAC, TQC])
def test_logs_go_under_irl_with_the_effective_sample_size(algorithm, pendulum_demos):
    logged = {}

    class Memory(KVWriter):
        def write(self, values, excluded, step=0):
            logged.update(values)

    model = small(algorithm, gym.make("Pendulum-v1", max_episode_steps=2))
    model.set_logger(Logger(None, [Memory()]))

    callback = MaxEntIRLCallback(pendulum_demos[:2], partition="importance")
    model.learn(300, callback=callback).logger.dump()
    assert {"irl/loss", "irl/ep_rew_mean", "irl/expert_advantage"} <= set(logged)
    assert logged["irl/segments"] * logged["irl/segment_length"] == 32 * 2
    assert logged["irl/segments"] / 4 < logged["irl/effective_sample_size"] < logged["irl/segments"]
    assert logged["rollout/ep_rew_mean"] < -3


@pytest.mark.parametrize("normalize", [False, True])
def test_after_an_exception_a_plain_learn_gets_the_envs_reward(normalize, pendulum_demos):
    env = DummyVecEnv([lambda: ReplacedReward(gym.make("Pendulum-v1"), 7.0)])
    model = small(SAC, VecNormalize(env) if normalize else env)
    with pytest.raises(ZeroDivisionError):
        model.learn(100, callback=[MaxEntIRLCallback(pendulum_demos), Each(step=lambda c: 1 / (20 - c.num_timesteps))])
    model.learn(16)
    assert (pickle.loads(pickle.dumps(model.replay_buffer)).rewards[19:35] == 7).all()


def test_state_resumes_beside_the_users_own_save(pendulum_demos, tmp_path):
    irl, model = MaxEntIRLCallback(pendulum_demos[:2], seed=0), small(PPO, "Pendulum-v1")
    model.learn(512, callback=irl).save(tmp_path / "model")
    irl.save_state(tmp_path / "state")
    resumed, steps = (
        MaxEntIRLCallback(pendulum_demos[:2]).load_state(tmp_path / "state"),
        random_steps(gym.make("Pendulum-v1")),
    )
    for callback in (irl, resumed):
        PPO.load(tmp_path / "model", gym.make("Pendulum-v1")).learn(256, callback=callback)
    np.testing.assert_array_equal(irl.reward(*steps), resumed.reward(*steps))
    assert resumed.reward.steps == 768
    with pytest.raises(ValueError, match="other demonstrations"):
        model.learn(64, callback=MaxEntIRLCallback(pendulum_demos[2:]).load_state(tmp_path / "state"))


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [
        (np.zeros((3, 5)), [0, 1], r"episode 1.*shape \(5,\).*\(4,\).*Use the env"),
        (np.full((3, 4), np.nan), [0, 1], "episode 1.*step 0 is NaN.*Fix it"),
        (np.zeros((3, 4)), [0, 2], r"episode 1.*step 1 is 2.*Discrete\(2\).*Use whole numbers"),
    ],
)
def test_unfit_demonstrations_stop_before_the_first_step(observations, actions, message, demos_of):
    model = small(PPO, "CartPole-v1")
    with pytest.raises(ValueError, match=message):
        model.learn(
            64, callback=MaxEntIRLCallback([demos_of("CartPole-v1")[0], Trajectory(observations, actions, False)])
        )
    assert model.num_timesteps == 0


def test_other_refusals(pendulum_demos):
    with pytest.raises(ValueError, match="no episodes"):
        small(PPO, "Pendulum-v1").learn(64, callback=MaxEntIRLCallback([]))
    with pytest.raises(ValueError, match="action probabilities"):
        small(TD3, "Pendulum-v1").learn(64, callback=MaxEntIRLCallback(pendulum_demos, partition="importance"))
    merged = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}
    with pytest.raises(ValueError, match="time limits"):
        small(SAC, "Pendulum-v1", **merged).learn(64, callback=MaxEntIRLCallback(pendulum_demos))


def test_a_reward_that_turns_non_finite_stops_the_run(pendulum_demos):
    class Breaks(torch.nn.Linear):
        def forward(self, rows):
            return super().forward(rows) * (float("nan") if len(rows) > 100 else 1)

    with pytest.raises(FloatingPointError, match="non-finite"):
        small(SAC, "Pendulum-v1").learn(400, callback=MaxEntIRLCallback(pendulum_demos, model=Breaks(4, 1)))
