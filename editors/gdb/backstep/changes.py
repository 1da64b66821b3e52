"""The command `last`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import gdb

from .connection import stub
from .expressions import pin_expression
from .navigation import navigator
from .points import without_breakpoints


@contextlib.contextmanager
def only_watching(expression: str) -> Iterator[gdb.Breakpoint]:
    with without_breakpoints():
        watchpoint = gdb.Breakpoint(expression, gdb.BP_WATCHPOINT, gdb.WP_WRITE, internal=True)
        try:
            yield watchpoint
        finally:
            if watchpoint.is_valid():
                watchpoint.delete()


def search_back(watched: str) -> bool:
    """Goes back until the expression changes, past signals. Returns False if the history ends first."""
    stops: list[gdb.StopEvent] = []
    note = stops.append
    gdb.events.stop.connect(note)
    try:
        with only_watching(watched) as watchpoint, gdb.with_parameter("suppress-cli-notifications", True):
            while True:
                gdb.execute("continue" if gdb.parameter("exec-direction") == "reverse" else "reverse-continue")
                if not stops or not isinstance(stops[-1], gdb.SignalEvent):
                    return watchpoint.is_valid() and watchpoint.hit_count > 0
                if stops.pop().stop_signal == "SIGINT":
                    raise gdb.GdbError("Interrupted, with no change found so far. `undo` goes back to the start.")
    finally:
        gdb.events.stop.disconnect(note)


def shown(expression: str) -> str:
    try:
        return str(gdb.parse_and_eval(expression))
    except gdb.error as failure:
        return f"<{failure}>"


class Search(NamedTuple):
    name: str
    watched: str


searches: list[Search] = []


def go_to_change(search: Search) -> None:
    stub.ask("history")  # which explains if there is none
    searches[:] = [search]
    after = shown(search.watched)
    navigator.depart()
    origin = navigator.origin
    navigator.busy = True
    try:
        found = search_back(search.watched)
        if not found and origin:
            stub.ask(f"goto {origin.position}")
    finally:
        navigator.busy = False
        navigator.arrive(resumed=True)
    if found:
        gdb.write(f"{search.name} is about to change from {shown(search.watched)} to {after}.\n")
    else:
        gdb.write(f"No earlier change of {search.name} is in the history, so the program has not moved.\n")
    gdb.execute("frame")


def last(expression: str) -> None:
    """Go back to the previous change of a value.
    Usage: last [EXPRESSION]
    It stops just before the store, whatever breakpoints lie between. A value in memory is followed
    by its address, out of its scope too. With no expression, it follows the same value further back."""
    if expression:
        go_to_change(Search(expression, pin_expression(expression) or expression))
    elif searches:
        go_to_change(searches[0])
    else:
        raise gdb.GdbError("Expected an expression, as in `last order->customer`.")
