"""gdb's `record` commands, over the stub's history."""

from __future__ import annotations

import json
import os

import gdb

from .connection import quietly, stub
from .navigation import go, navigator


def start_recording(_: str) -> None:
    """Record from here on, in backstep if that is the target, or else in gdb."""
    if stub.goes_back():
        gdb.write(navigator.move("record start"))
    else:
        start_gdbs_recorder()


def start_gdbs_recorder() -> None:
    quietly("target record")  # its old name is a command of its own, which still leads there


def before_record_stop() -> None:
    """gdb's `record stop` must stay, since nothing else ends `record btrace`. It gets an empty log to end."""
    if gdb.current_recording() is None and stub.goes_back():
        if stub.place():
            navigator.move("goto end")
            navigator.move("record stop")
        start_gdbs_recorder()


def record_goto(argument: str) -> None:
    """Go to a place in the history.
    Usage: record goto begin|end|crash|BOOKMARK|MOMENT|POSITION|TIME
    `when` shows the last three. Under `record btrace`, give the number of an instruction."""
    goal = "begin" if argument == "start" else argument
    own = gdb.current_recording()
    if own is None:
        go(f"goto {goal}")
    elif own.method != "btrace":
        raise gdb.GdbError("gdb's `record goto` has given way to backstep's: start a new gdb to use it.")
    elif goal in ("begin", "end"):
        own.goto(getattr(own, goal))
    elif 1 <= (number := int(gdb.parse_and_eval(goal))) <= len(own.instruction_history):
        own.goto(own.instruction_history[number - 1])
    else:
        raise gdb.GdbError("No such instruction.")


def save_history(path: str) -> str:
    """A stub at a local socket takes a relative name as gdb would."""
    if os.path.isabs(getattr(gdb.selected_inferior().connection, "details", None) or ""):
        path = os.path.join(os.getcwd(), os.path.expanduser(path))
    return stub.ask("save " + json.dumps(path, ensure_ascii=False).replace(" ", r"\u0020"))


def record_save(argument: str) -> None:
    """Write the history as a recording, for `backstep debug --from FILE`.
    Usage: record save FILE
    The file is on the stub's machine. It has the whole history, wherever you are in it, and the bookmarks."""
    if gdb.current_recording() is not None:
        raise gdb.GdbError("gdb's `record save` has given way to backstep's: start a new gdb to use it.")
    if not argument:
        raise gdb.GdbError("Expected the name of a file, as in `record save run.rec`.")
    gdb.write(save_history(argument.removeprefix('"').removesuffix('"')))


def info_record(_: str) -> None:
    """Show what the history covers, and the memory that it takes."""
    own = gdb.current_recording()
    if own is not None:
        gdb.write(f"Active record target: record-{own.method}\nRecording format: {own.format}.\n")
        if own.method == "btrace":
            instructions, functions = len(own.instruction_history or ()), len(own.function_call_history or ())
            gdb.write(f"Recorded {instructions} instructions in {functions} functions.\n")
            if own.replay_position:
                gdb.write(f"Replay in progress.  At instruction {own.replay_position.number}.\n")
    elif stub.place():
        gdb.write("Active record target: backstep\n" + stub.ask("history"))
    else:
        gdb.write("No recording is currently active.\n")
