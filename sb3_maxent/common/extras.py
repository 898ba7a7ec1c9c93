"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}, which is in the `{extra}` extra: pip install 'sb3-maxent[{extra}]' "
            f"(in a clone: pip install '.[{extra}]')."
        ) from error
