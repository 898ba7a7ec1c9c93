import json
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import OBSERVATIONS, Corridor, Ledge, random_steps

from sb3_maxent import RBF, MaxEntIRL, Polynomial, RandomFourier, load_reward, record_demonstrations, weight_table
from sb3_maxent.common.arrays import map_batch
from sb3_maxent.common.encoder import Encoder
from sb3_maxent.common.spaces import space_from_json, space_to_json
from sb3_maxent.common.tensor_file import read_tree, write_tree
from sb3_maxent.rewards.serialization import FORMAT_VERSION


class InADict(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = spaces.Dict(picture=env.observation_space)

    def observation(self, picture):
        return {"picture": picture}


def height_and_effort(state, action):
    return np.column_stack([state[:, 0], action[:, 0] ** 2])


def own_model():
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    # It starts flat, so that any preference is learned.
    torch.nn.init.zeros_(model[-1].weight)
    return model


@pytest.fixture(scope="module")
def steps():
    return random_steps(gym.make("Pendulum-v1"), 600)


def test_a_saved_reward_gives_the_same_values_in_a_new_process_that_cannot_unpickle(pendulum_irl, steps, tmp_path):
    pendulum_irl.reward.save(tmp_path / "reward.safetensors")
    np.savez(tmp_path / "steps.npz", *steps)
    program = (
        "import numpy as np, pickle, torch; from sb3_maxent import load_reward;"
        "pickle.load = pickle.loads = pickle.Unpickler = torch.load = None;"
        "print(load_reward('reward.safetensors')(*np.load('steps.npz').values()).tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed) == pendulum_irl.reward(*steps).tolist()


@pytest.mark.parametrize(
    "options",
    [{"features": features} for features in (Polynomial(3), RBF(), RandomFourier(), height_and_effort)]
    + [{"model": own_model()}, {"inputs": ("next_obs", "obs"), "ignore": [1]}, {}],
)
def test_every_model_learns_saves_and_runs_on_tensors(options, pendulum_demos, steps, tmp_path):
    reward = MaxEntIRL("Pendulum-v1", pendulum_demos[:3], seed=0, **options).learn(480).reward
    values, upright = reward(*steps), steps.state[:, 0] > 0.5
    assert values.dtype == np.float32 and values[upright].mean() > values[~upright].mean()
    reward.save(tmp_path / "reward")
    code = {"model": own_model()} if "model" in options else {"features": height_and_effort}
    loaded = load_reward(tmp_path / "reward", **code)
    np.testing.assert_array_equal(loaded(*steps), values)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(loaded))(*steps), values)
    np.testing.assert_allclose(loaded.module(*map(torch.from_numpy, steps)), values, atol=1e-4)
    if "model" in options or options.get("features") is height_and_effort:
        with pytest.raises(ValueError, match=f"load_reward.path, {next(iter(options))}="):
            load_reward(tmp_path / "reward")


@pytest.mark.parametrize(
    "make_env", [Ledge, lambda: Corridor("goal-dict", "multi-discrete"), lambda: Corridor("image-last")]
)
def test_the_torch_module_agrees_on_endings_dicts_and_images(make_env):
    env = make_env()
    demos = record_demonstrations(getattr(env, "expert", lambda _: 1), env, episodes=2, seed=0)
    reward, steps = MaxEntIRL(env, demos, seed=0).learn(200).reward, random_steps(env)
    np.testing.assert_allclose(reward.module(*steps.map(torch.from_numpy)), reward(*steps), atol=1e-3)


@pytest.mark.parametrize("ignore", [[2], ["speed"]])
def test_an_ignored_column_is_never_seen(ignore, pendulum_demos, steps):
    irl = MaxEntIRL("Pendulum-v1", pendulum_demos[:2], seed=0, feature_names=["cos", "sin", "speed"], ignore=ignore)
    reward, blind = irl.learn(200).reward, np.float32([1, 1, np.nan])
    np.testing.assert_array_equal(
        reward(steps.state * blind, steps.action, steps.next_state * blind, steps.done), reward(*steps)
    )


def test_describe_and_the_weight_table_name_the_main_terms(pendulum_irl, pendulum_demos, steps, capsys):
    text = pendulum_irl.reward.describe()
    assert "cos" in text.splitlines()[1] and text in capsys.readouterr().out
    irl = MaxEntIRL(
        "Pendulum-v1", pendulum_demos, features=height_and_effort, feature_names=["height", "effort"], seed=0
    )
    table = weight_table(reward := irl.learn(480).reward)
    assert table["height"] > 0 > table["effort"]
    assert np.std(reward(*steps) - height_and_effort(*steps[:2]) @ [table["height"], table["effort"]]) < 1e-5


@pytest.mark.parametrize("name", ["image-last", "small-grid"])
@pytest.mark.parametrize("in_a_dict", [False, True])
def test_own_features_see_images_as_the_env_lays_them_out(name, in_a_dict):
    corridor = Corridor(name)
    env, shapes = InADict(corridor) if in_a_dict else corridor, set()

    def lit_columns(observations):
        pictures = observations["picture"] if in_a_dict else observations
        shapes.add(pictures.shape[1:])
        return pictures.mean((1, 3))

    demos = record_demonstrations(lambda _: corridor.expert(None), env, episodes=4, seed=0)
    reward = MaxEntIRL(env, demos, inputs=("obs",), features=lit_columns, seed=0).learn(600).reward
    pictures = np.stack([OBSERVATIONS[name][1](cell) for cell in range(6)])
    assert reward({"picture": pictures} if in_a_dict else pictures, None, None, [False] * 6).argmax() == 5
    assert shapes == {corridor.observation_space.shape} and reward.observation_space == env.observation_space


def test_a_small_grids_columns_count_in_the_envs_order_whichever_layout_it_comes_in():
    grids = np.arange(2 * 4 * 8 * 3, dtype=np.uint8).reshape(2, 4, 8, 3)
    encode = Encoder(OBSERVATIONS["small-grid"][0])
    for batch in (grids, grids.transpose(0, 3, 1, 2), torch.from_numpy(grids).permute(0, 3, 1, 2)):
        np.testing.assert_array_equal(encode(batch), np.arange(192).reshape(2, 96))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": ("state",)}, "`inputs` must be"),
        ({"ignore": ["clock"]}, "does not have"),
        ({"feature_names": ["one"]}, "3 observation"),
        ({"model": torch.nn.Linear(7, 1)}, r"\(rows, 4\)"),
        ({"features": lambda state: state}, r"features\(obs, action\)"),
        ({"partition": "exact"}, "monte-carlo"),
    ],
)
def test_bad_options_are_refused_at_construction(options, message, pendulum_demos):
    with pytest.raises(ValueError, match=message):
        MaxEntIRL("Pendulum-v1", pendulum_demos, **options)


def test_unsupported_spaces_and_single_steps_are_refused(pendulum_irl, pendulum_demos):
    env = Corridor()
    env.action_space = spaces.Discrete(3, start=5)
    with pytest.raises(ValueError, match="start at 0"):
        MaxEntIRL(env, pendulum_demos)
    with pytest.raises(ValueError, match="batches"):
        pendulum_irl.reward(np.zeros(3), np.zeros(1), np.zeros(3), False)


def test_damaged_and_newer_files_are_refused(pendulum_irl, tmp_path):
    path = tmp_path / "reward"
    pendulum_irl.reward.save(path)
    whole = path.read_bytes()
    for damaged in (b"", whole[:-100], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:], pickle.dumps([])):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            load_reward(path)
    write_tree(path, "reward", FORMAT_VERSION + 1, {})
    with pytest.raises(ValueError, match=r"newer.*Upgrade"):
        load_reward(path)


TREES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.lists(st.integers(0, 9)).map(np.array),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
)


@given(TREES)
def test_any_tree_survives_its_file(tmp_path_factory, tree):
    path = tmp_path_factory.mktemp("tree") / "file"
    write_tree(path, "test", 1, {"tree": tree})
    np.testing.assert_equal(read_tree(path, "test", 1)["tree"], tree)


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_spaces_survive_json_and_encode_each_state_differently(name):
    space, observe = OBSERVATIONS[name]
    restored = space_from_json(json.loads(json.dumps(space_to_json(space))))
    assert space_to_json(restored) == space_to_json(space) and restored.contains(observe(3))
    rows = np.concatenate([Encoder(restored)(map_batch(lambda v: np.array([v]), observe(cell))) for cell in range(8)])
    assert len(np.unique(rows, axis=0)) == 8


def test_the_module_compiles_to_one_graph_with_its_terminal_reward():
    reward = MaxEntIRL(Ledge, record_demonstrations(lambda _: 1, Ledge, seed=0), seed=0).learn(300).reward
    steps, compiled = random_steps(Ledge()), torch.compile(reward.module, backend="eager", fullgraph=True)
    assert reward.module.terminal_reward and 0 < steps.done.sum() < steps.size
    np.testing.assert_allclose(compiled(*map(torch.from_numpy, steps)), reward(*steps), atol=1e-3)
