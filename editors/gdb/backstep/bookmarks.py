"""gdb's bookmarks, kept by the stub."""

from __future__ import annotations

import re

import gdb

from .connection import stub
from .records import record_goto


def bookmark_name(argument: str) -> str:
    """gdb's bookmarks have numbers, and the stub calls its unnamed ones b1, b2 and so on."""
    return f"b{argument}" if argument.isdigit() else argument


def with_source(bookmarks: str) -> str:
    def annotate(found: re.Match[str]) -> str:
        line = gdb.find_pc_line(int(found[1], 16))
        return f"{found[0]}, {line.symtab.filename}:{line.line}" if line.symtab else found[0]

    return re.sub(r" at \d+:(0x[0-9a-f]+)\S*", annotate, bookmarks)


def bookmark(name: str) -> None:
    """Name the current position in the history.
    Usage: bookmark [NAME]"""
    gdb.write(with_source(stub.ask(f"bookmark {bookmark_name(name)}")))


def goto_bookmark(name: str) -> None:
    """Go to a bookmark.
    Usage: goto-bookmark NAME|NUMBER|begin|end"""
    record_goto(bookmark_name(name))


def info_bookmarks(_: str) -> None:
    """List the bookmarks."""
    lines = [line for line in stub.ask("history").splitlines(keepends=True) if line.startswith("bookmark ")]
    gdb.write(with_source("".join(lines)) or "No bookmarks.\n")


def delete_bookmark(name: str) -> None:
    """Delete a bookmark, or all of them.
    Usage: delete bookmark [NAME|NUMBER]"""
    stub.ask(f"delete bookmark {bookmark_name(name)}")
