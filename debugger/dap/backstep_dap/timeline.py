"""backstep's own requests for a view of the history.

A timeline has a track for the part that is shown, and lists the parts of a tree. A track has marks, each of a kind
that a client may not know.
"""

from __future__ import annotations

import os
import re
from typing import Any

import backstep
import gdb

from . import history
from .protocol import Body, one_line, serve
from .session import session

MOST_PARTS = 500


def place(position: str) -> Body:
    tick, pc, *_ = history.order(position)
    line = gdb.find_pc_line(pc)
    location = f"{os.path.basename(line.symtab.filename)}:{line.line}" if line.symtab else f"{pc:#x}"
    return {"position": position, "tick": tick, "location": location}


def marks() -> list[tuple[str, str, str]]:
    """Returns the kind, the label and the position of each."""
    found = [("bookmark", name, position) for name, position in re.findall(r"(?m)^bookmark (.*) at (\d+:\S+)", backstep.stub.ask("history"))]
    if session.landmarks.main_position:
        found.append(("main", history.main_name(), session.landmarks.main_position))
    if crash := session.landmarks.crash:
        found.append(("crash", crash.signal, crash.position))
    return found


def parts() -> list[Body]:
    """Returns nothing for a history of one part. Of very many, it returns those around the one that is shown."""
    rows = re.findall(r"(?m)^([* ]) *(\d+)  (running|over|to come) +(.*) \(process (\d+)\), which (.*)$", backstep.stub.ask("parts"))
    shown = next((i for i, row in enumerate(rows) if row[0] == "*"), 0)
    first = max(0, min(shown - MOST_PARTS // 2, len(rows) - MOST_PARTS))
    return [
        {"part": int(number), "pid": int(pid), "name": os.path.basename(path), "state": state, "ending": ending, "shown": mark == "*"}
        for mark, number, state, path, pid, ending in rows[first:first + MOST_PARTS] if len(rows) > 1
    ]


def timeline(**_: Any) -> Body:
    if not backstep.stub.place():
        return {"tracks": [], "message": "This program is not being recorded."}
    if not history.full_place():
        return {"tracks": [], "message": "A history from Intel PT has no timeline."}
    inferior, extent = gdb.selected_inferior(), history.extent()
    kept = [mark for mark in marks() if history.order(extent["begin"]) <= history.order(mark[2]) <= history.order(extent["end"])]
    kept.sort(key=lambda mark: history.order(mark[2]))
    return {"tracks": [{
        "id": inferior.pid, "name": os.path.basename(inferior.progspace.filename or ""),
        **{name: place(position) for name, position in extent.items()},
        "marks": [{"kind": kind, "label": label, **place(position)} for kind, label, position in kept],
    }], "parts": parts()}


def go_to_position(**arguments: Any) -> None:
    """Takes what `record goto` does, and answers before it moves."""
    goal = one_line(arguments["position"])
    session.travel(lambda: session.landmarks.go_to(goal))


def go_to_part(**arguments: Any) -> None:
    """Takes what `part` does, and answers before it moves."""
    name = one_line(arguments["part"])
    session.travel(lambda: session.landmarks.move("part " + name))


def add_bookmark(**arguments: Any) -> None:
    backstep.stub.ask("bookmark " + backstep.bookmark_name(one_line(arguments.get("name") or "")))


def delete_bookmark(**arguments: Any) -> None:
    if not one_line(arguments["name"]).strip():
        raise gdb.GdbError("Expected the name of a bookmark.")
    backstep.delete_bookmark(arguments["name"])


def save_recording(**arguments: Any) -> Body:
    return {"message": backstep.save_history(str(arguments["path"])).splitlines()[-1]}


def install() -> None:
    serve("timeline", timeline)
    serve("goToPosition", go_to_position)
    serve("goToPart", go_to_part)
    serve("saveRecording", save_recording)
    serve("addBookmark", add_bookmark)
    serve("deleteBookmark", delete_bookmark)
