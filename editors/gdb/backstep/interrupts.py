"""Notices a Ctrl-C that lands in an event handler, where gdb prints the exception and goes on."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterator


class Interrupts:
    """Python writes each signal's number to its wakeup descriptor, whatever becomes of the exception."""

    def __init__(self) -> None:
        self.reader: int | None = None

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        previous = signal.set_wakeup_fd(writer)
        self.reader = reader
        try:
            yield
        finally:
            self.reader = None
            signal.set_wakeup_fd(previous)
            os.close(reader)
            os.close(writer)

    def check(self) -> None:
        """Raises KeyboardInterrupt if one has come while they were watched."""
        with contextlib.suppress(BlockingIOError):
            if self.reader is not None and signal.SIGINT in os.read(self.reader, 256):
                raise KeyboardInterrupt


interrupts = Interrupts()
