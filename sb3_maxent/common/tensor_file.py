"""Nested dicts and lists of arrays and plain values, stored as safetensors with one JSON header. Never a pickle."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from safetensors import SafetensorError, safe_open

from sb3_maxent.common.files import open_atomically

_HEADER_KEY = "sb3_maxent"
_TENSOR = "$tensor"


def write_tree(path: str | os.PathLike, kind: str, version: int, tree: Mapping[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def pack(node: Any, name: str) -> Any:
        if isinstance(node, Mapping):
            return {key: pack(value, f"{name}/{key}") for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [pack(value, f"{name}/{index}") for index, value in enumerate(node)]
        if hasattr(node, "detach"):
            node = node.detach().cpu().numpy()
        if isinstance(node, np.ndarray):
            arrays[name[1:]] = np.asarray(node, order="C")
            return {_TENSOR: name[1:]}
        return node.item() if isinstance(node, np.generic) else node

    header = {"kind": kind, "format_version": version, **pack(tree, "")}
    header["sha256"] = _compute_checksum(header, arrays)
    with open_atomically(path) as (file,):
        _stream_safetensors(file, arrays, {_HEADER_KEY: json.dumps(header)})


def _stream_safetensors(file: IO[bytes], arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> None:
    """safetensors' `save` copies every array twice, and its `save_file` leaves a file of its own after a kill."""
    # The widest types come first, which keeps every array aligned.
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    index: dict[str, Any] = {"__metadata__": metadata}
    offset = 0
    for name, array in ordered:
        dtype = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        index[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [offset, offset := offset + array.nbytes]}
    encoded = json.dumps(index).encode()
    encoded += b" " * (-len(encoded) % 8)
    file.write(len(encoded).to_bytes(8, "little") + encoded)
    file.writelines(array.data for _, array in ordered)


def read_tree(path: str | os.PathLike, kind: str, version: int) -> dict[str, Any]:
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no {kind} file at {path}. Check the path.")
    try:
        with safe_open(path, framework="np") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            if header["kind"] != kind:
                raise ValueError(f"{path} holds a {header['kind']}, not a {kind}. Check the path.")
            check_version(path, header["format_version"], version)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        intact = header.pop("sha256") == _compute_checksum(header, arrays)
    except (SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is damaged, or is not a {kind} file ({error}). Copy or save it again.") from error
    if not intact:
        raise ValueError(f"{path} is damaged: its contents do not match its checksum. Copy or save it again.")

    def unpack(node: Any) -> Any:
        if isinstance(node, dict):
            return arrays[node[_TENSOR]] if _TENSOR in node else {key: unpack(value) for key, value in node.items()}
        return [unpack(value) for value in node] if isinstance(node, list) else node

    return unpack(header)


def check_version(path: str | os.PathLike, found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(
            f"{path} has format version {found}, from a newer sb3-maxent; this one reads up to version {newest}. "
            "Upgrade sb3-maxent."
        )


def _compute_checksum(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(f"{name}{arrays[name].dtype}{list(arrays[name].shape)}".encode())
        digest.update(arrays[name].data)
    return digest.hexdigest()
