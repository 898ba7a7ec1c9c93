"""What every suite needs: the selection, the job runner, and how figures are written."""

import hashlib
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jobs import HERE, RETRAIN_SEED_OFFSET, retrain, retrain_saved
from tasks import CLASSIC, GOALS, SCRIPTED, TASKS

from sb3_maxent import Job, run_jobs
from sb3_maxent.experiments.sweep import read_outcomes


@dataclass
class Bench:
    demos: Path
    out: Path
    tasks: list[str] | None
    seeds: list[int] | None
    agents: list[str]
    workers: int
    ray: str | None
    stored_only: bool

    def among(self, names):
        return [name for name in names if self.tasks is None or name in self.tasks]

    def list_seeds(self, name):
        return self.seeds or range(5 if name in CLASSIC else 3)

    def build_peer(self):
        if not self.stored_only:
            subprocess.run(["make", "--quiet", "-C", HERE.parent, ".venv-imitation/.installed"], check=True)

    def demos_path(self, name):
        name = name.split("/")[0]
        if name in SCRIPTED | GOALS:
            from experts import demonstrations_for

            return str(demonstrations_for(name, self.out / "demos"))
        return str(self.demos / f"{name}.npz")

    def reward_path(self, key):
        return str(self.out / "rewards" / f"{job_name(key)}.safetensors")

    def run(self, calls):
        """{key: (function, arguments)} to {key: result}. A failed job's result is None, and an unrun one is absent."""
        jobs = {key: Job(job_name(key), *call) for key, call in calls.items()}
        directory = self.out / "jobs"
        if self.stored_only:
            outcomes = read_outcomes(list(jobs.values()), directory)
        else:
            outcomes = run_jobs(list(jobs.values()), directory, workers=self.workers, ray=self.ray)
        for name, outcome in outcomes.items():
            if outcome.error:
                print(f"{name} failed:\n{outcome.error}", file=sys.stderr)
        return {key: outcomes[job.name].result for key, job in jobs.items() if job.name in outcomes}

    def require_results(self, calls):
        """`run`, for a table that cannot show a missing result."""
        results = self.run(calls)
        if missing := [job_name(key) for key in calls if not results.get(key)]:
            raise RuntimeError(f"The jobs {missing} failed or did not run. Run the suite again, without --stored-only.")
        return results

    def run_alone(self, function, **arguments):
        """A timing job, in this process."""
        key = (function.__name__,)
        return replace(self, workers=1, ray=None).require_results({key: (function, arguments)})[key]

    def learn(self, function, settings):
        """`settings` maps (label, task, seed) to the function's other arguments."""
        return self.run(
            {
                key: (
                    function,
                    dict(
                        name=key[1],
                        seed=key[2],
                        demos_path=self.demos_path(key[1]),
                        reward_path=self.reward_path(key),
                        **more,
                    ),
                )
                for key, more in settings.items()
            }
        )

    def retrain(self, keys, agent, target=None, steps=None, shaped=True):
        """New agents on the rewards that `learn` saved under `keys`, in their own task or in `target`."""
        saved = {key: path for key in keys if (path := Path(self.reward_path(key))).exists()}
        calls = {
            (*key, "retrain" if shaped else "unshaped", agent, target or ""): (
                retrain_saved,
                dict(
                    name=target or key[1],
                    seed=key[2] + RETRAIN_SEED_OFFSET,
                    agent=agent,
                    reward_path=str(path),
                    steps=steps,
                    shaped=shaped,
                    checksum=hashlib.sha256(path.read_bytes()).hexdigest(),
                ),
            )
            for key, path in saved.items()
        }
        return {key[:3]: result for key, result in self.run(calls).items()}

    def controls(self, names, agent, steps=None):
        """New agents on the env's own reward. Without `steps`, each has its task's budget."""
        calls = {
            ("control", name, agent, steps or ""): (retrain, dict(name=name, seed=0, agent=agent, steps=steps))
            for name in names
        }
        return {key[1]: result for key, result in self.run(calls).items()}


def job_name(key):
    return " ".join(map(str, key)).strip().replace("/", " ")


def select_results(results, label, name):
    return [result for key, result in results.items() if key[:2] == (label, name)]


def scores(results, label, name, score=None):
    """One for each seed that ran. NaN stands for a failure."""
    score = score or (lambda result: TASKS[name].score(result["return"]))
    return [score(result) if result else np.nan for result in select_results(results, label, name)]


def format_control(controls, name):
    """The cell for the task `name`, from the result of `Bench.controls`."""
    if name not in controls:
        return ""
    return cell([TASKS[name].score(controls[name]["return"]) if controls[name] else np.nan])


def cell(values, digits=2):
    """The median, and every seed's value."""
    if not values:
        return ""
    each = ", ".join("failed" if np.isnan(value) else f"{value:,.{digits}f}" for value in values)
    return each if len(values) == 1 else f"**{np.median(np.nan_to_num(values)):,.{digits}f}** ({each})"
