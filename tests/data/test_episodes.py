"""Boundaries and terminations come from evidence, and nothing is dropped or changed unnoticed."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv

from sb3_maxent import MaxEntIRL, load_demonstrations, load_reward, record_demonstrations

PENDULUM = "Pendulum-v1"


def summarize_demonstrations(source, env=None, **options):
    return [(len(demo), demo.terminated) for demo in load_demonstrations(source, env, **options)]


def make_pairs(*lengths):
    return [(np.ones((length + 1, 3)), np.zeros((length, 1))) for length in lengths]


@pytest.fixture(scope="module")
def table(pendulum_demos):
    return pd.DataFrame(
        {"episode": index, "step": t, "action_0": demo.actions[t, 0]}
        | {
            f"{name}_{k}": demo.observations[t + shift, k]
            for shift, name in enumerate(["obs", "next_obs"])
            for k in range(3)
        }
        for index, demo in enumerate(pendulum_demos[:3])
        for t in range(200)
    )


@pytest.mark.parametrize("lengths", [(80, 80), (100,), (150, 150, 150, 37, 61), (199, 200), (30, 230)])
def test_shorter_than_the_time_limit_is_not_proof(lengths):
    with pytest.raises(ValueError, match="terminated=False"):
        load_demonstrations(make_pairs(*lengths), PENDULUM)
    assert summarize_demonstrations(make_pairs(*lengths), PENDULUM, terminated=False) == [
        (length, False) for length in lengths
    ]


@pytest.mark.parametrize("lengths", [(83,), (71, 90, 90, 64), (100, 100, 100, 200), (199, 40, 200)])
def test_short_episodes_terminated_where_nothing_speaks_against_it(lengths):
    assert summarize_demonstrations(make_pairs(*lengths), PENDULUM) == [(length, length < 200) for length in lengths]


def test_a_frame_skip_shortens_the_time_limit():
    assert summarize_demonstrations(make_pairs(67, 67, 20), MaxAndSkipEnv(gym.make(PENDULUM), 3)) == [
        (67, False),
        (67, False),
        (20, True),
    ]


@pytest.mark.parametrize("dropped_columns", [[], ["episode"], ["episode", "step"]])
def test_noise_in_the_next_observation_ends_no_episode(dropped_columns, table):
    noisy = table.drop(columns=dropped_columns)
    noisy[["next_obs_0", "next_obs_1", "next_obs_2"]] += np.random.default_rng(0).normal(0, 1e-3, (600, 3))
    assert summarize_demonstrations(noisy, PENDULUM) == [(200, False)] * 3


def test_a_dropped_row_is_no_termination(table):
    assert summarize_demonstrations(table.drop(index=50), PENDULUM) == [(199, False), (200, False), (200, False)]
    unmarked = table.drop(index=50, columns=["episode", "step"])
    assert summarize_demonstrations(unmarked, PENDULUM) == [(199, False), (200, False), (200, False)]


def test_shuffled_transitions_stay_single_steps():
    walk, rows = np.random.default_rng(0).normal(size=(601, 3)).cumsum(axis=0), np.arange(100) * 97 % 600
    shuffled = {"obs": walk[rows], "next_obs": walk[rows + 1]}
    assert summarize_demonstrations(shuffled, PENDULUM, terminated=False) == [(1, False)] * 100


def make_rows(terminated, **more):
    flags = np.array(list(terminated), int)
    return {
        "observations": np.arange(len(flags))[:, None] * 1.0,
        "actions": np.zeros(len(flags)),
        "terminated": flags,
    } | {name: np.array(list(values), int) for name, values in more.items()}


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        # A label on every row of an episode.
        (make_rows("1111000111", episode="0000111222"), [(4, True), (2, False), (3, True)]),
        # The final observation has a row of its own, with or without the flag.
        (make_rows("00110011"), [(3, True), (3, True)]),
        (make_rows("00100010", episode="00001111"), [(3, True), (3, True)]),
        (make_rows("00010"), [(4, True)]),
        # A flag that stays set after the goal, or that is set near the goal in a maze that does not reset.
        (make_rows("00111011", episode="00000111"), [(4, True), (2, True)]),
        (make_rows("011010001110", truncated="000001000001"), [(5, True), (5, True)]),
        (make_rows("011000011100", truncated="000001000001"), [(5, False), (5, False)]),
        # Separate flags within one id end episodes.
        (make_rows("001001", episode="000000"), [(3, True), (3, True)]),
    ],
)
def test_flags_that_repeat_lose_no_steps(rows, expected):
    assert summarize_demonstrations(rows) == expected


def test_consecutive_flags_without_other_evidence_are_ambiguous():
    rows = make_rows("0111001")
    with pytest.raises(ValueError, match="repeated_flags=True"):
        load_demonstrations(rows)
    assert summarize_demonstrations(rows, repeated_flags=True) == [(3, True), (3, True)]
    assert summarize_demonstrations(rows, repeated_flags=False) == [(2, True), (1, True), (1, True), (3, True)]


@pytest.mark.parametrize("as_arrays", [False, True])
def test_an_unrecognized_action_or_episode_name_is_asked_about(as_arrays, table):
    def rename(**names):
        renamed = table.filter(regex="^(episode|action|obs)").rename(columns=names).assign(reward=0.5)
        return {name: column.to_numpy() for name, column in renamed.items()} if as_arrays else renamed

    expected = [(199, False)] * 3
    assert summarize_demonstrations(rename(action_0="Action_0 (Nm)", episode="traj_id"), PENDULUM) == expected
    for source, role, name in ((rename(action_0="u"), "action", "u"), (rename(episode="take"), "episode", "take")):
        with pytest.raises(ValueError, match=f"columns=.'{role}': .?'{name}'"):
            load_demonstrations(source, PENDULUM)
        assert summarize_demonstrations(source, PENDULUM, columns={role: name}) == expected
    assert load_demonstrations(rename(action_0="u"), PENDULUM, columns={"action": None})[0].actions is None
    assert load_demonstrations(rename(action_0="reward"), PENDULUM)[0].actions is None


def test_actions_in_other_units_are_only_clipped_on_request():
    source = [(np.ones((5, 3)), np.array([100, -70, 40, 1.0]), False)]
    with pytest.raises(ValueError, match=r"75%.*clip_actions=True"):
        load_demonstrations(source, PENDULUM)
    assert load_demonstrations(source, PENDULUM, clip_actions=True)[0].actions.ravel().tolist() == [2, -2, 2, 1]


@pytest.mark.parametrize("inputs", [("obs", "action"), ("obs", "next_obs")])
def test_without_terminal_observations_the_reward_still_prefers_the_goal(inputs, tmp_path):
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    (demo,) = record_demonstrations({0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}.get, lake, episodes=1)
    rows = {"observations": demo.observations[:-1], "actions": demo.actions, "terminated": True}
    MaxEntIRL(lake, [rows] * 10, inputs=inputs, seed=0).learn(800).reward.save(tmp_path / "reward")
    goal, same, hole = load_reward(tmp_path / "reward")([14, 14, 4], [2, 2, 2], [15, 14, 5], [True] * 3)
    assert goal == same > -5 and goal > hole + 20
