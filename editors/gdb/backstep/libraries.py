"""Lets the stub go back over many loads of libraries with one stop, where gdb would have two for each."""

from __future__ import annotations

import contextlib
import re

import gdb

from .calls import going_back
from .connection import deferring_ctrl_c, quietly, stub

ROW = re.compile(r"(?m)^(-?\d+)\S*\s.*?\b0x([0-9a-f]+)")


def library_breakpoint() -> int:
    """Returns the address at which gdb stops only to read the list of libraries, or 0 if more depends on those stops."""
    table = quietly("maintenance info breakpoints")
    if gdb.parameter("stop-on-solib-events") or "load of library" in table:
        return 0
    own = set(re.findall(r"(?m)^(-\d+)\s+shlib events", table))
    rows = ROW.findall(table)
    addresses = {address for number, address in rows if number in own}
    if len(addresses) != 1 or any(number not in own and address in addresses for number, address in rows):
        return 0
    return int(addresses.pop(), 16)


def name_library_breakpoint(_: gdb.ContinueEvent) -> None:
    """A command that Ctrl-C ended here would make gdb stop waiting for the program."""
    with deferring_ctrl_c(), contextlib.suppress(gdb.error):  # the program is running already
        if stub.has_met() and going_back():
            gdb.selected_inferior().connection.send_packet(f"QLibraryBreakpoint:{library_breakpoint():x}")
