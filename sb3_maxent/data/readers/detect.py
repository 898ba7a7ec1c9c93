"""Recognise a source by its content, and hand it to its reader."""

import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from sb3_maxent.data.jpeg import has_jpeg_images
from sb3_maxent.data.readers.arrow import read_imitation_directory, read_lerobot_directory, read_minari_directory
from sb3_maxent.data.readers.csv import read_csv
from sb3_maxent.data.readers.hdf5 import read_hdf5
from sb3_maxent.data.readers.json_file import parse_json
from sb3_maxent.data.readers.npz import PICKLE_REFUSAL, read_zip, refuse_npy
from sb3_maxent.data.readers.objects import read_object
from sb3_maxent.data.readers.raw import ReadOptions, StepTable, UnrecognizedSourceError
from sb3_maxent.data.readers.records import unwrap_container
from sb3_maxent.data.readers.table import read_parquet_table

Reader = Callable[[Path, ReadOptions], list[StepTable]]
_READER_BY_MAGIC: dict[bytes, Reader] = {
    b"PK": read_zip,
    b"\x89HDF": read_hdf5,
    b"PAR1": read_parquet_table,
    b"\x93NUMPY": refuse_npy,
}
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|[\]}]q\x00|\([ld]p0\n|c[\w.]+\n\w+\n[pq]")
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\{\s*[\"}]|\[\s*([\[{\]]|-?\d+\s*[,\]]))")
_DATA_SUFFIXES = {".npz", ".npy", ".h5", ".hdf5", ".csv", ".tsv", ".parquet", ".pkl", ".pickle", ".xlsx", ".jsonl"}
_DATA_SUFFIXES |= {".ndjson", ".xls", ".pt", ".mat"}
# Files with these suffixes may as well be notes or settings.
_TEXT_SUFFIXES = {".json", ".txt", ".dat", ".log", ""}
_MIN_DIGIT_FRACTION = 0.3
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, json.JSONDecodeError, EOFError, OSError, KeyError, IndexError)


def get_partial_recording_path(path: Path) -> Path:
    """Where a recording keeps its episodes until they are merged into `path`."""
    return path.with_name(f"{path.name}.episodes")


def read_source(
    source: Any, options: ReadOptions, *, in_list: bool = False, follows_paths: bool = True
) -> list[StepTable]:
    if isinstance(source, str | os.PathLike) and follows_paths:
        return _read_path(_locate(source), options)
    if (episodes := read_object(source, options, in_list=in_list)) is not None:
        return episodes
    is_jpeg = False
    if hasattr(source, "iterate_episodes"):
        is_jpeg, source = getattr(source.storage, "jpeg_encoding", True), source.iterate_episodes()
    elif isinstance(source, Mapping):
        source = unwrap_container(source, options)
    # A d3rlpy data set.
    source = getattr(source, "episodes", source)
    if not isinstance(source, Iterable) or isinstance(source, bytes | str):
        raise UnrecognizedSourceError(
            f"Demonstrations cannot be read from a {type(source).__name__}. Pass a path, a list of Trajectory "
            "objects, or a tuple of arrays (observations, actions)."
        )
    episodes = []
    for item in source:
        try:
            episodes += read_source(item, options, in_list=True, follows_paths=follows_paths)
        except ValueError as error:
            if isinstance(item, str | os.PathLike):
                raise
            raise _add_context(error, f"Demonstration episode {len(episodes)}") from error
    for table in episodes:
        table.jpeg_encoded |= is_jpeg and has_jpeg_images(table.observations)
    return episodes


def _locate(source: str | os.PathLike) -> Path:
    path = Path(source).expanduser()
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    if path.exists():
        return path
    for other in (get_partial_recording_path(path), minari_root / path):
        if other.is_dir():
            return other
    raise FileNotFoundError(f"There is no file, directory or local Minari data set named {source}. Check the path.")


def _read_path(path: Path, options: ReadOptions) -> list[StepTable]:
    reader, target = _find_directory_reader(path) if path.is_dir() else (_read_file, path)
    if reader is None:
        return _read_directory(path, options)
    try:
        episodes = reader(target, options)
    except PermissionError:
        raise
    except (*_DAMAGE, ValueError) as error:
        if isinstance(error, _DAMAGE) or type(error).__name__ == "ArrowInvalid":
            raise ValueError(f"{path} is truncated or damaged ({error}). Copy, download or save it again.") from error
        raise _add_context(error, path) from error
    for episode in episodes:
        episode.origin = f"{path.name}, {episode.origin}".removesuffix(", ")
    return episodes


def _read_directory(directory: Path, options: ReadOptions) -> list[StepTable]:
    tables, subdirectories, suffixes = [], [], set()
    for path in sorted(directory.glob("[!.~]*"), key=_make_natural_sort_key):
        if path.is_dir() and _find_directory_reader(path)[0] is None:
            subdirectories.append(path)
        elif path.is_dir() or path.suffix.lower() in _DATA_SUFFIXES | _TEXT_SUFFIXES:
            found = _read_member(path, options)
            tables += found
            suffixes.update([path.suffix] if found and path.suffix else [])
    if not tables:
        tables = [table for path in subdirectories for table in _read_member(path, options)]
    elif nested := [file for path in subdirectories for suffix in suffixes for file in path.rglob(f"*{suffix}")]:
        raise ValueError(
            f"{directory} holds demonstrations, and so may its subdirectory {nested[0].parent}. "
            "Pass a list of the files to read."
        )
    if not tables:
        raise UnrecognizedSourceError(f"{directory} holds no demonstrations: no file there has a known format.")
    return tables


def _read_member(path: Path, options: ReadOptions) -> list[StepTable]:
    """Skips notes and settings, but no file that could be demonstrations."""
    is_optional = path.is_dir() or path.suffix.lower() in _TEXT_SUFFIXES
    try:
        return [] if is_optional and not path.stat().st_size else _read_path(path, options)
    except UnrecognizedSourceError:
        if not is_optional or (path.is_file() and _is_mostly_numbers(path)):
            raise
        return []


def _is_mostly_numbers(path: Path) -> bool:
    with path.open("rb") as file:
        head = b"".join(file.read(1 << 16).split())
    return len(re.findall(rb"\d", head)) > _MIN_DIGIT_FRACTION * len(head)


def _find_directory_reader(directory: Path) -> tuple[Reader | None, Path]:
    if (directory / "meta" / "info.json").exists():
        return read_lerobot_directory, directory
    if (directory / "state.json").exists() and (directory / "dataset_info.json").exists():
        return read_imitation_directory, directory
    for data in (directory / "data", directory):
        if (data / "metadata.json").exists() and ((data / "main_data.hdf5").exists() or (data / "0").is_dir()):
            return read_minari_directory, data
    return None, directory


def _read_file(path: Path, options: ReadOptions) -> list[StepTable]:
    with path.open("rb") as file:
        head = file.read(256)
    if not head:
        raise ValueError("The file is empty. Record or download it again.")
    if _JSON_START.match(head):
        return _read_json(path, options)
    if _PICKLE_START.match(head):
        raise ValueError(f"It {PICKLE_REFUSAL}")
    return next((read for magic, read in _READER_BY_MAGIC.items() if head.startswith(magic)), read_csv)(path, options)


def _read_json(path: Path, options: ReadOptions) -> list[StepTable]:
    return read_source(parse_json(path, options), options, follows_paths=False)


def _add_context(error: ValueError, context: Any) -> ValueError:
    return (UnrecognizedSourceError if isinstance(error, UnrecognizedSourceError) else ValueError)(
        f"{context}: {error}"
    )


def _make_natural_sort_key(path: Path) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]
