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


def checkpoints() -> dict[int, str]:
    """Returns the place of each checkpoint, which is a bookmark with a name of this form."""
    found = re.findall(r"(?m)^bookmark checkpoint-(\d+)( at .*)", stub.ask("history"))
    return {int(number): with_source(place) for number, place in found}


def checkpoint_name(argument: str) -> str:
    if not argument:
        raise gdb.GdbError("Expected the number of a checkpoint: `info checkpoints` lists them.")
    number = int(gdb.parse_and_eval(argument))
    if number not in checkpoints():
        raise gdb.GdbError(f"There is no checkpoint {number}: `info checkpoints` lists them.")
    return f"checkpoint-{number}"


def checkpoint(_: str) -> None:
    """Number the current position in the history, for `restart`.
    Usage: checkpoint"""
    number = max(checkpoints(), default=0) + 1
    stub.ask(f"bookmark checkpoint-{number}")
    gdb.write(f"Checkpoint {number}{checkpoints()[number]}\n")


def restart(argument: str) -> None:
    """Go to a checkpoint, or with 0 to the end of the history.
    Usage: restart NUMBER
    The program then does again what it did: the past cannot be changed."""
    record_goto("end" if argument == "0" else checkpoint_name(argument))


def info_checkpoints(_: str) -> None:
    """List the checkpoints."""
    gdb.write("".join(f"Checkpoint {number}{place}\n" for number, place in checkpoints().items()) or "No checkpoints.\n")


def delete_checkpoint(argument: str) -> None:
    """Delete a checkpoint.
    Usage: delete checkpoint NUMBER"""
    delete_bookmark(checkpoint_name(argument))
