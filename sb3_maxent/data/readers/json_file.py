"""JSON and JSON Lines, parsed into the lists and dicts that `objects.py` reads."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sb3_maxent.data.readers.raw import ReadOptions

# Python objects take several times the space of their text.
_BYTES_PER_CHARACTER = 4


def parse_json(path: Path, options: ReadOptions) -> Any:
    options.reserve_bytes(_BYTES_PER_CHARACTER * path.stat().st_size)
    options.record_format("JSON")
    text = path.read_text(encoding="utf-8-sig")
    try:
        content = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        return [json.loads(line) for line in text.split("\n") if line.strip()]
    if not isinstance(content, Mapping):
        return content
    # The "split" and "columns" layouts of pandas.
    if content.keys() >= {"columns", "data"}:
        return dict(zip(content["columns"], zip(*content["data"], strict=True), strict=False))
    return {
        key: list(value.values()) if isinstance(value, Mapping) and all(map(str.isdecimal, value)) else value
        for key, value in content.items()
    }
