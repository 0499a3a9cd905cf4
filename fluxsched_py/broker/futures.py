"""Read the answers of ranks, inside the callbacks of futures that were given a timeout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

TIMEOUT = 15.0

T = TypeVar("T")


def result(future: Any, get: Callable[[], T]) -> T:
    """Return a future's only answer, as `get` reads it, and let go of the future."""
    try:
        _insist_on_answer(future)
        return get()
    finally:
        _release(future)


def next_of(stream: Any) -> Any:
    """Return a streaming future's next answer. After an error, let go of the future."""
    try:
        _insist_on_answer(stream)
        answer = stream.get()
    except OSError:
        _release(stream)
        raise
    stream.reset()
    return answer


def _insist_on_answer(future: Any) -> None:
    if not future.is_ready():
        raise TimeoutError(f"no answer in {TIMEOUT:g} s")


def _release(future: Any) -> None:
    future.stop()
    future.cb_handle = None  # it refers to the future, and would keep the answer alive
