"""backstep's own requests for where a value came from, and for what the program has printed. Neither moves the program."""

from __future__ import annotations

from typing import Any

import backstep
import gdb

from . import history, stack, variables
from .breakpoints import pin_variable
from .protocol import Body, one_line, serve


def origin(**arguments: Any) -> Body:
    """Takes dataBreakpointInfo's arguments, or no name for the crash."""
    name = one_line(arguments.get("name") or "")
    reference = arguments.get("variablesReference")
    container = variables.find_container(reference) if reference else None
    stack.select(container.frame_id if isinstance(container, variables.Scope) else arguments.get("frameId"))
    pinned = pin_variable(arguments) if name else None
    if container and not pinned and not isinstance(container, variables.Scope):
        raise gdb.GdbError(f"{name} is not in memory: ask about the variable that it is part of.")
    with history.searching():
        return backstep.explanation(pinned or name, name, history.interruption.is_set)


class Output:
    """Keeps the lines for as long as the history is the same, since finding them replays it."""

    def __init__(self) -> None:
        self.extent: tuple[str, ...] | None = None
        self.lines: list[Body] = []

    def list(self, **_: Any) -> Body:
        if not history.full_place():
            return {"lines": []}
        ends = history.extent()
        extent = () if history.describe_recording() else (ends["begin"], ends["end"])
        if extent != self.extent:
            self.lines, self.extent = backstep.output_lines(), extent
        return {"lines": self.lines}


def install() -> None:
    serve("origin", origin)
    serve("output", Output().list)
