"""Signals, standard streams and crashes, handled so that status 1 only ever means "no".

This is imported before the Ctrl-C handler is installed, so it imports nothing slow.
"""

import gc
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

EXIT_BAD_INPUT = 2
_EXIT_INTERNAL_ERROR = 70  # EX_SOFTWARE
_EXIT_SIGNAL_BASE = 128  # as in a shell, plus the signal's number
_EXIT_CLOSED_PIPE = _EXIT_SIGNAL_BASE + 13
# Imports and circuits allocate many objects that are never garbage, so a command collects rarely.
_GC_THRESHOLD = 500_000


class ClosedPipeExit(SystemExit):
    """The process that reads stdout, such as `head`, has exited."""


class _MessageStream(io.FileIO):
    """Standard error. Write errors are ignored, so the exit status still reports the answer."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.handle_error(error)
            return len(data)

    def handle_error(self, error: OSError) -> None:
        pass


class _ResultStream(_MessageStream):
    """Standard output. The first write error ends the command."""

    has_failed = False

    def handle_error(self, error: OSError) -> None:
        if self.has_failed:
            return
        self.has_failed = True
        if isinstance(error, BrokenPipeError):
            raise ClosedPipeExit(_EXIT_CLOSED_PIPE)
        print(f"error: cannot write to stdout: {error.strerror}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)


def _reopen_stream(
    stream: TextIO | None, descriptor: int, stream_type: type[_MessageStream]
) -> TextIO:
    """Return a text stream on `descriptor` whose write errors `stream_type` handles."""
    if stream is None:
        # Occupy the descriptor, or the next file opened would receive this stream's text.
        os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
        os.set_inheritable(descriptor, True)
    elif os.name == "nt" and stream.isatty():  # a Windows console cannot be reopened as a file
        return stream
    return io.TextIOWrapper(
        io.BufferedWriter(stream_type(descriptor, "w", closefd=False)),
        stream.encoding if stream else "utf-8",
        errors="backslashreplace",
        line_buffering=descriptor == 2
        or os.isatty(descriptor)
        or getattr(stream, "write_through", False),
    )


@contextmanager
def install_process_handlers() -> Iterator[None]:
    """Map signals, stream errors and uncaught exceptions in the block to exit statuses."""
    received_signals: list[int] = []

    def exit_on_signal(number: int, _: object) -> None:
        # Exiting through an exception removes half-written files and stops workers.
        received_signals.append(number)
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        sys.exit(_EXIT_SIGNAL_BASE + number)

    # Idle OpenBLAS threads spin for 2^n cycles. The default n costs 0.1 s at each import of NumPy.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    try:
        # A signal that is ignored, as under nohup, stays ignored.
        names = ("SIGINT", "SIGTERM", "SIGHUP")
        handled_signals = [s for s in signal.Signals if s.name in names]
        handled_signals = [s for s in handled_signals if signal.getsignal(s) != signal.SIG_IGN]
        for number in handled_signals:
            signal.signal(number, exit_on_signal)
        sys.unraisablehook = _handle_unraisable
        gc.set_threshold(_GC_THRESHOLD)
        sys.stderr = _reopen_stream(sys.stderr, 2, _MessageStream)
        sys.stdout = _reopen_stream(sys.stdout, 1, _ResultStream)
        try:
            yield
        finally:
            sys.stdout.flush()
            # Only interpreter shutdown remains, where an exception would only be printed.
            for number in handled_signals:
                signal.signal(number, signal.SIG_DFL)
            gc.freeze()  # Shutdown would otherwise search every object for cycles, several times.
    except KeyboardInterrupt:
        sys.exit(_EXIT_SIGNAL_BASE + signal.SIGINT)
    except Exception:
        # A library that is interrupted while it loads raises an error of its own.
        if received_signals:
            sys.exit(_EXIT_SIGNAL_BASE + received_signals[0])
        sys.excepthook(*sys.exc_info())
        print("error: this is a bug in circuitc", file=sys.stderr)
        sys.exit(_EXIT_INTERNAL_ERROR)


def _handle_unraisable(event: Any) -> None:
    """A signal that arrives in a finalizer cannot raise from there, so it is sent again."""
    if isinstance(event.exc_value, KeyboardInterrupt):
        import threading

        threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()
    else:
        sys.__unraisablehook__(event)
