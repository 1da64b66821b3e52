"""Makes gdb's calls of the program's functions work in the history."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

import gdb

from .connection import quietly, stub
from .points import WATCHPOINTS, stub_evaluates


def going_back() -> bool:
    """The setting's value would not show a reverse command."""
    return quietly("show exec-direction").startswith("Reverse")


def drop_copy() -> None:
    """Shows the true past again, unless the user is inside a call."""
    with contextlib.suppress(gdb.GdbError, gdb.error):
        thread = gdb.selected_thread()
        if thread and thread.is_stopped() and stub.goes_back():
            stub.ask("copy end")
            gdb.execute("maintenance flush dcache", to_string=True)


@contextlib.contextmanager
def in_copy() -> Iterator[None]:
    """Lets a script change the past's registers in order to look at something, and then drops the changes."""
    copied = stub.place() and "copy of the past" in stub.ask("copy begin")
    level = gdb.selected_frame().level()
    gdb.newest_frame().select()
    try:
        yield
    finally:
        if copied:
            drop_copy()
            quietly("maintenance flush register-cache")
        gdb.execute(f"select-frame {level}")


class Results:
    """The stub shows what a call in the past has returned, in memory that is really free, until the command is over."""

    def __init__(self) -> None:
        self.calls = 0  # under way
        self.shown = False

    def notice(self, event: gdb.InferiorCallPreEvent | gdb.InferiorCallPostEvent) -> None:
        if isinstance(event, gdb.InferiorCallPreEvent):
            self.calls += 1
            return
        self.calls -= 1
        if not conditions.evaluating:  # then the program moves on anyway
            self.shown = True
            gdb.post_event(self.drop)

    def drop(self) -> None:
        if self.shown and self.calls == 0:
            self.shown = False
            drop_copy()


class Conditions(gdb.Function):  # type: ignore[misc]
    """Evaluate a breakpoint's condition while going backwards, when gdb would refuse to call functions."""

    def __init__(self) -> None:
        super().__init__("_backstep_condition")
        self.replaced: dict[int, tuple[gdb.Breakpoint, str]] = {}
        # Whether gdb has to evaluate a breakpoint's condition itself, by number and text.
        self.on_host: dict[tuple[int, str], bool] = {}
        self.evaluating = False
        # Whether `set exec-direction` has been left in reverse, where the user had it forward.
        self.direction_changed = False

    def examine(self, point: gdb.Breakpoint) -> None:
        """It cannot wait for the resumption: a command that fails then makes gdb stop waiting for the program."""
        thread = gdb.selected_thread()
        stopped = thread and thread.is_stopped() and not self.replaced
        if stopped and point.visible and point.condition and point.locations and (point.number, point.condition) not in self.on_host:
            self.on_host[point.number, point.condition] = point.type in WATCHPOINTS or not stub_evaluates(point)

    def may_call(self, point: gdb.Breakpoint) -> bool:
        return self.on_host.get((point.number, point.condition), bool(re.search(r'\w\s*\(|"', point.condition)))

    def resumed(self, _: gdb.ContinueEvent) -> None:
        if self.replaced or results.calls:
            return
        points = [point for point in gdb.breakpoints() if point.visible and point.enabled and point.condition and not point.pending and self.may_call(point)]
        if not points or not stub.has_met() or not going_back():
            return
        for point in points:
            self.replaced[point.number] = point, point.condition
            point.condition = f"$_backstep_condition({point.number})"

    def invoke(self, number: gdb.Value) -> bool:
        self.direction_changed |= gdb.parameter("exec-direction") == "forward"
        gdb.execute("set exec-direction forward")
        self.evaluating = True
        try:
            return bool(gdb.parse_and_eval(self.replaced[int(number)][1]))
        except gdb.error as failure:
            raise gdb.GdbError(str(failure)) from None
        finally:
            self.evaluating = False
            gdb.execute("set exec-direction reverse")

    def restore(self, _: object = None) -> None:
        if self.evaluating:
            return
        while self.replaced:
            point, condition = self.replaced.popitem()[1]
            if point.is_valid():
                point.condition = condition
        if self.direction_changed:
            self.direction_changed = False
            gdb.execute("set exec-direction forward")


results, conditions = Results(), Conditions()


def install() -> None:
    gdb.events.inferior_call.connect(results.notice)
    gdb.events.before_prompt.connect(results.drop)
    gdb.events.breakpoint_created.connect(conditions.examine)
    gdb.events.breakpoint_modified.connect(conditions.examine)
    gdb.events.cont.connect(conditions.resumed)
    gdb.events.stop.connect(conditions.restore)
    gdb.events.exited.connect(conditions.restore)
