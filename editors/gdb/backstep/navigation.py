"""Jumps through the history, and the way back from them."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable

import gdb

from .connection import Place, quietly, stub
from .points import WATCHPOINTS, without_breakpoints

MOST_UNDONE = 10_000


class Navigator:
    """Keeps gdb's picture true when the stub moves unasked by gdb, and remembers the way for `undo`."""

    def __init__(self) -> None:
        self.visited: deque[Place] = deque(maxlen=MOST_UNDONE)
        # While it is busy, stops are only parts of one move. The listeners hear of the whole.
        self.busy = False
        self.listeners: list[Callable[[], None]] = []
        self.origin: Place | None = None
        self.reloaded = False

    def note_reload(self, _: gdb.ClearObjFilesEvent) -> None:
        """Follows an exec, which starts a new history unless it stands for a move to another part."""
        self.reloaded = True

    def visit(self, place: Place | None) -> None:
        last = self.visited[-1] if self.visited else None
        if not place or (last and (last.pid != place.pid or (self.reloaded and last.part == place.part))):
            self.visited.clear()
        self.reloaded = False
        if place and (not self.visited or self.visited[-1] != place):
            self.visited.append(place)

    def stopped(self, _: gdb.StopEvent) -> None:
        if stub.goes_back():
            # In history all threads move, even those that gdb believes it has held still.
            if len(gdb.selected_inferior().threads()) > 1:
                quietly("maintenance flush register-cache")
            if not self.busy:
                self.visit(stub.place())
        if print_when.value and not self.busy:
            with contextlib.suppress(gdb.GdbError):
                gdb.write(stub.ask("when"))

    def depart(self) -> None:
        self.origin = stub.place()
        # Changing a variable makes a new position, but is no move.
        if self.origin and self.visited and self.visited[-1].pid == self.origin.pid:
            self.visited.pop()
        self.visit(self.origin)

    def arrive(self, resumed: bool = False, jumped: bool = True) -> None:
        """Ends a move. With resumed, gdb has run the program in it; with jumped, gdb has not seen its last part."""
        place = stub.place()
        if place and place.unloaded:
            self.load_program()
            place = stub.place()
        self.visit(place)
        switched = bool(place and self.origin and place.part != self.origin.part)
        if switched:
            stub.ask("part")
            gdb.selected_inferior().threads()  # gdb lets go of its last thread only once it has another
        if place != self.origin or resumed:
            forget_state(place)
            if jumped and place and self.origin:
                self.stop_here(alone=not switched)
            for listener in self.listeners:
                listener()

    def load_program(self) -> None:
        """Has gdb resume the program, which the stub answers with an exec and a stop."""
        was_busy, self.busy = self.busy, True
        try:
            with without_breakpoints(), gdb.with_parameter("suppress-cli-notifications", True), gdb.with_parameter("scheduler-locking", "off"):
                quietly("with exec-direction forward -- continue")
        finally:
            self.busy = was_busy

    def stop_here(self, alone: bool) -> None:
        """Has gdb take a step that the stub skips. Only a stop renews all that gdb, its TUI and a front end know.

        Unless the step is alone, gdb also lets go of a thread that took the last one and is not here.
        """
        was_busy, self.busy = self.busy, True
        try:
            stub.ask("set skip-step on")
            with without_breakpoints(), gdb.with_parameter("suppress-cli-notifications", True):
                gdb.execute(f"with exec-direction forward -- with scheduler-locking {'on' if alone else 'off'} -- stepi")
        finally:
            self.busy = was_busy
            stub.ask("set skip-step off")

    def before_monitor(self) -> None:
        if stub.command is None:
            self.depart()

    def after_monitor(self) -> None:
        if stub.command is None:
            self.arrive()

    def move(self, command: str) -> str:
        """Runs a monitor command that may move the program, and returns what it prints."""
        self.depart()
        try:
            return stub.ask(command)
        finally:
            self.arrive()


def forget_state(place: Place | None) -> None:
    """Makes gdb read the threads, registers, memory and libraries afresh."""
    threads = gdb.selected_inferior().threads()  # which asks the stub
    current = [thread for thread in threads if place and thread.ptid[1] == place.tid]
    if threads and (current or gdb.selected_thread() not in threads):
        (current or threads)[0].switch()
    quietly("maintenance flush register-cache")
    quietly("maintenance flush dcache")
    with contextlib.suppress(gdb.error):
        gdb.execute("sharedlibrary" if gdb.parameter("auto-solib-add") else "sharedlibrary ^$")
    for point in gdb.breakpoints():
        if point.type in WATCHPOINTS and point.enabled:
            point.enabled = False  # so that it forgets its old value
            with contextlib.suppress(gdb.error):  # gdb has said why it cannot be watched here
                point.enabled = True


def show_place() -> None:
    gdb.execute("frame")
    gdb.execute("display")
    if print_when.value:
        gdb.write(stub.ask("when"))


def go(command: str) -> None:
    navigator.move(command)
    show_place()


def when(_: str) -> None:
    """Show the position in the history, its thread and its time.
    Usage: when
    `record goto POSITION` comes back here."""
    gdb.write(stub.ask("when"))


def undo(_: str) -> None:
    """Return to where the program was before the last move, in either direction.
    Usage: undo
    Repeat it to undo the moves before that."""
    if not stub.place():
        stub.ask("history")  # which explains why there is none
    navigator.depart()
    if len(navigator.visited) < 2:
        raise gdb.GdbError("There is no move to undo.")
    stub.ask(f"goto {navigator.visited[-2].moment}")
    navigator.visited.pop()
    navigator.visited.pop()
    navigator.arrive()
    show_place()


def kernel_events(argument: str) -> None:
    """List the kernel events on each side of the current position, or go to one.
    Usage: kernel-events [COUNT]
           kernel-events goto NUMBER
    backstep collects them if it is given --kernel-events."""
    if argument.startswith("goto"):
        go(f"kernel {argument}")
    else:
        gdb.write(stub.ask(f"kernel {argument}"))


class PrintWhen(gdb.Parameter):  # type: ignore[misc]
    """Its time is on the clock of the kernel events."""

    set_doc = "Set whether each stop shows its position in backstep's history."
    show_doc = "Show whether each stop shows its position in backstep's history."


navigator = Navigator()
print_when = PrintWhen("print when", gdb.COMMAND_RUNNING, gdb.PARAM_BOOLEAN)
