"""Gives gdb the commands."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any

import gdb

from . import calls
from .bookmarks import (
    bookmark,
    checkpoint,
    delete_bookmark,
    delete_checkpoint,
    goto_bookmark,
    info_bookmarks,
    info_checkpoints,
    restart,
)
from .changes import last
from .connection import quietly, stub
from .libraries import name_library_breakpoint
from .navigation import kernel_events, navigator, undo, when
from .origins import heap, origin
from .output import goto_output, output
from .parts import part, parts, sender
from .points import forget_passes, pass_hits
from .records import (
    before_record_stop,
    info_record,
    record_goto,
    record_save,
    start_recording,
)


def define(name: str, run: Callable[[str], None], completer: int = gdb.COMPLETE_NONE, repeats: bool = False) -> None:
    def invoke(command: gdb.Command, argument: str, _: bool) -> None:
        if argument or not repeats:
            command.dont_repeat()
        try:
            run(argument.strip())
        except gdb.error as failure:
            raise gdb.GdbError(str(failure)) from None

    summaries[name] = summary(run)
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
    "checkpoint": checkpoint,
    "restart": restart,
    "info checkpoints": info_checkpoints,
    "delete checkpoint": delete_checkpoint,
    "output": output,
}
BANNER = "backstep: go back with reverse-continue, reverse-next or `last EXPR`; see also `when`, `undo` and `help backstep`.\n"
HELP = """Go back through the history that backstep keeps.
gdb's reverse-continue, reverse-next, reverse-step, reverse-finish and reverse-stepi work. So do these:

{}

`help COMMAND` says more, and `monitor help` lists the stub's own commands."""
# The first line of each command's help.
summaries: dict[str, str] = {}


def summary(run: Callable[[str], None]) -> str:
    return (run.__doc__ or "").partition("\n")[0]


def define_help() -> None:
    def backstep(_: str) -> None:
        gdb.execute("help backstep")

    listed = {**summaries, **{name: summary(run) for name, run in RECORD_COMMANDS.items()}}
    rows = (f"  {name.replace('target record-full', 'record'):18} {text}" for name, text in listed.items())
    backstep.__doc__ = HELP.format("\n".join(rows))
    define("backstep", backstep)


def take_over_record_commands(_: gdb.StopEvent) -> None:
    """gdb cannot have a command back, so this waits for a stub: the file does no harm in a .gdbinit."""
    if not RECORD_COMMANDS or not stub.goes_back():
        return
    if "backstep_dap" not in sys.modules:  # an IDE has buttons
        gdb.write(BANNER)
    hook("record hook-stop", "before-record-stop")
    while RECORD_COMMANDS:
        define(*RECORD_COMMANDS.popitem())


def install() -> None:
    define("when", when)
    define("last", last, gdb.COMPLETE_EXPRESSION, repeats=True)
    define("origin", origin, gdb.COMPLETE_EXPRESSION)
    define("heap", heap, gdb.COMPLETE_EXPRESSION)
    define("undo", undo, repeats=True)
    define("parts", parts)
    define("part", part)
    define("sender", sender)
    define("kernel-events", kernel_events)
    define("goto-output", goto_output)
    define("pass-hits", pass_hits)
    define_help()
    define("backstep-hook", run_hook)
    # These abbreviations would otherwise have become ambiguous.
    for short, command in (("he", "help"), ("la", "layout"), ("whe", "where"), ("und", "undisplay"), ("ba", "backtrace"), ("bac", "backtrace"), ("back", "backtrace")):
        with contextlib.suppress(gdb.error):
            quietly(f"alias -a {short} = {command}")
    with contextlib.suppress(gdb.error):
        quietly("alias -a goto = goto-bookmark")
    hook("hook-monitor", "before-monitor")
    hook("hookpost-monitor", "after-monitor")
    calls.install()
    gdb.events.cont.connect(stub.name_thread)
    gdb.events.cont.connect(name_library_breakpoint)
    gdb.events.stop.connect(take_over_record_commands)
    gdb.events.stop.connect(navigator.stopped)
    gdb.events.breakpoint_deleted.connect(forget_passes)
    gdb.events.clear_objfiles.connect(navigator.note_reload)
