"""The frames that a client knows by number. They last until the program moves, through any call."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

import gdb
from gdb.dap import frames, scopes, varref

from .protocol import Body, in_gdb_thread, wrap

# gdb would call these whenever the program runs. gdb 16 added the last.
FORGETTERS = [frames._clear_frame_ids, scopes.clear_scopes, varref.clear_vars]
if "gdb.dap.globalvars" in sys.modules:
    FORGETTERS.append(sys.modules["gdb.dap.globalvars"].clear)

# gdb 15 does not know a frame's thread.
threads: dict[int, gdb.InferiorThread] = {}
listeners: list[Callable[[], None]] = [threads.clear]


def forget() -> None:
    for forgetter in FORGETTERS:
        forgetter(None)
    for listener in listeners:
        listener()


def select(frame_id: int | None) -> None:
    if frame_id is None:
        return
    if frame_id not in threads:
        raise gdb.GdbError("That frame is gone: the program has moved.")
    if threads[frame_id] != gdb.selected_thread():
        threads[frame_id].switch()
    frames.select_frame(frame_id)


def has_source(path: str) -> bool:
    return os.path.isfile(path)


def stack_trace(handler: Callable[..., Body], /, **arguments: Any) -> Body:
    """A frame whose source is missing gets none, so that the client shows the first that has one."""
    levels = arguments.get("levels") or 0
    found = handler(**{**arguments, "levels": levels and levels + 1})["stackFrames"]
    body: Body = {"stackFrames": found[:levels or None]}
    if len(found) == len(body["stackFrames"]):
        body["totalFrames"] = (arguments.get("startFrame") or 0) + len(found)
    in_gdb_thread(lambda: threads.update({frame["id"]: gdb.selected_thread() for frame in found}))
    for frame in found:
        if not has_source(frame.get("source", {}).get("path", "")):
            frame.pop("source", None)
            frame["line"] = 0
    return body


def install() -> None:
    for forgetter in FORGETTERS:
        gdb.events.cont.disconnect(forgetter)
    wrap("stackTrace", stack_trace)
