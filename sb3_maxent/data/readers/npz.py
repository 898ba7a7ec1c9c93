"""npz archives, read without unpickling."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.data.readers.csv import read_spreadsheet
from sb3_maxent.data.readers.named import read_named_arrays
from sb3_maxent.data.readers.raw import ReadOptions, StepTable

PICKLE_REFUSAL = (
    "holds a pickle, and loading one can run any code. If you trust it, unpickle it yourself and pass the loaded "
    "object: load_demonstrations(pickle.load(open(path, 'rb')), env)."
)


class _Archive(Mapping[str, Any]):
    """Reads an entry when it is asked for. "observations/key" entries come back together, as a dict."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.entries = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        self._names = dict.fromkeys(entry.split("/")[0] for entry in self.entries)

    def header(self, entry: str) -> tuple[int, np.dtype]:
        with self._archive.open(f"{entry}.npy") as file:
            old = np.lib.format.read_magic(file) == (1, 0)
            shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
                file
            )
        return math.prod(shape) * dtype.itemsize, dtype

    def __getitem__(self, name: str) -> Any:
        if name not in self.entries:
            return {entry.split("/", 1)[1]: self[entry] for entry in self.entries if entry.startswith(f"{name}/")}
        if self.header(name)[1].hasobject:
            raise ValueError(f"Its entry '{name}' {PICKLE_REFUSAL} For an npz: dict(np.load(path, allow_pickle=True)).")
        with self._archive.open(f"{name}.npy") as file:
            try:
                return np.lib.format.read_array(file, allow_pickle=False)
            except ValueError as error:
                raise EOFError(error) from error

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def read_zip(path: Path, options: ReadOptions) -> list[StepTable]:
    with zipfile.ZipFile(path) as file:
        names = file.namelist()
        if "policy.pth" in names:
            raise ValueError("This is a saved SB3 agent (a pickle), not demonstrations. Use `sb3-maxent record` on it.")
        if any(name.endswith(".pkl") for name in names):
            raise ValueError(f"It {PICKLE_REFUSAL} For a torch file, use torch.load.")
        if "xl/workbook.xml" in names:
            options.reserve_bytes(sum(entry.file_size for entry in file.infolist()))
            return read_spreadsheet(path, options)
        archive = _Archive(file)
        if not archive:
            raise ValueError("This zip archive holds no arrays. Unpack it, or save a spreadsheet as xlsx or CSV.")
        options.reserve_bytes(sum(archive.header(entry)[0] for entry in archive.entries))
        return read_named_arrays(archive, options, is_file=True)


def refuse_npy(path: Path, options: ReadOptions) -> list[StepTable]:
    raise ValueError(
        "This is one bare array, which is ambiguous: nothing says which columns are observations and which actions. "
        "Load it, and pass the two as arrays shaped (episodes, steps, columns): x = np.load(path); "
        "load_demonstrations((x[..., :n], x[..., n:]), env). Add state_after_action=True if each row holds the state "
        "that followed its action, and cut off any rows recorded after an episode ended. "
        "(If it holds Python objects, it is a pickle: pass the loaded object.)"
    )
