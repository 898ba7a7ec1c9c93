"""HDF5 files: Minari, robomimic, and the flat layouts of D4RL and d3rlpy."""

import io
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import concatenate_batches, take
from sb3_maxent.common.extras import require
from sb3_maxent.data.readers.named import read_named_arrays
from sb3_maxent.data.readers.raw import ReadOptions, StepTable

_JPEG_MAGIC = b"\xff\xd8\xff"


def read_hdf5(path: Path, options: ReadOptions) -> list[StepTable]:
    h5py = require("h5py", "data")
    with h5py.File(path, "r") as file:
        options.reserve_bytes(_count_declared_bytes(file, h5py))
        if episodes := _list_numbered_groups(file, "episode_"):
            options.record_format("Minari hdf5")
            return [_read_minari(group, options) for group in episodes]
        if isinstance(file.get("data"), h5py.Group) and (demos := _list_numbered_groups(file["data"], "demo_")):
            options.record_format("robomimic")
            return [_read_robomimic(group, options) for group in demos]
        if "num_episodes" in file and "observations_0" in file:
            options.record_format("d3rlpy 2")
            return [_read_d3rlpy(file, index) for index in range(file["num_episodes"][()])]
        return read_named_arrays(file, options)


def _read_minari(group: Any, options: ReadOptions) -> StepTable:
    decoded_before = options.decoded_jpegs
    observations = _read(group["observations"], options, options.select_keys(group["observations"]))
    return StepTable(
        observations,
        _read(group["actions"], options),
        terminated=group["terminations"][-1],
        is_episode=True,
        jpeg_encoded=options.decoded_jpegs > decoded_before,
    )


def _read_d3rlpy(file: Any, index: int) -> StepTable:
    observations, actions, terminated = (
        file[f"{key}_{index}"][()] for key in ("observations", "actions", "terminated")
    )
    return StepTable(observations, actions, terminated=terminated, is_episode=True)


def _count_declared_bytes(file: Any, h5py: Any) -> int:
    sizes = []

    def measure(name: str, link: Any) -> None:
        node = None if isinstance(link, h5py.ExternalLink) else file[name]
        if node is None or (isinstance(node, h5py.Dataset) and (node.is_virtual or node.external)):
            raise ValueError(f"'{name}' points into another file, which is not followed. Copy the data into this one.")
        if isinstance(node, h5py.Dataset):
            sizes.append(math.prod(node.shape or ()) * node.dtype.itemsize)

    file.visititems_links(measure)
    return sum(sizes)


def _list_numbered_groups(group: Any, prefix: str) -> list[Any]:
    """HDF5 lists names as text: 0, 1, 10, 2."""
    names = [name for name in group if re.fullmatch(rf"{prefix}\d+", name)]
    return [group[name] for name in sorted(names, key=lambda name: int(name[len(prefix) :]))]


def _read(node: Any, options: ReadOptions, keys: Iterable[str] | None = None) -> Any:
    if hasattr(node, "keys"):
        return {key: _read(node[key], options) for key in node if keys is None or key in keys}
    array = node[()]
    is_bytes = len(array) and np.ndim(array[0]) == 1 and array[0].dtype == np.uint8
    return decode_jpegs(array, options) if is_bytes and array[0][:3].tobytes() == _JPEG_MAGIC else array


def decode_jpegs(frames: Any, options: ReadOptions) -> np.ndarray:
    """Minari stores images as JPEG."""
    images = [require("PIL.Image", "data").open(io.BytesIO(bytes(frame))) for frame in frames]
    options.decoded_jpegs += len(images)
    options.reserve_bytes(sum(image.width * image.height * len(image.getbands()) for image in images))
    return np.stack([np.asarray(image) for image in images])


def _read_robomimic(demo: Any, options: ReadOptions) -> StepTable:
    if "obs" not in demo:
        raise ValueError(
            "This robomimic file holds simulator states but no observations. "
            "Run robomimic's dataset_states_to_obs.py on it first."
        )
    keys = options.select_keys(demo["obs"])
    observations = _read(demo["obs"], options, keys)
    if "next_obs" in demo:
        observations = concatenate_batches(
            [observations, take(_read(demo["next_obs"], options, keys), slice(-1, None))]
        )
    # `dones` marks success, or the last step, or both: it cannot tell how the episode ended.
    return StepTable(observations, demo["actions"][()], is_episode=True)
