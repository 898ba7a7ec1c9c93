"""Text tables and spreadsheets as people save them: find the header, the separator and the decimal mark."""

import csv
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sb3_maxent.common.arrays import get_leaves
from sb3_maxent.common.extras import require
from sb3_maxent.data.readers.columns import find_roles, list_used_indices
from sb3_maxent.data.readers.named import make_missing_column_error
from sb3_maxent.data.readers.raw import ReadOptions, StepTable, UnrecognizedSourceError
from sb3_maxent.data.readers.table import VECTOR_CELL, read_frame

# Among equally good ones the first wins, and only these two can stand between decimal commas.
_SEPARATORS = ";\t,| "
_HEAD_CHARACTERS = 1 << 20
_MAX_LINES_ABOVE_HEADER = 100
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?|nan|NaN|[Tt]rue|[Ff]alse|")


class _Header(NamedTuple):
    first_data_line: int
    separator: str
    names: list[Any]
    roles: dict[str, Any]


def read_csv(path: Path, options: ReadOptions) -> list[StepTable]:
    options.reserve_bytes(path.stat().st_size)
    # Stray bytes in a title or a note are harmless; in a number they fail as any other text does.
    open_text = partial(path.open, encoding="utf-8-sig", errors="replace")
    with open_text() as file:
        head = file.read(_HEAD_CHARACTERS)
    if "\0" in head:
        raise UnrecognizedSourceError("This is neither UTF-8 text nor a known format. Save a table as 'CSV UTF-8'.")
    # np.savetxt writes its header as a comment.
    lines = [line[: csv.field_size_limit()].removeprefix("# ") for line in head.split("\n")[:_MAX_LINES_ABOVE_HEADER]]
    candidates = (
        (number, separator, next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines)
        for separator in _SEPARATORS
    )
    first_line, separator, names, roles = _find_header(candidates, options)
    options.record_format("CSV table")
    pandas = require("pandas", "data")

    def parse(decimal: str) -> Any:
        with open_text() as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            warnings.simplefilter("ignore", pandas.errors.ParserWarning)
            for _ in range(first_line):
                file.readline()
            # One spare column catches rows that are longer than the header.
            frame = pandas.read_csv(
                file, sep=r"\s+" if separator == " " else separator, names=range(len(names) + 1), index_col=False,
                decimal=decimal, skip_blank_lines=False, skipinitialspace=True,
            )  # fmt: skip
        frame.index += first_line + 1
        return frame

    try:
        frame = parse(options.decimal or ".")
        numeric = list_used_indices({role: found for role, found in roles.items() if role not in ("episode", "time")})
        numeric = [
            index for index in numeric if not frame[index].dropna().head(2).astype(str).str.match(VECTOR_CELL).any()
        ]
        if commas := options.decimal is None and _has_decimal_commas(frame[numeric]):
            frame = parse(",")
    except pandas.errors.ParserError as error:
        raise ValueError(f"The rows do not fit the header ({str(error).strip()}). Save the table again.") from error
    # One odd cell leaves its whole column as text. Spell the others plainly, so that an error names the odd one.
    plain = str.maketrans({",": "." if commas or options.decimal == "," else ","})
    for index in (index for index in numeric if frame[index].dtype.kind not in "iufb"):
        frame[index] = frame[index].map(lambda cell: str(cell).translate(plain), na_action="ignore")
    if (overlong := frame.pop(len(names)).notna()).any():
        raise ValueError(
            f"Line {overlong.idxmax()} has more values than the header has names, which is ambiguous. "
            "If the numbers have decimal commas, save the table with semicolons between its columns."
        )
    if separator == " " and (gaps := frame.iloc[:, -1].isna() & frame.iloc[:, 0].notna()).any():
        _check_only_actions_are_missing(frame[gaps], roles)
    return read_frame(frame.set_axis(names, axis=1), options, row_word="line")


def _check_only_actions_are_missing(short_rows: Any, roles: dict[str, Any]) -> None:
    """With spaces between columns, a missing value shifts the later ones."""
    actions = roles.get("actions", [])
    if not actions or not short_rows.iloc[:, actions].isna().all(axis=None):
        raise ValueError(
            f"Line {short_rows.index[0]} has fewer values than the header, and spaces do not show which is missing. "
            "Write nan for a missing action, or separate the columns with commas."
        )


def read_spreadsheet(path: Path, options: ReadOptions) -> list[StepTable]:
    """Every sheet that has observations. A sheet of numbers that has none is an error."""
    require("openpyxl", "data")
    options.record_format("xlsx table")
    with path.open("rb") as file:
        sheets = require("pandas", "data").read_excel(file, sheet_name=None, header=None, engine="openpyxl")
    tables = []
    for title, sheet in sheets.items():
        rows = sheet.head(_MAX_LINES_ABOVE_HEADER).fillna("").astype(str).to_numpy().tolist()
        is_notes = (
            len(sheets) > 1
            and sheet.apply(lambda c: require("pandas", "data").to_numeric(c, errors="coerce")).count().le(2).all()
        )
        with suppress(*[UnrecognizedSourceError] if is_notes else []):
            header = _find_header(((number, "", cells) for number, cells in enumerate(rows)), options)
            frame = sheet.set_axis(sheet.index + 1).iloc[header.first_data_line :].set_axis(header.names, axis=1)
            for table in read_frame(frame.infer_objects(), options):
                table.origin = f"sheet {title}, {table.origin}".removesuffix(", ")
                tables.append(table)
    return tables


def _find_header(candidates: Iterable[tuple[int, str, list[str]]], options: ReadOptions) -> _Header:
    """Of (line number, separator, cells), the one that names the most known columns.

    If `columns` gives indices, the first line of numbers takes the header's place.
    """
    given = [
        name
        for names in (options.columns or {}).values()
        for part in get_leaves(names)
        for name in np.ravel(part).tolist()
    ]
    has_indices = bool(given) and not any(isinstance(name, str) for name in given)
    widest: list[str] = []
    found, missing = [], KeyError("obs_0")
    for number, separator, cells in candidates:
        if [cell.strip() for cell in cells[:3]] == ["r", "l", "t"]:
            raise ValueError(
                "This is an SB3 Monitor log: it holds each episode's totals, and no states or actions. "
                "Record the agent with `sb3-maxent record`."
            )
        try:
            if not has_indices:
                found.append(_Header(number + 1, separator, cells, find_roles(cells, options.columns)))
                continue
            roles = find_roles(indices := list(range(len(cells))), options.columns)
            values = [cells[index].strip() for index in list_used_indices({"": roles["observations"]})]
            if all(values) and all(map(_NUMBER.fullmatch, values)):
                return _Header(number, separator, indices, roles)
        except KeyError as error:
            if len(cells) > len(widest) and separator != " ":
                widest, missing = cells, error
    if not found:
        raise make_missing_column_error(missing, [cell[:40] for cell in widest])
    return max(found, key=lambda header: len(list_used_indices(header.roles)) - (header.separator == " ") / 2)


def _has_decimal_commas(columns: Any) -> bool:
    texts = [
        column.dropna().astype(str).str.strip() for _, column in columns.items() if column.dtype.kind not in "iufb"
    ]
    with_commas = [cells for text in texts if len(cells := text[text.str.contains(",", regex=False)])]
    if not with_commas:
        return False
    fractions = any(column.dtype.kind == "f" and (column % 1 > 0).any() for _, column in columns.items())
    points = fractions or any(text.str.contains(".", regex=False).any() for text in texts)
    if points or all(cells.str.fullmatch(_THOUSANDS).all() for cells in with_commas):
        examples = next(
            (both for cells in with_commas if len(both := cells[cells.str.contains(".", regex=False)])), with_commas[0]
        )
        raise ValueError(
            f"Line {examples.index[0]}: {examples.iloc[0]!r} is ambiguous: a comma in this file may mark decimals or "
            "thousands. Save the numbers with one decimal mark and no grouping, or pass decimal=','."
        )
    return True
