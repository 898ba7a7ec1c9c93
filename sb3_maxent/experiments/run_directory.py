"""A run directory: its lock, its record, and checkpoints that survive a kill or a full disk at any moment.

The record lists each file before that file is written, and only listed files are ever replaced or deleted.

A checkpoint is written whole under `checkpoints/STEPS/`. Renaming its reward to `reward.safetensors` commits it,
since that file's `steps` names the checkpoint to resume from. Older ones are deleted only after that.
"""

import json
import os
import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sb3_maxent.common.files import open_atomically, remove_partials, write_atomically
from sb3_maxent.common.migrations import migrate_run_record
from sb3_maxent.common.tensor_file import check_version, read_tree
from sb3_maxent.rewards.serialization import FORMAT_VERSION

RECORD_VERSION = 1
REWARD, AGENT, RECORD, DEMONSTRATIONS = "reward.safetensors", "agent.zip", "run.json", "demonstrations.npz"
CALLBACK_STATE, AGENT_STATE = "callback.safetensors", "agent_state.safetensors"
CHECKPOINTS, LOGS = "checkpoints", "logs"
_CHECKPOINT_FILES = (REWARD, CALLBACK_STATE, AGENT, AGENT_STATE)
_LOCK = ".sb3-maxent.lock"
_PACKAGES = ("sb3-maxent", "stable-baselines3", "gymnasium", "torch", "numpy")


class RunDirectory:
    """`record` is the content of run.json, and `files` its list of paths relative to `path`."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).absolute()
        if self.path.is_file():
            raise FileExistsError(f"{path} is a file, and a run needs a directory. Choose another path.")
        self.record: dict[str, Any] = {}
        self.files: set[str] = set()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other processes. The operating system releases the lock if this one is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            acquired = FileLock(self.path / _LOCK, timeout=0).acquire()
        except Timeout:
            raise FileExistsError(
                f"{self.path} is locked: another process is training there. Wait for it, or choose another directory."
            ) from None
        with acquired:
            yield

    def check_unlocked(self) -> None:
        if os.access(self.path / _LOCK, os.W_OK):
            with self.lock():
                pass

    def read_record_bytes(self) -> bytes | None:
        return (self.path / RECORD).read_bytes() if (self.path / RECORD).exists() else None

    def load_record(self) -> dict[str, Any]:
        path, content = self.path / RECORD, self.read_record_bytes()
        if content is None:
            raise FileNotFoundError(f"{self.path} is not a run directory: it has no {RECORD}. Check the path.")
        try:
            record = json.loads(content)
            check_version(path, record["format_version"], RECORD_VERSION)
            self.record = migrate_run_record(record, self.path)
            self.files = set(self.record["files"])
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise ValueError(
                f"{path} is damaged, or sb3-maxent did not write it ({error}). Restore it, or choose another directory."
            ) from error
        if outside := [name for name in self.files if Path(name).anchor or ".." in Path(name).parts]:
            raise ValueError(f"{path} lists {outside[0]}, which is outside the run directory. Restore the record.")
        return self.record

    def write_record(self) -> None:
        versions = {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}}
        content = self.record | {"files": sorted(self.files), "format_version": RECORD_VERSION, "versions": versions}
        write_atomically(self.path / RECORD, json.dumps(content, indent=2, default=repr))

    def check_ownership(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.files and os.path.lexists(self.path / name):
                raise FileExistsError(
                    f"{self.path} has its own {name}, which no run recorded there wrote, and which this run would "
                    "replace. Move it, or choose another directory."
                )

    def list_checkpoint_files(self, steps: range) -> list[str]:
        """The existing files that a checkpoint at any of `steps` would replace."""
        directories = [path.name for path in self.path.glob(f"{CHECKPOINTS}/*") if path.name.isdecimal()]
        return [f"{CHECKPOINTS}/{n}/{name}" for n in directories if int(n) in steps for name in _CHECKPOINT_FILES]

    def register(self, names: list[str]) -> None:
        """List `names` in the record. Call this before writing them."""
        self.check_ownership(names)
        self.files.update(names)
        self.write_record()

    def remove(self, names: Iterable[str]) -> None:
        # The committed reward goes first, so that it never names a deleted checkpoint.
        for name in sorted(names, key=lambda name: name != REWARD):
            remove_partials(self.path / name)
            (self.path / name).unlink(missing_ok=True)
            self.files.discard(name)
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):
                    (self.path / parent).rmdir()

    def remove_partials(self) -> None:
        """Delete what a killed process left of unfinished writes."""
        for name in (RECORD, *self.files):
            remove_partials(self.path / name)

    def find_checkpoint(self) -> Path | None:
        """The directory of the last complete checkpoint."""
        if REWARD not in self.files or not (self.path / REWARD).exists():
            return None
        return self.path / CHECKPOINTS / str(read_tree(self.path / REWARD, "reward", FORMAT_VERSION)["steps"])

    def commit(self, steps: int, write: Callable[[Path], None]) -> None:
        """:param write: fills a directory with the checkpoint's files"""
        directory = self.path / CHECKPOINTS / str(steps)
        self.register([AGENT, REWARD, *(f"{CHECKPOINTS}/{steps}/{name}" for name in _CHECKPOINT_FILES)])
        try:
            write(directory)
            with open_atomically(self.path / AGENT, self.path / REWARD) as files:
                for file, name in zip(files, (AGENT, REWARD), strict=True):
                    file.write((directory / name).read_bytes())
        finally:
            last = self.find_checkpoint()
            checkpoint_files = [name for name in self.files if name.startswith(f"{CHECKPOINTS}/")]
            self.remove(name for name in checkpoint_files if (self.path / name).parent != last)
