"""Parse, dispatch, and turn the library's refusals into one line and an exit status."""

import importlib
import signal
import sys
from collections.abc import Sequence

from sb3_maxent.cli.parser import build_parser

_SIGNAL_EXIT_BASE = 128


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    try:
        # Imported only now, so that --help needs no torch.
        module, function = arguments.handler.split(":")
        return getattr(importlib.import_module(f"sb3_maxent.cli.{module}"), function)(arguments) or 0
    except KeyboardInterrupt as interrupt:
        print(f"\n{interrupt}" if interrupt.args else "\nStopped.", file=sys.stderr)
        return _SIGNAL_EXIT_BASE + getattr(interrupt, "signal_number", signal.SIGINT)
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        print(f"sb3-maxent: error: {error}", file=sys.stderr)
        return 1
