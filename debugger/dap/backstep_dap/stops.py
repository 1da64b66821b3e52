"""Says why the program has stopped, in the protocol's words."""

from __future__ import annotations

import backstep
import gdb

from . import history
from .protocol import Body

BEGINNING = {"reason": "entry", "description": "Paused at the beginning of the history"}
END = {"reason": "pause", "description": "Paused at the end of the history"}
LAST_LINE = {"reason": "pause", "description": "Paused at the program's end"}
ENTRY = {"reason": "entry"}
JUMP = {"reason": "goto"}
PAUSE = {"reason": "pause"}
STEP = {"reason": "step"}

# These can be interrupted and given again, with nothing lost.
CONTINUES = ("continue", "reverse-continue")


def is_interrupt(event: gdb.StopEvent) -> bool:
    return isinstance(event, gdb.SignalEvent) and event.stop_signal == "SIGINT"


def by_signal(name: str) -> Body:
    return {"reason": "exception" if name in history.CRASHES else "signal", "description": f"Paused on {name}", "text": name}


def before_death(name: str) -> Body:
    return {**by_signal(name), "description": f"Paused before {name} ends the program"}


def by_breakpoints(hit: list[gdb.Breakpoint]) -> Body:
    points = [point for point in hit if point.is_valid() and not isinstance(point, history.Main)]
    if not points:
        return ENTRY if any(isinstance(point, history.Main) for point in hit) else {"reason": "breakpoint"}
    reason = getattr(points[0], "reason", "breakpoint")
    if points[0].type in backstep.WATCHPOINTS:
        reason = "data breakpoint"
    elif points[0].type == gdb.BP_CATCHPOINT:
        reason = "exception"
    return {"reason": reason, "hitBreakpointIds": [point.number for point in points]}


def explain(event: gdb.StopEvent, command: str | None) -> Body:
    """The command is None if the user typed it."""
    if isinstance(event, gdb.BreakpointEvent):
        return by_breakpoints(event.breakpoints)
    if isinstance(event, gdb.SignalEvent):
        return by_signal(event.stop_signal)
    # gdb gives no reason at an end of the history, and gdb 14 none at all.
    unexplained = "reason" not in event.details if hasattr(event, "details") else command in CONTINUES
    if unexplained and (place := backstep.stub.place()):
        at_beginning = command.startswith("reverse") if command else history.is_beginning(place)
        return BEGINNING if at_beginning else END
    return STEP
