"""Asks the stub, through monitor commands."""

from __future__ import annotations

import codecs
import contextlib
import re
import signal
from collections.abc import Iterator
from typing import NamedTuple

import gdb


def quietly(command: str) -> str:
    """Returns what a command prints. It must not be one that a front end has to hear of.

    Under MI, gdb 18 captures notifications too, and the target's text as the records that would carry it.
    """
    text = gdb.execute(command, to_string=True)
    return re.sub(r'(?m)^@"(.*)"\n', lambda record: codecs.escape_decode(record[1])[0].decode(errors="replace"), text)


@contextlib.contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """gdb would abandon a monitor command, and take the rest of its reply for the answers to later packets."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Place(NamedTuple):
    """A position in a process's history, and the thread that runs there."""

    pid: int
    position: str
    tid: int
    part: int = 1
    # Whether the part runs another program than gdb has loaded.
    unloaded: bool = False

    @property
    def moment(self) -> str:
        """Is what `goto` takes from any part."""
        return self.position if self.position.startswith("~") else f"{self.part}@{self.position}"


class Stub:
    """Sends monitor commands, which gdb's own hooks then leave alone."""

    def __init__(self) -> None:
        self.command: str | None = None
        self.failure: gdb.error | None = None
        self.known: dict[int, bool] = {}
        self.selected: tuple[int, int, int] | None = None  # connection, process and thread

    def ask(self, command: str) -> str:
        """Returns what the stub prints, or raises its complaint."""
        if not isinstance(gdb.selected_inferior().connection, gdb.RemoteTargetConnection):
            raise gdb.GdbError("gdb is not connected to backstep: use `backstep debug`, or `target remote`.")
        self.command, self.failure = command, None
        try:
            # An older gdb prints the complaint and raises something vaguer, so it is caught inside the capture.
            with deferring_ctrl_c():
                text = quietly("python __import__('backstep').stub.relay()")
        finally:
            self.command = None
        if self.failure:
            raise gdb.GdbError(text.strip() or re.sub(r"^Protocol error with Rcmd: |\.$", "", str(self.failure)))
        return text.partition("gdb has not noticed")[0]

    def relay(self) -> None:
        try:
            gdb.execute(f"monitor {self.command}")
        except gdb.error as failure:
            self.failure = failure

    def goes_back(self) -> bool:
        """Tells whether this is backstep, with recording allowed. A stub that cannot go back is not asked."""
        connection = gdb.selected_inferior().connection
        if not isinstance(connection, gdb.RemoteTargetConnection):
            return False
        if connection.num not in self.known:
            self.known[connection.num] = False
            with contextlib.suppress(gdb.GdbError):
                offered = "enabled" in quietly("show remote reverse-continue-packet")
                self.known[connection.num] = offered and "record start" in self.ask("help")
        return self.known[connection.num]

    def has_met(self) -> bool:
        """Is goes_back without asking, for while the program runs."""
        connection = gdb.selected_inferior().connection
        return bool(connection and self.known.get(connection.num))

    def name_thread(self, _: gdb.ContinueEvent) -> None:
        """gdb's packet for a step back does not say which thread is to take it."""
        thread, connection = gdb.selected_thread(), gdb.selected_inferior().connection
        if thread and self.has_met() and self.selected != (connection.num, *thread.ptid[:2]):
            with contextlib.suppress(gdb.error):  # the program is running already
                connection.send_packet(f"QSelectedThread:p{thread.ptid[0]:x}.{thread.ptid[1]:x}")
                self.selected = (connection.num, thread.ptid[0], thread.ptid[1])

    def place(self) -> Place | None:
        """Returns None without a history. It is asked at every stop, so it must not read a PT history."""
        try:
            found = self.goes_back() and re.search(r"position (\S+), thread (\d+)(?:.*moment (\d+)@)?", self.ask("when briefly"))
        except gdb.GdbError:
            return None
        if not found:
            return None
        return Place(gdb.selected_inferior().pid, found[1], int(found[2]), int(found[3] or 1), "yet to load" in found.string)


stub = Stub()
