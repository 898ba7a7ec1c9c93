"""Tables with one row a step: a DataFrame, a Parquet file, or what the text and spreadsheet readers have parsed."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.common.arrays import to_numpy
from sb3_maxent.common.extras import require
from sb3_maxent.data.readers.arrow import read_parquet
from sb3_maxent.data.readers.columns import VECTOR_ROLES, find_roles, list_used_indices
from sb3_maxent.data.readers.named import group_rows, make_missing_column_error, read_fields
from sb3_maxent.data.readers.raw import FLAG_ROLES, ReadOptions, StepTable

_TRUE, _FALSE = ["1", "1.0", "true", "t", "yes", "y"], ["0", "0.0", "false", "f", "no", "n", ""]
# A list, a tuple, or NumPy's or torch's text form of an array.
VECTOR_CELL = r"\s*(array|tensor|\[|\(.*,)"
_VECTOR_SYNTAX = re.compile(r"dtype=[\w.]+|np\.\w+|array|tensor|[\[\](),;]")


def read_parquet_table(path: Path, options: ReadOptions) -> list[StepTable]:
    options.record_format("Parquet table")
    require("pandas", "data")
    return read_frame(read_parquet(path, options).to_pandas(), options)


def read_frame(frame: Any, options: ReadOptions, *, row_word: str = "row") -> list[StepTable]:
    if any(frame.index.names):
        frame = frame.reset_index(drop=bool(set(frame.index.names) & set(frame.columns)))
    try:
        roles = find_roles(frame.columns, options.columns)
    except KeyError as error:
        raise make_missing_column_error(error, frame.columns) from None
    frame = frame[frame.iloc[:, list_used_indices(roles)].notna().any(axis=1)]
    if len(frame) > 1 and _is_unit_row(frame.iloc[0, list_used_indices({"": roles["observations"]})]):
        frame = frame.iloc[1:].infer_objects()
    if frame.empty:
        return []

    def read_column(index: int, role: str | None) -> Any:
        column = frame.iloc[:, index]
        if role in VECTOR_ROLES:
            return _parse_numbers(column, row_word)
        if role in FLAG_ROLES:
            # A column of flags that was never filled in says nothing.
            return _parse_flags(column, row_word) if column.notna().any() else None
        if role == "episode":
            return _parse_ids(column, row_word)
        if role in ("lengths", "mask"):
            return None
        try:
            return _parse_times(column, row_word) if role else _parse_numbers(column, row_word).squeeze()
        except ValueError:
            if role == "step":
                raise
            return None if role else column.astype(str).to_numpy()

    fields = read_fields(list(frame.columns), read_column, options)
    return group_rows(fields, options, lambda row: f"{row_word} {frame.index[row]}")


def _is_unit_row(cells: Any) -> bool:
    """Whether a row under the header holds units, such as "m/s", "[rad]" or "-"."""
    texts = [cell for cell in cells.dropna() if isinstance(cell, str)]
    is_number = r"\s*(array|tensor|np\.\w+)?[\[(\s]*(np\.\w+\()?[-+\u2212]?(\.?\d(?!/)|nan\b|inf)"
    return len(texts) == cells.count() > 0 and not any(re.match(is_number, text, re.IGNORECASE) for text in texts)


def _parse_numbers(column: Any, row_word: str) -> np.ndarray:
    """(rows, values): one value a row, or more where each cell holds a vector."""
    first: Any = next(iter(column.dropna().head(1)), None)
    if isinstance(first, str) and re.match(VECTOR_CELL, first):
        cells = column.map(lambda cell: _VECTOR_SYNTAX.sub(" ", str(cell)).split(), na_action="ignore")
        numbers = _parse_numbers(cells.explode(), row_word)[:, 0]
        counts = cells.map(len, na_action="ignore").fillna(1).clip(lower=1).to_numpy(int)
        rows = [None if np.isnan(row).all() else row for row in np.split(numbers, np.cumsum(counts)[:-1])]
    elif np.ndim(first):
        rows = [cell if np.ndim(cell) else None for cell in column]
    else:
        plain = column if column.dtype.kind in "biuf" else column.replace("\u2212", "-", regex=True)
        numbers = require("pandas", "data").to_numeric(plain, errors="coerce")
        unread = column[(numbers.isna() & column.notna()).to_numpy()]
        if len(unread := unread[unread.astype(str).str.casefold() != "nan"]):
            raise ValueError(
                f"{row_word.title()} {unread.index[0]}, column '{column.name}': {unread.iloc[0]!r} is not a number. "
                "Write a plain number there, or delete the row."
            )
        return numbers.to_numpy(dtype=np.float64, na_value=np.nan)[:, None]
    if (array := to_numpy(rows)) is None or array.dtype == object:
        raise ValueError(f"The lists in column '{column.name}' differ in length. Give each step as many values.")
    return array.reshape(len(column), -1)


def _parse_times(column: Any, row_word: str) -> np.ndarray:
    """Step numbers, or timestamps as seconds."""
    if column.dtype.kind not in "mM":
        try:
            return _parse_numbers(column, row_word)[:, 0]
        except ValueError as error:
            orders = [times for times in _list_time_readings(column.astype(str)) if times.notna().all()]
            if len({tuple(times.rank()) for times in orders}) != 1:
                raise ValueError(
                    f"{error} That column orders the steps, so it needs numbers or unambiguous times. To keep the "
                    "order of the rows instead, pass columns={'step': None}."
                ) from None
            column = orders[0]
    return (column - column.min()).dt.total_seconds().to_numpy()


def _list_time_readings(texts: Any) -> list[Any]:
    """ISO 8601 has one reading. Other dates have two: day first, and month first."""
    pandas = require("pandas", "data")
    if (iso := pandas.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")).notna().any():
        return [iso]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return [pandas.to_datetime(texts, dayfirst=dayfirst, utc=True, errors="coerce") for dayfirst in (False, True)]


def _parse_ids(column: Any, row_word: str) -> np.ndarray:
    if column.isna().any():
        raise ValueError(f"{row_word.title()} {column.isna().idxmax()} has no episode. Fill it in, or delete the row.")
    return (
        column.to_numpy() if column.dtype.kind in "iuf" else column.astype(str).str.strip().str.casefold().to_numpy(str)
    )


def _parse_flags(column: Any, row_word: str) -> np.ndarray:
    codes, values = require("pandas", "data").factorize(column)
    words = np.array([str(value).strip().casefold().replace(",", ".") for value in values] + [""])[codes]
    if (unknown := ~np.isin(words, _TRUE + _FALSE)).any():
        raise ValueError(
            f"{row_word.title()} {column.index[unknown.argmax()]}, column '{column.name}': "
            f"{column.iloc[unknown.argmax()]!r} is neither true nor false. Write true or false, or 1 or 0."
        )
    return np.isin(words, _TRUE)
