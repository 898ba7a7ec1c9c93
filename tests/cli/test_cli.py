import json
import subprocess
import sys

import pytest
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_maxent import LearnedReward, load_demonstrations, load_reward
from sb3_maxent.cli.main import main

OWN_ENV = "--env toy_envs:Corridor --env-kwargs observations=matrix"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()[bool(status)]

    return run


@pytest.fixture
def recorded(run):
    run("record --env Pendulum-v1 --policy sb3_maxent.scripted:swing_up --episodes 3 --out demos.npz")
    return "--env Pendulum-v1 --demos demos.npz"


def test_help_does_not_import_torch():
    printed = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "sb3_maxent", "--help"], capture_output=True, text=True
    )
    assert "train" in printed.stdout and "torch" not in printed.stderr


def test_the_demo_prints_the_true_return_of_each_policy(run, monkeypatch):
    agents, learn = [], SAC.learn
    monkeypatch.setattr(SAC, "learn", lambda agent, *args, **kwargs: agents.append(learn(agent, *args, **kwargs)))
    returns = {name: float(value) for name, value in map(str.split, run("demo --steps 200").splitlines()[-3:])}
    assert list(returns) == ["expert", "random", "retrained"] and returns["expert"] > -250 and returns["random"] < -1000
    env = make_vec_env("Pendulum-v1", seed=1000)
    assert returns["retrained"] == pytest.approx(evaluate_policy(*agents, env, 20)[0], abs=0.1)
    assert agents[0].num_timesteps == 300 and agents[0].get_env().env_is_wrapped(LearnedReward) == [True]


def test_train_resume_and_report(run, recorded, tmp_path):
    train = f"train {recorded} --out run --feature-names cos sin <b>speed</b> --quiet"
    run(f"{train} --steps 300")
    assert "already holds a run" in run(f"{train} --steps 900", status=1)
    assert load_reward("run/reward.safetensors").steps == 300
    run(f"{train} --steps 900 --resume")
    assert load_reward("run/reward.safetensors").steps == 900
    figures = json.loads(run("report run --steps 100 --json"))
    assert figures["verdict"] == "inconclusive" and "<b>speed</b>" in figures["importance"]
    run("report run --steps 100")
    page = (tmp_path / "run/report.html").read_text()
    assert "<b>" not in page and page.index("Verdict: inconclusive") < page.index("<table>") and page.count("<img") == 5
    run("record --env Pendulum-v1 --model run/agent.zip --episodes 1 --out again.npz")
    assert len(load_demonstrations("again.npz")[0]) == 200


def test_own_env_own_table_and_cloning(run, tmp_path):
    (tmp_path / "log.csv").write_text("run;a;b;c;d;u\n" + "".join(f"1;{k};0;1;{-k};2\n" for k in range(6)))
    reading = "log.csv --columns episode=run obs=a,b,c,d action=u"
    assert "1 unknown" in run(f"inspect {reading} {OWN_ENV}")
    assert "terminated=" in run(f"train {OWN_ENV} --out run --demos {reading}", status=1)
    assert not (tmp_path / "run").exists()
    run(f"train {OWN_ENV} --out run --method cloning --steps 500 --demos {reading} --terminated false")
    assert PPO.load("run/agent.zip").predict([[2, 0], [1, -2]], deterministic=True)[0] == 2


def test_inspect_describes_and_names_what_does_not_fit(run, recorded, capsys):
    described = run("inspect demos.npz --env Pendulum-v1 --episodes 1:")
    for fact in (
        "format: sb3-maxent",
        "episodes: 2",
        "steps: 400",
        "0 terminated, 2 truncated",
        "0: -2 to 2",
        "All episodes fit",
    ):
        assert fact in described
    assert main(["inspect", "demos.npz", "--env", "CartPole-v1"]) == 1
    assert "shape (3,), but the env's have shape (4,)" in capsys.readouterr().out
    assert "cannot be made" in run("inspect demos.npz --env Nothing-v0", status=1)


def test_compare_prints_one_table_and_keeps_its_results(run, recorded, tmp_path):
    command = f"compare {recorded} --methods maxent cloning --seeds 0 1 --steps 200 --eval-steps 50 --workers 1"
    table = run(command)
    assert len(table.splitlines()) == 4 and "no reward, no reward" in table
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("runs/compare/*")}
    assert run(command) == table and written == {path: path.stat().st_mtime_ns for path in written}
