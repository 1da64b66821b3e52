"""Follows gdb's calls of the program's functions, which are not moves."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import backstep
import gdb
from gdb.dap.breakpoint import suppress_new_breakpoint_event

T = TypeVar("T")


class Calls:
    """A client evaluates its watch expressions after every stop, so a call in one of them must never cause a stop."""

    def __init__(self) -> None:
        self.under_way: list[contextlib.ExitStack] = []
        self.unseen = False
        self.disabling = False
        # Whether `set exec-direction` has been left in reverse by a condition.
        self.direction_changed = False
        # An interrupt that crosses a breakpoint's report lands in the next call. That hit then stands for it.
        self.interrupt_sent = False
        self.interrupt_taken = False

    def notice(self, event: gdb.InferiorCallPreEvent | gdb.InferiorCallPostEvent) -> None:
        if isinstance(event, gdb.InferiorCallPostEvent):
            self.under_way.pop().close()
            return
        self.under_way.append(contextlib.ExitStack())
        if self.disabling:
            self.under_way[-1].enter_context(suppress_new_breakpoint_event())
            self.under_way[-1].enter_context(backstep.without_breakpoints())

    @contextlib.contextmanager
    def in_expression(self) -> Iterator[None]:
        """Calls pass every breakpoint, and the client hears of no crash in one."""
        self.unseen = self.disabling = True
        try:
            yield
        finally:
            self.unseen = self.disabling = False

    @contextlib.contextmanager
    def in_condition(self, backwards: bool) -> Iterator[None]:
        """Calls work in either direction, and no other thread gets past a breakpoint meanwhile."""
        if backwards:
            self.direction_changed |= gdb.parameter("exec-direction") == "forward"
            gdb.execute("set exec-direction forward")
        self.unseen = True
        try:
            with gdb.with_parameter("scheduler-locking", "on"):
                yield
        finally:
            self.unseen = False
            if backwards:
                gdb.execute("set exec-direction reverse")

    def past_interrupt(self, evaluate: Callable[[], T]) -> T:
        """Evaluates again if an interrupt that was not meant for a call has ended one."""
        try:
            return evaluate()
        except gdb.error as failure:
            if not self.interrupt_sent or "while in a function called from GDB" not in " ".join(str(failure).split()):
                raise
        self.interrupt_sent, self.interrupt_taken = False, True
        return evaluate()

    def restore_direction(self, _: gdb.StopEvent) -> None:
        if self.direction_changed and not self.under_way:
            self.direction_changed = False
            gdb.execute("set exec-direction forward")


calls = Calls()
gdb.events.stop.connect(calls.restore_direction)
