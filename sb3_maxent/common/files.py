"""Writes that a crash or a full disk cannot leave half done."""

import glob
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

_PARTIAL_SUFFIX = ".partial"


@contextmanager
def open_atomically(*paths: str | os.PathLike) -> Iterator[list[IO[bytes]]]:
    """The files take their names, in order, only once all of them are on disk; until then the old ones stay."""
    targets = [Path(path) for path in paths]
    partials = [path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL_SUFFIX}") for path in targets]
    try:
        with ExitStack() as stack:
            for path in targets:
                path.parent.mkdir(parents=True, exist_ok=True)
            files: list[IO[bytes]] = [stack.enter_context(partial.open("wb")) for partial in partials]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for partial, path in zip(partials, targets, strict=True):
            partial.replace(path)
    finally:
        for partial in partials:
            partial.unlink(missing_ok=True)


def write_atomically(path: str | os.PathLike, content: bytes | str) -> None:
    with open_atomically(path) as (file,):
        file.write(content.encode() if isinstance(content, str) else content)


def remove_partials(path: Path) -> None:
    """Delete the temporary files of unfinished atomic writes to `path`."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}{_PARTIAL_SUFFIX}"):
        partial.unlink()
