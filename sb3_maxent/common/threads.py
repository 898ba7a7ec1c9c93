"""Keep thread pools from slowing small networks down."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def limit_blas_threads() -> AbstractContextManager[Any]:
    """NumPy's idle threads spin, and would take the cores that torch's are about to use."""
    return _get_blas_controller().limit(limits=1)


@contextmanager
def limit_threads(*, include_torch: bool = True) -> Iterator[None]:
    """Compute on one thread, then restore the caller's settings. Waking threads costs more than a small matmul."""
    before = torch.get_num_threads()
    with limit_blas_threads():
        torch.set_num_threads(1 if include_torch else before)
        try:
            yield
        finally:
            torch.set_num_threads(before)
