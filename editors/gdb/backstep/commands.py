"""Gives gdb the commands."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

import gdb

from .bookmarks import bookmark, delete_bookmark, goto_bookmark, info_bookmarks
from .changes import last
from .connection import quietly, stub
from .navigation import kernel_events, navigator, undo, when
from .points import forget_passes, pass_hits
from .records import before_record_stop, info_record, record_goto, record_save, start_recording


def define(name: str, run: Callable[[str], None], completer: int = gdb.COMPLETE_NONE, repeats: bool = False) -> None:
    def invoke(command: gdb.Command, argument: str, _: bool) -> None:
        if argument or not repeats:
            command.dont_repeat()
        try:
            run(argument.strip())
        except gdb.error as failure:
            raise gdb.GdbError(str(failure)) from None

    members: dict[str, Any] = {"__doc__": re.sub(r"\n    ", "\n", run.__doc__ or ""), "invoke": invoke}
    type("Command", (gdb.Command,), members)(name, gdb.COMMAND_RUNNING, completer)


def hook(name: str, call: str) -> None:
    with gdb.with_parameter("confirm", False):
        quietly(f"define {name}\nbackstep-hook {call}\nend")


def run_hook(name: str) -> None:
    """Used by backstep's hooks on gdb's commands."""
    HOOKS[name]()


HOOKS = {
    "before-monitor": navigator.before_monitor,
    "after-monitor": navigator.after_monitor,
    "before-record-stop": before_record_stop,
}
# `record` and `record full` both run `target record-full`.
RECORD_COMMANDS = {
    "target record-full": start_recording,
    "record goto": record_goto,
    "record save": record_save,
    "info record": info_record,
    "bookmark": bookmark,
    "goto-bookmark": goto_bookmark,
    "info bookmarks": info_bookmarks,
    "delete bookmark": delete_bookmark,
}


def take_over_record_commands(_: gdb.StopEvent) -> None:
    """gdb cannot have a command back, so this waits for a stub: the file does no harm in a .gdbinit."""
    if not RECORD_COMMANDS or not stub.goes_back():
        return
    hook("record hook-stop", "before-record-stop")
    while RECORD_COMMANDS:
        define(*RECORD_COMMANDS.popitem())


def install() -> None:
    define("when", when)
    define("last", last, gdb.COMPLETE_EXPRESSION, repeats=True)
    define("undo", undo, repeats=True)
    define("kernel-events", kernel_events)
    define("pass-hits", pass_hits)
    define("backstep-hook", run_hook)
    # These abbreviations would otherwise have become ambiguous.
    for short, command in (("la", "layout"), ("whe", "where"), ("und", "undisplay")):
        with contextlib.suppress(gdb.error):
            quietly(f"alias -a {short} = {command}")
    hook("hook-monitor", "before-monitor")
    hook("hookpost-monitor", "after-monitor")
    gdb.events.stop.connect(take_over_record_commands)
    gdb.events.stop.connect(navigator.stopped)
    gdb.events.breakpoint_deleted.connect(forget_passes)
    gdb.events.clear_objfiles.connect(lambda _: navigator.visited.clear())  # an exec starts a new history
