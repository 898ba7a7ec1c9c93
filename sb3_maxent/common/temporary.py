"""Changes to other objects that last for one call."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

_MONITORING_TOOL_IDS = (4, 3, 5, 2, 1, 0)
_TOOL_NAME = "sb3_maxent"
_cleanups: dict[Callable[[], None], FrameType] = {}


@contextmanager
def override_attributes(target: Any, **values: Any) -> Iterator[None]:
    """Set attributes of `target`, and restore their previous values on exit."""
    previous = {name: getattr(target, name) for name in values}
    try:
        vars(target).update(values)
        yield
    finally:
        vars(target).update(previous)


def register_unwind_cleanup(frame: FrameType, cleanup: Callable[[], None]) -> None:
    """Call `cleanup` if an exception leaves `frame`: a `finally` clause for a caller that has none (PEP 669)."""
    if _find_tool_id(_TOOL_NAME) is None:
        if (tool_id := _find_tool_id(None)) is None:
            raise RuntimeError("All sys.monitoring tool ids are in use. Run without one of the profilers or debuggers.")
        sys.monitoring.use_tool_id(tool_id, _TOOL_NAME)
        sys.monitoring.register_callback(tool_id, sys.monitoring.events.PY_UNWIND, _on_unwind)
        sys.monitoring.set_events(tool_id, sys.monitoring.events.PY_UNWIND)
    _cleanups[cleanup] = frame


def cancel_unwind_cleanup(cleanup: Callable[[], None]) -> None:
    _cleanups.pop(cleanup, None)
    if not _cleanups and (tool_id := _find_tool_id(_TOOL_NAME)) is not None:
        sys.monitoring.free_tool_id(tool_id)


def _find_tool_id(name: str | None) -> int | None:
    return next((tool_id for tool_id in _MONITORING_TOOL_IDS if sys.monitoring.get_tool(tool_id) == name), None)


def _on_unwind(code: CodeType, offset: int, error: BaseException) -> None:
    unwinding = sys._getframe(1)
    for cleanup in [cleanup for cleanup, frame in list(_cleanups.items()) if frame is unwinding]:
        cancel_unwind_cleanup(cleanup)
        cleanup()
