"""Any set of episodes, written in any supported layout, reads back the same."""

import json
from collections import namedtuple

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import assert_same_episodes, without_final_observation

from sb3_maxent import TabularMaxEntIRL, TabularMDP, Trajectory, load_demonstrations, save_demonstrations

Record = namedtuple("Record", "state action reward next_state terminated truncated")
SPACES = {
    "vectors": (gym.spaces.Box(-9, 9, (3,)), gym.spaces.Box(-1, 1, (2,))),
    "scalars": (gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-1, 1, (1,))),
    "discrete actions": (gym.spaces.Box(-9, 9, (2,)), gym.spaces.Discrete(3)),
    "state indices": (gym.spaces.Discrete(10**6), gym.spaces.Discrete(3)),
}


def make_env(kind):
    env = gym.Env()
    env.observation_space, env.action_space = SPACES[kind]
    return env


def make_episodes(env, endings):
    def sample(space, count):
        return np.array([space.sample() for _ in range(count)])

    env.observation_space.seed(0)
    env.action_space.seed(0)
    return [
        Trajectory(sample(env.observation_space, n + 1), sample(env.action_space, n), ended) for n, ended in endings
    ]


def list_records(demo):
    flags = [
        (t == len(demo) - 1 and demo.terminated, t == len(demo) - 1 and not demo.terminated) for t in range(len(demo))
    ]
    return [
        Record(demo.observations[t], demo.actions[t], 0.5, demo.observations[t + 1], *flags[t])
        for t in range(len(demo))
    ]


def join_records(demos):
    return [record for demo in demos for record in list_records(demo)]


def make_table(demos):
    """One row for each observation, the final one included."""
    return pd.DataFrame(
        {"episode": index, "step": t}
        | {f"obs_{k}": value for k, value in enumerate(np.ravel(demo.observations[t]))}
        | {"terminated": demo.terminated and t == len(demo) - 1}
        | {f"action_{k}": a if t < len(demo) else np.nan for k, a in enumerate(np.ravel(demo.actions[t % len(demo)]))}
        for index, demo in enumerate(demos)
        for t in range(len(demo) + 1)
    )


def pad(arrays, length, value):
    return np.stack([np.concatenate([a, np.full((length - len(a), *a.shape[1:]), value, a.dtype)]) for a in arrays])


def write_padded(demos, path):
    observations, actions = pad([d.observations for d in demos], 7, 0), pad([d.actions for d in demos], 6, 0)
    with path.open("wb") as file:
        np.savez(
            file,
            obs=observations,
            actions=actions,
            lengths=list(map(len, demos)),
            terminated=[d.terminated for d in demos],
        )


def write_json(content, path, lines=False):
    items = content if lines else [content]
    path.write_text("\n".join(json.dumps(item, default=lambda value: value.tolist()) for item in items))


def write_spreadsheet(demos, path):
    with path.open("wb") as file:
        make_table(demos).to_excel(file, startrow=2, index=False, engine="openpyxl")


def write_with_units(demos, path):
    header, body = make_table(demos).to_csv(index=False, sep=";", decimal=",").split("\n", 1)
    path.write_text("\n".join([header, ";;" + "m/s;" * (header.count(";") - 2) + "-", body]))


def write_with_timestamps(demos, path):
    table = make_table(demos)
    table.assign(t=pd.Timestamp("2026-01-01") + pd.to_timedelta(20 * table.pop("step"), "ms")).to_csv(path)


def as_dict(demo):
    return {"observations": demo.observations, "actions": demo.actions, "terminated": demo.terminated}


def as_columns(demos):
    return {key: [as_dict(demo)[key] for demo in demos] for key in ("observations", "actions", "terminated")}


# Each returns a source, or writes one to the path.
LAYOUTS = {
    "npz": save_demonstrations,
    "padded npz": write_padded,
    "ragged dict": lambda demos, _: as_columns(demos),
    "ragged tuple": lambda demos, _: tuple(as_columns(demos).values()),
    "tensors": lambda demos, _: [(torch.tensor(d.observations), torch.tensor(d.actions), d.terminated) for d in demos],
    "episode dicts": lambda demos, _: list(map(as_dict, demos)),
    "flat named tuples": lambda demos, _: join_records(demos),
    "flat tuples": lambda demos, _: list(map(tuple, join_records(demos))),
    "tuples by episode": lambda demos, _: [list(map(tuple, list_records(demo))) for demo in demos],
    "dicts by episode": lambda demos, _: [[record._asdict() for record in list_records(demo)] for demo in demos],
    "JSON columns": lambda demos, path: write_json(as_columns(demos), path),
    "JSON episodes": lambda demos, path: write_json({"env": "x", "episodes": list(map(as_dict, demos))}, path),
    "JSON triples": lambda demos, path: write_json([list(as_dict(demo).values()) for demo in demos], path),
    "JSON Lines of episodes": lambda demos, path: write_json(list(map(as_dict, demos)), path, lines=True),
    "JSON Lines of steps": lambda demos, path: write_json([r._asdict() for r in join_records(demos)], path, lines=True),
    "pandas JSON": lambda demos, path: make_table(demos).to_json(path),
    "pandas JSON Lines": lambda demos, path: make_table(demos).to_json(path, orient="records", lines=True),
    "xlsx": write_spreadsheet,
    "CSV": lambda demos, path: make_table(demos).to_csv(path),
    "CSV without episode ids": lambda demos, path: make_table(demos).drop(columns="episode").to_csv(path),
    "CSV with a unit row": write_with_units,
    "CSV with timestamps": write_with_timestamps,
    "CSV with vector cells": lambda demos, path: pd.DataFrame(join_records(demos)).to_csv(path),
    "aligned text": lambda demos, path: make_table(demos).to_string(path, index=False),
}
ENDINGS = st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=1, max_size=4)


@pytest.mark.parametrize("layout", LAYOUTS)
@given(kind=st.sampled_from(list(SPACES)), endings=ENDINGS)
def test_episodes_read_back_the_same(layout, kind, endings, tmp_path_factory):
    demos, path = make_episodes(env := make_env(kind), endings), tmp_path_factory.mktemp("layout") / "file"
    source = LAYOUTS[layout](demos, path)
    assert_same_episodes(load_demonstrations(path if source is None else source, env), demos, tolerance=1e-5)


@settings(max_examples=10)
@given(kind=st.sampled_from(list(SPACES)), endings=ENDINGS, separator=st.sampled_from(", \t"))
def test_a_table_without_a_header_reads_by_column_index(kind, endings, separator, tmp_path_factory):
    demos, path = make_episodes(env := make_env(kind), endings), tmp_path_factory.mktemp("layout") / "file"
    np.savetxt(path, (table := make_table(demos)).astype(float), delimiter=separator)
    roles = ("episode", "obs", "action", "terminated")
    columns = {role: np.flatnonzero(table.columns.str.startswith(role)).tolist() for role in roles}
    assert_same_episodes(load_demonstrations(path, env, columns=columns), demos)


@given(st.lists(st.tuples(st.integers(2, 5), st.booleans()), min_size=1, max_size=4))
def test_a_missing_terminal_observation_keeps_the_last_action_and_survives_saving(tmp_path_factory, endings):
    demos, path = make_episodes(env := make_env("vectors"), endings), tmp_path_factory.mktemp("layout") / "file"
    save_demonstrations(loaded := load_demonstrations(make_table(demos).dropna(), env), path)
    for found in (loaded, load_demonstrations(path)):
        assert_same_episodes(found, without_final_observation(demos))


@pytest.mark.parametrize("filler", [0, np.nan])
def test_padding_is_found_from_nan_or_from_the_flags(filler):
    demos = make_episodes(env := make_env("vectors"), [(3, True), (5, True), (6, True)])
    arrays = {
        "obs": pad([d.observations[:-1] for d in demos], 6, filler),
        "actions": pad([d.actions for d in demos], 6, filler),
    }
    flags = {"terminated": np.arange(6) >= np.array([[2], [4], [5]])}
    assert_same_episodes(load_demonstrations(arrays | flags, env), without_final_observation(demos))
    if filler == 0:
        with pytest.raises(ValueError, match="`lengths`"):
            load_demonstrations(arrays, env, terminated=True)
    else:
        assert_same_episodes(load_demonstrations(arrays, env, terminated=True), without_final_observation(demos))


@pytest.mark.parametrize(
    "source",
    [
        {"obs": np.ones((3, 20, 3)), "actions": np.ones((3, 20, 1))},
        {"states": np.ones((3, 20, 3))},
        np.ones((3, 9), int),
        (np.ones((3, 9), int), np.ones((3, 8), int)),
        [{"state": np.ones(2), "action": np.ones(2)}] * 5,
    ],
)
def test_without_an_env_an_ambiguous_shape_is_an_error(source):
    with pytest.raises(ValueError, match=r"ambiguous.*`env`"):
        load_demonstrations(source, terminated=False)


@pytest.mark.parametrize("convert", [np.array, list, torch.tensor])
def test_the_tabular_method_takes_routes_of_state_indices(convert):
    chain = np.eye(4)[[[0, 1], [0, 2], [1, 3], [3, 3]]]
    routes = convert([[0, 1, 2, 3], [1, 2, 3, 3], [0, 1, 2, 3]])
    assert TabularMaxEntIRL(TabularMDP(chain, horizon=6), routes).learn(50).reward.argmax() == 3


def test_a_directory_skips_notes_but_no_file_that_could_be_data(tmp_path):
    demos = make_episodes(env := make_env("vectors"), [(3, True), (4, False)])
    write_json(as_dict(demos[0]), tmp_path / "1.json")
    make_table(demos[1:]).to_csv(tmp_path / "2.txt", sep="\t")
    (tmp_path / "README.txt").write_text("Recorded on 3 May.")
    (tmp_path / "config.json").write_text('{"environment": "Room-v0", "seed": 3, "names": ["x", "y"]}')
    assert_same_episodes(load_demonstrations(tmp_path, env), demos)
    np.savetxt(tmp_path / "3.txt", demos[0].observations)
    with pytest.raises(ValueError, match=r"3\.txt.*indices"):
        load_demonstrations(tmp_path, env)
    (tmp_path / "more").mkdir()
    (tmp_path / "3.txt").rename(tmp_path / "more/3.txt")
    with pytest.raises(ValueError, match="subdirectory"):
        load_demonstrations(tmp_path, env)
