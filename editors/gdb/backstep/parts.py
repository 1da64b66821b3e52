"""The commands that move among the processes of a tree."""

from __future__ import annotations

import gdb

from .connection import stub
from .navigation import navigator, show_place


def parts(_: str) -> None:
    """List the processes and programs that the history covers.
    Usage: parts
    A star marks the one that is shown. The others are running, over or to come at this time."""
    gdb.write(stub.ask("parts"))


def travel(command: str) -> None:
    """Shows what a monitor command says of its move, but for its last line, which is that of `when`."""
    lines = navigator.move(command).splitlines(keepends=True)
    gdb.write("".join(line for line in lines if not line.startswith("position ")))
    show_place()


def part(name: str) -> None:
    """Switch to another process, at the same time as now.
    Usage: part NUMBER|PID|PROGRAM
    `parts` lists them, and `undo` comes back."""
    if not name:
        raise gdb.GdbError("Expected a number that `parts` lists, a pid or a program's name, as in `part 2`.")
    travel(f"part {name}")


def sender(argument: str) -> None:
    """Go to the write or send of the bytes that this thread has last read.
    Usage: sender
    That may be in another process. `undo` comes back."""
    travel(f"sender {argument}")
