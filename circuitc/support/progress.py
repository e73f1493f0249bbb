"""Progress reporting. Nothing is displayed unless a front end sets `progress_listener`."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache

from circuitc.support.errors import is_command_line

COMPILATION_NOTE = (
    "note: compiling circuitc's numeric kernels to machine code, which can take half a minute; "
    "later runs load them from a cache"
)


class ProgressTask:
    """The progress of one task. The worker assigns the fields, and the listener polls them."""

    def __init__(self, title: str, total: int | None) -> None:
        self.title = title
        self.total = total
        self.completed = 0
        self.status_text = ""


ProgressListener = Callable[[ProgressTask], AbstractContextManager[object]]
progress_listener: ContextVar[ProgressListener] = ContextVar("listener", default=nullcontext)


@contextmanager
def start_task(title: str, total: int | None = None) -> Iterator[ProgressTask]:
    """Report a task of `total` units, or of unknown length, for the duration of the block."""
    task = ProgressTask(title, total)
    with progress_listener.get()(task):
        yield task


def track_progress[T](items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Yield `items`, and count each as one completed unit of a task."""
    with start_task(title, total) as task:
        for item in items:
            yield item
            task.completed += 1


@contextmanager
def announce_compilation() -> Iterator[None]:
    """Mark a block that compiles a kernel. A command says so on stderr, once in each process."""
    if is_command_line():
        _print_compilation_note()
    yield


@cache
def _print_compilation_note() -> None:
    print(COMPILATION_NOTE, file=sys.stderr, flush=True)
