import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from toy_envs import Corridor, random_steps

from sb3_maxent import Job, MaxEntIRL, record_demonstrations, run_jobs


def jobs_for(demos):
    def learned(seed):
        return MaxEntIRL(Corridor, demos, seed=seed).learn(600).reward(*random_steps(Corridor(), 4)).tolist()

    return [Job(f"seed {seed}", learned, {"seed": seed}) for seed in (0, 1)] + [Job("fails", lambda: 1 / 0)]


@pytest.fixture
def local_ray(tmp_path, monkeypatch):
    """On loopback alone. Without a cluster file in HOME, Ray would ask cloud metadata servers where it runs."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    settings = {
        "HOME": tmp_path,
        "PYTHONPATH": Path(__file__).parents[1],
        "RAY_USAGE_STATS_ENABLED": 0,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    ray = importlib.import_module("ray")
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 << 20)
    assert ray.util.get_node_ip_address() == "127.0.0.1"
    yield "auto"
    ray.shutdown()


@pytest.mark.parametrize("on_ray", [False, True])
def test_results_equal_the_serial_ones_and_a_failure_leaves_the_rest(on_ray, tmp_path, request):
    env = Corridor()
    jobs = jobs_for(record_demonstrations(env.expert, env, episodes=2, seed=0))
    serial = run_jobs(jobs, tmp_path / "serial", workers=1)
    spread = run_jobs(
        jobs, tmp_path / "spread", workers=2, ray=request.getfixturevalue("local_ray") if on_ray else None
    )
    assert [outcome.result for outcome in spread.values()] == [outcome.result for outcome in serial.values()]
    assert spread["seed 0"].result != spread["seed 1"].result and "ZeroDivisionError" in spread["fails"].error


def test_a_process_that_dies_fails_only_its_own_job(tmp_path):
    outcomes = run_jobs([Job("dies", lambda: os._exit(1)), Job("lives", lambda: 2)], tmp_path, workers=2)
    assert "died" in outcomes["dies"].error and outcomes["lives"].result == 2


def test_a_rerun_does_only_what_is_missing_failed_or_changed(tmp_path):
    calls = []

    def invert(value):
        calls.append(value)
        return 1 / value

    def run(**values):
        return run_jobs([Job(name, invert, {"value": value}) for name, value in values.items()], tmp_path, workers=1)

    run(kept=1, failed=0, changed=2)
    assert run(kept=1, failed=0, changed=4, new=8)["changed"].result == 0.25
    assert calls == [1, 0, 2, 0, 4, 8]


@pytest.mark.parametrize("workers", [1, 2])
def test_outcomes_do_not_depend_on_the_worker_count(workers, tmp_path, monkeypatch):
    def append_seed(shared, seed):
        shared.append(seed)
        return {"values": np.float32(shared), "directory": Path.cwd()}

    shared = []
    jobs = [Job(f"{seed}" * 300, append_seed, {"shared": shared, "seed": seed}) for seed in (1, 2)]
    run_jobs([Job("starts the pool", int)], tmp_path, workers=workers)
    monkeypatch.chdir(tmp_path)
    *finished, exited = run_jobs([*jobs, Job("exits", sys.exit)], tmp_path, workers=workers).values()
    assert [outcome.result for outcome in finished] == [{"values": [n], "directory": str(tmp_path)} for n in (1, 2)]
    assert "SystemExit" in exited.error and shared == []


def test_equal_modules_lambdas_and_local_classes_do_not_repeat_a_job(tmp_path):
    calls = []

    def run(seed, scale):
        torch.manual_seed(seed)
        model = torch.nn.Linear(3, 1)

        class LocalEnv(Corridor):
            def step(self, action):
                return super().step(scale * action)

        arguments = {"model": model, "features": lambda rows: scale * model(rows), "env": LocalEnv}
        run_jobs([Job("job", lambda **_: calls.append((seed, scale)), arguments)], tmp_path, workers=1)

    for seed, scale in ((0, 1), (0, 1), (1, 1), (1, 2), (1, 2)):
        run(seed, scale)
    assert calls == [(0, 1), (1, 1), (1, 2)]


def test_another_function_runs_again_and_a_users_file_is_not_replaced(tmp_path):
    assert [run_jobs([Job("job", function)], tmp_path, workers=1)["job"].result for function in (int, str)] == [0, ""]
    (tmp_path / "config.json").write_text("[1]")
    with pytest.raises(FileExistsError, match="not a job's outcome"):
        run_jobs([Job("config", int)], tmp_path, workers=1)
    assert (tmp_path / "config.json").read_text() == "[1]"
