"""The client's breakpoints, with conditions, hit counts and log messages that work in both directions."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

import backstep
import gdb
from gdb.dap.breakpoint import _breakpoint_descriptor, suppress_new_breakpoint_event

from . import stack, variables
from .calls import calls
from .hits import HitCount
from .protocol import Body, import_line, say, serve
from .session import NO_LINES, session

ACCESSES = {"write": gdb.WP_WRITE, "read": gdb.WP_READ, "readWrite": gdb.WP_ACCESS}


class Point(gdb.Breakpoint):  # type: ignore[misc]
    """Decides by itself whether to stop. gdb keeps a copy of a condition only for the stub to filter hits by."""

    def __init__(self, reason: str, wanted: Body, **location: Any) -> None:
        hits = HitCount(wanted["hitCondition"]) if (wanted.get("hitCondition") or "").strip() else None
        super().__init__(**location)
        self.reason, self.wanted, self.hits = reason, wanted, hits
        self.filters = False
        try:
            self.condition = wanted.get("condition") or None  # which checks it
        except gdb.error:
            self.delete()
            raise

    def stop(self) -> bool:
        if calls.unseen:
            return False
        if not (self.hits or self.wanted.get("condition") or self.wanted.get("logMessage")):
            return True
        if self.is_wanted():
            calls.interrupt_taken = False
            return True
        return calls.interrupt_taken

    def is_wanted(self) -> bool:
        backwards = backstep.going_back()
        with suppress_new_breakpoint_event(), calls.in_condition(backwards):
            try:
                if not calls.past_interrupt(self.holds):
                    return False
            except gdb.error as failure:
                say(f"Cannot test the condition {self.wanted['condition']}: {failure}")
                self.condition = None
                return True
            if self.hits and not self.hits.count(backwards):
                return False
            if self.wanted.get("logMessage"):
                say(re.sub(r"\{(.*?)\}", interpolate, self.wanted["logMessage"]))
                return False
        return True

    def holds(self) -> bool:
        condition = self.wanted.get("condition")
        if not condition:
            return True
        if self.condition and not self.filters:
            self.filters = self.type in backstep.BREAKPOINTS and backstep.stub_evaluates(self)
            if not self.filters:
                self.condition = None  # or gdb would evaluate it a second time
        return holds_in_scope(condition) if self.type in backstep.WATCHPOINTS else bool(backstep.evaluate(condition))


def holds_in_scope(condition: str) -> bool:
    """A variable may be changed by a function that does not see the names in the condition."""
    frame = gdb.newest_frame()
    try:
        while True:
            try:
                return bool(backstep.evaluate(condition))
            except gdb.error as failure:
                frame = frame.older()
                if not frame or not str(failure).startswith("No symbol"):
                    raise
                frame.select()
    finally:
        gdb.newest_frame().select()


def interpolate(field: re.Match[str]) -> str:
    try:
        return str(calls.past_interrupt(lambda: backstep.evaluate(field[1])))
    except gdb.error as failure:
        return f"<{failure}>"


# A request replaces one group: the breakpoints of a file, or those of a kind.
groups: dict[str, list[Point]] = {}


def describe(point: Point) -> Body:
    if point.type in backstep.WATCHPOINTS:
        return {"verified": True, "id": point.number}
    body = _breakpoint_descriptor(point)
    if point.pending and session.lacks_lines:
        body["message"] = NO_LINES
    return body


def replace(group: str, wanted: list[Body] | None, create: Callable[[Body], Point]) -> Body:
    """One that is asked for again keeps its count."""
    old = [point for point in groups.get(group, ()) if point.is_valid()]
    groups[group], described = [], []
    with suppress_new_breakpoint_event():
        for point in old:
            if point.wanted not in (wanted or ()):
                point.delete()  # first, since it may hold a debug register
        for one in wanted or ():
            try:
                kept = next((point for point in old if point.is_valid() and point.wanted == one and point not in groups[group]), None)
                groups[group].append(kept or create(one))
                described.append(describe(groups[group][-1]))
            except (gdb.error, gdb.GdbError, KeyError, ValueError) as failure:
                described.append({"verified": False, "reason": "failed", "message": str(failure)})
        for point in old:
            if point.is_valid() and point not in groups[group]:
                point.delete()
    return {"breakpoints": described}


def set_in_source(**arguments: Any) -> Body:
    path = arguments["source"].get("path")
    if not path:
        return {"breakpoints": []}
    return replace("source " + path, arguments.get("breakpoints"), lambda one: Point("breakpoint", one, source=path, line=import_line(one["line"])))


def at_function(wanted: Body) -> Point:
    return Point("function breakpoint", wanted, function=wanted["name"])


def at_instruction(wanted: Body) -> Point:
    address = int(wanted["instructionReference"], 0) + (wanted.get("offset") or 0)
    return Point("instruction breakpoint", wanted, spec=f"*{address:#x}")


def on_data(wanted: Body) -> Point:
    return Point("data breakpoint", wanted, spec=wanted["dataId"], type=gdb.BP_WATCHPOINT, wp_class=ACCESSES[wanted.get("accessType") or "write"])


def set_of_kind(create: Callable[[Body], Point], /, **arguments: Any) -> Body:
    return replace(create.__name__, arguments.get("breakpoints"), create)


def pin_bytes(address: gdb.Value, count: int) -> str | None:
    return backstep.pin(address.cast(gdb.lookup_type("char").array(max(count, 1) - 1).pointer()).dereference())


def pin_variable(arguments: Body) -> str | None:
    name = arguments["name"]
    if arguments.get("variablesReference"):
        container = variables.find_container(arguments["variablesReference"])
        if container.value is not None and backstep.is_bit_field(container.value, name):
            return backstep.pin(container.value, name)
        return backstep.pin(container.find(name))
    stack.select(arguments.get("frameId"))
    try:
        return backstep.pin_expression(name)
    except gdb.error as failure:
        if "may-call-functions" not in str(failure) or variables.assigns(name):
            raise
    with calls.in_expression():  # as when it is shown in a watch
        return backstep.pin(backstep.evaluate(name))


def pin_argument(arguments: Body) -> str:
    """Returns backstep.pin's expression for what a dataBreakpointInfo request names."""
    name, count = arguments["name"], arguments.get("bytes")
    if arguments.get("asAddress"):
        if not re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|[0-9]{1,19}", name):
            raise gdb.GdbError(f"{name} is not an address: write it in decimal, or in hexadecimal after 0x")
        watched = pin_bytes(gdb.Value(int(name, 16 if "x" in name.lower() else 10)), count or 1)
    else:
        watched = pin_variable(arguments)
        if watched and count:
            watched = pin_bytes(gdb.parse_and_eval(watched).address, count)
    if watched is None:
        raise gdb.GdbError(f"{name} is not in memory")
    return watched


def data_breakpoint_info(**arguments: Any) -> Body:
    try:
        watched = pin_argument(arguments)
    except (gdb.error, gdb.GdbError) as failure:
        return {"dataId": None, "description": str(failure)}
    return {"dataId": watched, "description": arguments["name"], "accessTypes": list(ACCESSES), "canPersist": False}


def previous_change(**arguments: Any) -> None:
    """backstep's own request, for `last`. It takes dataBreakpointInfo's arguments, and answers before it moves."""
    search = backstep.Search(arguments["name"], pin_argument(arguments))

    def move() -> None:
        with suppress_new_breakpoint_event():
            backstep.go_to_change(search)

    session.travel(move)


def hit_counts() -> Iterator[HitCount]:
    return (point.hits for points in groups.values() for point in points if point.hits)


def end_going_back() -> None:
    for hits in hit_counts():
        hits.backwards = 0


def resumed(_: gdb.ContinueEvent) -> None:
    if not calls.under_way and any(hits.backwards for hits in hit_counts()) and not backstep.going_back():
        end_going_back()


def forget_positions(_: gdb.ClearObjFilesEvent) -> None:
    for hits in hit_counts():
        hits.forget_positions()


def install() -> None:
    gdb.events.cont.connect(resumed)
    gdb.events.clear_objfiles.connect(forget_positions)  # an exec starts a new history
    backstep.navigator.listeners.append(end_going_back)
    serve("setBreakpoints", set_in_source)
    for name, create in (("setFunctionBreakpoints", at_function), ("setInstructionBreakpoints", at_instruction), ("setDataBreakpoints", on_data)):
        serve(name, functools.partial(set_of_kind, create))
    serve("dataBreakpointInfo", data_breakpoint_info)
    serve("previousChange", previous_change)
