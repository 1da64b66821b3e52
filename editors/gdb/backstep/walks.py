"""Takes a thread, or one activation of a function, back over its instructions, without gdb showing each stop."""

from __future__ import annotations

import bisect
import contextlib
import re
import signal
import time
from collections.abc import Callable, Iterator

import gdb

from .connection import Place, quietly, stub
from .interrupts import interrupts

PROGRESS_SECONDS = 3
# Hits in other activations, by recursion or in other threads, after which stepping is the quicker way.
MOST_STRAY_HITS = 50
# The stub tests a condition at these instructions a thousand times more slowly than at others.
TRANSFER = re.compile(r"(?:notrack |bnd )?(?:j|call|ret|loop|rep|syscall)")


class Halted(Exception):
    """The search can go no further back: the history begins here, or has a gap, or does not replay."""


def interrupted_by_user(stop: gdb.StopEvent, start: Place | None) -> bool:
    """Ctrl-C stops gdb as the program's own SIGINT does, but only that has a siginfo."""
    if getattr(stop, "stop_signal", "") != "SIGINT":
        return False
    try:
        return int(gdb.parse_and_eval("$_siginfo")["si_signo"]) != signal.SIGINT or stub.place() == start
    except gdb.error:
        return True


def run_back(command: str, start: Place | None) -> gdb.StopEvent:
    """Runs `reverse-COMMAND` from start, where the program is."""
    interrupts.check()
    stops: list[gdb.StopEvent] = []
    note = stops.append
    gdb.events.stop.connect(note)
    try:
        gdb.execute("reverse-" + command)
    finally:
        gdb.events.stop.disconnect(note)
    if not stops or interrupted_by_user(stops[-1], start):
        raise KeyboardInterrupt
    return stops[-1]


def continue_back() -> None:
    """Goes back to a breakpoint or a watchpoint, past signals."""
    stop = run_back("continue", stub.place())
    while isinstance(stop, gdb.SignalEvent):
        stop = run_back("continue", stub.place())
    if not isinstance(stop, gdb.BreakpointEvent):
        raise Halted


def real_frame(frame: gdb.Frame) -> gdb.Frame:
    while frame.type() == gdb.INLINE_FRAME:
        frame = frame.older()
    return frame


@contextlib.contextmanager
def breaking_at(conditions: dict[int, str | None]) -> Iterator[None]:
    points: list[gdb.Breakpoint] = []
    try:
        for address, condition in conditions.items():
            points.append(gdb.Breakpoint(f"*{address:#x}", internal=True))
            with contextlib.suppress(gdb.error):  # it then stops every time
                points[-1].condition = condition
        yield
    finally:
        for point in points:
            point.delete()


class ThreadWalk:
    """The selected thread's way back."""

    def __init__(self) -> None:
        self.thread = gdb.selected_thread()
        self.steps = 0
        self.told = time.monotonic()

    def step(self) -> None:
        before = stub.place()
        run_back("stepi", before)
        if stub.place() == before or gdb.selected_thread() != self.thread:
            raise Halted
        self.steps += 1
        self.show_progress()

    def show_progress(self) -> None:
        if time.monotonic() - self.told > PROGRESS_SECONDS:
            self.told, place = time.monotonic(), stub.place()
            gdb.write(f"still searching, now at {place and place.position} (Ctrl-C stops)\n", gdb.STDERR)


class FrameWalk(ThreadWalk):
    """The selected frame's way back. It passes over calls, which cannot change what the frame has in registers."""

    def __init__(self) -> None:
        super().__init__()
        self.frame = real_frame(gdb.selected_frame())
        self.pc = self.frame.pc()
        function = self.frame.function()
        self.entry = int(function.value().address) if function else None
        # Only the command knows all the pieces of a function.
        listing = quietly(f"disassemble {self.entry or self.pc:#x}")
        texts = {int(address, 16): text for address, text in re.findall(r"(?m)^(?:=>)? +(0x[0-9a-f]+).*?:\t(.*)", listing)}
        self.instructions = sorted(texts)
        self.transfers = {address for address, text in texts.items() if TRANSFER.match(text)}
        calls_itself = self.entry and re.search(rf"\tcall\w* +{self.entry:#x}\b", listing)
        self.stray_hits = MOST_STRAY_HITS if calls_itself else 0

    def runs(self) -> bool:
        return gdb.selected_thread() == self.thread and real_frame(gdb.newest_frame()) == self.frame

    def at_entry(self) -> bool:
        return self.runs() and self.frame.pc() == self.entry

    def step_over(self) -> None:
        if self.runs():
            self.pc = self.frame.pc()
            self.step()
        while not self.runs() and self.interrupted():
            self.step()
        if not self.runs():
            self.return_to_call()

    def interrupted(self) -> bool:
        """Tells whether a signal's handler runs on top of the frame, which then has made no call."""
        newer = self.frame.is_valid() and self.frame.newer()
        return bool(newer and newer.type() == gdb.SIGTRAMP_FRAME)

    def return_to_call(self) -> None:
        after = self.frame.pc() if self.frame.is_valid() else self.pc  # they differ after an exception
        call = self.instructions[bisect.bisect_left(self.instructions, after) - 1]
        with breaking_at({call: None}):
            while not self.runs():
                continue_back()

    def worth_running(self) -> bool:
        """Tells whether the steps so far have cost as much as a breakpoint on every instruction would."""
        return self.steps > len(self.instructions) / 4 and self.stray_hits < MOST_STRAY_HITS and self.entry is not None

    def run_until(self, condition: Callable[[int], str | None], found: Callable[[], bool]) -> None:
        """Goes back at full speed, to the entry or until found, which the condition for each address must allow for."""
        conditions = {address: condition(address) for address in self.instructions if address not in self.transfers}
        with breaking_at({**conditions, self.entry or self.pc: None}):
            while not (self.runs() and (self.at_entry() or found())):
                if self.stray_hits == MOST_STRAY_HITS:
                    self.thread.switch()
                    return
                continue_back()
                self.stray_hits += not self.runs()
                self.show_progress()
        self.pass_transfers(found)

    def pass_transfers(self, found: Callable[[], bool]) -> None:
        """Goes on to the last place where found holds, among the jumps and calls that had no breakpoint."""
        if not found():
            return
        while self.runs() and found():
            gdb.execute("nexti")
        self.step_over()
