"""Brings all of gdb's picture up to date after a monitor command has moved through history."""

from __future__ import annotations

import contextlib
import re

import gdb

WATCHPOINTS = (gdb.BP_WATCHPOINT, gdb.BP_HARDWARE_WATCHPOINT, gdb.BP_READ_WATCHPOINT, gdb.BP_ACCESS_WATCHPOINT)


def quietly(command: str) -> str:
    return gdb.execute(command, to_string=True)


def place() -> tuple[str, int] | None:
    """Returns the position and its thread, or None without a history."""
    try:
        found = re.search(r"position (\S+), thread (\d+)", quietly("monitor when"))
    except gdb.error:
        return None
    return (found[1], int(found[2])) if found else None


class Mover:
    before: tuple[str, int] | None = None

    def note(self) -> None:
        self.before = place()

    def follow(self) -> None:
        after = place()
        if after == self.before:
            return
        with contextlib.suppress(gdb.error):  # the selected thread may not exist here
            quietly("info threads")
        threads = gdb.selected_inferior().threads()
        current = [thread for thread in threads if after and thread.ptid[1] == after[1]]
        if threads and (current or gdb.selected_thread() not in threads):
            (current or threads)[0].switch()
        quietly("maintenance flush register-cache")
        quietly("maintenance flush dcache")
        for point in gdb.breakpoints():
            if point.type in WATCHPOINTS and point.enabled:
                point.enabled = False  # so that it forgets its old value
                point.enabled = True


def forget_other_threads(_: gdb.StopEvent) -> None:
    """In history all threads move, even those that gdb believes it has held still."""
    if len(gdb.selected_inferior().threads()) > 1:
        quietly("maintenance flush register-cache")


gdb.events.stop.connect(forget_other_threads)
backstep_mover = Mover()
gdb.execute("define hook-monitor\npython backstep_mover.note()\nend")
gdb.execute("define hookpost-monitor\npython backstep_mover.follow()\nend")
