import errno
import json
import multiprocessing
import os
import signal
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger
from toy_envs import Corridor, random_steps, true_return

from sb3_maxent import MaxEntIRL, SoftQ, load_reward, record_demonstrations
from sb3_maxent.common.tensor_file import write_tree
from sb3_maxent.experiments import checkpoint

TOTAL = 1200


@pytest.fixture(scope="module")
def demos():
    env = Corridor()
    return record_demonstrations(env.expert, env, episodes=3, seed=0)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_last_checkpoint_is_whole(folder, demos):
    resumed = MaxEntIRL(Corridor, demos, run_dir=folder, resume=True)
    if not (folder / "reward.safetensors").exists():
        assert resumed.steps == 0
        return 0
    reward, steps = load_reward(folder / "reward.safetensors"), random_steps(Corridor())
    assert (
        reward.steps == resumed.steps == resumed.agent.num_timesteps <= SoftQ.load(folder / "agent.zip").num_timesteps
    )
    np.testing.assert_array_equal(reward(*steps), resumed.reward(*steps))
    return reward.steps


def test_a_run_checkpoints_often_and_records_itself(demos, tmp_path):
    seen = set()

    def watch(*_):
        seen.update(path.name for path in tmp_path.glob("checkpoints/*"))
        return True

    MaxEntIRL(Corridor, demos, seed=3, run_dir=tmp_path, inputs=["obs"]).learn(TOTAL, callback=watch)
    record = json.loads((tmp_path / "run.json").read_text())
    assert len(seen) >= 10 and len(list(tmp_path.glob("checkpoints/*"))) == 1
    assert (record["seed"], record["steps"], record["settings"]) == (3, TOTAL, {"inputs": ["obs"]})
    assert len(record["demonstrations"]) == 64 and "torch" in record["versions"]
    assert "irl/loss" in (tmp_path / "logs/progress.csv").read_text() and list(
        tmp_path.glob("logs/events.out.tfevents*")
    )


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_kills_at_seeded_moments_lose_no_checkpoint(demos, tmp_path):
    """Each child is killed just before its n-th write to the disk or, every third time, by the clock."""

    def train(writes):
        def counting(function):
            def counted(*args, **kwargs):
                if not next(writes):
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args, **kwargs)

            return counted

        for name in ("fsync", "replace", "unlink", "rmdir"):
            setattr(os, name, counting(getattr(os, name)))
        MaxEntIRL(Corridor, demos, seed=0, run_dir=tmp_path, resume=True).learn(TOTAL)

    import torch.utils.tensorboard  # noqa: F401  (once here, rather than in each child)

    rng, reached = np.random.default_rng(0), [0]
    for attempt in range(24):
        countdown = iter(range(int(rng.integers(40)) if attempt % 3 else 10**9, -1, -1))
        child = multiprocessing.get_context("fork").Process(target=train, args=(countdown,))
        child.start()
        child.join(60 if attempt % 3 else rng.uniform(0, 0.15))
        child.kill()
        child.join()
        assert child.exitcode in (0, -signal.SIGKILL)
        reached.append(assert_last_checkpoint_is_whole(tmp_path, demos))
    assert reached == sorted(reached) and len(set(reached)) > 3
    finished = MaxEntIRL(Corridor, demos, seed=0, run_dir=tmp_path, resume=True).learn(TOTAL)
    assert finished.reward.steps == TOTAL and true_return(Corridor(), finished.agent) > 12


@pytest.mark.parametrize("writes", range(9, 17))
def test_a_full_disk_leaves_the_last_checkpoint(writes, demos, tmp_path, monkeypatch):
    allowed = iter(range(writes))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fsync)
        MaxEntIRL(Corridor, demos, seed=0, run_dir=tmp_path).learn(TOTAL)
    steps = assert_last_checkpoint_is_whole(tmp_path, demos)
    assert steps == SoftQ.load(tmp_path / "agent.zip").num_timesteps > 0 and not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_resume(signal_number, demos, tmp_path):
    def press(local, _):
        if local["self"].num_timesteps == 250:
            signal.raise_signal(signal_number)
        return True

    with pytest.raises(KeyboardInterrupt, match="--resume"):
        MaxEntIRL(Corridor, demos, seed=0, run_dir=tmp_path).learn(TOTAL, callback=press)
    assert assert_last_checkpoint_is_whole(tmp_path, demos) == 251
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    assert MaxEntIRL(Corridor, demos, run_dir=tmp_path, resume=True).learn().reward.steps == TOTAL


def test_a_stock_agent_resumes_with_its_buffer_and_temperature(pendulum_demos, tmp_path):
    first = MaxEntIRL("Pendulum-v1", pendulum_demos[:1], agent=SAC, seed=0, run_dir=tmp_path).learn(120).agent
    second = MaxEntIRL("Pendulum-v1", pendulum_demos[:1], agent=SAC, run_dir=tmp_path, resume=True).agent
    assert second.log_ent_coef.item() == first.log_ent_coef.item() != 0
    np.testing.assert_array_equal(second.replay_buffer.actions[:119], first.replay_buffer.actions[:119])


def test_a_run_is_only_resumed_as_it_was_and_only_replaced_when_asked(pendulum_demos, tmp_path):
    MaxEntIRL("Pendulum-v1", pendulum_demos[:1], run_dir=tmp_path).learn(24)
    (tmp_path / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="--resume"):
        MaxEntIRL("Pendulum-v1", pendulum_demos[:1], run_dir=tmp_path)
    for env, demos, options, message in (
        ("Pendulum-v1", pendulum_demos[1:2], {}, "other demonstrations"),
        (gym.make("Pendulum-v1", g=7), pendulum_demos[:1], {}, "other env"),
        ("Pendulum-v1", pendulum_demos[:1], {"inputs": ["obs"]}, "other spaces or inputs"),
    ):
        with pytest.raises(ValueError, match=message):
            MaxEntIRL(env, demos, run_dir=tmp_path, resume=True, **options)
    assert contents(tmp_path) == before
    MaxEntIRL("Pendulum-v1", pendulum_demos[1:2], run_dir=tmp_path, overwrite=True).learn(12)
    assert load_reward(tmp_path / "reward.safetensors").steps == 12 and (tmp_path / "notes.txt").exists()


def test_a_users_own_logs_folder_is_never_cleared(demos, tmp_path):
    (tmp_path / "logs").mkdir()
    with pytest.raises(FileExistsError, match="its own logs"):
        MaxEntIRL(Corridor, demos, run_dir=tmp_path, overwrite=True)


def write_user_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text('{"author": "user"}')
    return {directory / name: b'{"author": "user"}' for name in names}


@pytest.mark.parametrize("option", ["resume", "overwrite"])
@pytest.mark.parametrize(
    "name", ["agent.zip", "reward.safetensors", "run.json", "demonstrations.npz", "checkpoints/1/x"]
)
def test_a_directory_with_a_users_file_under_one_of_our_names_is_refused(name, option, demos, tmp_path):
    expected = write_user_files(tmp_path, [name])
    with pytest.raises((FileExistsError, ValueError), match="another directory"):
        MaxEntIRL(Corridor, demos, run_dir=tmp_path, **{option: True}).learn(16)
    assert contents(tmp_path) == expected


@pytest.mark.parametrize("is_released_record", [False, True])
@pytest.mark.parametrize("option", ["resume", "overwrite"])
def test_only_files_that_the_run_wrote_are_removed(option, is_released_record, demos, tmp_path):
    MaxEntIRL(Corridor, demos, run_dir=tmp_path).learn(16)
    record = json.loads((tmp_path / "run.json").read_text())
    written = {path.relative_to(tmp_path).as_posix() for path in contents(tmp_path)}
    assert set(record.pop("files")) == written - {"run.json", ".sb3-maxent.lock"}
    if is_released_record:
        (tmp_path / "run.json").write_text(json.dumps(record))
    names = [
        "checkpoints/best/model.zip",
        "checkpoints/16/notes.txt",
        "checkpoints/999/agent.zip",
        "logs/a",
        ".b.partial",
    ]
    expected = write_user_files(tmp_path, names)
    MaxEntIRL(Corridor, demos, run_dir=tmp_path, **{option: True}).learn(32)
    assert expected.items() <= contents(tmp_path).items()
    assert [path.parent.name for path in tmp_path.glob("checkpoints/*/reward.safetensors")] == ["32"]
    assert len(list(tmp_path.glob("logs/*.csv"))) == (2 if option == "resume" else 1)
    with pytest.raises(FileExistsError, match="checkpoints/999/agent"):
        MaxEntIRL(Corridor, demos, run_dir=tmp_path, resume=True).learn(1000)


def test_two_runs_cannot_share_a_directory(demos, tmp_path):
    first, second = (MaxEntIRL(Corridor, demos, run_dir=tmp_path, seed=seed) for seed in (1, 2))

    def start_others(*_):
        for start in (lambda: second.learn(16), lambda: MaxEntIRL(Corridor, demos, run_dir=tmp_path, overwrite=True)):
            with pytest.raises(FileExistsError, match="locked"):
                start()
        return True

    first.learn(2, callback=start_others)
    with pytest.raises(FileExistsError, match="Another run has written"):
        second.learn(16)
    assert json.loads((tmp_path / "run.json").read_text())["seed"] == 1 and first.learn(2).steps == 4


def test_an_interrupted_learn_leaves_and_saves_the_agent_as_it_was(demos, tmp_path):
    def get_settings(agent):
        return agent.lr_schedule(1), agent.learning_rate_scale, agent.gradient_steps, agent.reference_observations

    agent, logger = SoftQ("MlpPolicy", Corridor(), learning_starts=16), Logger(None, [])
    agent.set_logger(logger)
    expected, env = get_settings(agent), agent.get_env()
    with pytest.raises(ZeroDivisionError):
        irl = MaxEntIRL(Corridor, demos, agent=agent, run_dir=tmp_path)
        irl.learn(200, callback=lambda local, _: 1 / (190 - local["self"].num_timesteps) > 0)
    assert get_settings(agent) == get_settings(SoftQ.load(tmp_path / "agent.zip")) == expected
    assert agent.demonstration_replay is None and agent.logger is logger and agent.get_env() is env


def test_writing_a_state_does_not_copy_its_arrays(tmp_path):
    array = np.zeros(1 << 24, np.uint8)
    tracemalloc.start()
    write_tree(tmp_path / "state", "test", 1, {"array": array})
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < array.nbytes / 10


def test_slow_checkpoints_take_under_a_twentieth_of_a_run(monkeypatch):
    clock, model = SimpleNamespace(now=0.0, saving=0.0), SimpleNamespace(num_timesteps=0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def save():
        clock.now, clock.saving = clock.now + 10, clock.saving + 10

    checkpointer = checkpoint.Checkpointer(save, 1500)
    checkpointer.init_callback(model)
    checkpointer.on_training_start({}, {})
    for model.num_timesteps in range(1500):
        clock.now += 1
        checkpointer.on_rollout_start()
    save()
    assert 10 < clock.saving < 0.05 * clock.now
