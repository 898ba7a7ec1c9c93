"""The methods, by their names on the command line. Importing this does not import them."""

import importlib
import inspect
from typing import Any

METHODS = {
    "maxent": "MaxEntIRL",
    "apprenticeship": "Apprenticeship",
    "max-margin": "MaxMargin",
    "structured-classification": "StructuredClassification",
    "neural": "NeuralMaxMargin",
    "relative-entropy": "RelativeEntropy",
    "guided-cost": "GuidedCost",
    "cloning": "Cloning",
}


def get_method_class(name: str) -> Any:
    if name not in METHODS:
        raise ValueError(f"There is no method {name!r}. Choose from {', '.join(METHODS)}.")
    return getattr(importlib.import_module("sb3_maxent"), METHODS[name])


def select_options(name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Those of `options` that the method `name` takes."""
    parameters = inspect.signature(get_method_class(name)).parameters
    return {option: value for option, value in options.items() if option in parameters}


def check_options(names: list[str], options: dict[str, Any]) -> None:
    if unused := options.keys() - {option for name in names for option in select_options(name, options)}:
        raise ValueError(
            f"{min(unused)} does not apply to {' or '.join(names)}. Leave it out, or choose another method."
        )
