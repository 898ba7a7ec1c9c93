"""Data set directories built on Arrow: Minari's, imitation's (Hugging Face `datasets`), and LeRobot's."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import take
from sb3_maxent.common.extras import require
from sb3_maxent.data.readers.hdf5 import decode_jpegs, read_hdf5
from sb3_maxent.data.readers.named import make_imitation_table
from sb3_maxent.data.readers.raw import ReadOptions, StepTable

_BYTES_PER_VALUE = 8


def read_parquet(path: Path, options: ReadOptions, columns: list[str] | None = None) -> Any:
    with require("pyarrow.parquet", "data").ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
        options.reserve_bytes(
            sum(max(chunk.num_values * _BYTES_PER_VALUE, chunk.total_uncompressed_size) for chunk in chunks)
        )
        return file.read(columns)


def _read_ipc(path: Path, options: ReadOptions, *, stream: bool) -> Any:
    ipc = require("pyarrow.ipc", "data")
    options.reserve_bytes(path.stat().st_size)
    return (ipc.open_stream if stream else ipc.open_file)(path.read_bytes()).read_all()


def _convert_column(column: Any, options: ReadOptions) -> Any:
    """Nested lists become axes, and a struct a dict."""
    arrow = require("pyarrow", "data")
    column = column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column
    column = getattr(column, "storage", column)
    if arrow.types.is_struct(column.type):
        return {
            field.name: _convert_column(values, options)
            for field, values in zip(column.type, column.flatten(), strict=True)
        }
    if arrow.types.is_binary(column.type):
        return decode_jpegs(column.to_pylist(), options)
    if not arrow.types.is_nested(column.type):
        return column.to_numpy(zero_copy_only=False)
    if len(column.value_lengths().unique()) > 1:
        raise ValueError("A column's rows differ in length. Give every step the same number of values.")
    values = _convert_column(column.flatten(), options)
    return values.reshape(len(column), -1, *values.shape[1:])


def read_imitation_directory(directory: Path, options: ReadOptions) -> list[StepTable]:
    options.record_format("imitation dataset")
    episodes = []
    for entry in json.loads((directory / "state.json").read_bytes())["_data_files"]:
        table = _read_ipc(directory / Path(entry["filename"]).name, options, stream=True)
        episodes += [
            make_imitation_table(
                _convert_column(seen.values, options), _convert_column(acts.values, options), terminal.as_py()
            )
            for seen, acts, terminal in zip(table["obs"], table["acts"], table["terminal"], strict=True)
        ]
    return episodes


def read_minari_directory(data: Path, options: ReadOptions) -> list[StepTable]:
    if (data / "main_data.hdf5").exists():
        return read_hdf5(data / "main_data.hdf5", options)
    options.record_format("Minari arrow")
    metadata = json.loads((data / "metadata.json").read_bytes())
    episodes = []
    for directory in sorted((path for path in data.iterdir() if path.name.isdigit()), key=lambda path: int(path.name)):
        tables = [read_parquet(path, options) for path in sorted(directory.glob("*.parquet"))]
        tables += [_read_ipc(path, options, stream=False) for path in sorted(directory.glob("*.arrow"))]
        table = require("pyarrow", "data").concat_tables(tables)
        decoded_before = options.decoded_jpegs
        observations, actions = (
            _unflatten(_convert_column(table[f"{name}s"], options), json.loads(metadata[f"{name}_space"]))
            for name in ("observation", "action")
        )
        # Every column has T+1 rows: the last row of actions and flags is padding.
        terminated, is_jpeg = table["terminations"][-2].as_py(), options.decoded_jpegs > decoded_before
        actions = take(actions, slice(-1))
        episodes.append(StepTable(observations, actions, terminated=terminated, is_episode=True, jpeg_encoded=is_jpeg))
    return episodes


def _unflatten(values: Any, space: dict[str, Any]) -> Any:
    if space["type"] == "Dict":
        return {key: _unflatten(values[key], part) for key, part in space["subspaces"].items()}
    return values.reshape(len(values), *space["shape"]) if "shape" in space else values


def read_lerobot_directory(directory: Path, options: ReadOptions) -> list[StepTable]:
    info = json.loads((directory / "meta" / "info.json").read_bytes())
    options.record_format(f"LeRobot {info.get('codebase_version', '')}".strip())
    files = sorted((directory / "data").rglob("*.parquet"))
    if not files:
        return []
    schema = require("pyarrow.parquet", "data").read_schema(files[0])
    cameras = [name for name in schema.names if name.startswith("observation.image")]
    keys = [name for name in schema.names if name.startswith("observation.") and name not in cameras]
    if not keys:
        raise ValueError("This LeRobot data set has no state column such as observation.state. Video is not read.")
    flags = [name for name in ("next.done", "next.truncated") if name in schema.names]
    names = [*keys, *flags, "action", "episode_index", "frame_index"]
    table = require("pyarrow", "data").concat_tables(read_parquet(path, options, names) for path in files)
    table = table.sort_by([("episode_index", "ascending"), ("frame_index", "ascending")])
    columns = {name: _convert_column(table[name], options) for name in names}
    cuts = np.flatnonzero(np.diff(columns["episode_index"].ravel())) + 1
    episodes = []
    for start, end in zip([0, *cuts], [*cuts, len(table)], strict=True):
        rows = take(columns, slice(start, end))
        done, truncated = (
            bool(rows[name][-1].any()) if name in flags else None for name in ("next.done", "next.truncated")
        )
        terminated = False if done is False or truncated else True if done and truncated is False else None
        episodes.append(
            StepTable(
                {key: rows[key] for key in keys} if len(keys) > 1 or options.observation_keys else rows[keys[0]],
                rows["action"],
                terminated=terminated,
                is_episode=True,
            )
        )
    return episodes
