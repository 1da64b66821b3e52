"""The command `last`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import gdb

from .connection import stub
from .expressions import pin_expression, shown, without_effects
from .interrupts import interrupts
from .navigation import navigator, show_place
from .optimized import (
    follow_in_frame,
    follow_register,
    locals_in,
    needs_steps,
    with_pinned_locals,
)
from .points import without_breakpoints
from .walks import Halted, run_back


class Search(NamedTuple):
    name: str
    watched: str
    # Whether the value has no one address, and so is followed by steps.
    by_steps: bool = False


searches: list[Search] = []


def search_for(expression: str) -> Search:
    pinned = pin_expression(expression)
    with without_effects():
        if needs_steps(expression, has_address=pinned is not None):
            return Search(expression, expression, by_steps=True)
        return Search(expression, pinned or with_pinned_locals(expression))


def is_at_writer() -> bool:
    """Tells whether the stub has gone to another process's store, where gdb's watchpoint means nothing."""
    return "at the writer" in stub.ask("when briefly")


def watch(search: Search) -> str:
    """Goes back until the value changes, past signals, and returns what it has found."""
    after = shown(search.watched)
    watchpoint = gdb.Breakpoint(search.watched, gdb.BP_WATCHPOINT, gdb.WP_WRITE, internal=True)
    try:
        while isinstance(run_back("continue", stub.place()), gdb.SignalEvent):
            pass
        if not watchpoint.is_valid() or watchpoint.hit_count == 0:
            if is_at_writer():
                return f"This process is about to make {search.name} {after}, and has that memory under another name."
            raise Halted
    finally:
        if watchpoint.is_valid():
            watchpoint.delete()
    before = shown(search.watched)
    if before.startswith("<error"):
        return f"{search.name} is about to become {after}. Until then it is unavailable."
    return f"{search.name} is about to change from {before} to {after}."


def follow(search: Search) -> str:
    if not search.by_steps:
        return watch(search)
    if locals_in(search.watched) or gdb.selected_frame().level() > 0:
        return follow_in_frame(search.name, search.watched)
    return follow_register(search.name, search.watched)


def explain_halt(search: Search, after: str) -> str:
    """Says that nothing has changed only if the search has covered all the history, and the value was the same then."""
    edges = dict(re.findall(r"(?m)^(begin|current) +(\S+)", stub.ask("history")))
    if edges["begin"] != edges["current"]:
        raise gdb.GdbError(f"The search stopped at {edges['current']}, short of the history's beginning, so an earlier change of {search.name} may have been missed.")
    first = after if search.by_steps else shown(search.watched)
    if first != after or first.startswith("<error"):
        return f"No store to {search.name} was found, but the history begins with it as {first}: its memory was mapped since, or written from outside."
    return f"No earlier change of {search.name} is in the history, so the program has not moved."


@contextlib.contextmanager
def searching() -> Iterator[None]:
    with contextlib.ExitStack() as modes:
        modes.enter_context(without_breakpoints())
        for name, value in (("suppress-cli-notifications", True), ("scheduler-locking", "off"), ("exec-direction", "forward")):
            modes.enter_context(gdb.with_parameter(name, value))
        modes.enter_context(gdb.with_parameter("may-call-functions", False))
        yield


def go_to_change(search: Search) -> None:
    stub.ask("history")  # which explains if there is none
    searches[:] = [search]
    after = shown(search.watched)
    thread, level = gdb.selected_thread(), gdb.selected_frame().level()
    navigator.depart()
    origin, returned = navigator.origin, False
    navigator.busy = True
    try:
        with searching(), interrupts.watched():
            outcome = follow(search)
    except Halted:
        outcome = explain_halt(search, after)
        if origin:
            stub.ask(f"goto {origin.moment}")
            returned = True
    except KeyboardInterrupt:
        raise gdb.GdbError("Interrupted, with no change found so far. `undo` goes back to the start.") from None
    finally:
        navigator.busy = False
        navigator.arrive(resumed=True, jumped=returned)
    if returned and thread.is_valid():
        gdb.execute(f"thread {thread.num}", to_string=True)
        gdb.execute(f"select-frame {level}")
    else:
        gdb.newest_frame().select()
    gdb.write(outcome + "\n")
    show_place()


def last(expression: str) -> None:
    """Go back to the previous change of a value.
    Usage: last [EXPRESSION]
    It stops just before the change, whatever breakpoints lie between. A value in memory is followed
    by its address, out of its scope too. An optimized variable is followed through registers, as far
    as the call of its function. With no expression, it follows the same value further back."""
    if expression:
        go_to_change(search_for(expression))
    elif not searches:
        raise gdb.GdbError("Expected an expression, as in `last order->customer`.")
    else:
        go_to_change(search_for(searches[0].name) if searches[0].by_steps else searches[0])
