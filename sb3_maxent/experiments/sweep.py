"""Fan jobs out through joblib. Each result is on disk as soon as it exists, and a rerun does only what is missing."""

import hashlib
import json
import os
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import chdir, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

import cloudpickle
import joblib

from sb3_maxent.common.extras import require
from sb3_maxent.common.files import write_atomically
from sb3_maxent.common.threads import limit_threads
from sb3_maxent.experiments.job_key import compute_job_key

_MAX_STEM_LENGTH = 230


@dataclass(frozen=True)
class Job:
    """One call for `run_jobs`. A stored outcome counts only for the same function and arguments.

    :param name: names the outcome's file
    :param function: returns plain values
    :param arguments: keyword arguments for `function`
    """

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """What a job returned or raised.

    :param result: the return value, as JSON values
    :param error: the traceback, if the job failed
    """

    result: Any = None
    error: str | None = None


def run_jobs(
    jobs: Sequence[Job], folder: str | os.PathLike, *, workers: int = -1, ray: str | None = None
) -> dict[str, Outcome]:
    """Run the jobs that have no stored result, and return every outcome by name.

    :param jobs: the jobs, each with its own name
    :param folder: the directory for one JSON file a job
    :param workers: processes at once; -1 for one a core, 1 to stay in this process
    :param ray: a running Ray cluster's address, or "auto" for the one running here, in place of local processes
    """
    tasks = [_Task(job, folder, working_directory=None if ray else Path.cwd()) for job in jobs]
    # Some file systems ignore letter case.
    if len({task.path.name.casefold() for task in tasks}) < len(tasks):
        raise ValueError("Two jobs have the same name. Give each its own, since it names the outcome's file.")
    for task in tasks:
        task.check_ownership()
    pending = [task for task in tasks if (outcome := task.read_outcome()) is None or outcome.error]
    for task in pending:
        if task.read_outcome():
            task.path.unlink()
    backend, crashes = _register_ray_backend(ray) if ray and pending else ("loky", (BrokenProcessPool,))

    def run_batch(batch: list[_Task]) -> None:
        records = joblib.Parallel(workers, backend=backend, batch_size=1)(map(joblib.delayed(_Task.run), batch))
        for task, record in zip(batch, records, strict=True):
            # A cluster's worker wrote to its own disk.
            write_atomically(task.path, record)

    try:
        run_batch(pending)
    except crashes:
        # One process died and took the pool with it. Alone, each job shows whether it was the cause.
        for task in (task for task in pending if task.read_outcome() is None):
            try:
                run_batch([task])
            except crashes as error:
                write_atomically(task.path, task.encode_outcome(error=f"Its process died: {error}"))
    return _read_outcomes(tasks)


def read_outcomes(jobs: Sequence[Job], folder: str | os.PathLike) -> dict[str, Outcome]:
    """What is on disk for these jobs, by name."""
    return _read_outcomes([_Task(job, folder) for job in jobs])


def _read_outcomes(tasks: list[_Task]) -> dict[str, Outcome]:
    return {task.job.name: outcome for task in tasks if (outcome := task.read_outcome())}


class _Task:
    """A job, and the file for its outcome."""

    def __init__(self, job: Job, directory: str | os.PathLike, working_directory: Path | None = None) -> None:
        self.job, self._working_directory = job, working_directory
        self._identity = {
            "name": job.name,
            "key": compute_job_key(job.arguments),
            "function": getattr(job.function, "__qualname__", type(job.function).__qualname__),
        }
        stem = quote(job.name, safe=" =,")
        if len(stem) > _MAX_STEM_LENGTH:
            stem = stem[: _MAX_STEM_LENGTH - 64] + hashlib.sha256(stem.encode()).hexdigest()
        self.path = Path(directory).resolve() / f"{stem}.json"

    def _read_record(self) -> dict[str, Any] | None:
        with suppress(FileNotFoundError, ValueError):
            record = json.loads(self.path.read_bytes())
            if isinstance(record, dict) and {"key", "result", "error"} <= set(record):
                return record
        return None

    def check_ownership(self) -> None:
        if self.path.exists() and self._read_record() is None:
            raise FileExistsError(f"{self.path} is not a job's outcome. Move it, or rename the job {self.job.name!r}.")

    def read_outcome(self) -> Outcome | None:
        record = self._read_record()
        if record is None or any(record.get(name, value) != value for name, value in self._identity.items()):
            return None
        return Outcome(record["result"], record["error"])

    def encode_outcome(self, result: Any = None, error: str | None = None) -> str:
        return json.dumps(self._identity | {"result": result, "error": error}, default=_to_plain_value)

    def run(self) -> str:
        """Each job gets the same conditions in any process: one thread, its own arguments, the caller's directory."""
        try:
            arguments = cloudpickle.loads(cloudpickle.dumps(self.job.arguments))
            with limit_threads(), chdir(self._working_directory or Path.cwd()):
                record = self.encode_outcome(self.job.function(**arguments))
        except Exception, SystemExit:
            record = self.encode_outcome(error=traceback.format_exc())
        with suppress(OSError):
            write_atomically(self.path, record)
        return record


def _to_plain_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"A job's result cannot hold a {type(value).__name__}. Return numbers, text, arrays or dicts.")
    return value.tolist()


def _register_ray_backend(address: str) -> tuple[str, tuple[Any, ...]]:
    ray = require("ray", "ray")
    if not ray.is_initialized():
        ray.init(address=address)
    require("ray.util.joblib", "ray").register_ray()
    return "ray", (ray.exceptions.RayError,)
