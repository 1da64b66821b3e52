"""Sets the user's breakpoints aside, and has the stub count their hits."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import gdb

from .connection import quietly, stub

WATCHPOINTS = (gdb.BP_WATCHPOINT, gdb.BP_HARDWARE_WATCHPOINT, gdb.BP_READ_WATCHPOINT, gdb.BP_ACCESS_WATCHPOINT)
BREAKPOINTS = (gdb.BP_BREAKPOINT, gdb.BP_HARDWARE_BREAKPOINT)


@contextlib.contextmanager
def without_breakpoints() -> Iterator[None]:
    points = [point for point in gdb.breakpoints() if point.enabled]
    try:
        for point in points:
            point.enabled = False
        yield
    finally:
        for point in points:
            if point.is_valid():
                with contextlib.suppress(gdb.error):
                    point.enabled = True


def pass_hits(argument: str) -> None:
    """Pass the next hits of a breakpoint, in either direction, without gdb hearing of them.
    Usage: pass-hits BREAKPOINT COUNT
    It is `ignore` for large counts. With no argument, it shows how many are left."""
    words = argument.split(maxsplit=1)
    if not words:
        gdb.write(stub.ask("ignore"))
        return
    number = int(gdb.parse_and_eval(words[0]))
    point = next((point for point in gdb.breakpoints() if point.number == number), None)
    if len(words) < 2 or point is None or point.type not in BREAKPOINTS or not point.locations:
        raise gdb.GdbError("Expected the number of a breakpoint that is not pending, and a count, as in `pass-hits 1 50000`.")
    if point.thread is not None or (point.condition and not stub_evaluates(point)):
        raise gdb.GdbError("Only gdb can tell which hits of that breakpoint count: use `ignore`.")
    passed_addresses[number] = " ".join(hex(location.address) for location in point.locations)
    gdb.write(stub.ask(f"ignore {max(int(gdb.parse_and_eval(words[1])), 0)} {passed_addresses[number]}"))


def stub_evaluates(point: gdb.Breakpoint) -> bool:
    try:
        for location in point.locations:
            scope = f"-at '{location.source[0]}':{location.source[1]}, " if location.source else ""
            quietly(f"maintenance agent-eval {scope}{point.condition}")
    except gdb.error:
        return False
    return "host" not in quietly("show breakpoint condition-evaluation")


passed_addresses: dict[int, str] = {}


def forget_passes(point: gdb.Breakpoint) -> None:
    """The stub knows a count by its addresses, where the next breakpoint must not inherit it."""
    if addresses := passed_addresses.pop(point.number, None):
        with contextlib.suppress(gdb.GdbError):
            stub.ask(f"ignore 0 {addresses}")
