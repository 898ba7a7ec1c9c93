"""A hash of a job's arguments that is the same in every process."""

import inspect
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from joblib.hashing import NumpyHasher


def compute_job_key(arguments: dict[str, Any]) -> str:
    return _ContentHasher().hash(arguments)


class _ContentHasher(NumpyHasher):
    """`joblib.hash`, except that tensors, lambdas and local classes count by content and not by address."""

    def __init__(self) -> None:
        super().__init__()
        self._visited: set[int] = set()

    def save(self, value: Any) -> None:
        super().save(self._replace_with_content(value))

    def _replace_with_content(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return str(value.dtype), value.detach().cpu().to(torch.promote_types(value.dtype, torch.float64)).numpy()
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if not isinstance(value, FunctionType | type) or "<" not in value.__qualname__:
            return value
        if id(value) in self._visited:
            return value.__qualname__
        self._visited.add(id(value))
        if isinstance(value, type):
            members = {name: member for name, member in vars(value).items() if not inspect.isdatadescriptor(member)}
            members.pop("_abc_impl", None)
            return value.__bases__, {name: getattr(member, "__func__", member) for name, member in members.items()}
        variables = inspect.getclosurevars(value)
        return value.__code__, value.__defaults__, value.__kwdefaults__, variables.nonlocals, variables.globals
