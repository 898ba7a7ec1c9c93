"""Each format is written here as its own library writes it, from episodes whose right reading is known."""

import json
import pickle
import sys
import zipfile
from types import SimpleNamespace

import gymnasium as gym
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from stable_baselines3 import A2C, SAC
from stable_baselines3.common.vec_env import DummyVecEnv
from toy_envs import Corridor, Counter, assert_same_episodes, without_final_observation

from sb3_maxent import (
    LearnedReward,
    MaxEntIRLCallback,
    MonteCarlo,
    Trajectory,
    load_demonstrations,
    record_demonstrations,
    save_demonstrations,
)
from sb3_maxent.data.rollouts import make_random_policy
from sb3_maxent.data.types import Transitions

ENV = gym.make("CartPole-v1", max_episode_steps=6)


def episodes(*endings):
    rng = np.random.default_rng(0)
    return [Trajectory(rng.random((n + 1, 4), np.float32), rng.integers(2, size=n), ended) for n, ended in endings]


DEMOS = episodes((6, False), (4, True), (6, False), *[(3, True)] * 9)
STEPS = Transitions.of(DEMOS)
LAST = np.isin(np.arange(STEPS.size), np.cumsum([len(demo) for demo in DEMOS]) - 1)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


@given(st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=4), st.booleans())
def test_saved_demonstrations_load_unchanged(tmp_path_factory, endings, with_actions):
    demos = [Trajectory(d.observations, d.actions if with_actions else None, d.terminated) for d in episodes(*endings)]
    path = tmp_path_factory.mktemp("saved") / "recognised by content.bin"
    save_demonstrations(demos, path)
    assert_same_episodes(load_demonstrations(path), demos)


def test_dict_observations_survive_saving(tmp_path):
    env = Corridor("goal-dict")
    demos = record_demonstrations(env.expert, env, tmp_path / "demos.npz", episodes=2)
    assert_same_episodes(load_demonstrations(tmp_path / "demos.npz", env), demos)


def test_d4rl_and_d3rlpy(tmp_path):
    base = {"observations": STEPS.state, "actions": STEPS.action, "terminals": STEPS.done[:, None]}
    whole = write_hdf5(tmp_path / "whole", **base, timeouts=LAST & ~STEPS.done, next_observations=STEPS.next_state)
    assert_same_episodes(load_demonstrations(whole), DEMOS)
    for flags in ({"timeouts": LAST & ~STEPS.done}, {"episode_terminals": LAST * 1.0}, {}):
        path = write_hdf5(tmp_path / "cut", **base, **flags)
        assert_same_episodes(load_demonstrations(path, None if flags else ENV), without_final_observation(DEMOS))
    with pytest.raises(ValueError, match="terminated=True"):
        load_demonstrations(path)


def test_stable_baselines_2(tmp_path):
    np.savez(
        tmp_path / "expert.npz", obs=STEPS.state, actions=STEPS.action[:, None], episode_starts=np.append(True, LAST)
    )
    assert_same_episodes(load_demonstrations(tmp_path / "expert.npz", ENV), without_final_observation(DEMOS))


def test_robomimic(tmp_path):
    arrays = {}
    for number, demo in enumerate(DEMOS):
        arrays |= {f"data/demo_{number}/actions": demo.actions, f"data/demo_{number}/dones": np.ones(len(demo))}
        for group, rows in (("obs", demo.observations[:-1]), ("next_obs", demo.observations[1:])):
            arrays |= {f"data/demo_{number}/{group}/z": rows[:, :1], f"data/demo_{number}/{group}/a": rows[:, 1:]}
    path = write_hdf5(tmp_path / "demo.hdf5", **arrays)
    assert_same_episodes(load_demonstrations(path, ENV, observation_keys=["z", "a"]), DEMOS)
    with pytest.raises(ValueError, match="observation_keys"):
        load_demonstrations(path, ENV)


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot(version, tmp_path):
    numbers = np.cumsum(LAST) - LAST
    table = pa.table(
        {
            "observation.state": list(STEPS.state),
            "action": list(STEPS.action[:, None]),
            "episode_index": numbers,
            "frame_index": np.concatenate([np.arange(len(demo)) for demo in DEMOS]),
        }
    )
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text(json.dumps({"codebase_version": version}))
    parts = (
        {f"episode_{n:06d}": table.filter(numbers == n) for n in set(numbers)}
        if version == "v2.1"
        else {"file-000": table}
    )
    for name, part in parts.items():
        pq.write_table(part, tmp_path / f"data/chunk-000/{name}.parquet")
    assert_same_episodes(load_demonstrations(tmp_path, ENV), without_final_observation(DEMOS))


class Pictures(gym.ObservationWrapper):
    observation_space = gym.spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def observation(self, observation):
        return np.full((32, 32, 3), 30 * observation[0], np.uint8)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    "make_env",
    [
        lambda: gym.make("CartPole-v1", max_episode_steps=10),
        lambda: Corridor("goal-dict", "box"),
        lambda: Pictures(Corridor()),
    ],
)
def test_minari_as_its_own_library_writes_it(make_env, storage, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = make_env()
    demos = record_demonstrations(make_random_policy(env.action_space, 0), env, episodes=11, seed=0)
    buffers = []
    for demo in demos:
        last = np.arange(len(demo)) == len(demo) - 1
        flags = {"terminations": list(last & demo.terminated), "truncations": list(last & (not demo.terminated))}
        buffers.append(
            EpisodeBuffer(observations=demo.observations, actions=demo.actions, rewards=list(last * 0.0), **flags)
        )
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    dataset = minari.create_dataset_from_buffers("made/here-v0", buffers, data_format=storage, **spaces)
    for source in (dataset, "made/here-v0", tmp_path / "made/here-v0"):
        assert_same_episodes(load_demonstrations(source), demos, tolerance=2 * isinstance(env, Pictures))
        assert load_demonstrations(source)[0].jpeg_encoded == isinstance(env, Pictures)


@pytest.mark.parametrize("terminates", [False, True])
def test_a_full_replay_buffer_of_two_envs(terminates):
    model = SAC(
        "MlpPolicy",
        DummyVecEnv([lambda: LearnedReward(Counter(terminates), lambda *_: 0)] * 2),
        buffer_size=20,
        learning_starts=99,
        seed=0,
    ).learn(26)
    demos = load_demonstrations(model.replay_buffer)
    assert [demo.observations[:, 0].tolist() for demo in demos] == [
        [3, 4],
        [0, 1, 2, 3, 4],
        [0, 1, 2, 3, 4],
        [0, 1],
    ] * 2
    assert [demo.terminated for demo in demos] == [terminates, terminates, terminates, False] * 2
    assert demos[0].actions[0, 0] == pytest.approx(2 + 2 * model.replay_buffer.actions[3, 0, 0])


def test_arrays_dicts_lists_and_folders(tmp_path):
    observations, actions = [d.observations for d in DEMOS], [d.actions for d in DEMOS]
    dicts = [{"obs": d.observations, "acts": d.actions, "terminated": d.terminated} for d in DEMOS]
    for number, demo in enumerate(DEMOS):
        save_demonstrations([demo], tmp_path / f"take {number}.npz")
    (tmp_path / "README.md").write_text("notes")
    files = [tmp_path / f"take {number}.npz" for number in range(len(DEMOS))]
    for source in (
        (observations, actions),
        list(zip(observations, actions, strict=True)),
        dicts,
        iter(DEMOS),
        tmp_path,
        files,
    ):
        assert_same_episodes(load_demonstrations(source, ENV), DEMOS)
    assert_same_episodes(load_demonstrations((observations[1], actions[1]), terminated=True), DEMOS[1:2])
    stacked = np.stack(observations[3:]), np.stack(actions[3:])
    assert_same_episodes(load_demonstrations(stacked, ENV, terminated=True), DEMOS[3:])


def test_unmarked_rows_are_cut_at_the_time_limit_only_if_they_fit_it():
    assert [len(demo) for demo in load_demonstrations((STEPS.state[:12], STEPS.action[:12]), ENV)] == [5, 5]
    assert [len(demo) for demo in load_demonstrations(DEMOS[0].observations, ENV)] == [6]
    with pytest.raises(ValueError, match="nothing marks where episodes end"):
        load_demonstrations((STEPS.state[:10], STEPS.action[:10]), ENV)


def test_options_select_and_align():
    for which, expected in ((2, DEMOS[:2]), (slice(1, 3), DEMOS[1:3]), ([2, 0], [DEMOS[2], DEMOS[0]])):
        assert_same_episodes(load_demonstrations(DEMOS, episodes=which), expected)
    demo = DEMOS[0]
    late = load_demonstrations((demo.observations[1:], demo.actions), ENV, state_after_action=True)
    assert_same_episodes(late, [Trajectory(demo.observations[1:], demo.actions[1:], False)])
    fast = [(np.repeat(d.observations, 3, axis=0)[:-2], np.repeat(d.actions, 3)) for d in DEMOS]
    assert_same_episodes(load_demonstrations(fast, ENV, rows_per_step=3), DEMOS)


def test_actions_are_clipped_as_the_env_would():
    (demo,) = load_demonstrations([Trajectory(np.zeros((3, 3)), [5.0, -0.5], False)], "Pendulum-v1")
    assert demo.actions.tolist() == [[2], [-0.5]] and demo.observations.dtype == np.float32


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_is_refused_whatever_its_name(protocol, tmp_path):
    (tmp_path / "demos.npz").write_bytes(pickle.dumps([{"obs": 1}], protocol))
    with pytest.raises(ValueError, match=r"pickle.*pass the loaded object"):
        load_demonstrations(tmp_path / "demos.npz")


def test_other_files_are_refused_with_what_they_are(tmp_path):
    save_demonstrations(DEMOS, tmp_path / "own")
    write_hdf5(tmp_path / "hdf5", observations=STEPS.state)
    pq.write_table(pa.table({"obs_0": [1.0]}), tmp_path / "parquet")
    for name in ("own", "hdf5", "parquet"):
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-200])
    (tmp_path / "empty").touch()
    (tmp_path / "monitor").write_text('#{"t_start": 0}\nr,l,t\n1,2,3\n')
    np.savez(tmp_path / "objects.npz", observations=np.array([{}, {}]))
    expected = dict.fromkeys(("own", "hdf5", "parquet"), "truncated") | {
        "empty": "empty",
        "monitor": "Monitor",
        "objects.npz": "pickle",
    }
    for name, message in expected.items():
        with pytest.raises(ValueError, match=f"{name}.*{message}"):
            load_demonstrations(tmp_path / name)


def test_a_small_file_that_claims_terabytes_is_refused_unread(tmp_path):
    with zipfile.ZipFile(tmp_path / "npz", "w") as archive, archive.open("observations.npy", "w") as entry:
        np.lib.format.write_array_header_1_0(entry, {"descr": "<f4", "fortran_order": False, "shape": (10**11, 4)})
    with h5py.File(tmp_path / "hdf5", "w") as file:
        file.create_dataset("observations", (10**11, 4), "f4", chunks=True)
    for name in ("npz", "hdf5"):
        with pytest.raises(ValueError, match="limit is 16 GiB"):
            load_demonstrations(tmp_path / name)


def test_a_missing_library_gives_the_pip_command(tmp_path, monkeypatch):
    path = write_hdf5(tmp_path / "file", observations=STEPS.state)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install 'sb3-maxent\[data\]'"):
        load_demonstrations(path)


@pytest.mark.parametrize(
    ("name", "env", "count", "steps", "terminated"),
    [
        ("imitation_pendulum.npz", "Pendulum-v1", 56, 56 * 200, 0),
        ("imitation_cartpole.npz", "CartPole-v1", 57, 26_964, 42),
        ("sb2_pendulum.npz", "Pendulum-v1", 100, 100 * 199, 0),
        ("minari_door_human", None, 25, 6729, 0),
    ],
)
def test_public_samples(name, env, count, steps, terminated, public_sample):
    demos = load_demonstrations(public_sample(name), env)
    assert (len(demos), sum(map(len, demos)), sum(demo.terminated for demo in demos)) == (count, steps, terminated)


@pytest.mark.parametrize(
    ("name", "message"),
    [("keyboard_mountaincar.npy", "as arrays"), ("cs285_hopper.pkl", "pickle"), ("not_demos.monitor.csv", "Monitor")],
)
def test_public_samples_that_are_refused(name, message, public_sample):
    with pytest.raises(ValueError, match=message):
        load_demonstrations(public_sample(name))


def write_minari(env, demos, storage, observation_space=None):
    buffers = [
        EpisodeBuffer(
            observations=demo.observations,
            actions=demo.actions,
            rewards=[0.0] * len(demo),
            terminations=[False] * len(demo),
            truncations=[False] * (len(demo) - 1) + [True],
        )
        for demo in demos
    ]
    spaces = {"observation_space": observation_space or env.observation_space, "action_space": env.action_space}
    return minari.create_dataset_from_buffers("made/here-v0", buffers, data_format=storage, **spaces)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_minari_keys_that_are_not_selected_may_be_text_or_nested(storage, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    box, demo = ENV.observation_space, DEMOS[0]
    space = gym.spaces.Dict(state=box, mission=gym.spaces.Text(8), goal=gym.spaces.Dict(kettle=box))
    observations = {"state": demo.observations, "mission": ["open"] * 7, "goal": {"kettle": demo.observations}}
    episode = type("Episode", (), {"observations": observations, "actions": demo.actions, "__len__": lambda _: 6})()
    for source in (write_minari(ENV, [episode], storage, space), "made/here-v0"):
        assert_same_episodes(load_demonstrations(source, ENV, observation_keys=["state"]), [demo])


class Sprite(Pictures):
    def observation(self, observation):
        frame = np.zeros((32, 32, 3), np.uint8)
        frame[12:20, 4 * int(observation[0]) :][:, :4, 0] = 255
        return frame


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_reward_sees_the_agents_frames_with_minaris_jpeg_artifacts(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, frames = Sprite(Corridor()), set()
    lossless = [Trajectory(np.stack([env.observation([cell]) for cell in (0, *range(8))]), np.full(8, 2), False)]
    save_demonstrations(write_minari(env, lossless, "hdf5"), tmp_path / "converted.npz")

    class Recording(MonteCarlo):
        def add(self, rollout, rng):
            frames.update(frame.transpose(1, 2, 0).tobytes() for frame in rollout.steps.next_state)

    A2C("MlpPolicy", env, seed=0).learn(
        20, callback=MaxEntIRLCallback(tmp_path / "converted.npz", partition=Recording())
    )
    lossy_frames, lossless_frames = (
        {frame.tobytes() for frame in Transitions.of(load_demonstrations(source)).next_state}
        for source in ("made/here-v0", lossless)
    )
    assert frames and frames <= lossy_frames - lossless_frames


def test_d3rlpy_2(tmp_path):
    arrays = {"columns": ["observations", "actions", "terminated"], "num_episodes": len(DEMOS), "version": "2.1"}
    objects = [
        SimpleNamespace(observations=d.observations[:-1], actions=d.actions[:, None], terminated=d.terminated)
        for d in DEMOS
    ]
    arrays |= {f"{key}_{index}": value for index, item in enumerate(objects) for key, value in vars(item).items()}
    for source in (write_hdf5(tmp_path / "dump.h5", **arrays), objects, SimpleNamespace(episodes=objects)):
        assert_same_episodes(load_demonstrations(source, ENV), without_final_observation(DEMOS))
