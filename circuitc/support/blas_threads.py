"""Limits BLAS to one thread, where the matrices are too small to share among cores."""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any


def use_one_blas_thread() -> AbstractContextManager[Any]:
    """Return a context in which the BLAS library of numpy, which must be loaded, has one thread."""
    return _get_blas_controller().limit(limits=1)


@cache
def _get_blas_controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
