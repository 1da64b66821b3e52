"""The places in a history that a client is taken to or shown: main, the crash and the last line."""

from __future__ import annotations

import contextlib
import re
import signal
import threading
from collections.abc import Iterator
from typing import NamedTuple

import backstep
import gdb
from gdb.dap.breakpoint import suppress_new_breakpoint_event

from . import stack

CRASHES = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL", "SIGABRT", "SIGSYS")
# By default these do not end a program, or gdb does not pass them on.
HARMLESS = ("SIGCHLD", "SIGCONT", "SIGURG", "SIGWINCH", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGINT", "SIGTRAP")
MOST_LAST_LINES = 200

# Set from when the client asks for a stop until there is one. A SIGINT could be the program's own.
interruption = threading.Event()
# Set while the stub searches for a value's origin, which an interruption ends early.
search_under_way = threading.Event()


class Crash(NamedTuple):
    """A signal that ends the program."""

    position: str
    signal: str


@contextlib.contextmanager
def searching() -> Iterator[None]:
    search_under_way.set()
    try:
        yield
    finally:
        search_under_way.clear()
        interruption.clear()


def full_place() -> backstep.Place | None:
    """Returns None for a PT history too, whose positions take long to find."""
    place = backstep.stub.place()
    return place if place and not place.position.startswith("~") else None


def order(position: str) -> tuple[int, ...]:
    return tuple(int(number, 0) for number in position.split(":"))


def extent() -> dict[str, str]:
    """Returns the positions named begin, current and end."""
    return dict(re.findall(r"(?m)^(begin|current|end) +(\S+)", backstep.stub.ask("history")))


def is_beginning(place: backstep.Place) -> bool:
    positions = extent()
    return positions["begin"] == (positions["current"] if place.position.startswith("~") else place.position)


def in_past() -> bool:
    return backstep.stub.place() is not None and "(the present)" not in backstep.stub.ask("when")


def describe_recording() -> str:
    """Returns nothing for a live program."""
    with contextlib.suppress(gdb.GdbError):
        return backstep.stub.ask("recording") if backstep.stub.goes_back() else ""
    return ""


def recorded_crash() -> Crash | None:
    found = re.search(r"(?m)^end +the program was ended by (SIG\w+)", describe_recording())
    return Crash(extent()["end"], found[1]) if found else None


def is_fatal(name: str, local: bool) -> bool:
    """Tells whether a signal would end the program. Of a remote one's handlers, nothing is known."""
    if name in HARMLESS or name not in signal.Signals.__members__:
        return False
    with contextlib.suppress(OSError):
        if local:
            with open(f"/proc/{gdb.selected_inferior().pid}/status", encoding="ascii", errors="replace") as status:
                masks = re.findall(r"(?m)^Sig(?:Cgt|Ign):\s*(\w+)", status.read())
            return not any(int(mask, 16) >> (signal.Signals[name] - 1) & 1 for mask in masks)
    return name in CRASHES


def main_name() -> str:
    return gdb.selected_inferior().main_name or "main"


def main_line() -> gdb.Symtab_and_line | None:
    """Returns None if the program has no line numbers there."""
    with contextlib.suppress(gdb.error):
        return next((line for line in gdb.decode_line(main_name())[1] or () if line.symtab), None)
    return None


class Main(gdb.Breakpoint):  # type: ignore[misc]
    """Notes where main begins, and stops there once if that is wanted."""

    def __init__(self, wanted: bool) -> None:
        super().__init__(main_name(), internal=True, qualified=True)
        self.wanted = wanted
        self.reached = False
        self.position: str | None = None

    def stop(self) -> bool:
        if self.reached:
            return False
        self.reached = True
        place = full_place()
        self.position = place.position if place else None
        return self.wanted


def find_main(wanted: bool) -> Main | None:
    try:
        gdb.decode_line(main_name())
    except gdb.error:
        return None
    return Main(wanted)


def run_to(points: list[gdb.Breakpoint], command: str) -> bool:
    """Passes signals and the user's breakpoints. Returns False if the history ends first."""
    stops: list[gdb.StopEvent] = []
    note = stops.append
    gdb.events.stop.connect(note)
    try:
        with suppress_new_breakpoint_event(), backstep.without_breakpoints():
            for point in points:
                point.enabled = True
            while not stops or isinstance(stops[-1], gdb.SignalEvent):
                if interruption.is_set():
                    raise gdb.GdbError("Interrupted.")
                backstep.quietly(command)
    finally:
        gdb.events.stop.disconnect(note)
    return any(point in getattr(stops[-1], "breakpoints", ()) for point in points)


def has_left_main() -> bool:
    """Tells whether the program is exiting, with no line of its own left on the stack."""
    if not full_place() or gdb.selected_thread().ptid[1] != gdb.selected_inferior().pid:
        return False
    line = main_line()
    if not line or not stack.has_source(line.symtab.fullname()):
        return False
    exiting, frame = False, gdb.newest_frame()
    while frame:
        symtab = frame.find_sal().symtab
        if symtab and stack.has_source(symtab.fullname()):
            return False
        exiting = exiting or (frame.name() or "").endswith("_exit")
        frame = frame.older()
    return exiting


def go_to_last_line() -> bool:
    """Goes back from the end to the last line of main that ran, or else stays."""
    line = main_line()
    assert line
    block = gdb.block_for_pc(line.pc)
    while not block.superblock.is_static:
        block = block.superblock
    entries = [entry for entry in line.symtab.linetable() if block.start <= entry.pc < block.end]
    entries.sort(key=lambda entry: entry.line)
    points = [gdb.Breakpoint(f"*{entry.pc:#x}", internal=True) for entry in entries[-MOST_LAST_LINES:]]
    try:
        found = run_to(points, "reverse-continue")
    finally:
        for point in points:
            point.delete()
    if not found:
        backstep.navigator.move("goto end")
    return found
