"""Serves requests and sends events through gdb's DAP server, whatever its version."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import gdb
from gdb.dap import startup

Body = dict[str, Any]

server: Any = sys.modules["gdb.dap.server"]  # the package has a variable of that name too
in_gdb_thread = getattr(server, "send_gdb_with_response", None) or startup.send_gdb_with_response
# Before gdb 16, lines always start at 1.
import_line = getattr(server, "import_line", int)


def one_line(text: Any) -> str:
    """gdb would take a second line for another command."""
    if not str(text).isprintable():
        raise gdb.GdbError(f"Expected one line of text, not {text!r}.")
    return str(text)


def say(text: str) -> None:
    server.send_event("output", {"category": "console", "output": text + "\n"})


def warn(text: str) -> None:
    """VS Code shows an important message only as a notification, which soon goes."""
    say(text)
    server.send_event("output", {"category": "important", "output": text + "\n"})


def announce_motion() -> None:
    """gdb 17 would hold this back until a typed command has ended, and the client could offer no Pause."""
    send = getattr(server._server, "_send_event", server.send_event)
    send("continued", {"threadId": gdb.selected_thread().global_num, "allThreadsContinued": True})


def serve(name: str, handler: Callable[..., Body | None], stopped: bool = True) -> None:
    """Makes a function serve a request on gdb's thread, in place of gdb's own."""

    def call(**arguments: Any) -> Body | None:
        return handler(**arguments)

    call.__annotations__ = {}  # gdb would check them, and knows few types
    server._commands.pop(name, None)
    server.request(name, expect_stopped=stopped)(call)


def wrap(name: str, wrapper: Callable[..., Body | None]) -> None:
    """Makes a function serve a request on the server's thread. Its first argument is the former handler."""
    server._commands[name] = functools.partial(wrapper, server._commands[name])
