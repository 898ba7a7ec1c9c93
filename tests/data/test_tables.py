import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import assert_same_episodes, without_final_observation

from sb3_maxent import Trajectory, load_demonstrations

CLEAN = """episode,obs_0,obs_1,action_0,terminated
0,0.5,-1.25,0.1,0
0,1.5,2,0.2,0
0,2.5,3,,0
1,3.5,4,0.3,0
1,4.5,5,0.4,1
1,5.5,6e-3,,
"""
EXPECTED = [
    Trajectory([[0.5, -1.25], [1.5, 2], [2.5, 3]], [[0.1], [0.2]], False),
    Trajectory([[3.5, 4], [4.5, 5], [5.5, 0.006]], [[0.3], [0.4]], True),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text, **options):
        path = tmp_path_factory.mktemp("table") / "log.csv"
        path.write_bytes(text.encode())
        return load_demonstrations(path, **options)

    return read


@given(
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    top=st.sampled_from(["", "\ufeff", "Flight log; März, 2024\n\n", '\ufeff"obs"\n']),
    case=st.sampled_from([str, str.upper, str.title]),
    empty_row=st.sampled_from(["", "\n", ",,,,\n"]),
    words=st.booleans(),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(read, marks, newline, top, case, empty_row, words):
    text = CLEAN.replace(",0\n", ",false\n").replace(",1\n", ",true\n") if words else CLEAN
    text = case(text).replace("\n1,", f"\n{empty_row}1,").translate(str.maketrans(",.", marks))
    assert_same_episodes(read((top + text).replace("\n", newline)), EXPECTED)


def test_dataframes_parquet_and_other_names(tmp_path):
    frame = pd.read_csv(io.StringIO(CLEAN))
    frame.to_parquet(tmp_path / "log")
    shuffled = frame.assign(step=frame.groupby("episode").cumcount()).iloc[[2, 4, 0, 3, 5, 1], ::-1]
    for source in (frame, tmp_path / "log", frame.set_index("episode"), shuffled):
        assert_same_episodes(load_demonstrations(source), EXPECTED)
    renamed = frame.set_axis(["Run", "x (m)", "y", "u", "crashed"], axis=1)
    columns = {"episode": "run", "obs": ["x (m)", "y"], "action": "u", "terminated": "crashed"}
    assert_same_episodes(load_demonstrations(renamed, columns=columns), EXPECTED)
    assert_same_episodes(load_demonstrations(frame.dropna()), without_final_observation(EXPECTED))


def test_columns_are_ordered_by_number():
    frame = pd.DataFrame({f"obs_{k}": [k, k] for k in sorted(range(12), key=str)})
    np.testing.assert_array_equal(load_demonstrations(frame, terminated=False)[0].observations[0], range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("episode;obs_0\n0;1,234\n0;2,500\n", r"Line 2: '1,234' is ambiguous"),
        ("episode;obs_0\n0;1,5\n0;2.5\n", "ambiguous"),
        (CLEAN.replace("2.5", "2,5"), "Line 4 has more values"),
        (CLEAN.replace("-1.25", "(1.25)"), r"Line 2, column 'obs_1': '\(1.25\)' is not a number"),
        (CLEAN.replace("1.5", "fast"), "Line 3, column 'obs_0': 'fast' is not a number"),
        (CLEAN.replace("0,0.5", "1,0.5"), "Episode 1 comes back at line 5"),
        (CLEAN.replace("0,1.5", ",1.5"), "Line 3 has no episode"),
        (CLEAN.replace("obs_1", "obs_2"), "missing"),
        (CLEAN.replace("obs_1", "OBS_0"), "stands 2 times"),
        (CLEAN.replace("0.4,1", "0.4,maybe"), "neither true nor false"),
        (CLEAN.replace("0.1,", ","), "episode 0.*action at step 0 is NaN"),
        (CLEAN.replace("obs", "sensor"), "no column.*columns="),
        (CLEAN.replace("terminated", "note"), "terminated=True"),
        (CLEAN.replace(",0\n", ",\n").replace(",1\n", ",\n"), "terminated=True"),
        ("obs_0;x\n1,5;0\n1 000,5;0\n", "Line 3"),
        (CLEAN.splitlines()[0], "no episodes"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_the_decimal_option_settles_it(read):
    assert read("obs_0;x\n1,234;0\n2,500;0\n", decimal=",", terminated=False)[0].observations.tolist() == [
        [1.234],
        [2.5],
    ]
