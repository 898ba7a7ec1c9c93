"""Share the documentation of parameters between classes."""

from collections.abc import Callable


def append_parameters[T: type](source: type) -> Callable[[T], T]:
    """A class decorator that appends the `:param` lines of `source` to the class's docstring."""

    def decorate(target: T) -> T:
        _, marker, parameters = (source.__doc__ or "").partition(":param")
        own = (target.__doc__ or "").rstrip()
        target.__doc__ = own + ("\n" if marker in own else "\n\n") + marker + parameters
        return target

    return decorate
