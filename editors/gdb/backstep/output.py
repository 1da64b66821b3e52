"""What the program has printed, and the way to when it did."""

from __future__ import annotations

import json
import re
from typing import Any

import gdb

from .connection import quietly, stub
from .navigation import navigator, show_place


def as_one_word(pattern: str) -> str:
    """The stub splits a command at blanks."""
    return re.sub(r"(\\\S)|\\?(\s)", lambda found: found[1] or f"\\x{{{ord(found[2]):x}}}", pattern)


def output_lines() -> list[dict[str, Any]]:
    """Returns the last lines of output, as `backstep output --format json` has them."""
    return [json.loads(line) for line in stub.ask("output --json").splitlines() if line]


def print_value(expression: str) -> None:
    """Does what gdb's own command of this name does."""
    letter = re.match(r"/(\w+)\s*", expression)
    value = gdb.parse_and_eval(expression[letter.end():] if letter else expression)
    options: dict[str, Any] = {"format": letter[1]} if letter else {}
    if letter and letter[1] == "r":
        options = {"raw": True}
    text = value.format_string(**options)
    is_pointer = value.type.strip_typedefs().code == gdb.TYPE_CODE_PTR
    if is_pointer and not letter and not re.fullmatch(r"(const )?char \*", str(value.type)):
        text = f"({value.type}) {text}"
    gdb.write(text)


def output(argument: str) -> None:
    """List the lines that the program has printed, each with its moment.
    Usage: output [REGEX]
    "|" marks standard output, and "!" standard error. `goto-output` goes to a line.
    gdb's own `output EXPR` is what runs with /FORMAT or a $variable, or if no line matches."""
    if re.match(r"/[a-z]\s|\$[\w$]", argument):
        print_value(argument)
        return
    try:
        listing = stub.ask(f"output {as_one_word(argument)}")
    except gdb.GdbError as failure:
        listing = f"{failure}\n"
    if not argument or re.search(r"(?m)^\d+@", listing):
        gdb.write(listing)
        return
    try:
        quietly(f"whatis {argument}")
    except gdb.error:
        gdb.write(listing)
    else:
        print_value(argument)


def goto_output(argument: str) -> None:
    """Go to just before the write of the last line of output that matches.
    Usage: goto-output REGEX
    `undo` comes back."""
    gdb.write(navigator.move(f"goto-output {as_one_word(argument)}").partition("\n")[0] + "\n")
    show_place()
