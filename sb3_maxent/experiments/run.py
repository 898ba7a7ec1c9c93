"""An algorithm's link to its run directory: starting, resuming and logging."""

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from stable_baselines3.common.logger import CSVOutputFormat, Logger, make_output_format

from sb3_maxent.common.envs import describe_env
from sb3_maxent.common.migrations import migrate_demonstrations
from sb3_maxent.data.saving import save_demonstrations
from sb3_maxent.data.types import Trajectory, compute_fingerprint
from sb3_maxent.experiments.run_directory import AGENT, CHECKPOINTS, DEMONSTRATIONS, LOGS, REWARD, RunDirectory
from sb3_maxent.integrations.sb3 import use_logger


class Run:
    """Validates at construction, and writes nothing until `open`."""

    def __init__(
        self,
        path: str | os.PathLike,
        env: Any,
        demos: list[Trajectory],
        settings: dict[str, Any],
        *,
        resume: bool,
        overwrite: bool,
    ) -> None:
        if resume and overwrite:
            raise ValueError("Resuming and overwriting exclude each other. Ask for one.")
        self.directory, self._demos = RunDirectory(path), demos
        self.record = {**settings, "env": describe_env(env), "demonstrations": compute_fingerprint(demos)}
        self.directory.check_unlocked()
        self._known_record = self.directory.read_record_bytes()
        self.resumed, self._must_clear = resume and self._known_record is not None, overwrite
        if self._known_record is None:
            self.directory.check_ownership([REWARD, AGENT, DEMONSTRATIONS, CHECKPOINTS, LOGS])
            return
        recorded = self.directory.load_record()
        if resume:
            self._check_same_run(recorded)
            self.record = recorded
        elif not overwrite:
            raise FileExistsError(
                f"{path} already holds a run. Continue it with --resume (resume=True), replace it with --overwrite "
                "(overwrite=True), or choose another directory."
            )

    def _check_same_run(self, recorded: dict[str, Any]) -> None:
        demos = migrate_demonstrations(self._demos, recorded["demonstrations"], compute_fingerprint)
        if demos is not self._demos:
            self.record["demonstrations"] = compute_fingerprint(demos)
        for name in ("method", "env", "demonstrations"):
            if recorded[name] != self.record[name]:
                raise ValueError(
                    f"The run in {self.directory.path} cannot be resumed with other {name}: it has {recorded[name]}, "
                    f"and this is {self.record[name]}. Use the same, or start a new run in another directory."
                )

    @contextmanager
    def open(self, agent: Any, first_step: int, last_step: int) -> Iterator[None]:
        """Lock the directory, record the run, and send the logs of `agent` there."""
        directory = self.directory
        with directory.lock():
            if directory.read_record_bytes() != self._known_record:
                raise FileExistsError(
                    f"Another run has written to {directory.path} since this one was constructed. Construct it again "
                    "with resume=True or overwrite=True, or choose another directory."
                )
            checkpoint_files = directory.list_checkpoint_files(range(first_step, last_step + 1))
            directory.check_ownership([REWARD, AGENT, DEMONSTRATIONS, *checkpoint_files])
            try:
                directory.remove_partials()
                if self._must_clear:
                    directory.remove(directory.files)
                    self._must_clear = False
                directory.record = self.record | {"steps": last_step}
                # One CSV file for each start, since SB3 would truncate an earlier one.
                names = (f"{LOGS}/progress{f'-{number}' if number > 1 else ''}.csv" for number in count(1))
                csv_name = next(name for name in names if not (directory.path / name).exists())
                directory.register([DEMONSTRATIONS, csv_name])
                if not (directory.path / DEMONSTRATIONS).exists():
                    save_demonstrations(self._demos, directory.path / DEMONSTRATIONS)
                with self._log(agent, csv_name):
                    yield
                directory.write_record()
            finally:
                self._known_record = directory.read_record_bytes()

    @contextmanager
    def _log(self, agent: Any, csv_name: str) -> Iterator[None]:
        logs = self.directory.path / LOGS
        logs.mkdir(exist_ok=True)
        existing = set(logs.iterdir())
        outputs: list[Any] = [CSVOutputFormat(str(self.directory.path / csv_name))]
        formats = {"tensorboard": importlib.util.find_spec("tensorboard"), "stdout": agent.verbose}
        outputs += [make_output_format(name, str(logs)) for name, is_enabled in formats.items() if is_enabled]
        # TensorBoard chooses its file's name, so the record gains it with the next write.
        self.directory.files.update(f"{LOGS}/{path.name}" for path in set(logs.glob("events.out.*")) - existing)
        logger = Logger(str(logs), outputs)
        try:
            with use_logger(agent, logger):
                yield
            logger.record("time/total_timesteps", agent.num_timesteps)
            logger.dump(agent.num_timesteps)
        finally:
            logger.close()
